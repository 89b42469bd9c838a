"""`sf.write` under faults, on the shared clusters."""

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import sparkflow as sf
from tests.chaos.outputs import Stored, Totals
from tests.chaos.writes import RANDOM, SHAKEN, WriteJob, random_map
from tests.support.clusters import Trace, own_executor
from tests.support.engines import CONNECT

pytestmark = pytest.mark.once
CLASSIC = pytest.param("spark", marks=pytest.mark.spark)
# From 4.1 Spark can notice by itself that a shuffle has changed. This is how earlier ones behave.
UNAWARE = {
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
}


@pytest.fixture(params=[CLASSIC, pytest.param("connect", marks=CONNECT)])
def unaware(request):
    spark = request.getfixturevalue(request.param)
    for name, value in UNAWARE.items():
        spark.conf.set(name, value)
    yield spark
    for name in UNAWARE:
        spark.conf.unset(name)


@pytest.mark.parametrize("noisy", [False, True], ids=["steady rows", "with a random column"])
def test_rows_dealt_anew_after_a_lost_executor_are_written_once(unaware, trace, tmp_path, noisy):
    """Every partition keeps its size, so only the rows themselves show that some have moved."""
    lost, deals = tmp_path / "trace.lost", Trace(tmp_path / "deals")

    def hand(id):
        if id % 160 == 0 and not lost.exists():
            trace.meet()  # so that each executor holds a part of the shuffle
        if id % 160 == 0:
            deals.add(int(lost.exists()))
        return (id + lost.exists()) % 16

    def strike(ids):
        trace.add(len(ids))
        # There are two slots, so a task has finished when the third begins.
        if len(trace.lines()) > 2 and trace.first("lost"):
            own_executor().kill()

    dealt = unaware.range(0, 320, 1, 2).withColumn("hand", F.udf(hand, "long")("id"))
    totals, stored = Totals(), Stored(tmp_path / "out")
    source = dealt.repartition(4, "hand").select("id", *[F.expr(RANDOM).alias("noise")] * noisy)
    mapped = random_map(source, totals, strike)
    written = sf.write(mapped, stored.path, totals.state)
    assert 1 in deals.numbers(), "Spark did not deal the rows again"
    stored.require_exact(written, totals, range(320))
    assert sum(trace.numbers()) >= 2 * 320, "the write was not done again"


def test_a_stage_between_two_shuffles_that_ran_again_loses_no_row(spark, trace, tmp_path):
    """Spark's own writer loses and doubles rows here."""

    def strike(id):
        if trace.first():
            own_executor().kill()
        return {"id": id}

    dealt = SHAKEN["redealt"](spark.range(0, 60, 1, 6).repartition(6).limit(10**6), 6)
    grouped = sf.map_groups(strike, dealt.withColumn("k", F.col("id") % 11), "k", schema="id long")
    sf.write(grouped, tmp_path / "out")
    assert sorted(pq.read_table(tmp_path / "out")["id"].to_pylist()) == list(range(60))


def test_rows_that_spark_lost_before_the_writing_tasks_began_are_found(unaware, trace, tmp_path):
    def strike(id):
        trace.add(id)
        if len(trace.lines()) > 400 and trace.first():
            own_executor().kill()
        return id

    dealt = SHAKEN["redealt"](unaware.range(0, 600, 1, 6), 6)
    struck = dealt.select(F.udf(strike, "long").asNondeterministic()("id").alias("id"))
    sf.write(struck.repartition(4, "id"), tmp_path / "out")
    assert not trace.first(), "no executor was killed"
    assert sorted(pq.read_table(tmp_path / "out")["id"].to_pylist()) == list(range(600))


@pytest.mark.parametrize("seed", [8, 13, 19, 23])
def test_a_little_chaos(spark, seed):
    WriteJob(spark, seed).run()
