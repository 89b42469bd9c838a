"""Which files a whole script opens, as the kernel sees it, and maps whose plan is made late."""

import contextlib
import ctypes
import gc
import os
import struct
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.engines.ownership import frame_of
from sparkflow.engines.spark.parquet import files, watch
from sparkflow.verbs.origins import origin_of
from tests.engines.spark.parquet.samples import TOTAL, last_read
from tests.engines.spark.updating.test_files import put

pytestmark = pytest.mark.spark

_IN_OPEN = 0x20


@contextlib.contextmanager
def opens(path):
    """The names in a folder that any process opens meanwhile."""
    library, names, events = ctypes.CDLL(None), set(), b""
    watcher = library.inotify_init1(os.O_NONBLOCK)
    assert library.inotify_add_watch(watcher, os.fsencode(path), _IN_OPEN) >= 0
    try:
        yield names
        with contextlib.suppress(BlockingIOError):
            while True:
                events += os.read(watcher, 2**16)
    finally:
        os.close(watcher)
    while events:
        end = 16 + struct.unpack_from("iIII", events)[3]
        names.add(events[16:end].rstrip(b"\0").decode())
        events = events[end:]
    names.discard("")


def settle(path):
    """Wait until a file is too old to be rewritten within the same tick of the clock."""
    while files.mark_of(path.as_uri(), 0) is None:
        time.sleep(0.01)


def forge(path, ids):
    """Replace a file, and keep its size and its time."""
    before = path.stat()
    put(path, ids)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.skipif(sys.platform != "linux", reason="it counts with inotify")
def test_an_update_opens_only_the_files_that_it_has_not_finished(either, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"

    def update(**options):
        total = sf.Variable(0, merge="sum")
        with opens(source) as opened:
            rows = sf.read_parquet(either, source, filters=[("id", ">", 0)])
            doubled = sf.map_blocks(lambda id: 2 * id, rows, schema="twice long")
            mapped = sf.map_rows(lambda twice: total.accumulate(twice), doubled, schema="")
            written = sf.write(mapped, output, {"total": total}, mode="update", **options)
        assert sum(pq.read_table(output)["twice"].to_pylist()) == written.state["total"]
        return written.state["total"] // 2, opened - {"a"}  # where Spark finds the schema

    for name, ids in {"a": [1], "b": [2, 3], "c": [0], "d": []}.items():
        put(source / name, ids)
    settle(source / "d")
    assert update() == (6, {"b", "c", "d"})
    put(source / "e", [4])
    settle(source / "e")
    source = source.rename(tmp_path / "moved")
    assert update() == (10, {"e"})
    assert update() == (10, set())
    forge(source / "e", [5])
    assert update(gone="drop") == (11, {"e"})
    assert update(version=2, changed="redo") == (11, {"b", "c", "d", "e"})


def test_a_late_plan_has_the_values_and_the_schema_of_the_call(either, folder):
    scale, total, offset = sf.Variable(2), sf.Variable(0, merge="sum"), [0]

    def scaled(id):
        total.accumulate(id * scale.value + offset[0])
        return {"w": [1.0], "s": {"n": id}}

    schema = "w array<float>, s struct<n: long not null> not null"
    mapped = sf.map_rows(scaled, sf.read_parquet(either, folder), schema=schema)
    scale.assign(3)
    offset[0] = 1
    promised = frame_of(mapped)
    assert promised.waits
    with ThreadPoolExecutor() as pool:
        reduced, real = pool.submit(sf.reduce, total, mapped), pool.submit(lambda: mapped.schema)
    assert (reduced.result(), real.result().fields) == (2 * TOTAL, promised.fields)


@pytest.mark.once
def test_a_map_that_was_never_planned_is_freed_at_once(spark, folder):
    total = sf.Variable(0, merge="sum")
    gc.disable()
    try:
        frame = sf.read_parquet(spark, folder)
        mapped = sf.map_rows(lambda id: total.accumulate(id), frame, schema="")
        phase = weakref.ref(origin_of(mapped).phase)
        del mapped
        assert phase() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("driver", ["sees the files", "does not"])
def test_a_change_before_the_first_look_is_named(either, tmp_path, monkeypatch, driver):
    def assert_raises(change, how):
        put(tmp_path / "b", [2])
        settle(tmp_path / "b")
        mapped = sf.map_rows(lambda id: id, sf.read_parquet(either, tmp_path), schema="y long")
        change(tmp_path / "b")
        with pytest.raises(sf.SparkflowError, match=f"{tmp_path}/b {how} since it was listed"):
            mapped.count()

    put(tmp_path / "a", [1])
    if driver == "sees the files":
        assert_raises(lambda path: forge(path, [3]), "has changed")
    else:
        monkeypatch.setattr(watch, "_inode", lambda path: None)
        assert_raises(lambda path: put(path, [2, 3]), "has changed")
        assert_raises(os.unlink, "has gone")


def test_files_that_a_map_does_not_read_may_change(either, tmp_path):
    for name in ("k=1/a", "k=2/a"):
        put(tmp_path / name, [1])
    frame = sf.read_parquet(either, tmp_path, filters=[("k", "==", 1)])
    (tmp_path / "k=1/a").chmod(0o600)
    put(tmp_path / "k=2/a", [2, 3])
    (tmp_path / "k=1/b").write_bytes(b"PAR1 and still being written")
    assert sf.reduce_blocks(lambda id: {"s": id.sum()}, frame, "sum") == {"s": 1}


@pytest.mark.classic
def test_the_values_of_folders_wait_with_the_listing(either, tmp_path):
    null, big = "__HIVE_DEFAULT_PARTITION__", 10**20
    for day, word in {"0001-01-01": "x", "2020-02-03": null}.items():
        put(tmp_path / f"d={day}/t=2020-01-01 10%3A00%3A00/s={word}/b={big}/f=0.5/n={null}/a", [1])
    for filters in (None, [("s", "==", "absent")]):
        frame = sf.read_parquet(either, tmp_path, filters=filters)
        mapped = sf.map_rows(lambda: None, frame, schema="")
        texts = [f"string({name})" for name in frame.columns]
        assert {*mapped.selectExpr(texts).collect()} == {*frame.selectExpr(texts).collect()}
        assert last_read(either) == ("workers", None)
