"""What verbs need of a frame, on any engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyspark
from pyspark.sql import Column, DataFrame

from sparkflow.arrays.columns import frames
from sparkflow.arrays.columns.types import describe
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.inputs import PhaseInput
from sparkflow.commit.map_task import MapTask
from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import ReceiptLog
from sparkflow.commit.writing.task import Pieces, WriteTask
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.cache.packing import Buffer
from sparkflow.tasks.functions.rate import Share
from sparkflow.tasks.functions.site import Body
from sparkflow.tasks.grouping import Grouping
from sparkflow.tasks.reductions.aggregation import Aggregation
from sparkflow.tasks.reductions.reduction import ReductionTask

Source: TypeAlias = "DataFrame | frames.Table"
BLOCK_ROWS = 10_000  # of a batch, as Spark's default


@dataclass(frozen=True)
class Output:
    """A column of a mapped frame: the input's at `position`, or else a new `field`."""

    position: int | None = None
    field: Any = None

    @staticmethod
    def carried(columns: list[int], outputs: Sequence[Output]) -> list[int]:
        """The columns that go to Python: those that the function takes, then the rest."""
        kept = [output.position for output in outputs if output.position is not None]
        return columns + [position for position in kept if position not in columns]

    @staticmethod
    def order(
        outputs: Sequence[Output], carried: list[int], fields: Sequence[pa.Field]
    ) -> tuple[int, ...]:
        """`MapTask.order`, for an input of the `carried` columns and a function's `fields`."""
        return tuple(
            ~fields.index(out.field) if out.position is None else carried.index(out.position)
            for out in outputs
        )


class Found(NamedTuple):
    """A map in a frame's plan, with the later ones on its branch."""

    phase: Phase
    after: tuple[Phase, ...] = ()
    hidden: bool = False  # whether it is inside a part of the plan whose order is not known


class Frame(ABC):
    """A user's DataFrame, pandas frame or Arrow table. Columns go by position."""

    cluster: Cluster
    source: Source
    names: list[str]
    lazy = True
    streaming = False
    is_cached = False
    is_cached_itself = False  # and not only a map behind it
    waits = False  # whether a plan of a map of it would need Parquet footers that nobody has read
    case_sensitive = True
    zone = "UTC"  # in which functions get times
    release = pyspark.__version__  # of the Spark that has to be able to read what is written
    ansi: bool | None = None  # whether its session follows ANSI SQL, if it has one
    block = BLOCK_ROWS  # of a batch

    @abstractmethod
    def __init__(self, cluster: Cluster, source: Source) -> None: ...

    @property
    def base(self) -> Source:
        """The frame of which this only takes columns and rows, in the workers. Or else itself."""
        return self.source

    def wrap(self, source: Source) -> Frame:
        """Another frame of the user's, on the same cluster."""
        return type(self)(self.cluster, source)

    def matches(self, name: str) -> list[int]:
        """The columns of this name, as the engine compares names."""
        found = [place for place, own in enumerate(self.names) if own == name]
        if found or self.case_sensitive:
            return found
        return [place for place, own in enumerate(self.names) if own.lower() == name.lower()]

    def find(self, name: str | Column, asker: str, remedy: str = "") -> int:
        """The position of the one column of this name. `df.x` stands for `"x"`."""
        name = frames.name_of(self.source, name)
        if not isinstance(name, str):
            raise BadTypeError(f"{asker} needs a column name, not {name!r}")
        found = self.matches(name)
        if not found:
            raise BadValueError(
                f"{asker} needs a column {name!r}, but the columns are {self.names}{remedy}"
            )
        if len(found) > 1:
            raise BadValueError(
                f"{asker} needs the column {name!r}, which is ambiguous: {len(found)} columns "
                "have that name; rename them with toDF"
            )
        return found[0]

    @abstractmethod
    def arrays(self, columns: list[int]) -> list[pa.Array]:
        """Some whole columns, on the driver."""

    @abstractmethod
    def field(self, position: int) -> pa.Field:
        """The Arrow field of a column."""

    @abstractmethod
    def head(self, rows: int) -> Frame:
        """The first rows, in one partition."""

    @abstractmethod
    def grouped(self, grouping: Grouping, first: int | None = None) -> Frame:
        """The same rows, with each key's together in one partition, and in order.

        With `first`, only the keys of that many first rows, all in one partition.
        """

    def share_of_rate(self) -> Share:
        """How the tasks of a map of this frame divide a rate."""
        return Share()

    def narrowed(self, tasks: int | None) -> Frame:
        """The same rows in at most so many partitions, as a `Share` may ask. None is no limit."""
        return self

    @abstractmethod
    def like(self, table: pa.Table) -> Frame:
        """A frame with these columns, whose rows are those of an Arrow table."""

    @abstractmethod
    def collect(self, body: Body, columns: list[int], title: str) -> Sequence[Buffer]:
        """The payloads of the records that `body` yields for each partition."""

    def cached(self) -> Source:
        """The user's frame, with its blocks kept between uses where that helps."""
        return self.source

    def reduce(self, task: ReductionTask, columns: list[int], title: str) -> Sequence[Buffer]:
        """The states of a reduction, few enough for the driver to merge."""
        return self.collect(task.partition, columns, title)

    @abstractmethod
    def aggregate(self, task: Aggregation, columns: list[int]) -> Source:
        """The aggregated frame, of the user's kind. `columns` start with the keys."""

    @abstractmethod
    def with_shapes(self, shapes: dict[int, tuple[int, ...]]) -> Source:
        """The user's frame with shapes in some columns' metadata."""

    def type_name(self, position: int) -> str:
        """A column's type, as Spark names it."""
        return describe(self.field(position).type)

    def unhashed_rows(self, columns: list[int]) -> Callable[[], str] | None:
        """Where rows cannot change, so that receipts do not hash them, what gives their digest."""
        return None

    def refresh(self, folder: str) -> None:  # noqa: B027
        """The files in a local folder have changed, so any cache of their rows is out of date."""

    @abstractmethod
    def identity(self) -> str:
        """A digest that this process gets again for a frame of the same rows, and for no other."""

    @abstractmethod
    def write(self, task: WriteTask, columns: list[int], title: str) -> Pieces:
        """Run a writing task on each partition of some columns."""

    def after_shuffles(self, pinned: PhaseInput | None) -> Frame | None:
        """The columns that a map of this frame carries, if pinning them has run their shuffles."""
        return None

    @abstractmethod
    def track(self, mapped: Source, phase: Phase) -> None:
        """Let frames that are derived from `mapped` lead to its last phase."""

    def tracked(self) -> list[Phase]:
        """Every phase that `maps` might give, for any frame of this engine."""
        return []

    @abstractmethod
    def maps(self) -> Iterator[Found]:
        """The tracked phases that this frame was derived from."""

    def cut_off(self, logs: Mapping[int, ReceiptLog]) -> tuple[ReceiptLog, str] | None:
        """One of some maps, by phase, that `maps` lacks though it may be behind this frame.

        It comes with the reason, as a clause.
        """
        return None

    def when_needed(self, outputs: list[Output], make: Callable[[], Source]) -> Source:
        """The map of this frame that `make` gives. If this `waits`, that is called at first use."""
        return make()

    @abstractmethod
    def pin(self, task: MapTask, columns: list[int], outputs: list[Output]) -> PhaseInput:
        """The input of a function that takes `columns`, in fixed partitions if it can be."""

    @abstractmethod
    def map(
        self, task: MapTask, columns: list[int], outputs: list[Output], pinned: PhaseInput | None
    ) -> Source:
        """The mapped frame, of the user's kind."""
