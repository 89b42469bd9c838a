"""What particular kinds of resource add to the common contract."""

import collections
import zlib

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.arrays.keys.index import mix


def test_colliding_keys_of_a_dense_table():
    candidates = np.arange(1, 5000)
    mixed = mix(candidates.view(np.uint64))
    same = (mixed >> np.uint64(58) == 0) & (mixed >> np.uint64(32) & np.uint64(7) == 0)
    first, second = candidates[same][:2].tolist()
    table = sf.MutableDenseHashTable(np.int64, np.int64, -1, 0, initial_num_buckets=8)
    table.insert([first, second], [1, 2])
    table.remove([first])
    table.insert([second], [3])
    assert (table.to_dict(), table.num_buckets) == ({second: 3}, 8)
    table.remove([second])
    assert (len(table), table.lookup([first, second]).tolist()) == (0, [-1, -1])


def test_buckets_grow_above_four_fifths_and_hold_every_key():
    table = sf.MutableDenseHashTable(np.int64, np.float32, [0, 0], -1, initial_num_buckets=4)
    sizes = []
    for key in range(13):
        table.insert(key, [key, 1])
        sizes.append(table.num_buckets)
        keys, values = table.export_buckets()
        assert values.shape == (sizes[-1], 2)
        assert sorted(keys) == [-1] * (sizes[-1] - key - 1) + list(range(key + 1))
        assert values.tolist() == [[k, 1] if k >= 0 else [0, 0] for k in keys]
    assert sizes == [4] * 3 + [8] * 3 + [16] * 6 + [32]
    table.reset()
    assert table.num_buckets == 4


def test_the_empty_key_is_no_key():
    for dtype, empty, batch in [
        (int, 0, [1, 0]),
        (str, "", ["a", ""]),
        (int, [0, 1], [[1, 0], [0, 1]]),
    ]:
        table = sf.MutableDenseHashTable(dtype, int, -1, empty)
        for keys in (empty, batch):
            with pytest.raises(ValueError, match="is the empty_key"):
                table.insert(keys, 1)
        assert table.lookup(batch).tolist() == [-1, -1]
    unreserved = sf.MutableDenseHashTable(int, int, -1, initial_num_buckets=2)
    unreserved.insert(0, 5)
    assert sorted(unreserved.export_buckets()[0].tolist(), key=str) == [0, None]
    with pytest.raises(ValueError, match="power of two"):
        sf.MutableDenseHashTable(int, int, -1, initial_num_buckets=12)


@pytest.mark.contract
def test_vector_keys_are_filled_from_blocks(engine):
    table = sf.MutableDenseHashTable(np.int64, np.int64, 0, [-1, -1], merge="sum")
    frame = engine.frame("cell array<long>", [([1, 2],), ([2, 1],), ([1, 2],)])
    sf.reduce(table, sf.map_blocks(lambda cell: table.accumulate(cell, 1), frame, schema=""))
    assert table.to_dict() == {(1, 2): 2, (2, 1): 1}
    assert table.lookup([2, 1]) == 1


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.contract
def test_a_vocabulary_does_not_depend_on_the_partitioning(engine, partitions):
    lines, counts = ["b a", "a c", "c d"], sf.MutableHashTable(str, int, 0, merge="sum")
    mapped = sf.map_rows(
        lambda id: counts.accumulate(lines[id].split(), 1), engine.range(3, partitions), schema=""
    )
    vocabulary = sf.Vocabulary.from_counts(sf.reduce(counts, mapped))
    assert vocabulary.tokens.tolist() == ["a", "c", "b", "d"]
    assert vocabulary.lookup(["a", "c", "b", "d", "e", None]).tolist() == [0, 1, 2, 3, -1, -1]
    assert sf.Vocabulary.from_counts(counts, top_k=3).tokens.tolist() == ["a", "c", "b"]
    assert len(sf.Vocabulary.from_counts(counts, min_count=2)) == 2


def test_unknown_tokens_share_buckets():
    vocabulary = sf.Vocabulary(("a", "b"), num_oov_buckets=7)
    expected = [2 + zlib.crc32(token.encode()) % 7 for token in ("é", "", "é")]
    assert vocabulary.lookup([["é", "", "é"], ["b", "a", None]]).tolist() == [expected, [1, 0, -1]]
    assert (vocabulary.lookup("b"), vocabulary.lookup("é")) == (1, expected[0])
    with pytest.raises(ValueError, match="'a' is at both 0 and 2"):
        sf.Vocabulary(["a", "b", "a"])


def test_spark_sql_reproduces_the_buckets(spark):
    vocabulary = sf.Vocabulary(["a"], num_oov_buckets=1000)
    frame = spark.createDataFrame([("é",), ("a longer token",)], "token string")
    out = sf.map_rows(lambda token: vocabulary.lookup(token), frame, schema="id long")
    assert out.filter("id = 1 + crc32(token) % 1000").count() == 2


@pytest.mark.contract
def test_a_mergeable_counts_each_row_once(engine):
    def merge(a, b):
        a.update(b)
        return a

    seen = sf.Mergeable(collections.Counter, merge)
    seen.local["start"] += 1

    def note(id):
        seen.local[id % 2] += 1
        return {"sees": seen.value["start"] + seen.local["start"]}

    mapped = sf.map_rows(note, engine.range(10))
    assert engine.column(mapped, "sees") == engine.column(mapped, "sees") == [1] * 10
    assert sf.reduce(seen, mapped) == {"start": 1, 0: 5, 1: 5}
    seen.value.clear()
    assert len(seen.value) == 3
    seen.reset()
    assert seen.value == {}


def test_a_merge_that_fails_changes_nothing(local):
    seen = sf.Mergeable(set, set.update)
    mapped = sf.map_rows(lambda id: seen.local.add(id), local.range(4), schema="")
    with pytest.raises(TypeError, match="returned None"):
        sf.reduce(seen, mapped)
    with pytest.warns(sf.SparkflowWarning):
        assert seen.value == set()


def test_a_function_as_the_merge_rule(engine):
    product = sf.Variable(2, merge=lambda a, b: a * b)
    flags = sf.MutableHashTable(int, np.uint8, 0, merge=np.bitwise_or)

    def fold(id):
        product.accumulate(id + 1)
        flags.accumulate(id % 2, 1 << id)

    assert sf.reduce([product, flags], sf.map_rows(fold, engine.range(5)))[0] == 240
    assert flags.to_dict() == {0: 0b10101, 1: 0b01010}


@pytest.mark.contract
def test_a_table_from_a_frame(engine):
    rows = [("a", 1, "x", [1.0, 2.0], 7), ("a", 2, "y", [3.0, 4.0], 8)]
    frame = engine.frame("k string, n int, label string, v array<double>, `p.q` long", rows)
    defaults = {"label": "?", "v": [0, 0], "p.q": None}
    table = sf.HashTable.from_df(frame, ["k", "n"], list(defaults), defaults)
    found = table.lookup((["a", "b"], [2, 2]))
    assert {name: values.tolist() for name, values in found.items()} == {
        "label": ["y", "?"],
        "v": [[3, 4], [0, 0]],
        "p.q": [8, None],
    }
    assert table.lookup(("a", 1))["label"] == table.to_dict()["a", 1]["label"] == "x"
    with pytest.raises(ValueError, match="'a' has two values"):
        sf.HashTable.from_df(frame, "k", "n", 0)
    assert sf.HashTable.from_df(frame, "k", "n", 0, duplicates="last").to_dict() == {"a": 2}
    if hasattr(engine, "spark"):
        back = table.to_df(engine.spark)
        assert (back.columns, engine.rows(back)) == (["key_0", "key_1", *defaults], rows)


def test_frames_that_make_no_table(engine):
    frame = engine.frame("k long, v double, w double", [(1, None, 1.5)])
    with pytest.raises(ValueError, match="'v' has nulls"):
        sf.HashTable.from_df(frame, "k", "v", 0)
    with pytest.raises(TypeError, match="keys are integers"):
        sf.HashTable.from_df(frame, "w", "k", 0)
    with pytest.raises(ValueError, match="the columns are"):
        sf.HashTable.from_df(frame, "key", "v", 0)
    assert sf.HashTable.from_df(engine.frame("k string, v int", []), "k", "v", -1).lookup("a") == -1


@pytest.mark.classic
def test_plain_udfs_read_tables_and_cannot_write(spark):
    from pyspark.sql import functions as F

    big = sf.HashTable(np.arange(50_000), np.arange(50_000) * 2, -1)
    total = sf.Variable(5, merge="sum")

    @F.pandas_udf("long")
    def doubled(ids):
        import pandas as pd

        return pd.Series(big.lookup(ids) + total.value)

    frame = spark.range(0, 3, 1, 1).select(
        doubled("id"), F.udf(lambda id: big.lookup(id), "long")("id")
    )
    assert [tuple(row) for row in frame.collect()] == [(5, 0), (7, 2), (9, 4)]
    with pytest.raises(Exception, match="outside a map verb"):
        spark.range(0, 1, 1, 1).select(F.udf(lambda id: total.assign_add(id))("id")).collect()


def test_tables_and_statistics_show_their_first_contents():
    table, moments = sf.MutableHashTable((str, int), float, [0, 0], merge="sum"), sf.Moments()
    assert "holds {}>" in repr(table) and list(table.to_pandas()) == ["key_0", "key_1", "value"]
    table.accumulate((["<b>"] * 1000, np.arange(1000)), [1, 2])
    assert "holds {('<b>', 0): array([1., 2.]), " in repr(table) and "and 995 more}" in repr(table)
    assert "<b>" not in table._repr_html_()
    last = table.to_pandas().iloc[-1]
    assert (last.key_0, last.key_1, last.value.tolist()) == ("<b>", 999, [1, 2])
    moments.accumulate([1, 3])
    assert "'mean': 2.0" in repr(moments) and "'nulls': 0" in repr(moments)
    assert len(repr(sf.HashTable(["x" * 9999], ["y" * 9999], ""))) < 300


def test_resources_and_sessions_describe_themselves():
    with sf.Session(local=True) as session:
        table = sf.MutableHashTable(str, np.float32, [0, 0], name="<i>", merge="sum")
        assert (
            "MutableHashTable '<i>': key type str, value type float32[2], merge rule sum"
            in repr(table)
        )
        assert "<i>" in repr(session)
        for shown in (table, session):
            assert "&lt;i&gt;" in shown._repr_html_() and "<i>" not in shown._repr_html_()
    assert "freed" in repr(table) and "closed" in repr(session)
