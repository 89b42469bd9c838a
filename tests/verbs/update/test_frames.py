"""An update over an ordinary frame of any kind computes just the new rows."""

import random

import pytest
from pyspark.sql import functions as sql

import sparkflow as sf
from tests.verbs.update.jobs import on_both_engines
from tests.verbs.write import drawn
from tests.verbs.write.tally import column


def update(frame, path, function=lambda id: id, **options):
    mapped = sf.map_rows(function, frame, schema="same long")
    written = sf.write(mapped, path, mode="update", **options)
    return written.reused_rows, written.computed_rows


def test_every_type_in_another_order_and_partitioning(spark, tmp_path):
    chance = random.Random(0)
    columns = [drawn.nested(chance, *c) if n % 2 else c for n, c in enumerate(drawn.LEAVES.items())]
    with drawn.configured(spark, "UTC"):
        rows = drawn.frame(spark, chance, columns, rows=5)
        assert update(rows.where("id < 3"), tmp_path / "ours") == (0, 3)
        assert update(rows.orderBy(sql.desc("id")).repartition(3), tmp_path / "ours") == (3, 2)
        rows.withColumn("same", sql.col("id").cast("long")).write.parquet(str(tmp_path / "theirs"))
        assert drawn.assert_same(spark, *(str(tmp_path / n) for n in ("ours", "theirs"))) == 5


@pytest.mark.contract
@on_both_engines
def test_awkward_columns_that_the_function_does_not_take(engine, tmp_path):
    def rows(count):
        odd = "id a", "1 a", "id `x.y``z`", "id low", "1 high", "2 piece", "array(id, 0d) wanted"
        nested = "named_struct('a', id, 'A', 1, 'b.c', map(id, 'x')) s"
        return engine.range(count, 2).selectExpr(*odd, nested, "make_ym_interval(0, 1) i")

    assert update(rows(2), tmp_path, lambda: 1, columns=["low", "same"]) == (0, 2)
    assert update(rows(3), tmp_path, lambda: 1, columns=["low", "same"]) == (2, 1)
    assert column(tmp_path, "low") == [0, 1, 2]


def test_an_aggregate_that_starts_empty_changes_and_ends_empty(spark, tmp_path):
    def counts(rows):
        return spark.range(rows).groupBy((sql.col("id") % 3).alias("id")).count()

    assert update(counts(0), tmp_path) == (0, 0) and column(tmp_path, "same") == []
    assert update(counts(3), tmp_path) == (0, 3)
    with pytest.raises(ValueError, match="gone: 1 row .*any of its values differs"):
        update(counts(4), tmp_path)
    assert sum(update(counts(4), tmp_path, gone="drop")) == 3
    assert column(tmp_path, "count") == [1, 1, 2]
    assert update(counts(0), tmp_path, gone="drop") == (0, 0) and column(tmp_path, "same") == []
