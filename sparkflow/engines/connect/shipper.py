"""Data for the tasks of Spark Connect: in the closure if it is small, else as an artifact."""

from __future__ import annotations

import tempfile
import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkflow.engines.spark.shipper import Inline, SparkShipper
from sparkflow.files.cache import packing
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.state.copies.access import ShippedData

_INLINE_BYTES = 2**20  # artifacts last as long as the session, so a loop should not make many


class Artifact:
    """Packed data in a file that Spark fetches once to each executor, where workers map it.

    The driver's object keeps its own file mapped. That file has no name, and goes with the object.
    """

    def __init__(self, name: str, mapped: pa.Buffer | None = None) -> None:
        self._name, self._mapped = name, mapped

    def __reduce__(self) -> tuple[type[Artifact], tuple[str]]:
        return Artifact, (self._name,)

    def open(self) -> Any:
        if self._mapped is not None:
            return packing.unpack(self._mapped)
        from pyspark import SparkFiles  # a client without the JVM parts does not have it

        return packing.load(SparkFiles.get(self._name))


class ArtifactShipper(SparkShipper):
    """Uploads what is large to the session, which keeps it until it ends."""

    def __init__(self, spark: SparkSession, settings: CacheSettings) -> None:
        super().__init__(settings)
        self.spark = spark

    def ship(self, data: Any, what: str = "a function's data") -> ShippedData:
        packed = packing.Packed(data)
        if packed.size <= _INLINE_BYTES or not self.settings.plain_text:
            return Inline(packed.to_bytes())
        self.check_size(packed, what)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"sparkflow-{uuid.uuid4().hex}.snapshot")
            packed.save(path)
            self.spark.addArtifacts(str(path), file=True)
            with pa.memory_map(str(path)) as file:
                return Artifact(path.name, file.read_buffer())
