"""What an update says at its start, to its check and in its result."""

import logging
import re

from tests.verbs.update.jobs import Nightly
from tests.verbs.write import tally


def test_the_message_the_check_and_the_result(spark, tmp_path, trace, caplog):
    job, seen = Nightly(spark, tmp_path, trace, "files"), []

    def update():
        caplog.clear()
        written = job.update(check=seen.append)
        assert sorted(written.files) == sorted(map(str, job.output.glob("*.parquet")))
        for each in (written, seen.pop()):
            assert (each.rows, each.skipped) == (len(job.numbers), False)
            assert each.computed_rows == len(trace.lines()) == each.rows - each.reused_rows
            assert tally.values(each.state) == tally.expected(job.numbers)
        return written, [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]

    job.put("a", range(1200))
    assert update()[1] == []
    job.put("b", [5])
    written, said = update()
    assert said == [f"{job.output} has the work of 1,200 input rows already, and 1 is left to do"]
    assert re.search("1,201 rows in .*; computed 1 row and reused 1,200 in", repr(written))
    before = tally.everything(job.output)
    assert update()[0].computed_rows == 0 and tally.everything(job.output) == before
