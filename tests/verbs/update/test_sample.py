"""A stored sample of an update's work, which every release has to resume."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.verbs.update import sample_job
from tests.verbs.update.jobs import from_both_inputs

SAMPLE = Path(__file__).parent / "sample"


@from_both_inputs
def test_the_state_of_its_commit_loads(kind):
    state = sf.load(SAMPLE / kind / "rows")
    assert (state["letters"].value, state["counts"].to_dict()) == (118, {"ant": 2, "bee": 1})


@pytest.mark.classic
@from_both_inputs
def test_an_update_resumes_it_and_can_take_a_night_out_again(spark, tmp_path, kind):
    folder = shutil.copytree(SAMPLE, tmp_path / "copy")
    for night in range(3):
        sample_job.put(folder, night)
    written = sample_job.update(spark, folder, kind)
    assert (written.reused_rows, written.computed_rows) == (7, 2)
    assert (written.rows, written.failed_rows, written.state["letters"]) == (7, 2, 146)
    assert written.state["counts"].to_dict() == {"ant": 3, "bee": 2, "/word": 1, "cat": 1}

    (folder / "input" / "1.parquet").unlink()
    written = sample_job.update(spark, folder, kind, gone="drop")
    assert (written.reused_rows, written.computed_rows, written.state["letters"]) == (6, 0, 130)
    assert written.state["lengths"]["count"] == 5
    rows = pq.read_table(folder / kind / "rows").to_pydict()
    assert sorted(zip(rows["word"], rows["code"], strict=True)) == [
        *[("ant", 1)] * 3,
        ("bee", 2),
        ("cat", 0),
    ]
    assert pq.read_table(folder / kind / "bad")["word"].to_pylist() == [""]
