"""What an update refuses before any work."""

import datetime

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.verbs.updating.arguments import Choices
from tests.verbs.update.jobs import on_both_engines, saving_every
from tests.verbs.write.tally import counted, ids, tally


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changed": "drop"}, "changed='drop'; expected one of"),
        ({"changed": True}, "changed=True; expected one of"),
        ({"gone": "redo"}, "gone='redo'; expected one of"),
        ({"gone": ["drop"]}, "expected one of"),
        ({"version": {"a", "b"}}, "version=.*expected a string"),
        ({"version": [object()]}, "version=.*expected a string"),
        ({"version": len}, "version=.*expected a string"),
        ({"batch_id": 1}, "needs mode='append'"),
        ({"mode": "overwrite", "changed": "redo"}, "needs mode='update'"),
        ({"mode": "append", "gone": "keep"}, "needs mode='update'"),
        ({"mode": "error", "version": 0}, "needs mode='update'"),
        ({}, "in process a map has made them all already"),
    ],
)
def test_bad_options_and_a_frame_in_process(tmp_path, options, message):
    mapped = sf.map_rows(lambda id: id, ids(1), schema="same long")
    with pytest.raises(ValueError, match=message):
        sf.write(mapped, tmp_path / "out", **{"mode": "update"} | options)
    assert not (tmp_path / "out").exists()


def test_versions_are_stored_alike_only_if_they_are_equal():
    def stored(version):
        return Choices.of("update", version, "raise", "raise", False).version

    day, weights = datetime.date(2024, 5, 1), np.zeros(2000)
    unequal = [None, "", 0, 1, "1", 1.5, [1], {"a": 1}, day, weights, np.eye(1, 2000, 1000)[0]]
    assert len(set(map(stored, unequal))) == len(unequal)
    assert stored({"a": np.int64(1), "b": day}) == stored({"b": day, "a": 1})


@pytest.mark.contract
@on_both_engines
def test_frames_and_state_whose_calls_cannot_be_skipped(engine, tmp_path, trace):
    def refused(message, frame, state=None):
        with pytest.raises(ValueError, match=message):
            sf.write(frame, tmp_path / "out", state, mode="update")

    rows, state = engine.range(4), tally()
    mapped = counted(state, rows, trace)
    grouped = sf.map_groups(lambda id: len(id), rows, "id", schema="n long")
    for frame in (rows, mapped.select("id"), mapped.where("id > 0"), grouped):
        refused("the very frame that map_rows or map_blocks returned", frame)
    later = sf.map_rows(lambda id: id, mapped.where("id > 0"), schema="same long")
    refused("'count' holds .* cannot skip its calls", later, state)
    refused("writes to .*MutableHashTable.* not in state", mapped, {"total": state["total"]})
    for seconds in ("1m", -1, "nan"):
        with saving_every(engine.spark, seconds):
            refused("saveSeconds is .* expected a number", mapped, state)
    assert trace.lines() == [] and not (tmp_path / "out").exists()


def test_a_stream_is_refused(spark, tmp_path):
    stream = spark.readStream.format("rate").load()
    with pytest.raises(ValueError, match="foreachBatch"):
        sf.write(sf.map_rows(lambda value: value, stream, schema="n long"), tmp_path, mode="update")
