"""What a table's log says of the values in a new file, which is taken from the file's footer.

Readers skip a file by its bounds, so each is either true of all its values or left out. As few as
possible are left out, since the pyarrow reader of deltalake 1.6 then skips the file by mistake.
"""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sparkflow.files.delta.features import Terms
from sparkflow.files.manifest import Fields

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_COLUMNS = 32  # that have statistics, unless the table says otherwise
_CHARACTERS, _LAST = 32, "\U0010ffff"  # of a string's bound, and the greatest one
_EPOCH = datetime.datetime(1970, 1, 1)

_Leaf = tuple[tuple[str, ...], pa.DataType, int]  # its path, its type and its place in the file


def statistics(file: ParquetFile, terms: Terms | None) -> str:
    """As JSON. `terms` are those of the table, if it exists."""
    metadata = file.metadata
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    found: Fields = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for path, kind, place in _chosen(list(_leaves(file.schema_arrow)), terms):
        chunks = [(group.num_rows, group.column(place).statistics) for group in groups]
        if not all(each is not None and each.has_null_count for _, each in chunks):
            continue
        _put(found["nullCount"], path, sum(each.null_count for _, each in chunks))
        filled = [each for rows, each in chunks if each.null_count < rows]
        if not all(each.has_min_max for each in filled):
            if pa.types.is_string(kind):  # a footer has none for a string of some kilobytes
                _put(found["minValues"], path, "")
                _put(found["maxValues"], path, _LAST * (_CHARACTERS + 1))
        elif filled and kind != pa.binary():
            low = _bound(min(_number(each.min_raw, kind) for each in filled), kind, upper=False)
            high = _bound(max(_number(each.max_raw, kind) for each in filled), kind, upper=True)
            if low is not None and high is not None:
                _put(found["minValues"], path, low)
                _put(found["maxValues"], path, high)
    return _json({"numRecords": metadata.num_rows} | found)


def _json(part: object) -> str:
    """A decimal keeps every digit. deltalake misreads its exponent, and escaped surrogates."""
    if isinstance(part, dict):
        return f"{{{','.join(f'{_json(key)}:{_json(each)}' for key, each in part.items())}}}"
    return f"{part:f}" if isinstance(part, Decimal) else json.dumps(part, ensure_ascii=False)


def _leaves(schema: pa.Schema) -> Iterator[_Leaf]:
    """Those that are in no list."""

    def inside(path: tuple[str, ...], kind: pa.DataType) -> Iterator[tuple[Any, pa.DataType]]:
        if not kind.num_fields:
            yield path, kind
        for field in map(kind.field, range(kind.num_fields)):
            yield from inside(
                (*path, field.name) if path and pa.types.is_struct(kind) else (), field.type
            )

    every = (leaf for field in schema for leaf in inside((field.name,), field.type))
    return ((path, kind, place) for place, (path, kind) in enumerate(every) if path)


def _chosen(leaves: list[_Leaf], terms: Terms | None) -> list[_Leaf]:
    """A table may keep a column's values out of its log."""
    settings = terms.settings if terms else {}
    if (named := settings.get("delta.dataSkippingStatsColumns")) is not None:
        starts = tuple(f"{name.strip().replace('`', '')}.".lower() for name in named.split(","))
        return [leaf for leaf in leaves if f"{'.'.join(leaf[0])}.".lower().startswith(starts)]
    most = int(settings.get("delta.dataSkippingNumIndexedCols", _COLUMNS))
    return [leaf for leaf in leaves if most < 0 or leaf[2] < most]


def _put(found: Fields, path: tuple[str, ...], value: object) -> None:
    for name in path[:-1]:
        found = found.setdefault(name, {})
    found[path[-1]] = value


def _number(raw: Any, kind: pa.DataType) -> Any:
    """A wide decimal is stored as bytes, which have another order."""
    is_wide = isinstance(raw, bytes) and pa.types.is_decimal(kind)
    return int.from_bytes(raw, "big", signed=True) if is_wide else raw


def _bound(raw: Any, kind: pa.DataType, *, upper: bool) -> object:
    """None where the log has no way to say it."""
    try:
        if pa.types.is_string(kind):
            text = raw.decode()
            if not upper or len(text) <= _CHARACTERS:
                return text[:_CHARACTERS]
            return None if text[_CHARACTERS] == _LAST else text[:_CHARACTERS] + _LAST
        if pa.types.is_date(kind):
            return (_EPOCH + datetime.timedelta(raw)).date().isoformat()
        if pa.types.is_timestamp(kind):
            moment = _EPOCH + datetime.timedelta(milliseconds=(raw + 999 * upper) // 1000)
            return moment.isoformat(timespec="milliseconds") + "Z" * bool(kind.tz)
    except (UnicodeDecodeError, OverflowError):
        return None
    if pa.types.is_decimal(kind):
        return Decimal(f"{raw}E-{kind.scale}")
    return raw if math.isfinite(raw) else None
