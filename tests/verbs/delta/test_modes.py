"""Each mode and option of a write to a Delta table."""

import shutil
import sys

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.errors import BadValueError, DamagedError, StorageError
from tests.verbs.delta import tables
from tests.verbs.delta.tables import assert_holds, write
from tests.verbs.write import tally
from tests.verbs.write.tally import everything, ids


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a tåble, 100%"


@pytest.mark.contract
def test_each_mode_makes_one_version_with_its_state(engine, out):
    def frame(*numbers):
        return engine.frame("id long", [(number,) for number in numbers])

    written = write(state := tally.tally(), frame(1, 2, 3), out)
    assert_holds(out, [1, 2, 3], state, written.state)
    with pytest.raises(BadValueError, match="already has data"):
        write(tally.tally(), frame(4), out)
    for skips in (False, True):
        written = write(state := tally.tally(), frame(4), out, mode="append", batch_id="b")
        assert (written.skipped, written.rows) == (skips, 4)
        assert_holds(out, [1, 2, 3, 4], state)
    assert sorted(pq.read_table(written.files)["id"].to_pylist()) == [1, 2, 3, 4]
    write(state, frame(9), out, mode="overwrite")
    assert_holds(out, [9], state)
    assert [tables.queried(out, version=n).num_rows for n in range(3)] == [3, 4, 1]
    assert tables.opened(out).version() == 2


def test_a_quarantine_columns_and_partitions(out, tmp_path):
    bad, options = tmp_path / "bad", {"columns": ["twice", "id"], "partition_by": "twice"}
    for mode, numbers, good, failed in [
        ("error", (1, 2, 3), [1, 3], [2]),
        ("append", (2, 5), [1, 3, 5], [2, 2]),
        ("overwrite", (7,), [7], []),
    ]:
        mapped = tally.counted(state := tally.tally(), ids(*numbers), bad=[2], on_error="column")
        written = sf.write(mapped, out, state, mode=mode, format="delta", quarantine=bad, **options)
        assert (written.rows, written.failed_rows) == (len(good), len(failed))
        assert_holds(out, good, state)
        assert tally.column(bad) == failed
    assert tables.queried(out).to_pylist() == [{"twice": 14, "id": 7}]


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "lz4", "none"])
def test_compression(out, compression):
    (file,) = sf.write(ids(1, 2), out, format="delta", compression=compression).files
    codec = pq.read_metadata(file).row_group(0).column(0).compression
    assert codec.startswith(compression.upper().replace("NONE", "UNCOMPRESSED"))
    assert tables.column(out) == [1, 2]


def test_a_refused_write_changes_nothing(out):
    with pytest.raises(sf.CheckError):
        write(tally.tally(), ids(1), out, check=lambda written: False)
    assert not out.exists()
    write(state := tally.tally(), ids(1), out)
    before, seen = everything(out), []
    with pytest.raises(sf.CheckError):
        write(state, ids(2), out, mode="append", check=lambda w: bool(seen.append(w)))
    assert (seen[0].rows, tally.values(seen[0].state)) == (2, tally.expected([1, 2]))
    assert everything(out) == before
    assert_holds(out, [1], state)


@pytest.mark.parametrize("partition_by", [None, "twice"])
def test_a_table_with_no_rows_has_its_columns_and_no_file(out, partition_by):
    options = {"partition_by": partition_by}
    assert write(tally.tally(), ids(), out, **options).files == []
    assert tables.queried(out).column_names == ["id", "twice"]
    write(tally.tally(), ids(1), out, mode="append", **options)
    write(tally.tally(), ids(), out, mode="append", **options)
    assert_holds(out, [1])
    write(tally.tally(), ids(), out, mode="overwrite", **options)
    assert_holds(out, [])
    assert len(list(out.rglob("*.parquet"))) == 1


def test_an_overwrite_changes_the_columns_and_keeps_the_table(out):
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"comment": "ours"}), ("old", "int8")])
    settings = {"delta.checkpointInterval": "2"}
    first = deltalake.DeltaTable.create(out, schema, name="n", configuration=settings).metadata()
    sf.write(pa.table({"new": ["a"], "id": [1]}), out, mode="overwrite", format="delta")
    assert tables.queried(out).to_pylist() == [{"new": "a", "id": 1}]
    metadata = (table := tables.opened(out)).metadata()
    assert (metadata.id, metadata.name, metadata.configuration) == (first.id, "n", settings)
    assert table.schema().fields[1].metadata == {"comment": "ours"}


@pytest.mark.parametrize(
    ("rows", "partition_by", "mode", "message"),
    [
        ({"id": [2], "k": [1], "more": [1]}, "k", "append", "'more' bigint where that has 'k'"),
        ({"id": ["2"], "k": [1]}, "k", "append", "'id' string where that has 'id' bigint"),
        ({"id": [2], "k": ["x"]}, "k", "append", "'k' string where that has 'k' bigint"),
        ({"ID": [2], "k": [1]}, "k", "append", "'ID' bigint where that has 'id'"),
        ({"id": [2], "k": [1]}, None, "append", r"partition_by=\['k'\], and this write has \[\]"),
        ({"id": [2], "k": [1]}, "id", "overwrite", "keeps its partition columns"),
        ({"t": pa.array([0], "timestamp[us]"), "k": [1]}, "k", "overwrite", "timestampNtz"),
    ],
)
@pytest.mark.parametrize("filled", [True, False])
def test_other_columns_raise(out, rows, partition_by, mode, message, filled):
    first = pa.table({"id": [1], "k": [1]})[: int(filled)]
    deltalake.write_deltalake(out, first, partition_by="k")
    before = everything(out)
    with pytest.raises(BadValueError, match=message):
        sf.write(pa.table(rows), out, mode=mode, format="delta", partition_by=partition_by)
    assert everything(out) == before


def test_state_starts_only_in_a_table_without_rows(out):
    deltalake.DeltaTable.create(out, pa.schema([("id", "int64"), ("twice", "int64")]))
    shutil.copytree(out, other := out.with_name("other"))
    write(tally.tally(), ids(1), out, mode="append")
    assert_holds(out, [1])
    tables.append(other, 5)
    with pytest.raises(BadValueError, match=r"has the state \[\], and this append has"):
        write(tally.tally(), ids(1), other, mode="append")
    with pytest.raises(FileNotFoundError):
        sf.load(other)
    assert (
        sf.write(pa.table({"id": [1], "twice": [2]}), other, mode="append", format="delta").rows
        == 2
    )


def test_the_two_formats_keep_apart(tmp_path):
    sf.write(ids(1), parquet := tmp_path / "parquet")
    sf.write(ids(1), delta := tmp_path / "delta", format="delta")
    (plain := tmp_path / "plain").mkdir()
    pq.write_table(ids(1), plain / "a.parquet")
    before = everything(tmp_path)
    for mode in ("error", "append", "overwrite"):
        for path, format, message in [
            (parquet, "delta", "was written as Parquet"),
            (plain, "delta", "is not a Delta table, but it holds 'a.parquet'"),
            (delta, "parquet", "format='delta'"),
            (delta / "day=1", "parquet", "inside the Delta table"),
            (delta / "more", "delta", "inside the Delta table"),
        ]:
            with pytest.raises(BadValueError, match=message):
                sf.write(ids(2), path, mode=mode, format=format)
    assert everything(tmp_path) == before


def test_the_hidden_folder_stays_small_and_a_copy_goes_on(out):
    for number in range(6):
        write(tally.tally(), ids(number), out, mode="append")
    hidden = [file.suffix for file in everything(out / "_sparkflow")]
    assert (hidden.count(".json"), hidden.count(".done"), len(hidden)) == (2, 1, 8)
    shutil.copytree(out, copy := out.with_name("copy"))
    write(tally.tally(), ids(6), copy, mode="append")
    assert_holds(copy, range(7))
    assert_holds(out, range(6))


def test_only_an_overwrite_goes_on_without_the_hidden_folder(out):
    write(tally.tally(), ids(1), out)
    max((out / "_sparkflow/_delta").glob("*.json")).write_text("{}")
    with pytest.raises(DamagedError, match="is damaged"):
        sf.load(out)
    shutil.rmtree(out / "_sparkflow")
    with pytest.raises(DamagedError, match='is missing.*mode="overwrite"'):
        write(tally.tally(), ids(2), out, mode="append")
    write(tally.tally(), ids(3), out, mode="overwrite")
    write(tally.tally(), ids(4), out, mode="append")
    assert_holds(out, [3, 4])


def test_a_table_whose_log_was_deleted_starts_again(out):
    write(tally.tally(), ids(1), out)
    shutil.rmtree(out / "_delta_log")
    write(tally.tally(), ids(2), out)
    assert_holds(out, [2])
    rows = tables.queried(out)
    shutil.rmtree(out / "_delta_log")
    deltalake.write_deltalake(out, rows)
    with pytest.raises(DamagedError, match="no longer names the last sf.write"):
        sf.write(rows, out, mode="append", format="delta")
    write(tally.tally(), ids(3), out, mode="overwrite")
    assert_holds(out, [3])


@pytest.mark.parametrize("character", [*"[\\^|\n", "%20"])
def test_a_path_that_the_package_cannot_use_raises(tmp_path, character):
    with pytest.raises(BadValueError, match="deltalake cannot use the path"):
        sf.write(ids(1), tmp_path / f"a{character}b", format="delta")
    assert not list(tmp_path.iterdir())


def test_without_the_extra_the_error_says_what_to_install(out, monkeypatch):
    write(tally.tally(), ids(1), out)
    monkeypatch.setattr(deltalake, "__version__", "0.25.5")
    with pytest.raises(StorageError, match=r"0.25.5 is too old.*sparkflow-sessions\[delta\]"):
        sf.load(out)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(StorageError, match=r"pip install 'sparkflow-sessions\[delta\]'"):
        sf.write(ids(1), out.with_name("new"), format="delta")
    assert not out.with_name("new").exists()
