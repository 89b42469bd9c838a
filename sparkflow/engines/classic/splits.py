"""The input of a phase, or of `cache_blocks`, whose rows the workers make themselves."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from sparkflow.commit.map_task import MapTask
from sparkflow.engines.classic.cluster import ClassicCluster
from sparkflow.engines.classic.fixed import FixedInput
from sparkflow.engines.frame import Output
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.parquet.direct import Direct, Feed


class SplitInput(FixedInput):
    """The splits are fixed already, and none depends on another."""

    barrier = False

    def __init__(self, cluster: ClassicCluster, rows: Direct, columns: list[int], hashed: int):
        self.cluster, self._rows, self.count = cluster, rows, rows.count
        self._columns, self._hashed = columns, columns[:hashed]
        self._delivery = rows.delivery()

    def only(self, partitions: Sequence[int], places: list[int] | None = None) -> Feed:
        chosen = self._columns if places is None else [self._columns[n] for n in places]
        reader = self._rows.tagged(chosen, self._hashed, self._delivery, partitions)
        return Feed(self._rows.numbers(len(partitions)), reader)

    def mapped(
        self,
        frame: SparkFrame,
        task: MapTask,
        columns: list[int],
        outputs: list[Output],
        carried: list[int],
    ) -> DataFrame:
        return frame.chained(self._rows, task, self.cluster.report, columns, outputs, self._hashed)

    def reads_once(self, stage: int) -> bool:
        """Never asked in earnest, since an empty split names itself in its receipt."""
        return False

    def doubt(self, stage: int, *, own: bool) -> str | None:
        """Every attempt of a stage reads the same splits."""
        return None
