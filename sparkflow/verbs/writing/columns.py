"""Which columns of a frame go to an output, which to its quarantine, and which hold errors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql.types import StructField

from sparkflow.arrays.columns import frames
from sparkflow.arrays.columns.types import SHAPE, shape_of, to_spark_field
from sparkflow.commit.writing.task import Target
from sparkflow.engines.frame import Frame
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.outputs.runs import Staging
from sparkflow.files.parquet.format import Format
from sparkflow.profiles.gathering import TOP_K, Plan, columns_of
from sparkflow.verbs import sources
from sparkflow.verbs.origins import errors_of, origin_of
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
        delta: bool,
        profile: bool,
    ) -> None:
        every = list(range(len(frame.names)))
        if columns is None:
            _refuse_index(frame)
        chosen = every if columns is None else _find(frame, columns, "columns")
        keys = [] if partition_by is None else _find(frame, partition_by, "partition_by")
        if not chosen:
            raise BadValueError("there is no column to write; Parquet needs at least one")
        if missing := [frame.names[key] for key in keys if key not in chosen]:
            raise BadValueError(f"partition_by has {missing[0]!r}, which columns leaves out")
        known = errors_of(frame)
        errors = _error_columns(frame, known.names)
        if quarantine and not errors:
            raise BadValueError(
                "quarantine takes the rows that have an error, but this frame has no error column; "
                "map with on_error='column', and keep that column in the frame (columns= can "
                "leave it out of the output)"
            )
        self.needed = list(dict.fromkeys([*chosen, *errors, *(every if quarantine else ())]))
        self.errors = tuple(map(self.needed.index, errors))
        # A filter may have chosen the rows that failed in an earlier map, to keep or to retry them.
        is_derived = origin_of(frame.source) is None
        unchosen = quarantine or (is_derived and sources.keeps_successes(frame, errors))
        fatal = errors if unchosen else _error_columns(frame, known.own)
        self.fatal = tuple(map(self.needed.index, fatal))  # if every row has an error in these
        own = _error_columns(frame, known.own)
        self.own_errors = {frame.names[position]: self.needed.index(position) for position in own}
        self.hide_successes = known.hide_successes

        def folder(positions: list[int], keys: list[int], *, delta: bool) -> Folder:
            """A Delta table means the same to every session, whatever its settings."""
            format = Format.of(
                [_spark_field(frame, position) for position in positions],
                list(map(positions.index, keys)),
                compression,
                zone="UTC" if delta else frame.zone,
                case_sensitive=not delta and frame.lazy and frame.case_sensitive,
                release=frame.release,
                ansi=delta or frame.ansi,
            )
            return Folder(format, tuple(map(self.needed.index, positions)))

        self.delta, self.rows = delta, folder(chosen, keys, delta=delta)
        self.quarantine = folder(every, [], delta=False) if quarantine else None
        self.profile: Plan | None = None  # of the rows that the output keeps
        if profile:
            found = columns_of([_spark_field(frame, position) for position in chosen])
            marked = (replace(c, names_folders=chosen[c.path[0]] in keys) for c in found)
            self.profile = Plan(tuple(marked), TOP_K)


def _refuse_index(frame: Frame) -> None:
    source: Any = frame.source
    for name in source.index.names if frames.is_pandas(source) else ():
        if name is not None and str(name) not in frame.names:
            raise BadValueError(
                f"this frame has the index {name!r}, and only columns are written; call "
                "reset_index() before the map, or leave it out by naming the others in columns="
            )


def _error_columns(frame: Frame, names: Collection[str]) -> list[int]:
    """A pandas frame may have been given other values under such a name."""
    named = (place for place, name in enumerate(frame.names) if name in names)
    return [place for place in named if _holds_errors(field_of(frame, place).type)]


def _holds_errors(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.get_field_index("type") >= 0)


def listed_names(names: Names, option: str) -> list[str]:
    """An argument that is a column's name or several, as a list."""
    if isinstance(names, set | frozenset | dict):
        raise BadTypeError(f"{option}={names!r}; expected a column's name, or a list of names")
    given: Any = names
    given = given.tolist() if hasattr(type(given), "tolist") else given  # as `df.columns` has
    return list(given) if isinstance(given, list | tuple) else [given]


def _find(frame: Frame, names: Names, option: str) -> list[int]:
    positions = [frame.find(name, option) for name in listed_names(names, option)]
    if len(set(positions)) < len(positions):
        raise BadValueError(f"{option}={names!r} names a column twice")
    return positions


def _spark_field(frame: Frame, position: int) -> StructField:
    arrow = field_of(frame, position)
    field, shape = to_spark_field(arrow), shape_of(arrow)
    metadata = field.metadata | ({} if shape is None else {SHAPE: list(shape)})
    return StructField(frame.names[position], field.dataType, field.nullable, metadata)
