"""Finds the kind of `Location` that a path or URI stands for."""

from __future__ import annotations

from sparkflow.files.stores import clients
from sparkflow.files.stores.azure import Azure
from sparkflow.files.stores.buckets import OnAzure, OnGcs, OnS3
from sparkflow.files.stores.hdfs import OnHdfs
from sparkflow.files.stores.location import DRAFT, Kind, Location
from sparkflow.files.stores.remote import Remote
from sparkflow.files.stores.uris import PathOrUri, resolve

__all__ = ["DRAFT", "Kind", "Location", "locate"]


def locate(location: PathOrUri, what: str, *, absolute: bool = False) -> Location:
    """The place of a path or URI. It stays the same if the working directory changes."""
    system, path, given, query = resolve(location, what, absolute=absolute)
    fields = path.rstrip("/"), given.rstrip("/"), query
    if system is None:
        return Location(*fields)
    if system.type_name == "s3":
        return OnS3(*fields, system, client=clients.S3(system, query))
    if system.type_name == "gcs":
        return OnGcs(*fields, system, client=clients.Gcs(system, query))
    if system.type_name == "abfs":
        return OnAzure(*fields, system, client=Azure(system, query))
    return (OnHdfs if given.startswith(("hdfs:", "viewfs:")) else Remote)(*fields, system)
