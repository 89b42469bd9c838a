"""A table that version 1 of the format `sparkflow-delta` wrote opens, and goes on.

`python -m tests.verbs.delta.test_sample FOLDER` writes such a table. The stored one never changes.
"""

import shutil
import sys
from pathlib import Path

import sparkflow as sf
from tests.verbs.delta import tables
from tests.verbs.write import tally

SAMPLE = Path(__file__).with_name("sample")


def append(folder, batch_id, *numbers):
    mapped = tally.counted(state := tally.tally(), tally.ids(*numbers), bad=[2], on_error="column")
    options = {"columns": ["id", "twice"], "partition_by": "twice", "quarantine": folder / "bad"}
    return sf.write(
        mapped, folder / "table", state, mode="append", format="delta", batch_id=batch_id, **options
    )


def test_the_sample_opens_and_takes_an_append(tmp_path):
    shutil.copytree(SAMPLE, folder := tmp_path / "copy")
    tables.assert_holds(folder / "table", [1, 3])
    assert append(folder, "second", 3).skipped
    tables.opened(folder / "table").optimize.z_order(["id"])
    written = append(folder, "third", 2, 4)
    assert (written.rows, written.failed_rows, tally.column(folder / "bad")) == (3, 2, [2, 2])
    tables.assert_holds(folder / "table", [1, 3, 4], written.state)


if __name__ == "__main__":
    append(Path(sys.argv[1]), "first", 1, 2)
    append(Path(sys.argv[1]), "second", 3)
