"""The maps that a write's own tasks run: the direct chain that returned its frame."""

from __future__ import annotations

import functools
import os
import posixpath
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from sparkflow.arrays.columns.batches import wire_name
from sparkflow.arrays.columns.encode import block_to_arrow
from sparkflow.arrays.columns.types import is_number, normal, to_arrow, to_spark_field
from sparkflow.commit.phase import Phase
from sparkflow.commit.writing.chain import Chain, Link
from sparkflow.engines.frame import Frame, Output
from sparkflow.engines.spark import wire
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import ChosenRows
from sparkflow.errors import BadValueError
from sparkflow.files.stores.locating import Location
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.tasks.functions.call_options import ERROR
from sparkflow.verbs import sources
from sparkflow.verbs.origins import Replay, errors_of, origin_of


class Maps:
    """How to make some `columns` of a frame: the maps in `replays`, applied to `source`.

    The chain stops at a frame that is cached or grouped, or whose shuffles have run. Any maps
    behind `source` run as they do in every action. In process they all have run already.

    A chain that `skips` rows needs the input of its first map, whatever is cached or has run. It
    leaves out a map of groups, and does not reach past a `select` or a `where`.
    """

    def __init__(self, frame: Frame, columns: list[int], *, skips: bool = False) -> None:
        self._skips = skips
        self.replays: list[Replay] = []  # the first first
        self._links: list[Link] = []
        self.source, shuffled = frame, None
        origin = origin_of(frame.source)
        self.read_rows = origin.read_rows if origin else None  # by maps that have run already
        while shuffled is None and (replay := self._next()) is not None:
            columns = self._add(replay, columns)
            self.source = replay.frame.wrap(replay.frame.source)
            shuffled = None if skips else self.source.after_shuffles(replay.pinned)
            if replay.grouping is not None:
                break
        self._rows, self._columns = self.source, columns
        if shuffled is not None:
            carried = Output.carried(self.replays[0].columns, self.replays[0].outputs)
            self._rows, self._columns = shuffled, list(map(carried.index, columns))
        elif self.replays and (grouping := self.replays[0].grouping) is not None:
            self._rows = self.source.grouped(grouping)
        elif not frame.lazy:
            self._rows, self._columns = frame.like(_table(frame, columns)), [*range(len(columns))]
        if not skips:
            self._rows = self._rows.narrowed(self.most_tasks)

    def _next(self) -> Replay | None:
        """The map that returned `source` or its `base`, if it can run with the later ones."""
        frame = self.source
        origin = origin_of(frame.source if self._skips else frame.base)
        if origin is None or origin.replay is None:
            return None
        frames = [frame] if frame.base is frame.source else [frame, frame.wrap(frame.base)]
        is_cached = (each.is_cached_itself for each in frames)
        if origin.replay.grouping is not None if self._skips else any(is_cached):
            return None
        task = origin.replay.task
        if any(task.bound.classes & later.task.bound.classes for later in self.replays):
            return None
        made = (to_spark_field(field).dataType for field in task.step.outputs)
        return None if any(map(wire.is_cast, made)) else origin.replay

    def _add(self, replay: Replay, columns: list[int]) -> list[int]:
        """Put a map in front that gives these columns. Gives those that it needs of its input."""
        steps = self.source.derived.rows if isinstance(self.source, SparkFrame) else None
        columns, sieve = steps.taken(columns) if isinstance(steps, ChosenRows) else (columns, None)
        outputs = [replay.outputs[column] for column in columns]
        carried = Output.carried(replay.columns, outputs)
        order = Output.order(outputs, carried, replay.task.step.outputs)
        task = replace(replay.task, order=order, phase=replay.phase.id if replay.phase else None)
        types = {
            place: to_arrow(to_spark_field(output.field).dataType, self.source.zone)
            for place, output in enumerate(outputs)
            if output.position is None
        }
        self.replays.insert(0, replay)
        self._links.insert(0, Link(task, types, sieve))
        return carried

    @property
    def most_tasks(self) -> int | None:
        """How many tasks a job may have, if the rate of a map sets a limit."""
        return min(filter(None, (replay.task.most_tasks for replay in self.replays)), default=None)

    @property
    def phases(self) -> list[Phase]:
        """Those of the maps that may write state."""
        return [replay.phase for replay in self.replays if replay.phase is not None]

    @property
    def written(self) -> list[DriverCopy]:
        """The resources that those maps may write to."""
        return [each for replay in self.replays for each in replay.resources if each.spec.written]

    @property
    def chain(self) -> Chain:
        """What the tasks run."""
        return Chain(tuple(self._links), self.source.block if self._links else 0)

    @property
    def input(self) -> tuple[Frame, list[int]]:
        """What the tasks read."""
        return self._rows, self._columns

    @property
    def reads_files(self) -> bool:
        """Whether the tasks make their input themselves, so that nothing runs before them."""
        return isinstance(self._rows, SparkFrame) and self._rows.files is not None

    def refuse_overlap(self, places: list[Location]) -> None:
        """Raise if the input has a file or a table in a folder that is to be overwritten."""
        found = map(posixpath.split, sources.input_files(self.source))
        path_of = functools.cache(_path_of)  # a folder may have very many files
        read = [f"{path_of(parent)}/{unquote(name)}/" for parent, name in found]
        for place in places:
            start = f"{_path_of(str(place)) if place.is_remote else os.path.realpath(place.path)}/"
            if any(path.startswith(start) for path in read):
                raise BadValueError(
                    f"this frame reads files in {place}, which this write would delete; "
                    "write to another folder"
                )


def _path_of(uri: str) -> str:
    """A folder without its scheme, for which Spark and pyarrow have different names."""
    parts = urlsplit(uri)
    path = unquote(parts.path)
    return os.path.realpath(path) if parts.scheme == "file" else parts.netloc + path


def field_of(frame: Frame, position: int) -> pa.Field:
    """A column's field. pandas forgets the type of one that is all null, which its map declared."""
    field, origin = frame.field(position), origin_of(frame.source)
    if frame.lazy or not pa.types.is_null(field.type):
        return field
    if origin is not None and field.name in origin.fields:
        return origin.fields[field.name]
    return pa.field(field.name, ERROR) if field.name in errors_of(frame).names else field


def _table(frame: Frame, columns: list[int]) -> pa.Table:
    """Some columns of a frame in this process, in types that Spark has."""
    arrays = map(_typed, frame.arrays(columns), (field_of(frame, column) for column in columns))
    return pa.Table.from_arrays(list(arrays), names=list(map(wire_name, range(len(columns)))))


def _typed(array: pa.Array, field: pa.Field) -> pa.Array:
    if array.type != field.type:
        return pa.nulls(len(array), field.type)
    if is_number(field.type) and normal(field.type) != field.type:
        return block_to_arrow(array, normal(field.type), f"column {field.name!r}")
    return array
