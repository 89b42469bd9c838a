"""A staging folder to write to, and reading it back."""

import itertools

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructField

from sparkflow.arrays.columns.types import to_spark_field
from sparkflow.files.parquet.format import Format
from sparkflow.files.parquet.writer import FileWriter
from sparkflow.files.stores.locating import locate


def format_of(columns, by=(), compression="snappy", **session):
    """`columns` is an Arrow schema, or pairs of a name and a Spark type."""
    if isinstance(columns, pa.Schema):
        fields = list(map(to_spark_field, columns))
    else:
        fields = [StructField(*column) for column in columns]
    session = {"zone": "UTC", "case_sensitive": False, "release": "4.3.0"} | session
    return Format.of(fields, by, compression, **session)


class Output:
    def __init__(self, root):
        self.root, self.place, self.spills = root, locate(str(root), "the folder"), 0
        self.places = ((f"{n}.parquet", self.place / f"{n}.parquet") for n in itertools.count())
        self.scratch = self._scratch()

    def _scratch(self):
        while True:
            self.spills += 1
            yield "", self.place / f"{self.spills}.run"

    def writer(self, format):
        return FileWriter(format, self.places, self.scratch)

    def write(self, table, by=(), *, block=None, format=None):
        writer = self.writer(format or format_of(table.schema, by))
        for batch in table.to_batches(block):
            writer.write(batch)
        return writer.close()

    def open(self, file):
        """From memory: Arrow's threads can keep a file open after a read, like a writer's leak."""
        data = pa.BufferReader((self.root / file.name).read_bytes())
        return pq.ParquetFile(data, page_checksum_verification=True)

    def read(self, files):
        return pa.concat_tables(self.open(file).read() for file in files)

    def groups(self, file):
        footer = self.open(file).metadata
        return [footer.row_group(n) for n in range(footer.num_row_groups)]

    def names(self):
        return {path.name for path in self.root.iterdir()}
