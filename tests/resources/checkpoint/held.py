"""Objects of sparkflow's for a `Mergeable` to hold. Three of the golden samples have these."""

import datetime
import json
import operator

import numpy as np
import pytest

import sparkflow as sf


def _filled(handle, *arguments):
    handle.accumulate(*arguments)
    return handle


def everything(folder):
    """No function in it is pickled by value, so that every version of Python reads it."""
    counts = _filled(sf.MutableHashTable(str, int, 0, merge="sum"), ["a", "gone", "a" * 20], 2)
    counts.remove("gone")
    weights = sf.Variable([1.0, 2.0], optimizer=sf.optim.Adam(0.5), name="weights")
    weights.apply_gradient([1.0, -1.0])
    embedding = sf.MutableHashTable(
        int,
        np.float32,
        [0, 0],
        merge="writer_mean",
        initializer=sf.initializers.Uniform(0, 1, seed=1),
        optimizer=sf.optim.Adagrad(0.5),
    )
    embedding.insert([1], [[3, 4]])
    dense = sf.MutableDenseHashTable(int, np.int8, -1, [0, 0], initial_num_buckets=2)
    dense.insert([[1, 2], [3, 4], [5, 6], [7, 8]], [12, 34, 56, 78])
    dense.remove([[5, 6], [7, 8]])
    blobs = sf.MutableHashTable(bytes, bytes, b"\xff", merge="last")
    blobs.insert([b"\x00", b"k"], [b"old", b""])
    blobs.insert(b"\x00", b"\xfe")
    inner = sf.Mergeable(dict, operator.or_)
    inner.local["top"] = _filled(sf.TopK(1), ["x", "y", "y"])
    sharded = _filled(sf.ShardedTable(folder, str, int, -1, merge="sum", shards=1), ["a", "b"], 2)
    steps = {"id": sf.features.Index("city"), "age": sf.features.Standardize("age")}
    means = sf.MutableHashTable((str, np.int32), float, None, merge="mean")
    return {
        "counts": counts,
        "again": counts,
        "lookup": counts.lookup,
        "means": _filled(means, (["a", "a"], [-1, -1]), [1, 2]),
        "gcd": _filled(sf.MutableHashTable(np.uint64, int, 0, merge=np.gcd), [2**63] * 2, [12, 18]),
        "blobs": blobs,
        "embedding": embedding,
        "dense": dense,
        "static": sf.HashTable(
            [-5], {"city": ["Łódź"], "at": [[1.0, 2.0]]}, {"city": "?", "at": [0, np.inf]}
        ),
        "empty": sf.HashTable([], [], 0),
        "vocabulary": sf.Vocabulary(["p", "q"], num_oov_buckets=2),
        "sharded": sharded,
        "weights": weights,
        "mean": _filled(sf.Variable(0.0, merge="mean"), [1, 2, 6]),
        "moments": _filled(sf.Moments([2]), [[1.0, 2.0], [3.0, 6.0]]),
        "quantiles": _filled(sf.Quantiles([0.5]), [1, 2, 3]),
        "distinct": _filled(sf.Distinct(), [1, 2, 2]),
        "days": _filled(sf.TopK(1), [datetime.date(2020, 1, 2)]),
        "unused": sf.Moments(),
        "inner": inner,
        "settings": [sf.optim.SGD(0.5), sf.initializers.Normal(0.1), steps],
        "loader": sf.cached(json.loads, maxsize=3),
        "public": [sf.Moments, sf.Moments.merge, sf.reduce, sf.features.load, sf.load],
        "error": sf.StateLostError("lost"),
    }


def check(held):
    """Assert that these are what `everything` gave."""
    assert held["counts"].to_dict() == {"a": 2, "a" * 20: 2}
    assert held["again"] is held["counts"] and held["lookup"]("a") == 2
    assert held["means"].to_dict() == {("a", -1): 1.5} and held["means"]["b", 0] is None
    assert held["gcd"].to_dict() == {2**63: 6} and "gcd" in repr(held["gcd"])
    assert held["blobs"].lookup([b"\x00", b"k", b"?"]).tolist() == [b"\xfe", b"", b"\xff"]
    known, new = held["embedding"].lookup([1, 2]).tolist()
    assert known == [3, 4] and new == pytest.approx([0.27118617, 0.06013914])
    assert held["embedding"].optimizer == sf.optim.Adagrad(0.5)
    assert held["dense"].to_dict() == {(1, 2): 12, (3, 4): 34} and held["dense"].num_buckets == 8
    found = held["static"].lookup([-5, 0])
    assert found["city"].tolist() == ["Łódź", "?"]
    assert found["at"].tolist() == [[1, 2], [0, np.inf]]
    assert held["empty"]["any"] == held["empty"][1] == 0
    assert held["vocabulary"].lookup("q") == 1 and held["vocabulary"].num_ids == 4
    assert held["sharded"].lookup(["a", "?"]).tolist() == [2, -1] and held["sharded"].version == 2
    assert held["weights"].value == pytest.approx([0.5, 2.5]) and held["weights"].name == "weights"
    assert held["mean"].value == 3
    assert held["moments"].value["mean"].tolist() == [2, 4]
    assert held["quantiles"].value.tolist() == [2] and held["distinct"].value == 2
    assert held["days"].value == [(datetime.date(2020, 1, 2), 1)]
    assert held["unused"].value["count"] == 0
    assert held["inner"].value["top"].value == [("y", 2)] and "or_" in repr(held["inner"])
    steps = {"id": sf.features.Index("city"), "age": sf.features.Standardize("age")}
    assert held["settings"] == [sf.optim.SGD(0.5), sf.initializers.Normal(0.1), steps]
    assert held["loader"]("[1]") == [1] and held["loader"]("[1]") is held["loader"]("[1]")
    assert held["public"] == [sf.Moments, sf.Moments.merge, sf.reduce, sf.features.load, sf.load]
    assert type(held["error"]) is sf.StateLostError
    with pytest.raises(sf.SparkflowError, match="pickled copy"):
        held["counts"].accumulate(["a"], [1])
