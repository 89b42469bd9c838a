"""Batch ids in streaming queries: each query has its own, and a restart replays the last."""

import contextlib
from pathlib import Path

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.engines import runtime
from sparkflow.engines.private import streams
from tests.resources.checkpoint.samples import GOLDEN, read_manifest
from tests.support.engines import CONNECT

FORMAT_4 = Path(__file__).parent / "golden" / "format4"


class Job:
    """A total that is filled as if by `foreachBatch`. Each map adds its own digit."""

    def __init__(self, monkeypatch, total=None):
        self.total = total = sf.Variable(0, merge="sum") if total is None else total
        self._patch = monkeypatch
        self._maps = {
            "a": lambda x: total.accumulate(1),
            "b": lambda x: total.accumulate(10),
            "c": lambda x: total.accumulate(100),
        }

    def run(self, run, maps, batch_id=0, query="q", row=0):
        self._patch.setattr(streams, "running_query", lambda: streams.Query(query, run))
        for name in maps:
            mapped = sf.map_rows(self._maps[name], pa.table({"x": [row]}))
            sf.reduce(self.total, mapped, batch_id=batch_id)
        return self.total.value


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("ab", "", 11),  # two maps
        ("aba", "", 11),  # the user's own retry
        ("ab", "ab", 11),
        ("ab", "ba", 11),
        ("a", "ab", 11),  # the crash came between the two
        ("a", "aabb", 11),
        ("a", "c", 1),  # an edit
        ("ab", "cb", 11),
        ("a", "cb", None),  # either of them may be the edited one
        ("a", "ba", None),
    ],
)
def test_the_maps_of_a_batch_before_and_after_a_restart(
    monkeypatch, tmp_path, before, after, expected
):
    first = Job(monkeypatch)
    first.run("1", before)
    job = Job(monkeypatch, sf.load(sf.Checkpoint(t=first.total).save(tmp_path / "c"))["t"])
    if expected is None:
        with pytest.raises(sf.SparkflowError, match="before the query was restarted"):
            job.run("2", after)
        with pytest.warns(sf.SparkflowWarning, match="not reduced"):
            assert job.total.value == 1
    else:
        assert job.run("2", after) == expected
        assert job.run("2", "abc", batch_id=1) == expected + 111


@pytest.mark.parametrize("restarted", [False, True])
def test_one_function_on_other_rows_of_a_batch_raises(monkeypatch, restarted):
    job = Job(monkeypatch)
    if restarted:
        job.run("0", "a", row=5)  # a replay's rows may differ, as with current_timestamp()
    job.run("1", "a")
    with pytest.raises(sf.SparkflowError, match="other rows.*union"):
        job.run("1", "a", row=1)
    with pytest.warns(sf.SparkflowWarning, match="not reduced"):
        assert job.total.value == 1


def test_a_skipped_batch_counts_once_it_is_forgotten(monkeypatch):
    job = Job(monkeypatch)
    assert [job.run(run, "ab") for run in "12"] == [11, 11]
    job.total.reset(forget_batch_id=True)
    assert job.run("2", "ab") == 11


def test_an_old_checkpoint_skips_up_to_its_last_id(monkeypatch):
    job = Job(monkeypatch, sf.load(GOLDEN, allow_pickle=True)["scalar"])
    assert [job.run("1", "a", batch_id) for batch_id in (0, 7, 8, 7)] == [4, 4, 5, 5]
    assert job.run("2", "a", 0, query="new") == 6


def test_format_4(monkeypatch, tmp_path):
    """The files under golden/ are never written again."""
    job = Job(monkeypatch, sf.load(FORMAT_4)["total"])
    had = {query: [job.total.had_batch(n, query=query) for n in (7, 8, 9, 10)] for query in "qr"}
    assert had == {"q": [True, True, True, False], "r": [False, False, False, True]}
    assert [job.total.had_batch(n) for n in (7, 8, 20, 21, 22)] == [True, False, True, False, True]
    assert job.run("2", "a", 9) == 9
    saved = read_manifest(sf.Checkpoint(total=job.total).save(tmp_path / "c"))
    golden = read_manifest(FORMAT_4)
    assert (saved["version"], golden["version"]) == (6, 4)
    assert saved["resources"]["total"]["batches"] == golden["resources"]["total"]["batches"]


def _counting(folder, *, edited=False):
    """A function that Spark Connect can pickle. It fails once it has committed, if told to."""

    def each_batch(lines, batch_id):
        with sf.Session():
            table = sf.ShardedTable.open(f"{folder}/table")

            def count(value) -> None:
                table.accumulate(value, 1)

            def count_edited(value) -> None:
                table.accumulate(value.lower(), 1)

            def count_lines(value) -> None:
                table.accumulate("lines", 1)

            assert table.had_batch(batch_id) == edited
            for function in (count_edited,) if edited else (count, count_lines):
                sf.reduce(table, sf.map_rows(function, lines), batch_id=batch_id)
            assert table.had_batch(batch_id)
            if lines.first().value == "crash" and not edited:
                raise RuntimeError("the crash")

    return each_batch


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.classic]),
        pytest.param("connect", marks=CONNECT),
    ],
)
def test_two_queries_feed_one_table_and_one_is_restarted(request, kind, tmp_path):
    spark = request.getfixturevalue(kind)
    runtime.cluster_of(spark)  # which sends sparkflow to a server
    table = sf.ShardedTable(tmp_path / "table", str, int, 0, merge="sum")

    def start(name, **options):
        writer = spark.readStream.text(str(tmp_path / name)).writeStream
        writer = writer.foreachBatch(_counting(str(tmp_path), **options)).trigger(availableNow=True)
        return writer.option("checkpointLocation", str(tmp_path / f"{name}-offsets")).start()

    for name in ("fine", "crash"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "lines").write_text(name)
    fine, crashing = start("fine"), start("crash")
    fine.awaitTermination()
    with contextlib.suppress(Exception):
        crashing.awaitTermination()
    assert "the crash" in str(crashing.exception())
    start("crash", edited=True).awaitTermination()
    assert table[["fine", "crash", "lines"]].tolist() == [1, 1, 2]
    assert [table.had_batch(0, query=str(q.id)) for q in (fine, crashing)] == [True, True]
    assert not table.had_batch(0)
