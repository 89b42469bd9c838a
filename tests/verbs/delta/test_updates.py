"""Keeping one Delta table up to date from another, while other programs use both."""

import os
from unittest import mock
from urllib.parse import unquote

import deltalake
import pytest

import sparkflow as sf
from sparkflow.engines.spark.parquet.scan import Scan
from sparkflow.errors import BadValueError, StorageError
from sparkflow.files.delta.table import Table
from sparkflow.verbs.updating import damage
from tests.verbs.delta import tables
from tests.verbs.delta.tables import opened
from tests.verbs.update.jobs import on_both_engines
from tests.verbs.write import tally


class Nightly:
    """The input table has a partition for each day, and the ids of a day start at ten times it."""

    def __init__(self, spark, folder, trace):
        self.spark, self.trace, self.input, self.out = spark, trace, folder / "in", folder / "out"
        self.bad, self.mapping, self.options = (), {}, {}

    def put(self, day):
        rows = tally.ids(10 * day, 10 * day + 1)
        rows = rows.append_column("day", [[day, day]])
        deltalake.write_deltalake(self.input, rows, mode="append", partition_by="day")

    def update(self, **options):
        """Gives the ids that were computed. The table then has just those of the input."""
        self.trace.clear()
        frame, state = sf.read_delta(self.spark, self.input), tally.tally()
        mapped = tally.counted(state, frame, self.trace, self.bad, **self.mapping)
        options |= {"mode": "update", "format": "delta", "columns": ["id", "twice"], **self.options}
        written = sf.write(mapped, self.out, state, **options)
        numbers = [number for number in tables.column(self.input) if number not in self.bad]
        tables.assert_holds(self.out, numbers, written.state)
        assert written.rows == len(numbers)
        assert sorted(written.files) == sorted(map(unquote, opened(self.out).file_uris()))
        return self.trace.numbers()

    def fill(self, *days):
        for day in days:
            self.put(day)
            assert self.update() == [10 * day, 10 * day + 1]
        return self


@pytest.fixture
def job(spark, tmp_path, trace):
    return Nightly(spark, tmp_path, trace)


@pytest.mark.contract
@on_both_engines
def test_only_new_files_are_read(engine, tmp_path, trace, monkeypatch):
    (job := Nightly(engine.spark, tmp_path, trace)).put(1)
    with pytest.raises(sf.CheckError):
        job.update(check=lambda written: False)
    assert job.update() == []
    job.put(2)
    looks, look = [], Scan._run
    monkeypatch.setattr(Scan, "_run", lambda *given: looks.append(look(*given)) or looks[-1])
    # So a file of the output would count as damaged, and be made again, if it were read.
    monkeypatch.setattr(damage._File, "is_intact", lambda file: file.name.startswith("piece-"))
    assert job.update() == [20, 21]
    assert [(len(found.pieces), len(found.spared)) for found in looks] == [(1, 1)]
    opened(job.input).delete("id = 10")
    with pytest.raises(BadValueError, match="input that is gone"):
        job.update()
    assert job.update(gone="drop") == [11]
    assert opened(job.out).version() == 2


@pytest.mark.once
def test_upkeep_loses_nothing_but_dropping_needs_a_redo(job, tmp_path):
    job.mapping, job.options = {"on_error": "column"}, {"quarantine": tmp_path / "bad"}
    job.bad = (21,)
    job.fill(1, 2)
    opened(job.out).optimize.compact()
    assert len(tables.vacuum(job.out)) == 2
    job.put(3)
    assert job.update(check=lambda written: tables.vacuum(job.out) is not None) == [30, 31]
    version = opened(job.out).version()
    assert (job.update(), opened(job.out).version()) == ([], version)
    opened(job.input).delete("day = 1")
    with pytest.raises(BadValueError, match="a compaction has mixed.*changed='redo'"):
        job.update(gone="drop")
    assert job.update(gone="drop", changed="redo") == [20, 21]
    assert tally.column(tmp_path / "bad") == [21]


@pytest.mark.once
def test_another_programs_change_raises_until_it_is_undone(job):
    job.fill(1, 2)
    tables.append(job.out, 7)
    opened(job.out).delete("id = 10")
    with pytest.raises(BadValueError, match="another program has changed its rows.*'redo'"):
        job.update()
    assert job.update(changed="redo") == [10, 11]
    opened(job.out).alter.add_columns(deltalake.Field("note", "string"))
    with pytest.raises(BadValueError, match="another program has changed its columns"):
        job.update()
    assert job.update(changed="redo") == [10, 11, 20, 21]
    assert tables.queried(job.out).column_names == ["id", "twice"]


@pytest.mark.once
def test_a_race_or_a_failed_commit_loses_no_rows_and_no_work(job, monkeypatch):
    job.fill(1, 2).put(3)
    with pytest.raises(StorageError, match="another writer committed"):
        job.update(check=lambda written: tables.append(job.out, 7))
    assert tables.column(job.out) == [7, 10, 11, 20, 21]
    opened(job.out).restore(1)
    with monkeypatch.context() as patch:
        patch.setattr(Table, "commit", mock.Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            job.update()
    (placed,) = job.out.glob("part-00000003-*.parquet")
    os.utime(placed, (1, 1))  # as if the next run came a week later
    assert placed.name in tables.vacuum(job.out)
    assert job.update(check=lambda written: bool(opened(job.out).optimize.compact())) == []


@pytest.mark.once
def test_a_file_that_is_altered_or_lost_is_made_again(job):
    job.fill(1, 2)
    first, second = (job.out / add["path"] for add in tables.actions(job.out, "add"))
    first.write_bytes(first.read_bytes()[::-1])
    os.unlink(second)
    assert job.update() == [10, 11, 20, 21]
