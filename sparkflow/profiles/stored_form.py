"""A profile as one ZIP file of a manifest and Arrow files. docs/formats.md defines it."""

from __future__ import annotations

import io
import zipfile

import numpy as np
import pyarrow as pa

from sparkflow.files import manifest
from sparkflow.files.manifest import Fields, count, get
from sparkflow.files.stores.locating import Location
from sparkflow.profiles.kinds import KINDS
from sparkflow.profiles.summaries import Summaries, Summary
from sparkflow.resources.statistics.base import Entries

FORMAT, VERSION = "sparkflow-profile", 1
_MANIFEST = "sparkflow-profile.json"
_NAME_AT = 30  # where a ZIP file has the name of its first member
HEAD_BYTES = _NAME_AT + len(_MANIFEST)
_COUNTS = ("count", "nulls", "nans")


def starts_profile(head: bytes) -> bool:
    """Whether these are the first bytes of a saved profile."""
    return head[_NAME_AT:HEAD_BYTES] == _MANIFEST.encode()


def encode(summaries: Summaries) -> bytes:
    """The file."""
    columns = [
        {"name": name, "type": each.type, "kind": each.kind_name}
        | {field: getattr(each, field) for field in _COUNTS}
        for name, each in summaries.columns.items()
    ]
    body = {"format": FORMAT, "version": VERSION, "rows": summaries.rows, "top_k": summaries.top_k}
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest.seal(body | {"columns": columns}))
        for place, summary in enumerate(summaries.columns.values()):
            for name, entries in summary.sketches.items():
                sink = pa.BufferOutputStream()
                with pa.ipc.new_file(sink, entries.rows.schema) as writer:
                    writer.write_batch(entries.rows)
                archive.writestr(zipfile.ZipInfo(f"{place}/{name}.arrow"), bytes(sink.getvalue()))
    return data.getvalue()


def decode(data: bytes, place: Location) -> Summaries:
    """What `encode` wrote. Errors say that it came from `place`."""
    with manifest.blaming(place):
        members = _members(data)
        text = get(members, _MANIFEST, bytes)
    body = manifest.parse(place, text, FORMAT, VERSION)
    with manifest.blaming(place):
        manifest.require_sealed(text)
        rows = count(body, "rows")
        columns = {
            get(fields, "name", str): _summary(fields, rows, members, number)
            for number, fields in enumerate(get(body, "columns", list))
        }
        return Summaries(rows, count(body, "top_k", least=1), columns)


def _members(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
                raise ValueError("it is compressed, which a saved profile never is")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise ValueError(f"it is cut short or altered ({error})") from error


def _summary(fields: Fields, rows: int, members: dict[str, bytes], number: int) -> Summary:
    if (kind := KINDS.get(get(fields, "kind", str))) is None:
        raise ValueError(f"{fields['kind']!r} is not a kind of column")
    values, nulls, nans = (count(fields, name) for name in _COUNTS)
    if values + nulls + nans != rows:
        raise ValueError(f"its column {number} does not have {rows:,} rows")
    held = {}
    for name, empty in kind.empty.items():
        if (member := f"{number}/{name}.arrow") not in members:
            raise ValueError(f"it lacks {member}")
        (batch,) = pa.ipc.open_file(members[member]).read_all().to_batches() or [empty.rows]
        batch.validate(full=True)
        is_whole = bool(len(batch)) == bool(values) and not any(c.null_count for c in batch.columns)
        if not (is_whole and batch.schema.equals(empty.rows.schema)):
            raise ValueError(f"{member} is not the sketch of a column of kind {kind.name!r}")
        held[name] = Entries(batch, np.array([len(batch)]))
    return Summary(get(fields, "type", str), kind.name, values, nulls, nans, held)
