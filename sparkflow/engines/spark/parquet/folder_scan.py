"""The files of one `read_parquet`, which Spark lists."""

from __future__ import annotations

import re

from pyspark.sql import DataFrame

from sparkflow.engines.spark.cluster import SparkCluster
from sparkflow.engines.spark.parquet import listing, outputs
from sparkflow.engines.spark.parquet.filters import Comparison
from sparkflow.engines.spark.parquet.scan import Scan
from sparkflow.engines.spark.parquet.survey import Findings
from sparkflow.engines.spark.parquet.watch import Watch

_RELISTED = "the files changed while Spark listed them"
_LISTED = ("path", "modificationTime", "length", "content")  # the columns of a binaryFile source
_HIDDEN_PARTITION = re.compile(f"/({'|'.join(_LISTED)})=", re.IGNORECASE)


class FolderScan(Scan):
    """`source` is Spark's frame of the `paths`, with no filter."""

    def __init__(
        self,
        cluster: SparkCluster,
        source: DataFrame,
        paths: list[str],
        comparisons: list[list[Comparison]],
    ) -> None:
        super().__init__(cluster, source, source.schema.fields)
        # The listing is read later, when the session may have been set to pass over files.
        files = listing.listed(self.spark, paths, **({} if self._refusal() else listing.STRICT))
        read, found = listing.files_of(source), listing.files_of(files)
        self.uris = read or found
        self._watch = Watch(self.spark, paths, self.uris)
        outputs.require_whole(self.spark, paths, self.uris)
        if read != found:
            self._found = Findings(obstacle=_RELISTED if read else "the frame is cached")
        elif obstacle := self._refusal() or self._unlisted(files):
            self._found = Findings(obstacle=obstacle)
        else:
            self._prepare(files, tuple(files.columns[len(_LISTED) :]), comparisons)

    def _unlisted(self, files: DataFrame) -> str | None:
        kinds = {field.name: field.dataType for field in self.fields}
        partitions = files.schema.fields[len(_LISTED) :]
        hidden = any(map(_HIDDEN_PARTITION.search, self.uris))
        if hidden or any(kinds.get(field.name) != field.dataType for field in partitions):
            return "Spark does not list the values of a partition column"
        return None

    def _describing(self, files: DataFrame) -> list[str]:
        about = listing.metadata_column(files)
        parts = "{}.file_path", "{}.file_size", "unix_millis({}.file_modification_time)"
        return [part.format(about) for part in parts]

    def _as_of_now(self, listed: DataFrame) -> tuple[DataFrame, int | None]:
        return listing.as_of_now(listed, self.cluster)
