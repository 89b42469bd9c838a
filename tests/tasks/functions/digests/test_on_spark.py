"""The driver reads back what it shipped: inline, as a broadcast, or as an artifact."""

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.verbs.origins import origin_of
from sparkflow.verbs.updating.code import code_of
from tests.support.engines import CONNECT
from tests.tasks.functions.digests.running import Cluster, replay

SIZE = 200_000  # too large to go inline on either engine


def scorer(last):
    weights = np.arange(SIZE, dtype=np.float64)
    weights[-1] = last
    prices = sf.MutableHashTable("int64", "float64", 0.0, name="prices")
    prices.insert(np.arange(SIZE), weights)

    def score(id):
        return weights[id] + prices[id]

    return score, weights, prices


def digests(mapped):
    return code_of([origin_of(mapped).replay], {})


@pytest.mark.parametrize(
    "session",
    [pytest.param("spark", marks=pytest.mark.spark), pytest.param("connect", marks=CONNECT)],
)
def test_every_engine_gives_the_digests_of_what_was_shipped(request, session):
    frame = request.getfixturevalue(session).range(2, numPartitions=1)
    score, weights, prices = scorer(1)
    expected = code_of([replay(Cluster(), score)], {})
    mapped = sf.map_rows(score, frame, schema="y double")
    weights[-1] = 2
    prices.insert(SIZE - 1, 2.0)
    assert digests(mapped) == expected
    assert [row.y for row in mapped.collect()] == [0, 2]
    later = digests(sf.map_rows(score, frame, schema="y double"))
    assert {name for name in later if later[name] != expected[name]} == {
        "the value weights of score",
        "the contents of MutableHashTable 'prices'",
    }


def test_a_broadcast_counts_by_what_tasks_get(spark):
    def of(words, added):
        shared, other = map(spark.sparkContext.broadcast, (words, "other"))
        shared.value.add(added)
        return digests(
            sf.map_rows(lambda id: len(shared.value) + len(other.value), frame, schema="n int")
        )

    frame = spark.range(1)
    first, same, edited = of({"a", "b"}, "x"), of({"b", "a"}, "y"), of({"a", "c"}, "x")
    assert first == same
    assert [name for name in first if first[name] != edited[name]] == [
        "the value shared of <lambda>"
    ]
