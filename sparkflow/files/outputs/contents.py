"""What one commit of an output holds. docs/formats.md defines how it is stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sparkflow.files.batch_ids import Batches
from sparkflow.files.manifest import Entry, Fields
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.pieces import Ledger


@dataclass(frozen=True)
class Dataset:
    """The Parquet files of one folder."""

    schema: Fields  # as Spark's JSON, with the partition columns where the frame had them
    partition_by: tuple[str, ...]
    files: tuple[DataFile, ...]

    @property
    def rows(self) -> int:
        """How many rows its files have."""
        return sum(file.rows for file in self.files)


@dataclass(frozen=True)
class Contents:
    """The rows of a whole output, and the state that describes them."""

    data: Dataset
    quarantine: Dataset | None = None
    failed_rows: int = 0  # in both datasets
    batches: Batches = field(default_factory=Batches)
    state: Mapping[str, Entry] = field(default_factory=dict)  # by keyword, as in a checkpoint
    starts: Mapping[str, Entry] = field(default_factory=dict)  # the starting values of variables
    ledger: Ledger | None = None  # if an update made them
