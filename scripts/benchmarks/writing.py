"""`sf.write`: from Parquet to Parquet, with a new column and its totals by key."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import functions as F

import sparkflow as sf
from benchmarks.harness import Peaks, compare, workload
from benchmarks.local_spark import SCRATCH, apart, spark
from benchmarks.writing_jobs import COMPRESSION, KEYS, NARROW, SALES, SHOPS, TEXT, WIDE, Job, by_key
from benchmarks.writing_peers import daft_ways, on_pyarrow

_OUTPUTS = Path(SCRATCH.name, "outputs")

Way = Callable[[Job, Path, Path], np.ndarray]  # does a job from one folder to another


def _scored(job: Job, source: Path, *, ordinary: bool, format: str = "parquet"):
    """The mapped frame, and the table that it fills."""
    read = sf.read_delta if format == "delta" else sf.read_parquet
    return _score(job, spark().read.parquet(str(source)) if ordinary else read(spark(), source))


def _score(job: Job, frame):
    kind, function = "long" if job.by_rows else "double", job.function
    totals = sf.MutableHashTable(int, int if job.by_rows else float, 0, merge="sum")

    def score(key, cell):
        value = function(cell)
        totals.accumulate(key, value)
        return value

    verb = sf.map_rows if job.by_rows else sf.map_blocks
    fed = {"key": "key", "cell": job.takes}
    return verb(score, frame, feed_dict=fed, schema=f"score {kind}"), totals


def sf_write(job: Job, source: Path, target: Path, *, ordinary=False, **options) -> np.ndarray:
    """Do a job with some `options` of `sf.write`, and give its totals."""
    format = options.get("format", "parquet")
    mapped, totals = _scored(job, source, ordinary=ordinary, format=format)
    written = sf.write(mapped, target, {"totals": totals}, compression=COMPRESSION, **options)
    return by_key(*written.state["totals"].export())


def _write_and_reduce(job: Job, source: Path, target: Path, *, ordinary=False) -> np.ndarray:
    mapped, totals = _scored(job, source, ordinary=ordinary)
    mapped.write.parquet(str(target), compression=COMPRESSION)
    return by_key(*sf.reduce(totals, mapped).export())


def _built_ins(job: Job, source: Path, target: Path) -> np.ndarray:
    """The totals come from two columns of the new files, which spares computing `score` again."""
    rows = spark().read.parquet(str(source)).withColumn("score", F.expr(job.expression))
    rows.write.parquet(str(target), compression=COMPRESSION)
    return grouped(target)


def grouped(target: Path) -> np.ndarray:
    """The totals of an output, by Spark's `groupBy`."""
    totals = spark().read.parquet(str(target)).groupBy("key").sum("score").collect()
    return by_key(*zip(*totals, strict=True))


@dataclass
class _Output:
    name: str
    folder: Path
    totals: np.ndarray

    @functools.cached_property
    def rows(self) -> pa.Table:
        """All the rows in order. It checks their compression, and prints their size."""
        dataset = ds.dataset(self.folder, format="parquet", partitioning="hive")
        codecs = {
            part.metadata.row_group(0).column(0).compression for part in dataset.get_fragments()
        }
        assert codecs == {COMPRESSION.upper()}, codecs
        size = sum(map(os.path.getsize, dataset.files))
        print(
            f"    {self.name:<34}{size / 1e6:9.1f} MB in {len(dataset.files):,} files", flush=True
        )
        return dataset.to_table().sort_by("id")


def _same(theirs: _Output, ours: _Output) -> None:
    np.testing.assert_allclose(theirs.totals, ours.totals, rtol=1e-9)
    assert ours.rows.equals(theirs.rows.select(ours.rows.column_names).cast(ours.rows.schema)), (
        theirs.name
    )


def _tidy() -> None:
    """Delete the outputs, and leave the disk nothing to do in the next contender's time."""
    shutil.rmtree(_OUTPUTS, ignore_errors=True)
    os.sync()


def _contender(name: str, way: Way, job: Job, source: Path) -> Callable[[], _Output]:
    def run() -> _Output:
        _OUTPUTS.mkdir(exist_ok=True)
        target = Path(tempfile.mkdtemp(dir=_OUTPUTS), "rows")
        return _Output(name, target, way(job, source, target))

    return run


@functools.cache
def _input(job: Job) -> Path:
    source = job.make_input(Path(SCRATCH.name, f"{job.name}-{job.rows}"))
    os.sync()
    return source


def _apart(pool: str, way: Way) -> Way:
    def run(job: Job, source: Path, target: Path) -> np.ndarray:
        apart(pool)
        return way(job, source, target)

    return run


def _contenders(job: Job, ways: dict[str, Way], source: Path) -> dict[str, Callable[[], _Output]]:
    """Each has Python workers of its own."""
    return {name: _contender(name, _apart(name, way), job, source) for name, way in ways.items()}


def _small(job: Job, ways: dict[str, Way]) -> Iterable[Callable[[], _Output]]:
    return _contenders(job, ways, _input(replace(job, rows=job.rows // 100))).values()


def _compare(title: str, job: Job, ways: dict[str, Way]) -> dict[str, Callable[[], _Output]]:
    contenders = _contenders(job, ways, _input(job))
    compare(f"{job.name}, {title}", contenders, same=_same, tidy=_tidy, small=_small(job, ways))
    return contenders


def _against_all(job: Job) -> None:
    outside = daft_ways(job) | {"pyarrow, two processes": on_pyarrow}
    inside = {"mapped.write and reduce": _write_and_reduce, "Spark's built-ins": _built_ins}
    _compare("from sf.read_parquet", job, {"sparkflow": sf_write} | inside | outside)


@workload
def write_narrow() -> None:
    """Give 16 million rows of 4 columns another by a block function, write them, and total it."""
    _against_all(NARROW)


@workload
def write_wide() -> None:
    """The same for 2 million rows of 40 columns, of which the function takes 2."""
    _against_all(WIDE)


@workload
def write_text() -> None:
    """The same for 800,000 documents of 80 words, with a row function that counts the words."""
    _against_all(TEXT)


def _chosen(job: Job, source: Path, target: Path, *, by_steps: bool) -> np.ndarray:
    """Write some columns of nine rows in ten."""
    names, least = ["id", "key", "score"], KEYS // 10
    if by_steps:
        mapped, totals = _score(job, sf.read_parquet(spark(), source).where(F.col("key") >= least))
        written = sf.write(mapped.select(names), target, {"totals": totals})
    else:
        frame = sf.read_parquet(spark(), source, filters=[("key", ">=", least)])
        mapped, totals = _score(job, frame)
        written = sf.write(mapped, target, {"totals": totals}, columns=names)
    return by_key(*written.state["totals"].export())


@workload
def write_steps() -> None:
    """The narrow job, with a `where` before the map and a `select` after it."""
    ways = {
        "filters and columns": functools.partial(_chosen, by_steps=False),
        "where and select": functools.partial(_chosen, by_steps=True),
    }
    contenders, small = _contenders(NARROW, ways, _input(NARROW)), _small(NARROW, ways)
    compare("narrow", contenders, repeats=11, same=_same, tidy=_tidy, small=small)


@workload
def write_ordinary() -> None:
    """Those three jobs from `spark.read.parquet`, so that the rows come through the JVM."""
    ways = {"sparkflow": sf_write, "mapped.write and reduce": _write_and_reduce}
    ordinary = {name: functools.partial(way, ordinary=True) for name, way in ways.items()}
    for job in (NARROW, WIDE, TEXT):
        _compare("from an ordinary frame", job, ordinary)


@functools.cache
def _as_table(source: Path) -> Path:
    """A Delta table that has the very files of a folder."""
    import deltalake

    shutil.copytree(
        source, table := source.with_name(f"{source.name}-delta"), copy_function=os.link
    )
    deltalake.convert_to_deltalake(table)
    return table


def _delta_to_delta(job: Job, source: Path, target: Path) -> np.ndarray:
    return sf_write(job, _as_table(source), target, format="delta")


@workload
def write_delta() -> None:
    """The narrow and the wide job from Parquet to Parquet, and from Delta Lake to Delta Lake."""
    ways = {"Parquet": sf_write, "Delta Lake": _delta_to_delta}
    for job in (NARROW, WIDE):
        contenders = _contenders(job, ways, _input(job))
        compare(job.name, contenders, repeats=15, same=_same, tidy=_tidy, small=_small(job, ways))


def _print_peaks(contenders: dict[str, Callable[[], _Output]]) -> None:
    """Run each once more, and sample the workers of the pool that has its name."""
    for name, contender in contenders.items():
        _tidy()
        processes = psutil.Process().children(recursive=True)
        workers = [each.pid for each in processes if each.environ().get("BENCHMARK_POOL") == name]
        with Peaks(*workers) as peaks:
            contender()
        print(f"    {name:<34}{max(peaks.highest) / 1e6:9.0f} MB in a worker at most")


@workload
def write_tenfold() -> None:
    """The narrow job, and the same on ten times its files, which have 160 million rows."""
    sources = {"16M rows": _input(NARROW), "160M rows": Path(SCRATCH.name, "tenfold")}
    sources["160M rows"].mkdir()
    for copy, file in itertools.product(range(10), sources["16M rows"].iterdir()):
        os.link(file, sources["160M rows"] / f"{copy}-{file.name}")

    def same(large: _Output, small: _Output) -> None:
        np.testing.assert_allclose(large.totals, 10 * small.totals, rtol=1e-9)
        assert ds.dataset(large.folder).count_rows() == 10 * NARROW.rows

    contenders = {
        name: _contender(name, _apart(name, sf_write), NARROW, source)
        for name, source in sources.items()
    }
    small = _small(NARROW, dict.fromkeys(sources, sf_write))
    compare("rows", contenders, same=same, tidy=_tidy, small=small)
    _print_peaks(contenders)


@workload
def write_partitions() -> None:
    """Write 8 million rows to one folder, and to one for each of 3,000 values in random order."""
    by_shop = functools.partial(sf_write, partition_by="shop")
    ways = {"one folder": sf_write, f"{SHOPS:,} folders": by_shop}
    _print_peaks(_compare("by shop", SALES, ways))
