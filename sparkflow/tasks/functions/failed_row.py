"""The row at which a function failed, on its way to the driver inside the text of an error."""

from __future__ import annotations

import base64
import json
import re
import reprlib
import zlib
from typing import Any

import pyarrow as pa

from sparkflow.arrays.columns.decode import to_rows

_LARGEST = 2**16  # bytes of a cell; Spark logs the whole text with every failed attempt
_PACKED = re.compile(r"\n\(packed row: ([\w+/=]+)\)\Z")
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


def cell(name: str, column: pa.Array, shape: tuple[int, ...] | None) -> tuple[pa.Field, pa.Array]:
    """A parameter's argument, from a column of one row."""
    return pa.field(name, column.type, metadata={"shape": json.dumps(shape)}), column


def batch(cells: list[tuple[pa.Field, pa.Array]]) -> pa.RecordBatch:
    """Such cells as one row."""
    schema = pa.schema([field for field, _ in cells])
    return pa.RecordBatch.from_arrays([column for _, column in cells], schema=schema)


def values(row: pa.RecordBatch) -> dict[str, Any]:
    """The arguments by parameter, in a batch of such cells."""
    found = {}
    for field, column in zip(row.schema, row.columns, strict=True):
        shape = json.loads((field.metadata or {}).get(b"shape", "null"))
        (found[field.name],) = to_rows(column, field.name, shape and tuple(shape))
    return found


def shortened(row: dict[str, Any]) -> str:
    """The arguments on one short line."""
    return ", ".join(f"{name}={_short.repr(value)}" for name, value in row.items()).replace(
        "\n", ""
    )


def kinds(row: dict[str, Any]) -> str:
    """The arguments' types."""
    return ", ".join(f"{name}: {type(value).__name__}" for name, value in row.items())


def packed(row: pa.RecordBatch) -> str:
    """The last line of a message, which `unpacked` reads. Arrow, since a pickle could run code."""
    for place, (name, value) in enumerate(values(row).items()):
        if row.column(place).nbytes > _LARGEST:
            row = row.set_column(place, name, pa.array([_short.repr(value)]))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema) as writer:
        writer.write_batch(row)
    return f"\n(packed row: {base64.b64encode(zlib.compress(sink.getvalue())).decode()})"


def unpacked(message: str) -> tuple[str, dict[str, Any] | None]:
    """A message without its packed row, and that row."""
    if (found := _PACKED.search(message)) is None:
        return message, None
    try:
        row = pa.ipc.open_stream(zlib.decompress(base64.b64decode(found[1]))).read_next_batch()
        row.validate(full=True)
        return message[: found.start()], values(row)
    except (ValueError, zlib.error, pa.ArrowException):  # the function's own text looked like one
        return message, None
