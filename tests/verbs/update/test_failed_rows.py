"""Rows that failed in an outage are done again, and single bad rows are not."""

import os

import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly, from_both_inputs
from tests.verbs.write.tally import column, everything


def updater(job, tmp_path, bad, outage):
    """Gives a script whose `outage` lasts for as long as a file is there, and that file."""
    trace, down = job.trace, tmp_path / "down"
    down.touch()

    def update(**options):
        calls = sf.Variable(0, merge="sum")

        def ask(id):
            trace.add(id)
            calls.accumulate(1)
            if id in bad or (id in outage and os.path.exists(down)):
                raise ConnectionError
            return id % 2

        trace.clear()
        mapped = sf.map_rows(ask, job.frame(), schema="odd long", on_error="column")
        options |= {"columns": ["id", "odd"], "partition_by": "odd", "quarantine": tmp_path / "bad"}
        written = sf.write(mapped, job.output, {"calls": calls}, mode="update", **options)
        good, failed = column(job.output), column(tmp_path / "bad")
        assert sorted(good + failed) == job.numbers
        assert (written.rows, written.failed_rows) == (len(good), len(failed))
        assert written.state["calls"] == len(good)
        return failed

    return update, down


@from_both_inputs
def test_a_stretch_is_done_again_until_it_succeeds(spark, tmp_path, trace, kind):
    job, outage = Nightly(spark, tmp_path, trace, kind), range(20, 140)
    job.put("a", range(400))
    update, down = updater(job, tmp_path, [5], outage)
    assert update() == [5, *outage]
    assert update() == [5, *outage] and trace.numbers() == list(outage)
    down.unlink()
    assert update() == [5] and trace.numbers() == list(outage)


def test_new_rows_that_all_fail_are_not_published(spark, tmp_path, trace):
    job = Nightly(spark, tmp_path, trace, "files")
    job.put("a", range(4))
    update, down = updater(job, tmp_path, [], range(4, 8))
    update()
    before = everything(job.output / "odd=0"), column(tmp_path / "bad")
    job.put("b", range(4, 8))
    with pytest.raises(sf.CheckError, match=r"every row failed \(4 in all.*ConnectionError"):
        update()
    assert (everything(job.output / "odd=0"), column(tmp_path / "bad")) == before
    down.unlink()
    assert update() == [] and trace.numbers() == [4, 5, 6, 7]
