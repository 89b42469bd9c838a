"""Format 1 is read for ever. The files under golden/ are never written again."""

import re
import zlib

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys import fast, index
from sparkflow.resources.handle import KINDS, driver_copy_of
from tests.resources.checkpoint.samples import GOLDEN, contents, declared, filled, read_manifest
from tests.support.clusters import ROOT

EXPECTED = {
    "scalar": 4,
    "matrix": [[1, 2, 3], [4, 5, np.inf]],
    "flags": [True, False, True],
    "mean": [3, 30],
    "gcd": 6,
    "sgd": -1.5,
    "adagrad": [-1, 1],
    "adam": pytest.approx([-0.1, 0.1]),
    "counts": {"": 1, "naïve": 2, "longer than seven bytes": 1},
    "means": {("a", 1): [2, 3], ("b", -2): [5, 6]},
    "blobs": {b"\x00": b"", b"k": b"\x00\xfe"},
    "empty": {},
    "dense": {(1, 2): 12, (0, 1): 1, (3, 4): 34, (5, 6): 56},
    "static": {2**62: {"city": "Oslo", "at": [60, 11]}, -1: {"city": "Łódź", "at": [52, 19.5]}},
    "vocabulary": ["the", "of", "spark"],
    "seen": {1, 2},
}


@pytest.fixture(params=["load", "restore"])
def golden(request):
    if request.param == "load":
        return sf.load(GOLDEN, allow_pickle=True)
    resources = declared()
    sf.Checkpoint(**resources).restore(GOLDEN, allow_pickle=True)
    return resources


def test_contents(golden):
    assert {keyword: contents(resource) for keyword, resource in golden.items()} == EXPECTED
    # A sharded table needs format 2, whose golden checkpoint is in tests/sharded.
    # The statistics need format 3, whose golden checkpoint is in tests/statistics.
    kinds = set(KINDS) - {"Table", "ShardedTable", "Moments", "Quantiles", "Distinct", "TopK"}
    kinds.remove("Sample")  # which needs format 6
    assert {type(found).__name__ for found in golden.values()} == kinds


def test_declarations(golden):
    assert golden["matrix"].dtype == np.float16
    assert golden["blobs"].lookup(b"?") == b"\xff"
    assert golden["empty"].lookup(2**64 - 1) is None
    missed = golden["static"].lookup(5)
    assert missed["city"] == "?"
    np.testing.assert_array_equal(missed["at"], [np.nan, np.inf])
    assert golden["vocabulary"].lookup(["of", "?"]).tolist() == [1, 3 + zlib.crc32(b"?") % 3]
    assert golden["dense"].num_buckets == 8
    with pytest.raises(sf.SparkflowError, match="empty_key"):
        golden["dense"].insert([0, 0], 1)
    assert golden["sgd"].device == "server"
    assert driver_copy_of(golden["sgd"]).spec.options["staleness"] == 2
    assert driver_copy_of(golden["matrix"]).spec.scope == "executor"


def test_work_carries_on(golden):
    """Weights, optimizer state, batch ids and rules show only in what happens next."""
    unbroken = filled()
    for made in (golden, unbroken):
        made["mean"].accumulate([7, 70])
        made["means"].accumulate(("a", 1), [5, 6])
        made["adagrad"].apply_gradient([4.0, 0.0])
        made["adam"].apply_gradient([0.5, 3.0])
        made["flags"].accumulate([False, True, False])
    assert contents(golden["mean"]) == [4, 40]
    assert contents(golden["means"])["a", 1] == [3, 4]
    assert contents(golden["adagrad"]) == pytest.approx([-1.8, 1])
    assert contents(golden["adam"]) == pytest.approx(contents(unbroken["adam"]), rel=1e-12)
    assert contents(golden["flags"]) == [True] * 3

    scalar, seen = golden["scalar"], golden["seen"]
    for batch_id, expected in ((7, 4), (8, 5)):
        mapped = sf.map_rows(lambda x: scalar.accumulate(x), pa.table({"x": [1]}))
        assert sf.reduce(scalar, mapped, batch_id=batch_id) == expected
    mapped = sf.map_rows(lambda x: seen.local.add(x), pa.table({"x": [3]}))
    assert sf.reduce(seen, mapped) == {1, 2, 3}


def test_a_save_today_has_the_fields_and_rows_of_format_1(tmp_path):
    def written(folder):
        body = read_manifest(folder)
        del body["crc32"], body["version"]
        for name in ("object_holds", "functions_holds"):  # which format 5 added
            assert body["resources"]["seen"].pop(name, []) == []
        for fields in body["resources"].values():
            for name, (file,) in fields["data"].items():
                table = pa.ipc.open_file(f"{folder}/{file['name']}").read_all()
                rows = None if fields["kind"] == "Mergeable" else table.to_pydict()
                fields["data"][name] = sorted(file), str(table.schema), rows
        return body

    assert written(sf.Checkpoint(**filled()).save(tmp_path / "now")) == written(GOLDEN)


def test_the_files_do_not_depend_on_the_hash(monkeypatch):
    monkeypatch.setattr(fast, "kernels", lambda size: None)  # they have the real hash compiled in
    monkeypatch.setattr(index, "FIRST", 0x9E3779B97F4A7C15)
    loaded = sf.load(GOLDEN, allow_pickle=True)
    assert loaded["counts"].lookup(["longer than seven bytes", "naïve"]).tolist() == [1, 2]
    assert loaded["dense"].lookup([[5, 6], [6, 5]]).tolist() == [56, -1]


def test_the_manuals_reader_needs_only_pyarrow():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.S)
    (code,) = (block for block in blocks if "def read_dataset" in block)
    assert "sf." not in code and "import sparkflow" not in code
    names = {}
    exec(code, names)
    assert names["read_dataset"](GOLDEN, "means", "rows").to_pydict() == {
        "key_0": ["a", "b"],
        "key_1": [1, -2],
        "value_0": [[4, 6], [5, 6]],
        "weight": [2, 1],
    }
    assert names["read_dataset"](GOLDEN, "adam", "optimizer.steps").to_pydict() == {"value": [1]}
