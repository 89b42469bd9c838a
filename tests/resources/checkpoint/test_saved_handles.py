"""A saved `Mergeable` may hold handles and other objects of sparkflow's.

Each sample is a `Mergeable(dict, operator.or_)`. Those named `handles-*` are from before format 5,
so their pickles name internal classes. The files under golden/ are never written again.
"""

import functools
import importlib
import operator
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.errors import DamagedError
from sparkflow.resources.checkpoint import migration
from sparkflow.resources.handle import KINDS, driver_copy_of, handle_for
from sparkflow.tasks.functions.signature import signature
from tests.resources.checkpoint.held import check, everything
from tests.resources.checkpoint.samples import GOLDEN, data_file, read_manifest


def saved(item, folder):
    holder = sf.Mergeable(dict, operator.or_)
    holder.local = item
    return sf.Checkpoint(held=holder).save(folder / "saved")


def loaded(path):
    return sf.load(path, allow_pickle=True)["held"].local


def modules_in(folder):
    """The dotted names of sparkflow's in the bytes of a folder's files."""
    data = b" ".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())
    return set(re.findall(rb"sparkflow\.[\w.]+", data))


@pytest.mark.parametrize("sample", ["handles-named-rules", "handles-combiners"])
def test_handles_and_loaders_in_a_saved_mergeable_open(sample):
    held = sf.load(GOLDEN.parent / sample, allow_pickle=True)["held"].value
    assert held["static"].lookup(["x", "y"]).tolist() == [7, -1]
    assert held["counts"].to_dict() == {"a": 2, "b": 1}
    assert held["means"].to_dict() == {1: 1.5}
    assert held["dense"].to_dict() == {3: 4}
    assert held["inner"].value == {5}
    assert held["vocabulary"].lookup("q") == 1 and held["vocabulary"].num_ids == 4
    assert held["weights"].value.tolist() == [1, 2]
    assert held["mean"].value == 2
    assert held["optimizer"] == sf.optim.SGD(0.5)
    assert held["loader"]("[1]") == [1]
    assert "merge rule mean" in repr(held["means"])


def test_statistics_and_embeddings_in_a_saved_mergeable_open():
    """Each statistic had 1, 2, 2 and 3."""
    held = sf.load(GOLDEN.parent / "handles-statistics", allow_pickle=True)["held"].value
    assert held["moments"].value["mean"] == 2
    assert held["quantiles"].value.tolist() == [1, 2, 2]
    assert held["distinct"].value == 3
    assert held["top"].value[0] == (2, 2)
    known, new = held["embedding"].lookup([1, 2]).tolist()
    assert known == [3, 4] and new == pytest.approx([0.27118617, 0.06013914])


@pytest.mark.parametrize("sample", ["handles-by-feature", "handles-nine-packages", "format5"])
def test_a_sample_of_everything_opens_and_saves_again(sample, monkeypatch, tmp_path):
    monkeypatch.chdir(GOLDEN.parent / sample)  # its sharded table is ./table
    held = loaded(".")
    if sample == "handles-by-feature":  # which is older than sf.features
        held["settings"][2] = {"id": sf.features.Index("city")}
        held["settings"][2]["age"] = sf.features.Standardize("age")
        held["public"][3] = sf.features.load
    check(held)
    path = saved(held, tmp_path)
    assert not modules_in(path)
    check(loaded(path))


def test_no_stored_byte_names_an_internal_module(tmp_path):
    held = everything(tmp_path / "table") | {"sample": sf.Sample(2)}
    held["sample"].accumulate([{"a": 1}])
    assert {type(item).__name__ for item in held.values()} >= set(KINDS) - {"Table"}
    path = saved(held, tmp_path)
    assert not modules_in(tmp_path)
    assert read_manifest(path)["version"] == 6
    check(again := loaded(path))
    assert again["sample"].value == [{"a": 1}]
    holder = sf.Mergeable(dict, operator.or_)
    sf.Checkpoint(held=holder).restore(path, allow_pickle=True)
    check(holder.value)


@pytest.mark.parametrize("sample", sorted(GOLDEN.parent.glob("handles-*")), ids=lambda p: p.name)
def test_an_old_pickle_looks_up_no_internal_module(sample, monkeypatch):
    asked = []

    class Watching(migration.pickle._Unpickler):
        def find_class(self, module, name):
            asked.append(module)
            return super().find_class(module, name)

    monkeypatch.setattr(migration.pickle, "Unpickler", Watching)
    assert loaded(sample)
    assert {name for name in asked if "sparkflow" in name} <= {"sparkflow.errors"}


def test_a_held_handle_is_a_snapshot_beside_the_resource_under_its_own_name(tmp_path):
    total = sf.Variable(1, merge="sum", name="total")
    holder = sf.Mergeable(list, operator.add)
    holder.local += [total, handle_for(driver_copy_of(total))]
    checkpoint = sf.Checkpoint(total=total, holder=holder)
    path = checkpoint.save(tmp_path / "c")
    assert len(read_manifest(path)["resources"]["holder"]["object_holds"]) == 1
    checkpoint.restore(path, allow_pickle=True)
    total.accumulate(1)
    assert [each.value for each in (total, *holder.value)] == [2, 1, 1]


def test_a_subclass_and_functions_that_refer_to_handles(tmp_path):
    class Scaled(sf.HashTable):
        def twice(self, key):
            return self.factor * self[key]

    table = Scaled([1], [4], 0)
    table.factor = 2

    @sf.cached
    def countdown(n):
        return countdown(n - 1) if n else table.twice(1)

    def merge(a, b):  # cloudpickle takes these names for modules of the package
        return a if sf and a.state.files.stores else holder.value

    holder = sf.Mergeable(lambda: [countdown, table], merge)
    path = sf.Checkpoint(held=holder).save(tmp_path / "c")
    assert not modules_in(path)
    again = sf.load(path, allow_pickle=True)["held"]
    assert again.value[0](2) == again.value[1].twice(1) == 8
    again.reset()
    assert again.value[0](1) == 8


def test_an_old_function_may_list_a_module_that_is_gone(monkeypatch):
    from pyspark import cloudpickle

    gone = type(sys)("sparkflow.values")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, gone.__name__, gone)
        data = cloudpickle.dumps(lambda counts: sf.optim.SGD(sum(counts.values())))
    assert b"sparkflow.values" in data
    assert migration.loads(memoryview(data), None, None)({"a": 2}) == sf.optim.SGD(2)


def test_a_loaded_resource_whose_merge_function_was_not_saved(tmp_path):
    path = sf.Checkpoint(gcd=sf.Variable(6, merge=np.gcd)).save(tmp_path / "c")
    path = saved(sf.load(path), tmp_path)
    assert not modules_in(path) and loaded(path)["gcd"].value == 6


def test_tasks_read_restored_handles_and_their_maps_replay(tmp_path):
    path = saved(sf.HashTable([1], [4], 0), tmp_path)
    first, second = (functools.partial(operator.getitem, loaded(path)) for _ in range(2))
    assert signature(first).values() == signature(second).values()
    mapped = sf.map_rows(lambda x: {"y": first(x)}, pa.table({"x": [1, 2]}))
    assert mapped["y"].to_pylist() == [4, 0]


@pytest.mark.parametrize("name", ["Store", "store"])
def test_what_has_no_public_name_is_refused_when_it_is_saved(name, tmp_path):
    module = importlib.import_module("sparkflow.arrays.keys.store")
    with pytest.raises(TypeError, match=r"Mergeable.*sparkflow\.arrays\.keys\.store.*internal"):
        saved(module.Store() if name == "Store" else module, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_mergeable_that_holds_itself_is_refused(tmp_path):
    holder = sf.Mergeable(list, operator.add)
    holder.local.append(holder)
    with pytest.raises(TypeError, match="cannot be pickled"):
        sf.Checkpoint(held=holder).save(tmp_path / "c")


@pytest.mark.parametrize("scope", ["executor", "global"])
def test_a_snapshot_keeps_its_scope_and_joins_no_session(scope, tmp_path):
    path = saved(sf.Variable(3, merge="sum", scope=scope), tmp_path)
    with sf.Session(local=True) as session:
        snapshot = loaded(path)
        assert snapshot.value == 3 and f"scope {scope}" in repr(snapshot)
        assert "Variable" not in repr(session)


def test_a_damaged_file_of_a_held_resource_is_reported_as_damage(tmp_path):
    path = saved(sf.Variable(1), tmp_path)
    file = data_file(path, "held", "object.0.value")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(DamagedError, match=file.name):
        loaded(path)
