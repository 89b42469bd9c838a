"""The changes to state that a saved piece holds, as one Arrow IPC file. docs/formats.md defines it.

The changes to one resource are fields and datasets, as a resource is in a checkpoint. The fields
are in the schema's metadata, and each dataset is a column whose only cell lists its rows.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkflow.arrays.keys.keys import Column
from sparkflow.errors import BadValueError
from sparkflow.files.datasets import Dataset, Form, Saved, from_arrow, schema_of, to_arrow
from sparkflow.files.manifest import Entry, Fields, File, count, get
from sparkflow.state.protocols import Layout

FORMAT, VERSION = "sparkflow-changes", 1
_KEY = b"sparkflow"
_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)  # a pickle has a row for each of its bytes


def encoded(changes: Mapping[int, Mapping[str, Any]], layouts: Mapping[str, Layout]) -> pa.Buffer:
    """The file for some changes, which are by the map's place in its chain and then by keyword."""
    listed: list[Fields] = []
    columns: dict[str, pa.Array] = {}
    for place, own in changes.items():
        for keyword, part in own.items():
            if part is None:
                continue
            layout = layouts[keyword]
            if layout.rule.depends_on_partitions():
                raise BadValueError(
                    f"the changes to {layout.what} cannot be stored, because the result of "
                    f"merge={layout.rule.argument!r} depends on the partitions"
                )
            fields, datasets = layout.capture_changes(part)
            columns |= {f"{len(listed)}.{name}": _cell(each) for name, each in datasets.items()}
            listed.append({"map": place, "keyword": keyword, "form": _form(layout), **fields})
    body = json.dumps({"format": FORMAT, "version": VERSION, "changes": listed}, allow_nan=False)
    batch = pa.record_batch(columns, metadata={_KEY: body})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def decoded(data: pa.Buffer, layouts: Mapping[str, Layout]) -> dict[int, dict[str, Any]]:
    """The changes in a file, which may share its memory. Raises ValueError unless they fit."""
    changes: dict[int, dict[str, Any]] = {}
    try:
        for saved in _listed(data):
            keyword, own = saved.keyword, changes.setdefault(count(saved.fields, "map"), {})
            if keyword not in layouts:
                raise ValueError(f"it has changes to {keyword!r}; expected {sorted(layouts)}")
            if keyword in own:
                raise ValueError(f"it has one map's changes to {keyword!r} twice")
            if (theirs := get(saved.fields, "form", dict)) != (ours := _form(layouts[keyword])):
                raise ValueError(f"{saved} are for {theirs}; expected {ours}")
            own[keyword] = layouts[keyword].read_changes(saved)
    except (TypeError, OverflowError, RecursionError, OSError, pa.ArrowException) as error:
        if isinstance(error, MemoryError):
            raise
        raise ValueError(str(error)) from error
    return changes


def _form(layout: Layout) -> Fields:
    return {"merge": layout.rule.stored, **layout.changes_form()}


def _cell(dataset: Dataset) -> pa.Array:
    columns = list(map(to_arrow, dataset.cut(0, dataset.length)))
    rows = pa.StructArray.from_arrays(columns, fields=list(schema_of(dataset.forms)))
    cell: pa.Array = pa.LargeListArray.from_arrays([0, len(rows)], rows)
    return cell


def _listed(data: pa.Buffer) -> Iterator[_Listed]:
    file = pa.ipc.open_file(data)
    body = json.loads((file.schema.metadata or {}).get(_KEY, b"{}"))
    found = get(body, "format", str), count(body, "version")
    if found != (FORMAT, VERSION) or file.num_record_batches != 1:
        raise ValueError(f"it is not one batch in version {VERSION} of the format {FORMAT!r}")
    batch = file.get_batch(0)
    batch.validate(full=True)
    cells: dict[str, pa.Array] = {}
    files: dict[str, dict[str, list[File]]] = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if not pa.types.is_large_list(column.type) or len(column) != 1 or column.null_count:
            raise ValueError(f"its column {name!r} is not one list")
        cells[name], (number, _, dataset) = column.flatten(), name.partition(".")
        files.setdefault(number, {})[dataset] = [File(name, len(cells[name]), data.size, "")]
    for place, fields in enumerate(get(body, "changes", list)):
        entry = Entry(fields, files.pop(str(place), {}))
        yield _Listed(None, get(fields, "keyword", str), entry, cells)
    if files:
        raise ValueError(f"it has columns for changes that it does not list: {sorted(files)}")


@dataclass(frozen=True)
class _Listed(Saved):
    """The changes to one resource. The one file of each dataset names a cell."""

    folder: Any
    cells: Mapping[str, pa.Array]

    def __str__(self) -> str:
        return f"the saved changes to {self.keyword!r}"

    def blaming(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # the caller of `decoded` knows which file this is

    def batches(self, name: str, forms: dict[str, Form]) -> Iterator[list[Column]]:
        (file,) = self.entry.data[name]
        rows, expected = self.cells[file.name], pa.struct(schema_of(forms))
        if rows.type != expected:
            raise ValueError(f"{self} have {name!r} as {rows.type}; expected {expected}")
        if len(rows):
            yield list(map(from_arrow, rows.flatten(), [shape for _, shape in forms.values()]))
