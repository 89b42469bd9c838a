"""Row groups, files, memory and descriptors, whatever the batches and the partition values are."""

import contextlib
import errno
import io
import itertools
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkflow.errors import StorageError
from sparkflow.files.parquet.writer import FileWriter
from sparkflow.files.stores.locating import locate
from sparkflow.files.stores.location import Location
from tests.files.parquet.outputs import format_of
from tests.files.stores.s3 import bucket, s3  # noqa: F401

ROWS = 12_000
ROW = np.arange(ROWS)
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
KEYS = {
    "one": ROW * 0,
    "few": SHUFFLED % 3,
    "more than streams": SHUFFLED % 12,
    "many": SHUFFLED % 70,
    "sorted": ROW // 300,
    "sorted twice": ROW % 6000 // 500,
    "rare and then common": np.where(ROW < 6000, SHUFFLED % 40, 7),
    "common and then rare": np.where(ROW > 6000, SHUFFLED % 40, 7),
}


@pytest.fixture(autouse=True)
def _nothing_stays_open(tmp_path):
    yield
    assert not [f for f in psutil.Process().open_files() if f.path.startswith(str(tmp_path))]
    assert not [t for t in threading.enumerate() if t.name.startswith("sparkflow-parquet")]


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_each_value_gets_one_file_with_its_rows_in_order(output, small, keys):
    lists = pa.ListArray.from_arrays(np.arange(ROWS + 1), pa.array(ROW).cast("string"))
    files = output.write(pa.table({"n": ROW, "p": keys, "l": lists}), [1], block=700)
    assert sorted(file.folder for file in files) == sorted(f"p={key}" for key in set(keys))
    for file in files:
        rows = ROW[keys == int(file.folder[2:])].tolist()
        assert output.read([file]).to_pydict() == {"n": rows, "l": [[str(n)] for n in rows]}
        assert file.rows == len(rows)
    assert output.names() == {file.name for file in files}
    assert bool(output.spills) == (len(files) > 8)


def test_folders_nest_in_the_order_given_and_null_joins_the_empty_string(output):
    table = pa.table({"a": ["", None, "x", "x"], "n": [0, 1, 2, 3], "b": [1, 1, 1, 2]})
    found = {f.folder: output.read([f])["n"].to_pylist() for f in output.write(table, [2, 0])}
    assert found == {"b=1/a=__HIVE_DEFAULT_PARTITION__": [0, 1], "b=1/a=x": [2], "b=2/a=x": [3]}


@pytest.mark.parametrize("by", [[], [0]])
def test_no_rows_make_no_file(output, by):
    table = pa.table({"p": [1], "x": [[1]]})
    writer = output.writer(format_of(table.schema, by))
    writer.write(table.to_batches()[0].slice(0, 0))
    assert writer.close() == [] and not output.names()


@pytest.mark.parametrize("block", [1, 333, None])
def test_row_groups_do_not_depend_on_the_batches(output, small, block):
    table = pa.table({"n": ROW[:5000], "m": ROW[:5000]})
    (file,) = output.write(table, block=block)
    assert output.read([file]) == table
    assert all(512 <= group.num_rows <= 1280 for group in output.groups(file)[:-1])
    assert len(output.groups(file)) > 3


def test_a_row_group_has_a_limit_on_its_rows(output, monkeypatch):
    monkeypatch.setattr("sparkflow.files.parquet.writer.GROUP_ROWS", 1000)
    (file,) = output.write(pa.table({"n": ROW[:4500]}), block=2300)
    assert [group.num_rows for group in output.groups(file)] == [1000] * 4 + [500]


def test_huge_rows_do_not_share_a_row_group(output, small):
    table = pa.table({"x": ["a"] * 500 + ["b" * 2**15] * 3 + ["c"] * 500})
    (file,) = output.write(table)
    assert output.read([file]) == table
    assert [group.num_rows for group in output.groups(file)] == [501, 1, 1, 500]


@pytest.mark.parametrize("by", [[], [0]])
def test_files_are_rolled(output, small, monkeypatch, by):
    monkeypatch.setattr("sparkflow.files.parquet.series.FILE_BYTES", 2**14)
    files = output.write(pa.table({"p": ROW * 0, "n": ROW}), by, block=500)
    assert len(files) > 2 and all(2**14 <= file.bytes < 2**15 for file in files[:-1])
    assert output.read(files)["n"].to_pylist() == ROW.tolist()


@pytest.mark.parametrize("by", [[], [0]])
def test_a_function_may_fill_its_array_again(output, by):
    block = np.zeros(10, np.int64)
    batch = pa.record_batch(
        {"p": block * 0, "n": block, "l": pa.ListArray.from_arrays(ROW[:11], block)}
    )
    writer = output.writer(format_of(batch.schema, by))
    for value in range(3):
        block[:] = value
        writer.write(batch)
    found = output.read(writer.close())
    assert found["n"].to_pylist() == [0] * 10 + [1] * 10 + [2] * 10
    assert found["l"].to_pylist() == [[n] for n in found["n"].to_pylist()]


def test_a_slice_does_not_pin_its_parent(output):
    before = pa.total_allocated_bytes()
    writer = output.writer(format_of(pa.schema({"x": pa.string()})))
    for _ in range(5):
        writer.write(pa.record_batch({"x": pa.repeat("abc", 10**5)}).slice(5, 1))
    assert pa.total_allocated_bytes() - before < 10**5
    assert output.read(writer.close())["x"].to_pylist() == ["abc"] * 5


@pytest.mark.parametrize("values", [1, 4, 100])
def test_memory_and_descriptors_are_flat(output, monkeypatch, values):
    monkeypatch.setattr("sparkflow.files.parquet.writer.GROUP_BYTES", 2**18)
    monkeypatch.setattr("sparkflow.files.parquet.runs.CHUNK_BYTES", 2**15)
    monkeypatch.setattr("sparkflow.files.parquet.runs.FAN_IN", 4)
    batch = pa.record_batch({"p": ROW[:1000] % values, "x": pa.repeat("x" * 100, 1000)})
    process, seen = psutil.Process(), []

    def look():
        seen.append((pa.total_allocated_bytes(), process.num_fds()))

    output.places = (look() or place for place in output.places)
    look()
    writer = output.writer(format_of(batch.schema, [0]))
    for _ in range(100):  # 11 MB
        writer.write(batch)
        look()
    assert sum(file.rows for file in writer.close()) == 100_000
    memory, descriptors = np.max(seen, axis=0) - seen[0]
    assert memory < 2**21 and descriptors <= 16


class FullDisk(io.FileIO):
    def __init__(self, path, room):
        super().__init__(path, "x")
        self._room = room

    def write(self, data):
        if self._room():
            return super().write(data)
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("by", [[], [0]])
def test_a_full_disk_at_any_moment_raises_and_abort_leaves_nothing(output, small, monkeypatch, by):
    @contextlib.contextmanager
    def writing(place, *, durable=True):
        with place.doing("write"), FullDisk(place.path, lambda: next(writes) < room) as file:
            yield file

    def attempt():
        for batch in table.to_batches(500):
            writer.write(batch)
        writer.close()

    monkeypatch.setattr(Location, "writing", writing)
    table = pa.table({"p": np.maximum(SHUFFLED[:4000] % 40, 30), "n": ROW[:4000]})
    writes, room = itertools.count(), np.inf
    writer = output.writer(format_of(table.schema, by))
    attempt()
    writer.abort()
    assert not output.names()
    for room in np.linspace(0, next(writes) - 1, 12).round():  # noqa: B007
        writes, writer = itertools.count(), output.writer(format_of(table.schema, by))
        with pytest.raises(StorageError, match=f"cannot write {output.root}.*No space") as raised:
            attempt()
        assert raised.value.errno == errno.ENOSPC
        writer.abort()
        assert not output.names()


def test_files_and_runs_may_be_in_an_object_store(bucket, small):  # noqa: F811
    folder = locate(bucket.uri("staging"), "the folder")
    places = ((str(n), folder / str(n)) for n in itertools.count())
    batch = pa.record_batch({"p": ROW[:2000] % 10, "n": ROW[:2000]})
    writer = FileWriter(format_of(batch.schema, [0]), places, places)
    writer.write(batch)
    files = writer.close()
    assert sorted(folder.names()) == sorted(file.name for file in files) and len(files) == 10
    for file in files:
        data = (folder / file.name).read()
        assert data.size == file.bytes
        assert pq.read_table(data)["n"].to_pylist() == list(range(int(file.folder[2:]), 2000, 10))
    writer.abort()
    assert not folder.names()


@pytest.mark.parametrize("rows", [1500, ROWS], ids=["one group", "many groups"])
def test_an_error_that_only_an_early_sync_hears_of_raises(output, small, monkeypatch, rows):
    def fsync(descriptor):
        if not next(syncs):
            raise OSError(errno.EIO, "Input/output error")

    def attempt():
        for batch in table.to_batches(500):
            writer.write(batch)
        writer.close()

    monkeypatch.setattr("sparkflow.files.parquet.file._SAVED_BYTES", 1)
    monkeypatch.setattr("os.fsync", fsync)
    table, syncs = pa.table({"n": ROW[:rows]}), itertools.count()
    writer = output.writer(format_of(table.schema))
    with pytest.raises(StorageError, match=f"cannot write {output.root}.*Input/output"):
        attempt()
    writer.abort()
    assert not output.names()
