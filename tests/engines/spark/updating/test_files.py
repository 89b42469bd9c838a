"""Comparing today's Parquet files with the pieces of earlier runs."""

import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.engines.spark.parquet.direct import rows_of
from sparkflow.engines.spark.updating.files import FileInput
from tests.engines.spark.updating.pieces import ids_of, one_piece

pytestmark = pytest.mark.spark


def put(path, ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": pa.array(ids, pa.int64())}), path, compression="none")


def today(spark, path, known=(), filters=None):
    frame = sf.read_parquet(spark, path, filters=filters)
    found = FileInput(rows_of(frame), frame.columns, [0], "test", None)
    assert found.obstacle(known) is None
    return found


def test_files_that_are_new_moved_replaced_and_gone(either, tmp_path):
    first, moved, some = tmp_path / "in", tmp_path / "moved", [("id", ">=", 1), ("k", "<", 9)]
    for name, ids in {"k=1/a %.parquet": [0, 1, 2], "k=2/b": [-1], "k=2/c": []}.items():
        put(first / name, ids)
    found = today(either, first, filters=some)
    assert found.identity == {
        "how the input is known": "by its files",
        "the filters on rows": "`id` >= 1",
    }
    old = found.remainder([]).run(one_piece).pieces
    assert ids_of(old) == [1, 2]
    assert found.remainder(old).run is None
    assert found.unfit(old, old) == {piece.id for piece in old if piece.rows}

    shutil.copytree(first, moved)
    (moved / "k=2/b").unlink()
    put(moved / "k=3/d", range(100, 400))
    found = today(either, moved, old, some)
    assert (found.gone(old, overlapping=False), found.unfit([], old)) == (None, set())
    left = found.remainder(old)
    new = left.run(one_piece).pieces
    assert (left.done_rows, ids_of(new)) == (2, list(range(100, 400)))
    assert len(new) > 1

    before = (path := moved / "k=3/d").stat()
    put(path, range(101, 401))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    found = today(either, moved, old + new, some)
    assert found.gone(old + new, overlapping=False) == f"1 file ({path}, which was replaced)"
    assert found.unfit([], old + new) == {piece.id for piece in new}
    assert ids_of(found.remainder(old + new).run(one_piece).pieces) == list(range(101, 401))


@pytest.mark.classic
def test_a_file_that_is_read_twice_is_an_obstacle(either, tmp_path):
    put(tmp_path / "a", [1])
    frame = sf.read_parquet(either, [tmp_path, tmp_path / "a"])
    assert frame.count() == 2
    assert "more than once" in FileInput(rows_of(frame), frame.columns, [0], "test", None).obstacle(
        []
    )
