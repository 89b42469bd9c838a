import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow import optim
from sparkflow.arrays.keys import strings
from sparkflow.files import datasets
from tests.resources.checkpoint.samples import GOLDEN, contents, read_manifest
from tests.support.clusters import ROOT


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.Variable(np.zeros((0, 3))),
        lambda: sf.Variable(np.asfortranarray(np.arange(6).reshape(2, 3))),
        lambda: sf.Variable(2**64 - 1),
        lambda: sf.Variable(5.0, merge="mean"),
        lambda: sf.Variable(1.0, optimizer=optim.Adam(0.1)),
        lambda: sf.HashTable([], [], -1),
        lambda: sf.HashTable([1, 2], np.zeros((2, 0)), None),
        lambda: sf.HashTable([2**64 - 1], np.ones((1, 2, 3), bool), None),
        lambda: sf.HashTable([1], np.ones((1, 2, 1), np.float32), [[0.1], [-np.inf]]),
        lambda: sf.HashTable([1], [2**64 - 1], 2**64 - 2),
        lambda: sf.HashTable([("a",)], {"key_0": ["nan"], "": [1]}, {"key_0": "nan", "": None}),
        lambda: sf.MutableDenseHashTable((bytes, int), str, "", (b"\xff", -1)),
        lambda: sf.MutableDenseHashTable(np.uint8, bool, True, [7]),
        lambda: sf.MutableDenseHashTable(str, float, np.nan),
        lambda: sf.Vocabulary([]),
        lambda: sf.Mergeable(lambda: {"n": 0}, lambda a, b: {"n": a["n"] + b["n"]}),
    ],
)
def test_corner_cases_survive_a_load_and_another_save(save, make):
    def declaration(path):
        return read_manifest(path)["resources"]["x"] | {"data": None}

    path = save(x=make())
    loaded = sf.load(path, allow_pickle=True)["x"]
    assert contents(loaded) == contents(make())
    assert declaration(save(x=loaded)) == declaration(path)


@pytest.mark.parametrize("colliding", [False, True])
def test_data_in_many_files(save, monkeypatch, colliding):
    monkeypatch.setattr(datasets, "FILE_BYTES", 8192)
    if colliding:
        tags = strings.tags
        monkeypatch.setattr(strings, "tags", lambda c: tags(c) & np.uint64(2**63 + 2**12 - 1))
    keys = [f"a key of some length, {n}" for n in range(900)]
    words, numbers = sf.MutableHashTable(str, str, None), sf.MutableHashTable(int, int, [0, 0])
    words.insert(keys, [key[::-1] for key in keys])
    numbers.insert(np.arange(900) * 7919, np.arange(1800).reshape(900, 2))
    words.remove(keys[200:600])  # whole files' worth
    resources = {"words": words, "numbers": numbers, "w": sf.Variable(np.arange(3000))}
    path = save(**resources)
    for fields in read_manifest(path)["resources"].values():
        assert all(len(files) > 2 for files in fields["data"].values())
    loaded = sf.load(path)
    assert list(map(contents, loaded.values())) == list(map(contents, resources.values()))
    assert loaded["words"].lookup(keys).tolist() == words.lookup(keys).tolist()
    loaded["numbers"].insert(1, [2, 3])
    assert loaded["numbers"].lookup([1, 7919 * 899]).tolist() == [[2, 3], [1798, 1799]]


def test_numbering_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = sf.Checkpoint(v=sf.Variable(1))
    assert [checkpoint.save("a/m.(1)") for _ in range(2)] == ["a/m.(1)-1", "a/m.(1)-2"]
    (tmp_path / "a/m.(1)-9").write_text("mine")
    assert sf.Checkpoint().save("a/m.(1)") == "a/m.(1)-10"
    uri = checkpoint.save((tmp_path / "a b").as_uri())
    assert uri == (tmp_path / "a b-1").as_uri()
    assert sf.load(uri)["v"].value == sf.load("a b-1/")["v"].value == 1


def test_threads_that_save_get_a_folder_each(tmp_path):
    paths, start = [], threading.Barrier(6)

    def work(checkpoint, number):
        start.wait()
        paths.append((checkpoint.save(tmp_path / "c"), number))

    jobs = [(sf.Checkpoint(v=sf.Variable(n)), n) for n in range(6)]
    threads = [threading.Thread(target=work, args=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(dict(paths)) == 6
    assert all(sf.load(path)["v"].value == number for path, number in paths)


def test_keywords_and_names_never_become_paths(save, tmp_path):
    odd = ["../../x", "/abs", "", "self", "A", "a", "\0\n", "\udc80", "k" * 5000]
    path = sf.Checkpoint(**{k: sf.Variable(n, name=f"../{k}") for n, k in enumerate(odd)}).save(
        tmp_path / "ckpt"
    )
    assert {k: v.value for k, v in sf.load(path).items()} == {k: n for n, k in enumerate(odd)}
    assert os.listdir(tmp_path) == ["ckpt-1"]


def test_a_sessions_checkpoint(tmp_path):
    with sf.Session(local=True) as session:
        sf.Variable(1, name="a/w"), sf.Variable(2), sf.Variable(3, name="dropped")
        sf.HashTable([1], [2], 0, shared_name="static")
        sf.MutableHashTable(str, int, 0, name="kept").insert("a", 1)
        sf.MutableHashTable(str, int, 0, name="scratch", checkpoint=False)
        session.drop("dropped")
        loaded = sf.load(session.checkpoint().save(tmp_path / "s"))
        assert dict(zip(loaded, map(contents, loaded.values()), strict=True)) == {
            "a/w": 1,
            "static": {1: 2},
            "kept": {"a": 1},
        }


def test_a_save_is_of_one_moment_and_does_not_block_writers(save, monkeypatch):
    table, seen = sf.MutableHashTable(int, int, 0), sf.Mergeable(set, set.union)
    table.insert(1, 1)
    local, write = seen.local, datasets.Dataset.write

    def meanwhile(*arguments):
        table.insert([1, 2], 9)
        local.add(9)
        return write(*arguments)

    monkeypatch.setattr(datasets.Dataset, "write", meanwhile)
    loaded = sf.load(save(table=table, seen=seen), allow_pickle=True)
    assert (loaded["table"].to_dict(), loaded["seen"].value) == ({1: 1}, set())
    assert table.to_dict() == {1: 9, 2: 9}


def test_saving_warns_of_unreduced_writes(tmp_path):
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(lambda x: total.accumulate(x), pa.table({"x": [5]}))
    with pytest.warns(sf.SparkflowWarning, match="not reduced") as caught:
        path = sf.Checkpoint(total=total).save(tmp_path / "c")
    assert caught[0].filename == __file__
    assert (sf.load(path)["total"].value, sf.reduce(total, mapped)) == (0, 5)


def test_bad_arguments(tmp_path):
    v = sf.Variable(1)
    checkpoint, row = sf.Checkpoint(v=v), pa.table({"x": [1]})
    (tmp_path / "file").touch()
    for call, cause in [
        (lambda: sf.Checkpoint(v=3), "'v' is of type int"),
        (lambda: sf.Checkpoint(a=v, b=v), "one resource"),
        (lambda: checkpoint.restore(None), "None; expected a path"),
        (lambda: checkpoint.save(""), "not a path"),
        (lambda: checkpoint.save(f"{tmp_path}/.."), "ends in no name"),
        (lambda: checkpoint.save(tmp_path / "file/c"), "cannot create .*file/c-1"),
        (lambda: checkpoint.save("nowhere://me:secret@x/c"), "(?s)^(?!.*secret).*nowhere://x/c"),
        (lambda: sf.load(tmp_path / "absent"), "absent is not a checkpoint .*: there is no such"),
        (lambda: sf.load(tmp_path), "has no manifest.json"),
        (lambda: sf.map_rows(lambda x: checkpoint.save(tmp_path / "t"), row), "task cannot save"),
    ]:
        with pytest.raises(sf.SparkflowError, match=cause):
            call()
    assert os.listdir(tmp_path) == ["file"]


def test_a_new_process_loads_a_moved_folder_and_saves_at_exit_without_java(tmp_path):
    shutil.copytree(GOLDEN, tmp_path / "moved")
    code = """import atexit, sparkflow as sf
atexit.register(sf.Checkpoint(**sf.load("moved", allow_pickle=True)).save, "again")"""
    settings = {"PYTHONPATH": str(ROOT), "JAVA_HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings, check=True
    )
    assert sf.load(tmp_path / "again-1", allow_pickle=True)["counts"].lookup("naïve") == 2
