"""Arguments that are wrong raise, and leave no folder."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.verbs.write.tally import counted, everything, ids, in_process, tally


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "ignore"}, ValueError, "mode='ignore'; expected one of"),
        ({"format": "csv"}, ValueError, "format='csv'"),
        ({"compression": "rar"}, ValueError, "compression.*'rar'"),
        ({"check": True}, TypeError, "check=True"),
        ({"batch_id": 1}, ValueError, "needs mode='append'"),
        ({"mode": "append", "batch_id": 1.5}, (TypeError, ValueError), "batch_id"),
        ({"mode": "append", "batch_id": True}, (TypeError, ValueError), "batch_id"),
        ({"mode": "append", "batch_id": b"1"}, (TypeError, ValueError), "batch_id"),
        ({"columns": ["id", "none"]}, ValueError, "'none'"),
        ({"columns": ["id", "id"]}, ValueError, "twice"),
        ({"columns": []}, ValueError, "no column"),
        ({"columns": {"id"}}, TypeError, "list of names"),
        ({"columns": 3}, (TypeError, ValueError), "columns"),
        ({"partition_by": "none"}, ValueError, "'none'"),
        ({"partition_by": "id", "columns": "twice"}, ValueError, "leaves out"),
        ({"partition_by": ["id", "twice"]}, ValueError, "partition_by"),
        ({"quarantine": "bad"}, ValueError, "no error column"),
        ({"quarantine": 3}, TypeError, "quarantine"),
        ({"state": [1]}, TypeError, "dict of resources"),
        ({"state": {1: None}}, TypeError, "dict of resources"),
        ({"state": {"total": 3}}, TypeError, "not 3"),
    ],
)
def test_a_bad_argument(tmp_path, monkeypatch, options, error, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message) as caught:
        sf.write(counted(tally(), ids(1)), "out", **options)
    assert isinstance(caught.value, sf.SparkflowError) and list(tmp_path.iterdir()) == []


def test_state_that_does_not_go_with_the_frame(tmp_path):
    mapped, stranger = counted(state := tally(), ids(1)), sf.Variable(0, merge="sum")
    for frame, given, message in [
        (mapped, {"a": state["total"], "b": state["total"]}, "one resource"),
        (mapped, {"a": stranger}, "does not hold"),
        (ids(1), state, "found no map"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.write(frame, tmp_path / "out", given)
    assert list(tmp_path.iterdir()) == []


def test_any_text_is_a_keyword(tmp_path):
    state = tally()
    named = {"../up": state["total"], "": state["counts"]}
    sf.write(counted(state, ids(1)), tmp_path / "out", named)
    assert sf.load(tmp_path / "out")["../up"].value == 101
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


def test_what_is_no_frame(tmp_path):
    with pytest.raises(TypeError, match="list"):
        sf.write([1, 2], tmp_path)
    assert list(tmp_path.iterdir()) == []


@in_process
def test_columns_are_chosen_and_ordered(make, tmp_path):
    frame = make({"a": [1], "b": ["x"], "c": [0.5]})
    sf.write(frame, tmp_path / "some", columns=("c", "a"))
    assert pq.read_table(tmp_path / "some").to_pylist() == [{"c": 0.5, "a": 1}]
    assert pq.read_table(tmp_path / "some").schema.names == ["c", "a"]
    sf.write(
        frame, tmp_path / "all", columns=frame.column_names if make is pa.table else frame.columns
    )
    assert pq.read_table(tmp_path / "all").schema.names == ["a", "b", "c"]


def test_a_named_index_is_not_dropped_in_silence(tmp_path):
    frame = pa.table({"key": ["a"], "x": [1]}).to_pandas().set_index("key")
    with pytest.raises(ValueError, match="index 'key'.*reset_index"):
        sf.write(frame, tmp_path)
    assert sf.write(frame, tmp_path, columns="x").rows == 1


def test_a_task_cannot_write(tmp_path):
    with pytest.raises(sf.SparkflowError, match="a task cannot call sf.write"):
        sf.map_rows(lambda id: sf.write(ids(id), tmp_path) and None, ids(1), schema="y long")


def test_what_is_wrong_raises_before_any_call(spark, tmp_path, trace):
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "notes.txt").write_text("mine")
    mapped = counted(state := tally(), spark.range(2), trace)
    with pytest.raises(ValueError, match="notes.txt"):
        sf.write(mapped, theirs, state, mode="overwrite")
    with pytest.raises(ValueError, match="foreachBatch"):
        sf.write(spark.readStream.format("rate").load(), tmp_path / "out")
    state["total"].assign(0)
    with pytest.raises(ValueError, match="changes from elsewhere"):
        sf.write(mapped, tmp_path / "out", state)
    assert trace.lines() == [] and list(everything(theirs).values()) == [b"mine"]
