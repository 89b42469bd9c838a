"""Earlier releases digested sparkflow's own code, so not all their marks can be made again."""

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.engines.private import streams
from tests.resources.checkpoint.samples import forge, read_manifest


def run(total, function, row=1, batch_id=0):
    mapped = sf.map_rows(function, pa.table({"v": [row]}), schema="")
    return sf.reduce(total, mapped, batch_id=batch_id)


def make_earlier(total, folder, *changed):
    """Give a resource an earlier release's marks, in which these digests were different."""
    checkpoint = sf.Checkpoint(total=total)
    body = read_manifest(path := checkpoint.save(folder / "c"))
    for ids in body["resources"]["total"]["batches"]["queries"].values():
        for mark in ids["marks"]:
            mark.update({name: mark[name][::-1] for name in changed})
    forge(path, body)
    checkpoint.restore(path)


def adding(total, optimizer):
    return lambda v: total.accumulate(int(optimizer.rate))


@pytest.fixture
def total():
    return sf.Variable(0, merge="sum")


def test_a_map_that_captures_an_optimizer_is_not_taken_for_a_replay(total, tmp_path):
    run(total, adding(total, sf.optim.SGD(1)))
    make_earlier(total, tmp_path, "input")
    for row in (1, 2):
        with pytest.raises(ValueError, match="may be a replay or may be more work.*had_batch"):
            run(total, adding(total, sf.optim.SGD(1)), row=row)
    assert total.had_batch(0)
    with pytest.raises(ValueError, match="another function"):
        run(total, lambda v: total.accumulate(int(sf.optim.SGD(5).rate)))


def test_marks_of_today_tell_optimizers_apart(total):
    assert [run(total, adding(total, sf.optim.SGD(1))) for _ in range(2)] == [1, 1]
    with pytest.raises(ValueError, match="captured values"):
        run(total, adding(total, sf.optim.SGD(2)))


def test_a_map_of_a_handles_method_is_not_taken_for_a_replay(total, tmp_path):
    for batch_id in range(20):  # more than have their marks kept
        run(total, total.accumulate, batch_id=batch_id)
    make_earlier(total, tmp_path, "code", "input")
    for batch_id in (0, 19):
        with pytest.raises(ValueError, match="may be a replay or may be more work"):
            run(total, total.accumulate, batch_id=batch_id)
    assert run(total, total.accumulate, batch_id=20) == 21


def test_any_other_map_is_still_told_from_a_replay(total, tmp_path):
    def add(v):
        total.accumulate(v)

    run(total, add)
    make_earlier(total, tmp_path)
    assert run(total, add) == 1
    with pytest.raises(ValueError, match="other rows"):
        run(total, add, row=2)


def test_a_stream_skips_its_replay_and_goes_on(total, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "running_query", lambda: streams.Query("q", "first"))
    run(total, total.accumulate)
    make_earlier(total, tmp_path, "code", "input")
    monkeypatch.setattr(streams, "running_query", lambda: streams.Query("q", "second"))
    assert run(total, total.accumulate) == 1
    with pytest.raises(ValueError, match="before the query was restarted"):
        run(total, lambda v: total.accumulate(10))
    assert run(total, total.accumulate, batch_id=1) == 2
