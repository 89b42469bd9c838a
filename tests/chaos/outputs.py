"""Random functions, and the state that an output's files call for when pyarrow alone reads them."""

import collections
import operator
import os
import warnings
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
from pyarrow import fs

import sparkflow as sf
from sparkflow.files.outputs.folder import OutputFolder
from sparkflow.files.stores.locating import locate

START = 7  # of the variable, which an append must not add again


class Totals:
    """Resources of every kind, to which each map adds the numbers that it draws for its rows."""

    def __init__(self, big=False, flaky=False):
        self.width = 20_000 if big else 1  # too large for a task's result
        self.state = {
            "total": sf.Variable(np.full(self.width, START, np.int64), merge="sum"),
            "table": sf.MutableHashTable(str, int, 0, merge="sum"),
            "moments": sf.Moments(),
        }
        if not flaky:  # on_error cannot undo a write to it
            self.state["pairs"] = sf.Mergeable(list, operator.add)

    def draw(self, ids):
        """In a task: a number for each id, which no other call would repeat."""
        drawn = np.frombuffer(os.urandom(2 * len(ids)), np.uint16).astype(np.int64) + 1
        self.state["total"].scatter_add(ids % self.width, drawn)
        self.state["table"].accumulate([f"key {n % 97}" for n in ids.tolist()], drawn)
        self.state["moments"].accumulate(drawn)
        if "pairs" in self.state:
            self.state["pairs"].local.extend(zip(ids.tolist(), drawn.tolist(), strict=True))
        return drawn


def values_of(resources):
    """What some resources hold, as `sf.reduce` would give it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.SparkflowWarning)  # a map may be waiting
        return {key: each if key == "table" else each.value for key, each in resources.items()}


def _plain(values):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.SparkflowWarning)
        table = values["table"].to_dict()
    moments = values["moments"]
    count = int(moments["count"])
    return {
        "total": values["total"].tolist(),
        "table": table,
        "moments": count and (count, round(moments["mean"] * count), int(moments["max"])),
    } | ({"pairs": sorted(values["pairs"])} if "pairs" in values else {})


class Stored:
    """An output and its quarantine, as any reader that lists the folders finds them."""

    def __init__(self, path, quarantine=None):
        self.path, self.quarantine = path, quarantine

    def files(self):
        """The data files of the output, and those of the quarantine."""
        return [sorted(found.files) if found else [] for found in self._datasets()]

    def rows(self):
        """The rows of the output, and those of the quarantine."""
        return [found.to_table().to_pylist() if found else [] for found in self._datasets()]

    def _datasets(self):
        for folder in (self.path, self.quarantine):
            system, path = fs.FileSystem.from_uri(str(folder)) if folder else (None, None)
            is_there = folder and system.get_file_info(path).type == fs.FileType.Directory
            yield ds.dataset(path, filesystem=system, partitioning="hive") if is_there else None

    def staged(self):
        """The files that runs have left in the hidden folders."""
        folders = [OutputFolder(locate(f, "a folder")) for f in (self.path, self.quarantine) if f]
        return [path for folder in folders for path in Path(folder.runs.path).rglob("*")]

    def snapshot(self, totals):
        """All that a write which raises has to leave as it was."""
        files = self.files()
        loaded = files[0] and _plain(values_of(sf.load(self.path, allow_pickle=True)))
        return files, self.rows(), loaded, _plain(values_of(totals.state))

    def require_exact(self, written, totals, ids):
        """Each id is there once, and every account of the state is the total of those rows."""
        kept, rejected = self.rows()
        rows = kept + rejected
        listed = sorted(file.removeprefix("s3://") for file in written.files)
        assert self.files()[0] == listed, "the commit lists other files"
        failed = [row for row in rows if row.get("error0") or row.get("error1")]
        assert (written.rows, written.failed_rows) == (len(kept), len(failed))
        assert rejected == (failed if self.quarantine else []), "a row is in the wrong folder"
        assert all(row["lot"] == row["y0"] % 3 for row in rows if row["y0"]), "a wrong partition"
        accounts = {
            "written.state": written.state,
            "the resources": values_of(totals.state),
            "sf.load": values_of(sf.load(self.path, allow_pickle=True)),
        }
        for name, values in accounts.items():
            assert values.keys() == totals.state.keys()
            assert len(values["total"]) == totals.width
            require_totals(name, values, rows)
        found, wanted = collections.Counter(row["id"] for row in rows), collections.Counter(ids)
        assert found == wanted, (
            f"{(wanted - found).total()} ids are missing, and {(found - wanted).total()} are extra"
        )


def require_totals(name, values, rows):
    """The values of some `Totals` are those of these rows."""
    expected = _totals_of(rows, len(values["total"]))
    wrong = [key for key, value in _plain(values).items() if value != expected[key]]
    assert not wrong, f"in {name}, {wrong} are not the totals of the stored rows"


def _totals_of(rows, width):
    pairs = [(row["id"], row[y]) for row in rows for y in ("y0", "y1") if row.get(y) is not None]
    total, table, drawn = [START] * width, collections.Counter(), [y for _, y in pairs]
    for id, y in pairs:
        total[id % width] += y
        table[f"key {id % 97}"] += y
    moments = len(drawn) and (len(drawn), sum(drawn), max(drawn))
    return {"total": total, "table": table, "moments": moments, "pairs": sorted(pairs)}
