"""What a phase and `cache_blocks` need of an input whose partitions are the same in every job."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame

from sparkflow.commit.map_task import MapTask
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.frame import Output
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import Feed


class Shuffled(NamedTuple):
    """Rows whose shuffles have run, the plan that would run them anew, and what was lost before."""

    rows: DataFrame
    plan: DataFrame
    lost_executors: int


class FixedInput(ABC):
    """Some columns of a frame. Each row reaches a task with its partition's number and a hash.

    The JVM sends the rows of a `PinnedInput`, and the workers make those of a `SplitInput`.
    """

    cluster: ClassicCluster
    count: int  # of partitions
    barrier: bool  # if so, Spark runs all the partitions or none

    @abstractmethod
    def only(self, partitions: Sequence[int], places: list[int] | None = None) -> Feed:
        """Some partitions, in ascending order, with the columns at these places or else all."""

    @abstractmethod
    def mapped(
        self,
        frame: SparkFrame,
        task: MapTask,
        columns: list[int],
        outputs: list[Output],
        carried: list[int],
    ) -> DataFrame:
        """`frame.map` of every partition, with receipts. The task gets the places `carried`."""

    def shuffled(self) -> Shuffled | None:
        """All its rows without the two last columns, if fixing them has run any shuffle."""
        return None

    @abstractmethod
    def reads_once(self, stage: int) -> bool:
        """See `Pinned.reads_once`."""

    @abstractmethod
    def doubt(self, stage: int, *, own: bool) -> str | None:
        """See `Pinned.doubt`."""
