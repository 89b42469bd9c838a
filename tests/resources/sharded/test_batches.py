"""A reduce or a batch counts once in a sharded table, whoever repeats it."""

import gc
import itertools
import os
import shutil

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.engines.private import streams
from tests.resources.checkpoint.test_interrupts import is_interrupted
from tests.resources.sharded.conftest import NOW, counting, files
from tests.resources.sharded.test_folder import GOLDEN

_COMMIT = (
    "log.py",
    "turns.py",
    "background.py",
    "location.py",
    "publishing.py",
    "versions.py",
    "staging.py",
    "sharded/driver.py",
)


@pytest.mark.filterwarnings("ignore:.*was not reduced")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # an open file
@pytest.mark.parametrize("overtaken", [False, True], ids=["alone", "overtaken and vacuumed"])
def test_a_reduce_that_is_interrupted_at_any_line_counts_once(path, monkeypatch, overtaken):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    gc.collect()
    gc.freeze()  # each vacuum collects garbage, and would walk all that earlier tests have left
    table = sf.ShardedTable(path, int, int, 0, merge="sum", shards=1)
    other, outcomes = sf.ShardedTable.open(path), set()
    for nth in itertools.count():
        mapped = sf.map_rows(lambda id: table.accumulate(id, 1), pa.table({"id": [1]}), schema="")
        if not is_interrupted(lambda mapped=mapped: sf.reduce(table, mapped), nth, _COMMIT):
            break
        outcomes.add(other[1] - nth)
        if overtaken:
            other.accumulate(2, 1)
            other.vacuum(grace=NOW)
        assert sf.reduce(table, mapped)[1] == other[1] == nth + 1
    assert outcomes == {0, 1} and table.version == 2 + nth + nth * overtaken
    del mapped
    table.vacuum(grace=NOW)
    assert len(files(path, "versions")) == 1 and files(path, "staging") == []
    assert len(files(path)) <= 2


def add(table, batch_id, key=1):
    return sf.reduce(table, counting(table, [key]), batch_id=batch_id)[key]


def as_query(monkeypatch, query, run="first"):
    monkeypatch.setattr(streams, "running_query", lambda: streams.Query(query, run))


@pytest.mark.contract
def test_only_an_id_that_was_applied_is_skipped(engine, path, counts):
    def add(batch_id):
        table = sf.ShardedTable.open(path)
        mapped = sf.map_blocks(lambda id: table.accumulate(id, 1), engine.range(1, 1), schema="")
        return sf.reduce(table, mapped, batch_id=batch_id)[0]

    assert list(map(add, (1, 3, 2, 3))) == [1, 2, 3, 3]
    assert [counts.had_batch(n) for n in range(5)] == [False, True, True, True, False]


def test_each_stream_has_its_own_ids(path, counts, monkeypatch):
    other = sf.ShardedTable.open(path)
    for batch_id in (0, 1, 1):
        for query, table in {"a": counts, "b": other}.items():
            as_query(monkeypatch, query)
            add(table, batch_id)
    as_query(monkeypatch, "new")
    assert (counts[1], counts.had_batch(0), add(counts, 0)) == (4, False, 5)
    assert other.had_batch(1, query="a") and not other.had_batch(1, query="new")


@pytest.mark.filterwarnings("ignore:.*was not reduced")
def test_another_map_with_the_same_id_is_not_dropped(path, counts):
    add(counts, 0)
    other = sf.ShardedTable.open(path)
    second = sf.map_rows(lambda id: other.accumulate(id, 10), pa.table({"id": [1]}), schema="")
    with pytest.raises(sf.SparkflowError, match="had batch 0 from a map with"):
        sf.reduce(other, second, batch_id=0)
    assert (add(counts, 0), sf.reduce(other, second, batch_id=1)[1]) == (1, 11)


def test_two_writers_that_race_with_one_batch_count_it_once(path, counts, monkeypatch):
    other, link = sf.ShardedTable.open(path), os.link

    def overtaken(*arguments):
        monkeypatch.setattr(os, "link", link)
        add(other, 4)
        link(*arguments)

    monkeypatch.setattr(os, "link", overtaken)
    assert (add(counts, 4), counts.version, len(files(path))) == (1, 2, 1)


def test_a_table_of_format_1_skips_up_to_its_last_id(path):
    table = sf.ShardedTable.open(shutil.copytree(GOLDEN / "batch-5", path))
    assert [add(table, n) for n in (5, 0, 7, 6, 7, 2)] == [1, 1, 2, 3, 3, 3]
    assert [sf.ShardedTable.open(path).had_batch(n) for n in (0, 7, 8)] == [True, True, False]


def test_the_batches_of_format_2_are_read(path, monkeypatch):
    table = sf.ShardedTable.open(shutil.copytree(GOLDEN / "format-2" / "batches", path))
    assert [table.had_batch(n) for n in range(4)] == [False, True, False, True]
    as_query(monkeypatch, "a stream", "second")
    assert [table.had_batch(n) for n in range(2)] == [True, False]
    assert [add(table, n) for n in (0, 1)] == [3, 4]
