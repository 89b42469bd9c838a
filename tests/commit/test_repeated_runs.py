"""What `reduce` can tell from the runs before it: which differ, and which partitions are empty."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import sparkflow as sf
from sparkflow.engines.spark.row_hash import row_hash
from tests.support.clusters import local_dir

pytestmark = pytest.mark.classic
VERSION = tuple(map(int, pyspark.__version__.split(".")[:2]))


def summed(frame):
    total = sf.Variable(0, merge="sum")
    return total, sf.map_rows(lambda id: total.assign_add(id), frame, schema="")


def run(frame):
    frame.write.format("noop").mode("overwrite").save()


def iterated(frame):
    return list(frame.toLocalIterator())


def changing(spark, trace, ids):
    """A frame of two partitions, whose rows are `ids(partition, lines in the trace)`."""

    def rows(batches):
        for batch in batches:
            found = ids(batch["id"][0].as_py(), len(trace.lines()))
            yield pa.record_batch([pa.array(found, pa.int64())], names=["id"])

    return spark.range(0, 2, 1, 2).mapInArrow(rows, "id long")


@pytest.mark.parametrize(
    ("first", "second"),
    [([1], [2]), ([], [2]), ([1], []), ([], [0])],
    ids=["other rows", "filled", "emptied", "filled with a zero"],
)
def test_two_complete_runs_that_differ_need_a_choice(spark, trace, first, second):
    frame = changing(spark, trace, lambda part, turn: [first, second][turn] if part else [10])
    total, mapped = summed(frame)
    run(mapped)
    trace.add("again")
    mapped.count()
    with pytest.raises(sf.SparkflowError, match="changed between runs.*run='first'"):
        sf.reduce(total, mapped)
    which, rows = ("first", first) if second == [2] else ("last", second)
    assert sf.reduce(total, mapped, run=which, recompute=False) == 10 + sum(rows)
    assert sf.reduce(total, mapped, recompute=False) == 10 + sum(rows)


def test_an_iterator_read_an_input_that_a_later_run_found_empty(spark, trace):
    total, mapped = summed(changing(spark, trace, lambda part, turn: [] if turn else [part + 5]))
    assert len(iterated(mapped)) == 2
    trace.add("again")
    run(mapped)
    with pytest.raises(sf.SparkflowError, match="changed between runs.*run='first'"):
        sf.reduce(total, mapped)
    assert sf.reduce(total, mapped, run="first") == 11


@pytest.mark.parametrize("had", [[10], []], ids=["some rows", "no rows"])
@pytest.mark.parametrize("again", [None, run, iterated], ids=["alone", "a write", "an iterator"])
def test_an_iterator_read_a_partition_that_has_since_been_filled(spark, trace, had, again):
    total, mapped = summed(changing(spark, trace, lambda part, turn: [2] * turn if part else had))
    assert len(iterated(mapped)) == len(had)
    trace.add("again")
    if again:
        again(mapped)
    for _ in range(2):
        with pytest.raises(sf.SparkflowError, match="changed between runs.*run='first'"):
            sf.reduce(total, mapped)
    assert sf.reduce(total, mapped, run="first") == sum(had)


@pytest.mark.parametrize("then", [run, iterated], ids=["a write", "an iterator"])
def test_an_iterator_read_a_partition_that_has_since_been_emptied(spark, trace, then):
    frame = changing(spark, trace, lambda part, turn: [2] * (1 - turn) if part else [10])
    total, mapped = summed(frame)
    iterated(mapped)
    trace.add("again")
    then(mapped)
    with pytest.raises(sf.SparkflowError, match="changed between runs"):
        sf.reduce(total, mapped)
    assert sf.reduce(total, mapped, run="last") == 10


@pytest.mark.parametrize("filled", ["0, 1, 2", "1, 3", "0, 1, 3", "1"])
def test_iterators_over_empty_partitions_of_a_steady_input_agree(spark, filled):
    total, mapped = summed(spark.range(0, 4, 1, 4).where(f"id in ({filled})"))
    for frame in (mapped.coalesce(3), mapped, mapped.coalesce(2), mapped):
        iterated(frame)
    assert sf.reduce(total, mapped) == sum(map(int, filled.split(",")))


def test_the_empty_tasks_of_a_union_do_not_stand_for_other_partitions(spark, trace):
    total, mapped = summed(changing(spark, trace, lambda part, turn: [1, 2] if part else []))
    first_task = lambda frame, n: spark.sparkContext.runJob(frame.rdd, list, [n])  # noqa: E731
    assert first_task(mapped, 0) == []
    assert first_task(spark.range(0, 1, 1, 1).union(mapped), 1) == []
    assert sf.reduce(total, mapped) == 3


@pytest.mark.parametrize("reduced_first", [False, True])
def test_a_difference_in_an_earlier_map_is_reported(spark, trace, reduced_first):
    total, first = summed(changing(spark, trace, lambda part, turn: [turn]))
    rows = sf.Variable(0, merge="sum")
    second = sf.map_rows(lambda: rows.assign_add(1), first, schema="")
    run(first)
    if reduced_first:
        assert sf.reduce(total, first, recompute=False) == 0
    trace.add("again")
    second.count()
    with pytest.raises(sf.SparkflowError, match="changed between runs"):
        sf.reduce(rows, second)
    assert sf.reduce(rows, second, run="last", recompute=False) == 2


MICRO = "timestamp'2024-01-01 00:00:00.000001'", "timestamp'2024-01-01 00:00:00.000002'"
PAIRS = [
    ("array(1, NULL)", "array(NULL, 1)"),
    ("array(-113d, NULL)", "array(NULL, -113d)"),
    ("array(1.5, NULL)", "array(NULL, 1.5)"),
    ("array('a', NULL)", "array(NULL, 'a')"),
    ("array(array(1), array(2, 3))", "array(array(1, 2), array(3))"),
    ("array(array(1), NULL)", "array(array(1), array())"),
    ("named_struct('a', 1, 'A', int(NULL))", "named_struct('a', int(NULL), 'A', 1)"),
    ("named_struct('a.b', int(NULL))", "NULL"),
    ("map(1, 2, 3, NULL)", "map(1, NULL, 3, 2)"),
    *(
        tuple(shape.format(instant) for instant in MICRO)
        for shape in ("struct({})", "array({})", "map({}, 1)", "map(1, array(struct({})))")
    ),
]
if VERSION >= (4, 0):
    PAIRS += [
        ("parse_json('1')", "parse_json('\"1\"')"),
        ("parse_json('null')", "NULL"),
        ("array(parse_json('[1, null]'))", "array(parse_json('[null, 1]'))"),
        tuple(f"cast({instant} AS variant)" for instant in MICRO),
    ]
POINT = "st_geomfromwkb(X'0101000000000000000000F03F00000000000000{}')"
if VERSION >= (4, 2):
    PAIRS.append((POINT.format(40), POINT.format(41)))


@pytest.mark.once
def test_rows_that_differ_have_different_hashes(spark):
    vectors = [Vectors.sparse(3, {0: 1.0}), Vectors.sparse(3, {1: 1.0}), Vectors.sparse(3, {0: 1})]
    frame = spark.createDataFrame(list(enumerate(vectors)), ["id", "v"]).selectExpr(
        "v",
        "array(struct(v)) nested",
        "if(id = 1, NULL, 1) left",
        "if(id = 1, 1, NULL) right",
        *(f"if(id = 1, {b}, {a}) c{n}" for n, (a, b) in enumerate(PAIRS)),
    )
    fields = frame.schema.fields
    groups = [fields[2:4], *([field] for field in fields)]
    first, other, again = frame.select([row_hash(group) for group in groups]).collect()
    assert list(first) == list(again)
    assert [group for group, a, b in zip(groups, first, other, strict=True) if a == b] == []


@pytest.mark.parametrize("pair", [PAIRS[0], PAIRS[9]], ids=["null", "microsecond"])
def test_runs_that_differ_inside_a_value_are_reported(spark, trace, pair):
    frame = changing(spark, trace, lambda part, turn: [turn])
    rows = sf.Variable(0, merge="sum")
    frame = frame.selectExpr("if(id = 0, {}, {}) x".format(*pair))
    mapped = sf.map_rows(lambda x: rows.assign_add(1), frame, schema="")
    list(mapped.toLocalIterator())  # which makes a stage of each partition
    trace.add("again")
    with pytest.raises(sf.SparkflowError, match="changed between runs"):
        sf.reduce(rows, mapped)
    assert sf.reduce(rows, mapped, run="first") == 2


@pytest.mark.skipif(VERSION < (4, 2), reason="it has no geometry")
def test_a_map_that_writes_takes_a_geometry(spark):
    rows = sf.Variable(0, merge="sum")
    point = POINT.format(40)
    frame = spark.range(5).selectExpr(f"{point} g", f"array({point}) several")
    mapped = sf.map_rows(lambda g, several: rows.assign_add(1), frame, schema="")
    assert mapped.count() == 5
    assert sf.reduce(rows, mapped, recompute=False) == 5


@pytest.mark.parametrize(
    ("below", "action"),
    [(10, lambda m: m.count()), (10, lambda m: run(m.coalesce(1))), (0, run)],
    ids=["count", "coalesce", "all empty"],
)
def test_empty_partitions_are_not_read_again(spark, tmp_path, below, action):
    path = str(tmp_path / "ids")
    spark.range(0, 80, 1, 8).write.parquet(path)
    spark.conf.set("spark.sql.files.minPartitionNum", "8")
    try:
        total, mapped = summed(spark.read.parquet(path).where(F.col("id") < below))
    finally:
        spark.conf.unset("spark.sql.files.minPartitionNum")
    action(mapped)
    shutil.rmtree(path)
    assert sf.reduce(total, mapped, recompute=False) == sum(range(below))


@pytest.mark.parametrize(
    "action",
    [
        lambda m: m.coalesce(1).union(m.coalesce(1)).rdd.mapPartitions(lambda rows: [next(rows)]),
        lambda m: m.coalesce(1).limit(1).union(m.coalesce(1).limit(1)),
        lambda m: m.limit(1),
    ],
    ids=["union of RDDs", "union of limits", "limit"],
)
def test_a_partition_that_was_cut_off_does_not_pass_for_an_empty_one(spark, action):
    total, mapped = summed(spark.range(0, 100_000, 1, 2).where("id >= 50000"))
    action(mapped).collect()
    assert sf.reduce(total, mapped) == sum(range(50_000, 100_000))


@pytest.fixture
def after_barrier(spark):
    def unchanged(batches):
        pyspark.BarrierTaskContext.get().barrier()
        yield from batches

    return spark.range(0, 100, 1, 2).mapInArrow(unchanged, "id long", barrier=True).where("id < 50")


def test_a_barrier_stage_with_an_empty_partition(after_barrier):
    total, mapped = summed(after_barrier)
    assert mapped.count() == 50
    assert sf.reduce(total, mapped, recompute=False) == 1225


def test_a_barrier_stage_is_sampled_and_repaired(after_barrier, trace):
    total = sf.Variable(np.zeros(2_200_000, np.int64), merge="sum")

    def add(id):
        trace.add(local_dir())
        total.scatter_add(0, id)
        return {"twice": 2 * id}

    mapped = sf.map_rows(add, after_barrier)
    assert mapped.count() == 50
    for partial in Path(trace.lines()[-1][0]).rglob("*.partial"):
        partial.unlink()
    trace.clear()
    assert sf.reduce(total, mapped)[0] == 1225
    assert len(trace.lines()) == 50
