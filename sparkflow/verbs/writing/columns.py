"""Which columns of a frame go to an output, which to its quarantine, and which hold errors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql.types import StructField, StructType

from sparkflow.arrays.columns.types import SHAPE, shape_of, to_spark_field
from sparkflow.commit.writing.task import Target
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.outputs.contents import Dataset
from sparkflow.files.outputs.runs import Staging
from sparkflow.files.parquet.format import Format
from sparkflow.verbs.origins import error_names, origin_of
from sparkflow.verbs.writing.maps import field_of

Names = str | Sequence[str]


@dataclass(frozen=True)
class Folder:
    """The columns of one Parquet folder, as places among those that the tasks make."""

    format: Format
    places: tuple[int, ...]

    def target(self, staging: Staging) -> Target:
        """Where the tasks of a run write them."""
        return Target(self.format, self.places, staging)


class Columns:
    """It raises for any that cannot be written. The tasks make the frame's columns in `needed`."""

    def __init__(
        self,
        frame: Frame,
        columns: Names | None,
        partition_by: Names | None,
        compression: str,
        *,
        quarantine: bool,
    ) -> None:
        every = list(range(len(frame.names)))
        chosen = every if columns is None else _find(frame, columns, "columns")
        keys = [] if partition_by is None else _find(frame, partition_by, "partition_by")
        if not chosen:
            raise BadValueError("there is no column to write; Parquet needs at least one")
        if missing := [frame.names[key] for key in keys if key not in chosen]:
            raise BadValueError(f"partition_by has {missing[0]!r}, which columns leaves out")
        errors = [place for name in error_names(frame) for place in frame.matches(name)]
        if quarantine and not errors:
            raise BadValueError(
                "quarantine takes the rows that have an error, but this frame has no error column; "
                "map with on_error='column', and keep that column in the frame (columns= can "
                "leave it out of the output)"
            )
        self.needed = list(dict.fromkeys([*chosen, *errors, *(every if quarantine else ())]))
        # In a derived frame a filter may have chosen the failed rows on purpose.
        self.shows_failures = quarantine or origin_of(frame.source) is not None
        self.errors = tuple(map(self.needed.index, errors))

        def folder(positions: list[int], keys: list[int]) -> Folder:
            format = Format.of(
                [_spark_field(frame, position) for position in positions],
                list(map(positions.index, keys)),
                compression,
                zone=frame.zone,
                case_sensitive=frame.lazy and frame.case_sensitive,
            )
            return Folder(format, tuple(map(self.needed.index, positions)))

        self.rows = folder(chosen, keys)
        self.quarantine = folder(every, []) if quarantine else None


def _find(frame: Frame, names: Names, option: str) -> list[int]:
    if isinstance(names, set | frozenset | dict):
        raise BadTypeError(f"{option}={names!r}; expected a column's name, or a list of names")
    listed: Sequence[Any] = names if isinstance(names, list | tuple) else [names]
    positions = [frame.find(name, option) for name in listed]
    if len(set(positions)) < len(positions):
        raise BadValueError(f"{option}={names!r} names a column twice")
    return positions


def _spark_field(frame: Frame, position: int) -> StructField:
    if not isinstance(name := frame.names[position], str):
        raise BadTypeError(f"a column is named {name!r}, but Parquet's names are text; rename it")
    arrow = field_of(frame, position)
    field, shape = to_spark_field(arrow), shape_of(arrow)
    metadata = field.metadata | ({} if shape is None else {SHAPE: list(shape)})
    return StructField(name, field.dataType, field.nullable, metadata)


def require_same(there: Dataset, new: Dataset, what: str) -> None:
    """Raise unless new files can join those of a folder."""
    if there.partition_by != new.partition_by:
        raise BadValueError(
            f"{what} has partition_by={list(there.partition_by)}, and this append has "
            f"{list(new.partition_by)}; pass the same, or use mode='overwrite'"
        )
    for old, own in itertools.zip_longest(_stored(there), _stored(new), fillvalue="no more"):
        if old != own:
            raise BadValueError(
                f"this append has other columns than {what}: {own} where that has {old}; cast "
                "them, choose and order them with columns=, or use mode='overwrite'"
            )


def _stored(dataset: Dataset) -> list[str]:
    """The columns inside the files. Nullability and metadata may differ from file to file."""
    fields = StructType.fromJson(dataset.schema).fields
    return [
        f"{field.name!r} {field.dataType.simpleString()}"
        for field in fields
        if field.name not in dataset.partition_by
    ]
