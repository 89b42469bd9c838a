"""A task's batches as Parquet files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructField, StructType

from sparkflow.arrays.columns.types import to_arrow
from sparkflow.files.outputs.contents import DataFile
from sparkflow.files.parquet.format import Format
from sparkflow.files.stores.location import Location

Places = Iterator[tuple[str, Location]]


class FileWriter:
    """Writes the rows of one task."""

    def __init__(self, format: Format, places: Places, scratch: Places) -> None:
        self._format, self._places = format, places
        self._data = [n for n in range(len(format.fields)) if n not in format.partition_by]
        self._held: dict[str, list[pa.RecordBatch]] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        """Take more rows."""
        if not self._format.partition_by:
            self._held.setdefault("", []).append(batch)
            return
        rows: dict[str, list[int]] = {}
        by = self._format.partition_by
        for row, key in enumerate(zip(*(batch.column(n).to_pylist() for n in by), strict=True)):
            texts = ["__HIVE_DEFAULT_PARTITION__" if v in (None, "") else str(v) for v in key]
            names = [self._format.fields[n].name for n in by]
            folder = "/".join(f"{n}={quote(t, ' ')}" for n, t in zip(names, texts, strict=True))
            rows.setdefault(folder, []).append(row)
        for folder, taken in rows.items():
            self._held.setdefault(folder, []).append(batch.take(taken).select(self._data))

    def close(self) -> list[DataFile]:
        """Finish the files."""
        fields = [self._format.fields[n] for n in self._data]
        return [
            _file(self._format, fields, folder, batches, self._places)
            for folder, batches in self._held.items()
            if any(map(len, batches))
        ]

    def abort(self) -> None:
        """Drop the rows."""
        self._held.clear()


def _file(
    format: Format,
    fields: Sequence[StructField],
    folder: str,
    batches: list[pa.RecordBatch],
    places: Places,
) -> DataFile:
    notes = {
        "org.apache.spark.version": "3.5.0",
        "org.apache.spark.sql.parquet.row.metadata": StructType(list(fields)).json(),
    }
    schema = pa.schema([(field.name, to_arrow(field.dataType)) for field in fields], notes)
    cast = [batch.rename_columns(schema.names).cast(schema) for batch in batches]
    name, place = next(places)
    with place.writing() as file:
        pq.write_table(pa.Table.from_batches(cast, schema), file, compression=format.codec)
        return DataFile(folder, name, sum(map(len, batches)), file.tell())


def empty_file(format: Format, places: Places) -> DataFile:
    """A file with every column and no rows."""
    return _file(format, format.fields, "", [], places)
