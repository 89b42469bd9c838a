"""An update follows its input: new, equal, gone and replaced rows."""

import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly, from_both_inputs, on_both_engines, saving_every


@pytest.mark.contract
@on_both_engines
@from_both_inputs
def test_it_takes_in_only_what_is_new_and_drops_what_has_gone(engine, kind, tmp_path, trace):
    job = Nightly(engine.spark, tmp_path, trace, kind)
    job.put("a", [*range(300), 7, 7])
    with saving_every(engine.spark, 0), pytest.raises(sf.CheckError):
        job.update(check=lambda written: False)
    assert trace.numbers() == sorted(job.numbers)
    written = job.update()
    assert (written.computed_rows, written.reused_rows, trace.numbers()) == (0, 302, [])
    job.assert_holds(written)

    job.put("b", [7, 500, 500])
    written = job.update()
    assert (written.computed_rows, written.reused_rows) == (3, 302)
    assert trace.numbers() == [7, 500, 500]
    job.assert_holds(written)

    before = job.numbers
    job.remove("b")
    with pytest.raises(ValueError, match="gone: (3 rows|1 file .*b.parquet)"):
        job.update()
    job.put("c", [600])
    job.assert_holds(job.update(gone="keep"), [*before, 600])
    written = job.update(gone="drop")
    assert (written.computed_rows, written.reused_rows) == (0, 303)
    job.assert_holds(written)
