"""A table's layers in the session cache: where they go, and when they go away."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable

from sparkflow.commit.cluster import Cluster
from sparkflow.files.cache import shared
from sparkflow.files.cache.folder import CacheSettings, Folder, entries
from sparkflow.resources.sharded.folder import Layer, Version, made_for
from sparkflow.state import context
from sparkflow.state.copies.access import ShippedData
from sparkflow.tasks.functions.site import TaskSite


def own_cache() -> Folder:
    """The cache for reads outside a verb: the executor's, or else this process's own."""
    return context.worker_cache() if context.on_worker() else _process_cache(os.getpid())


@functools.cache
def _process_cache(pid: int) -> Folder:
    path = os.path.join(tempfile.gettempdir(), f"sparkflow-{uuid.uuid4().hex}")
    cache = Folder(path, "driver", CacheSettings())
    weakref.finalize(cache, lambda: shutil.rmtree(path, True) if os.getpid() == pid else None)
    return cache


def key(layer: Layer) -> str:
    """What a cache keeps a layer under."""
    return f"{layer.rows.name}-{layer.rows.crc32}"


def drop_superseded(cache: Folder, version: Version) -> None:
    """Delete the layers that a version has replaced. A frame that still needs one fetches it."""
    listed = {file.name for file in version.files()}
    cached = {entry.name.rpartition("-")[0] for entry in entries(cache.path(shared.AREA))}
    numbers = {name: made_for(version.table, name) for name in cached - listed}
    old = [
        name for name, number in numbers.items() if number is not None and number <= version.number
    ]
    if old:
        shared.delete(cache, tuple(old))


def drop_everywhere(clusters: Iterable[Cluster], version: Version) -> None:
    """`drop_superseded` in this process, and on the executors that a few jobs reach."""
    drop_superseded(own_cache(), version)
    for cluster in clusters:
        cluster.poll(functools.partial(_drop, cluster.shipper.ship(version)), "vacuum")


def _drop(version: ShippedData, site: TaskSite) -> None:
    for cache in [site.folder, own_cache()]:  # the second is that of plain UDFs
        drop_superseded(cache, version.open())
