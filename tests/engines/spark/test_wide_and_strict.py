"""Frames with very many columns, and Spark's check of the batches that Python returns."""

import pytest
from pyspark.sql import functions as F

import sparkflow as sf

VALIDATE = "spark.sql.execution.arrow.pyspark.validateSchema.enabled"


def test_batches_pass_sparks_check_of_their_schema(either):
    frame = either.range(4).selectExpr(
        "id", "id % 2 k", "struct(id, array(id) a) s", "map(id, 1) m"
    )
    total = sf.Variable(0, merge="sum")

    def add(id):
        total.assign_add(id)
        return {"y": id, "z": [id], "t": {"a": id}}

    either.conf.set(VALIDATE, "true")
    try:
        schema = "y long not null, z array<long>, t struct<a: long not null>"
        mapped = sf.map_rows(add, frame, schema=schema)
        assert [(row.id, row.y, row.s.a) for row in mapped.collect()][3] == (3, 3, [3])
        assert sf.reduce(total, mapped) == 6
        assert sf.map_rows(lambda id: {"y": id}, sf.map_rows(add, frame)).count() == 4
        assert sorted(
            map(tuple, sf.aggregate(lambda id: {"id": id.sum()}, frame, "k", "sum").collect())
        ) == [
            (0, 2),
            (1, 4),
        ]
    finally:
        either.conf.unset(VALIDATE)


@pytest.mark.parametrize("writes", [False, True])
def test_names_types_and_metadata_pass_through(either, writes):
    frame = either.range(2).select(
        F.col("id").alias("a.b", metadata={"unit": "m"}),
        F.expr("interval 3 months").alias("span", metadata={"unit": "month"}),
        F.lit("text").alias("x"),
        F.lit("text").alias("x"),
    )
    total = sf.Variable(0, merge="sum")
    function = (lambda: total.assign_add(1)) if writes else (lambda: 1)
    mapped = sf.map_rows(function, frame, schema="y long")
    described = [[(f.name, f.dataType, f.metadata) for f in df.schema] for df in (frame, mapped)]
    assert described[1][:-1] == described[0]
    assert mapped.count() == 2


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.once
def test_a_column_that_is_only_carried_costs_few_calls_into_the_jvm(spark, monkeypatch, writes):
    client, calls = spark.sparkContext._gateway._gateway_client, []
    send, total = client.send_command, sf.Variable(0, merge="sum")
    function = (lambda x0: total.assign_add(1)) if writes else (lambda x0: 1)
    frame = spark.range(3).selectExpr(*(f"id + {n} x{n}" for n in range(300)))

    def counted(command, *args, **kwargs):
        calls.append(not command.startswith("m"))  # not those that only free an object
        return send(command, *args, **kwargs)

    sf.map_rows(function, frame.select("x0"), schema="y long")
    monkeypatch.setattr(client, "send_command", counted)
    frame.mapInArrow(lambda batches: batches, frame.schema)
    own = sum(calls)
    calls.clear()
    mapped = sf.map_rows(function, frame, schema="y long")
    assert sum(calls) < own + 5 * 300
    assert tuple(mapped.collect()[2])[:-1] == tuple(range(2, 302))
