"""A small update that counts its rows, over either kind of input."""

import contextlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.support.engines import CONNECT
from tests.verbs.write import tally

on_both_engines = pytest.mark.parametrize(
    "engine",
    [pytest.param("spark", marks=pytest.mark.spark), pytest.param("connect", marks=CONNECT)],
    indirect=True,
)
from_both_inputs = pytest.mark.parametrize("kind", ["files", "rows"])


class Nightly:
    """A folder of input files with ids, and the script that keeps an output up to date with it."""

    def __init__(self, spark, folder, trace, kind):
        self.spark, self.trace, self.kind = spark, trace, kind
        self.input, self.output = folder / "in", folder / "out"
        self.input.mkdir()
        self.files = {}

    def put(self, name, numbers, **options):
        self.files[name] = list(numbers)
        table = pa.table({"id": pa.array(self.files[name], pa.int64())})
        pq.write_table(table, self.input / f"{name}.parquet", **options)

    def remove(self, name):
        del self.files[name]
        (self.input / f"{name}.parquet").unlink()

    @property
    def numbers(self):
        return [number for some in self.files.values() for number in some]

    def frame(self):
        if self.kind == "files":
            with _setting(self.spark, "spark.sql.files.minPartitionNum", 2):  # as tests assume
                return sf.read_parquet(self.spark, self.input)
        return self.spark.read.schema("id long").parquet(str(self.input))

    def update(self, mapping=None, **options):
        """Run the script, with new resources. The trace then has this run's calls."""
        self.trace.clear()
        state = tally.tally()
        mapped = tally.counted(state, self.frame(), self.trace, **(mapping or {}))
        return sf.write(mapped, self.output, state, mode="update", **options)

    def assert_holds(self, written, numbers=None):
        tally.assert_holds(self.output, self.numbers if numbers is None else numbers, written.state)


@contextlib.contextmanager
def _setting(spark, name, value):
    before = spark.conf.get(name, None)
    spark.conf.set(name, str(value))
    try:
        yield
    finally:
        if before is None:
            spark.conf.unset(name)
        else:
            spark.conf.set(name, before)


def saving_every(spark, seconds):
    return _setting(spark, "spark.sparkflow.write.saveSeconds", seconds)
