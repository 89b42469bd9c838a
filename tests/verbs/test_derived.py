"""`reduce` of a frame that was derived from maps."""

import gc
import weakref

import pyarrow as pa
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

import sparkflow as sf
from sparkflow.engines import runtime
from tests.support.clusters import wait_until
from tests.support.engines import CONNECT


def adding(frame, *totals):
    def add(id) -> None:
        for total in totals:
            total.accumulate(id)

    return sf.map_blocks(add, frame)


def test_a_dict_gives_a_dict_and_in_process_a_derived_frame_raises():
    total, highest = sf.Variable(0, merge="sum"), sf.Variable(0, merge="max")
    mapped = adding(pa.table({"id": [1, 2, 3]}), total, highest)
    with pytest.raises(ValueError, match="the very frame"):
        sf.reduce(total, mapped.select(["id"]))
    assert sf.reduce({"sum": total, "max": highest}, mapped) == {"sum": 6, "max": 3}


@pytest.mark.classic
def test_the_work_of_an_action_is_kept_though_the_mapped_frame_is_gone(spark, trace):
    total = sf.Variable(0, merge="sum")
    frame = sf.map_rows(
        lambda id: trace.add(id) or total.assign_add(id), spark.range(0, 6, 1, 2), schema=""
    )
    frame.withColumn("y", F.lit(1)).filter("id > 3").createOrReplaceTempView("derived")
    assert spark.table("derived").count() == 2
    del frame
    query = spark.sql("with t as (select * from derived) select (select max(id) from t)")
    spark.catalog.dropTempView("derived")
    runtime.cluster_of(spark).lineage.tidy(now=True)
    assert sf.reduce(total, query, recompute=False) == sf.reduce(total, query) == 15
    assert trace.numbers() == list(range(6))


@pytest.mark.classic
def test_each_map_on_each_branch_counts_once(either):
    total, other = sf.Variable(0, merge="sum"), sf.Variable(0, merge="sum")
    first = adding(either.range(0, 4, 1, 1), total, other).filter("id > 1")
    left = adding(first, total).select("id")
    right = adding(either.range(100, 101, 1, 1), total).limit(0)
    frame = left.union(left).join(right, "id")
    del first, left, right
    assert sf.reduce([total, other], frame, upstream=False) == [5 + 100, 6]
    assert sf.reduce(total, frame) == sf.reduce(total, frame, upstream=True) == 111
    with pytest.raises(ValueError, match="does not hold"):
        sf.reduce(sf.Variable(0, merge="sum"), frame)
    with pytest.raises(ValueError, match="found no map"):
        sf.reduce(total, either.range(1))


@pytest.mark.classic
def test_a_map_a_filter_and_a_second_map_both_count(either):
    total = sf.Variable(0, merge="sum")
    assert sf.reduce(total, adding(adding(either.range(4), total).filter("id > 1"), total)) == 6 + 5


@pytest.mark.parametrize("kind", ["arrow", "pandas"])
def test_in_process_a_filtered_result_still_leads_to_its_map(kind):
    def twice(total):
        table = pa.table({"id": [0, 1, 2, 3]})
        first = adding(table if kind == "arrow" else table.to_pandas(), total)
        return first, adding(first[2:], total)

    total = sf.Variable(0, merge="sum")
    first, second = twice(total)
    assert sf.reduce(total, second, upstream=False) == 5
    assert sf.reduce(total, second) == sf.reduce(total, first) == 6 + 5
    total.reset()
    second = twice(total)[1]
    gc.collect()
    if kind == "pandas":
        assert sf.reduce(total, second) == 6 + 5
    else:
        with pytest.raises(ValueError, match="is gone.*reduce the frame that it returned first"):
            sf.reduce(total, second)


CUTS = {
    "checkpoint": lambda frame: frame.localCheckpoint(),
    "lazy checkpoint": lambda frame: frame.localCheckpoint(eager=False),
    "rdd": lambda frame: frame.rdd.toDF(frame.schema),
}


@pytest.mark.classic
@pytest.mark.parametrize("cut", CUTS)
def test_a_map_behind_a_new_plan_is_not_left_out_in_silence(spark, cut):
    total = sf.Variable(0, merge="sum")
    earlier = CUTS[cut](spark.range(0, 2, 1, 1))
    earlier.count()
    first = adding(spark.range(0, 4, 1, 1), total)
    second = adding(CUTS[cut](first.filter("id > 1")), total)
    with pytest.raises(ValueError, match="was not reduced.*checkpoint.*upstream=False"):
        sf.reduce(total, second)
    assert sf.reduce(total, adding(earlier, total)) == 1
    assert sf.reduce(total, first) == 1 + 6
    assert sf.reduce(total, second) == 1 + 6 + 5


@CONNECT
@pytest.mark.parametrize("cut", ["checkpoint", "lazy checkpoint"])
def test_on_connect_a_map_behind_a_checkpoint_counts(connect, cut):
    total = sf.Variable(0, merge="sum")
    second = adding(CUTS[cut](adding(connect.range(0, 4, 1, 1), total).filter("id > 1")), total)
    gc.collect()
    assert sf.reduce(total, second) == 6 + 5


@CONNECT
def test_on_connect_no_kind_of_node_hides_a_map(connect):
    total = sf.Variable(0, merge="sum")
    one, two, three = (adding(connect.range(n, n + 1, 1, 1), total) for n in (1, 20, 300))
    assembled = VectorAssembler(inputCols=["id"], outputCol="v").transform(two)
    frame = one.union(assembled.select("id")).where(F.col("id") < three.scalar())
    del one, two, three, assembled
    assert sf.reduce(total, frame) == 321


@CONNECT
def test_on_connect_sql_hides_a_map_even_beside_one_that_is_seen(connect):
    total = sf.Variable(0, merge="sum")
    adding(connect.range(3), total).createOrReplaceTempView("hidden")
    seen = adding(connect.range(0, 3, 1, 1), total)
    for frame in (connect.sql("select * from hidden"), seen.union(connect.table("hidden"))):
        with pytest.raises(ValueError, match="through SQL or a view"):
            sf.reduce(total, frame)
    later = adding(connect.sql("select id from hidden where id > 1"), total)
    assert sf.reduce(total, later.join(connect.sql("select 1 id"), "id")) == 3 + 2
    total.reset()
    connect.catalog.dropTempView("hidden")
    assert sf.reduce(total, seen.join(connect.sql("select 1 id"), "id")) == 3


@pytest.mark.classic
def test_a_map_that_no_plan_has_is_let_go(spark):
    total = sf.Variable(0, merge="sum")
    held = weakref.ref(total._access)
    adding(spark.range(1), total).select("id")
    del total
    runtime.cluster_of(spark).lineage.tidy(now=True)
    wait_until(lambda: gc.collect() >= 0 and held() is None, "the variable to be freed", 5)
