"""A job whose rows and state can be compared row by row, although both are random."""

import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

import sparkflow as sf
from sparkflow.files.stores.locating import locate

ROWS = 120  # in each write. The ids of the write with the number n start at n * ROWS


def ids_of(number):
    return range(number * ROWS, (number + 1) * ROWS)


def table_of(number):
    return pa.table({"id": np.array(ids_of(number))})


def numbers_of(ids):
    """The writes that some rows came from."""
    return {int(id) // ROWS for id in ids}


class Ledger:
    """The resources of one writer of the output at `out`, whose quarantine is at `bad`."""

    def __init__(self, out, bad):
        self.out, self.bad = out, bad
        self.points = sf.MutableHashTable(int, int, 0, merge="sum")
        self.total = sf.Variable(0, merge="sum")

    def mapped(self, frame, calling=None):
        """Each row gets random points, and one in four fails after it has added them."""
        points, total = self.points, self.total

        def score(id):
            if calling is not None:
                calling(id)
            won = random.SystemRandom().randrange(1, 10**9)
            points.accumulate(id, won)
            total.accumulate(won)
            if won % 4 == 0:
                raise ValueError("bad luck")
            return {"points": won, "side": id % 2}

        return sf.map_rows(score, frame, schema="points long, side int", on_error="column")

    def write(self, mapped, mode="append", **options):
        state = {"points": self.points, "total": self.total}
        options |= {"columns": ["id", "points", "side"], "partition_by": "side"}
        return sf.write(mapped, self.out, state, mode=mode, quarantine=self.bad, **options)


def stored_points(out):
    """The points of each id, as the output's state has them."""
    state = sf.load(out)
    points = state["points"].to_dict()
    assert state["total"].value == sum(points.values())
    return points


def _opened(uri):
    return fs.FileSystem.from_uri(str(uri))


def _files_in(uri):
    """The size of every file in a folder, by its path from there."""
    system, path = _opened(uri)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return {info.path[len(path) + 1 :]: info.size for info in found if info.is_file}


def visible_rows(uri):
    """The rows that a reader gets who lists the folder."""
    system, path = _opened(uri)
    if not locate(uri, "").names():
        return []
    return ds.dataset(path, filesystem=system, partitioning="hive").to_table().to_pylist()


def assert_holds(out, bad, numbers):
    """The output and its quarantine have each row of these writes once, and the state agrees."""
    rows, failed = visible_rows(out), visible_rows(bad)
    expected = [id for number in sorted(numbers) for id in ids_of(number)]
    assert sorted(row["id"] for row in rows + failed) == expected
    assert {row["id"]: row["points"] for row in rows} == stored_points(out)
    assert all(row["side"] == row["id"] % 2 for row in rows)
    assert {row["error"]["message"] for row in failed} == {"bad luck"}


def assert_tidy(uri):
    """Only the last two commits are left, and no file of a run that has ended.

    An empty draft of a lease names no process, so it goes only when it is old.
    """
    files = _files_in(uri)
    unsigned = [path for path, size in files.items() if ".lease." in path and not size]
    hidden = [path for path in files if path.startswith("_sparkflow/") and path not in unsigned]
    assert not [path for path in hidden if re.search(r"/_runs/|/_queue/|\.draft$", path)]
    assert sum(path.endswith(".json") for path in hidden) <= 2
    tries = {tuple(path.split("-")[1:3]) for path in hidden if "/_state/" in path}
    assert len(tries) <= 3, hidden  # those of the two, and the one that stored the starting value
    assert "_SUCCESS" in files
