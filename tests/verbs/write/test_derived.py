"""`write` of a frame derived from maps: the state is that of the calls that gave its rows."""

import functools
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyspark import TaskContext
from pyspark.sql import functions as sql

import sparkflow as sf
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.private.members import is_remote_session
from sparkflow.errors import BadValueError, IncompleteError
from sparkflow.verbs import sources
from tests.support import engines
from tests.support.clusters import kill_executor, wait_until

ROWS = 12
ADAPTIVE = "spark.sql.adaptive.enabled"


@pytest.fixture(
    params=[
        pytest.param("spark", marks=pytest.mark.spark),
        pytest.param("connect", marks=engines.CONNECT),
    ]
)
def engine(request):
    """A session of either kind. Only a `contract` test runs on Spark Connect."""
    return request.getfixturevalue(request.param)


class Drawing:
    """A map whose numbers no seed repeats, and their total."""

    def __init__(self, trace, folder, width=1):
        self.trace, self.path = trace, folder / "out"
        self.total = sf.Variable(np.zeros(width, np.int64), merge="sum")
        self.state = {"total": self.total}

    def map(self, df, *, random=True, then=lambda id: None):
        total, trace = self.total, self.trace

        def draw(id):
            number = int.from_bytes(os.urandom(5), "little") if random else id
            total.scatter_add([0], [number])
            trace.add(id)
            then(id)
            return number

        return sf.map_rows(draw, df, schema="y long")

    def range(self, spark, **options):
        return self.map(spark.range(0, ROWS, 1, 2), **options)

    def write(self, df, rows=ROWS):
        written = sf.write(df, self.path, self.state, mode="overwrite")
        stored = pq.read_table(self.path)["y"].to_pylist()
        assert len(stored) == written.rows == rows
        assert int(sf.load(self.path)["total"].value[0]) == sum(stored) == self.total.value[0]

    def refuses(self, df, message, error=IncompleteError):
        with pytest.raises(error, match=message):
            sf.write(df, self.path, self.state)
        assert not list(self.path.glob("*.parquet"))
        assert not self.total._access.value.read().any()

    def was_called_once(self):
        return self.trace.numbers() == list(range(ROWS))


@pytest.fixture
def drawing(trace, tmp_path):
    return Drawing(trace, tmp_path)


def nothing(spark):
    """A frame that only a job shows to be empty."""
    return spark.range(0, ROWS, 1, 1).where("hash(id) = id")


def table(rows=ROWS):
    return pa.table({"id": pa.array(range(rows), pa.int64())})


@pytest.mark.parametrize("rows", [0, 2, ROWS])
def test_in_process_a_write_takes_the_calls_that_were_made(drawing, rows):
    mapped = drawing.map(table(rows))
    drawing.write(mapped, rows)
    drawing.write(mapped.select(["y"]), rows)
    assert drawing.trace.numbers() == list(range(rows))


def test_a_reduce_after_a_write_changes_nothing(drawing):
    mapped = drawing.map(table().to_pandas())
    drawing.write(mapped[["y"]])
    assert sf.reduce(drawing.total, mapped)[0] == mapped["y"].sum()
    drawing.write(mapped)


def test_a_map_that_was_reduced_has_to_be_mapped_again(drawing):
    mapped = drawing.map(table())
    sf.reduce(drawing.total, mapped)
    drawing.total.reset()
    drawing.refuses(mapped, "map again", BadValueError)


def test_in_process_a_frame_of_two_maps_is_refused(drawing):
    one, other = drawing.map(table()), drawing.map(table())
    drawing.refuses(pa.concat_tables([one, other]), "only one of its sources", BadValueError)


def test_a_map_that_was_written_still_counts_behind_a_later_one(drawing):
    total, first = drawing.total, drawing.map(table())
    drawing.write(first)

    def add_one(y):
        total.accumulate([1])
        return y + 1

    later = sf.map_rows(add_one, first.select(["y"]), schema="y long")
    drawing.write(later)
    del first
    with pytest.raises(BadValueError, match="gone and has taken its state along"):
        drawing.write(later)


@pytest.mark.contract
def test_rows_and_state_agree_through_joins_unions_and_shuffles(engine, drawing):
    mapped = drawing.range(engine)
    mapped.count()  # whose calls must not count
    drawing.trace.clear()
    joined = mapped.where("id >= 0").join(engine.range(ROWS), "id").withColumn("z", sql.lit(1))
    drawing.write(joined.groupBy("id").agg(sql.sum("y").alias("y")))
    assert drawing.was_called_once()
    drawing.write(mapped.union(drawing.range(engine)).repartition(2), 2 * ROWS)


@pytest.mark.contract
def test_a_sorts_sample_does_not_count(engine, drawing):
    drawing.write(drawing.range(engine).orderBy("y"))


@pytest.mark.contract
def test_a_cache_has_the_state_of_the_run_that_filled_it(engine, drawing):
    mapped = drawing.range(engine)
    mapped.count()
    mapped.cache()
    try:
        drawing.trace.clear()
        drawing.write(mapped)
        drawing.write(mapped.select("y"))
        assert drawing.was_called_once()
    finally:
        mapped.unpersist()


@pytest.mark.contract
def test_a_map_behind_a_shuffle_and_another_map_counts_in_each_write(engine, drawing):
    rows, first = sf.Variable(0, merge="sum"), drawing.range(engine)
    second = sf.map_rows(lambda y: rows.accumulate(1), first.repartition(2), schema="")
    drawing.state["rows"] = rows
    drawing.write(second)
    assert drawing.was_called_once()
    first.count()
    drawing.write(second.select("y"))
    assert rows.value == ROWS


@pytest.mark.contract
def test_failed_tasks_empty_partitions_and_large_state(engine, trace, tmp_path):
    def fail_once(id):
        if id == ROWS - 1 and not TaskContext.get().attemptNumber():
            raise OSError

    drawing = Drawing(trace, tmp_path, width=2**20)
    sparse = engine.range(0, 2 * ROWS, 1, 4).where(f"id < {ROWS}")
    drawing.write(drawing.map(sparse, then=fail_once).repartition(2))
    assert trace.numbers().count(ROWS - 1) == 2


@pytest.mark.contract
def test_a_limit_after_a_map_is_refused(engine, drawing):
    mapped = drawing.map(engine.range(0, 8, 1, 1))
    mapped.count()
    with pytest.raises(IncompleteError, match=r"limit\(\) before the map"):
        drawing.write(mapped.limit(2))


def test_no_other_run_stands_in_for_one_that_a_cached_limit_cut_short(spark, drawing):
    mapped = drawing.map(spark.range(0, 8, 1, 1))
    spark.range(8).join(sql.broadcast(mapped), "id").count()
    first = mapped.limit(2).cache()
    try:
        drawing.refuses(first, r"limit\(\) before the map")
    finally:
        first.unpersist()


@pytest.mark.contract
def test_a_map_that_spark_plans_away_has_no_state(engine, drawing):
    mapped = drawing.range(engine)
    drawing.write(mapped.where(sql.lit(False)), 0)
    if engine.version >= "4.3" or not is_remote_session(engine):  # an earlier server does not tell
        drawing.write(mapped.join(sql.broadcast(nothing(engine)), "id"), 0)


@pytest.mark.classic
def test_a_stage_that_spark_gives_up_has_no_state(spark, drawing):
    done = drawing.path.with_name("done")

    def wait(id):
        if id == ROWS - 1:
            wait_until(done.exists, "the write")

    try:
        drawing.write(drawing.range(spark, then=wait).join(nothing(spark).hint("merge"), "id"), 0)
    finally:
        done.touch()


def test_a_map_that_stands_twice_counts_once_if_its_runs_agree(spark, drawing):
    steady = drawing.range(spark, random=False)
    drawing.write(steady.where("id < 5").union(steady.where("id >= 5")))


@pytest.mark.contract
def test_a_random_map_that_stands_twice_is_refused(engine, drawing):
    mapped = drawing.range(engine)
    drawing.refuses(mapped.union(mapped), "more than once in this frame")


def test_runs_that_write_the_same_and_give_other_rows_do_not_agree(spark, drawing):
    total = drawing.total

    def one_winner(id):
        total.scatter_add([0], [1])
        return np.arange(len(id)) == int.from_bytes(os.urandom(5), "little") % len(id)

    mapped = sf.map_blocks(one_winner, spark.range(0, 20_000, 1, 2), schema="y boolean")
    halves = mapped.where("id % 2 = 0").union(mapped.where("id % 2 = 1"))
    drawing.refuses(halves, "more than once in this frame")


@pytest.mark.classic
def test_a_map_in_a_cached_broadcast_is_not_taken_for_one_that_never_ran(spark, drawing):
    joined = spark.range(0, ROWS, 1, 2).join(sql.broadcast(drawing.range(spark)), "id").cache()
    try:
        joined.count()
        drawing.write(joined)
    finally:
        joined.unpersist()


@pytest.mark.classic
def test_a_cache_that_a_failed_task_filled_is_refused(spark, drawing):
    def fail_once(batches):
        yield from batches
        if not TaskContext.get().attemptNumber():
            raise OSError

    mapped = drawing.range(spark)
    mapped.count()
    spark.conf.set(ADAPTIVE, False)  # with which Spark 3.5 fills a cache in a job of its own
    try:
        mapped.cache().mapInArrow(fail_once, mapped.schema).collect()
        drawing.refuses(mapped, "unpersist")
    finally:
        spark.conf.unset(ADAPTIVE)
        mapped.unpersist()


def test_a_kept_shuffle_that_is_made_again_counts_at_the_next_try(spark, drawing):
    rows = sf.Variable(0, merge="sum")
    first = drawing.range(spark, then=lambda id: drawing.trace.meet())
    second = sf.map_rows(lambda y: rows.accumulate(1), first.repartition(2, "id"), schema="")
    kill_executor(spark)
    drawing.write(second)
    assert len(drawing.trace.numbers()) > ROWS


@pytest.mark.contract
def test_reduce_takes_other_state_from_the_calls_of_the_write(engine, drawing):
    other = sf.Variable(0, merge="sum")
    mapped = drawing.range(engine, then=lambda id: other.accumulate(id))
    drawing.write(mapped)
    with pytest.warns(sf.SparkflowWarning, match="not reduced"):
        assert other.value == 0
    assert sf.reduce([other, drawing.total], mapped)[0] == sum(range(ROWS))
    assert drawing.total.value[0] == pc.sum(pq.read_table(drawing.path)["y"]).as_py()
    assert drawing.was_called_once()


@pytest.mark.contract
def test_the_maps_of_a_parquet_file_count_behind_a_filter(engine, drawing, tmp_path):
    pq.write_table(table(), tmp_path / "in.parquet")
    first = drawing.map(sf.read_parquet(engine, tmp_path / "in.parquet"))
    second = sf.map_rows(lambda y: -y, first, schema="z long")
    drawing.write(second.where("z <= 0").orderBy("z"))
    assert sources.repeated_phases(frame_of(second)) == set()
    assert len(sources.repeated_phases(frame_of(second.select("y").union(first.select("y"))))) == 1
    with pytest.raises(BadValueError, match="would delete"):
        sf.write(
            drawing.map(sf.read_parquet(engine, drawing.path)).select("y"),
            drawing.path,
            mode="overwrite",
        )


def inverses(df, **options):
    return sf.map_rows(lambda id: 1 / id, df, schema="y double", on_error="column", **options)


@pytest.mark.parametrize("kind", ["arrow", "pandas", "polars"])
def test_in_process_a_derived_frame_keeps_its_error_column(kind, tmp_path):
    made = {"arrow": lambda t: t, "pandas": pa.Table.to_pandas}.get(kind)
    mapped = inverses((made or pytest.importorskip("polars").from_arrow)(table()))
    assert sf.write(mapped[:3], tmp_path / "some").failed_rows == 1
    clean = sf.write(mapped[1:], tmp_path / "none", quarantine=tmp_path / "bad")
    assert (clean.rows, clean.failed_rows) == (ROWS - 1, 0)


def test_a_column_of_mixed_objects_is_no_error_column():
    inverses(table())
    frame = table(2).to_pandas().assign(error=[1, {"a"}])
    assert list(sf.map_rows(lambda id: {"y": id}, frame)["y"]) == [0, 1]


@pytest.mark.contract
def test_error_columns_and_input_files_are_found_behind_a_frame(engine, tmp_path):
    def errors(df):
        return [df.columns[place] for place in sources.error_columns(frame_of(df))]

    def files(df):
        return {os.path.basename(uri) for uri in sources.input_files(frame_of(df))}

    cell = pa.array([{"type": "OSError", "message": ""}])
    pq.write_table(table(1).append_column("error", cell), tmp_path / "bad.parquet")
    bad, total = engine.read.parquet(str(tmp_path / "bad.parquet")), sf.Variable(0, merge="sum")
    wide = bad.select("id", *(sql.lit(n).alias(f"n{n}") for n in range(30)))
    assert errors(inverses(wide).withColumnRenamed("error", "why").where("y > 0")) == ["why"]
    assert errors(inverses(bad.drop("error")).select("error")) == ["error"]
    assert errors(inverses(bad, error_column="again").where("y > 0")) == ["again"]
    assert errors(inverses(bad.drop("error")).localCheckpoint()) == ["error"]
    assert errors(bad) == []
    assert files(sf.map_rows(lambda id: total.accumulate(1), bad, schema="")) == {"bad.parquet"}
    try:
        assert files(bad.cache().select("id")) == {"bad.parquet"}
    finally:
        bad.unpersist()


def test_only_the_writes_that_code_shows_are_sure():
    counts, read = (sf.MutableHashTable("int64", "int64", 0, merge="sum") for _ in range(2))
    seen = sf.Mergeable(set, set.union)

    def helper(x, table=counts):
        return [table.accumulate(x, n) for n in range(2)]

    def shadowed(x, table=read):
        table = np.add
        return table.accumulate(x), read.lookup(x), [].insert(0, read)

    class Model:
        def __init__(self):
            self.table = counts

        def __call__(self, x):
            return self.table.lookup(x)

        def fit(self, x):
            self.table.insert(x, 1)

    def written(function):
        ids = sources.may_write(function)
        return [each for each in (counts, read, seen) if each._access.spec.id in ids]

    assert written(helper) == [counts]
    assert written(functools.partial(helper, table=read)) == [read]
    assert written(lambda x: seen.local.add(x)) == [seen]
    model = Model()
    assert written(model.fit) == written(lambda x: model.fit(read.lookup(x))) == [counts]
    assert written(Model()) == written(shadowed) == written(lambda x: helper(x, {})) == []
