"""Where Numba is really not installed, tables still work and `compile=True` says what to do."""

import importlib.util
import os
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import sparkflow as sf
from tests.support.clusters import ROOT

INSTALLED = importlib.util.find_spec("numba") is not None
ADVICE = r"cannot \w+ \(No module named 'numba'\).*sparkflow-sessions\[fast\]"
where_it_is_absent = pytest.mark.skipif(INSTALLED, reason="it needs an environment without Numba")


def test_one_of_the_pinned_environments_lacks_it():
    """Otherwise CI would skip the next two tests everywhere."""
    assert "numba" not in (ROOT / "requirements/connect.txt").read_text()


@where_it_is_absent
@pytest.mark.contract
def test_tables_work_even_if_the_kernels_are_asked_for(engine, monkeypatch):
    monkeypatch.setenv("SPARKFLOW_FAST", "1")
    names = sf.HashTable(np.arange(100), [f"a long name, {n % 10}" for n in range(100)], "")
    counts = sf.MutableHashTable(str, int, 0, merge="sum")

    def count(id):
        os.environ["SPARKFLOW_FAST"] = "1"
        assert importlib.util.find_spec("numba") is None
        counts.accumulate(names.lookup(id % 100), 1)

    sf.reduce(counts, sf.map_blocks(count, engine.range(5000, 2), schema=""))
    assert counts.to_dict() == {f"a long name, {n}": 500 for n in range(10)}


@where_it_is_absent
@pytest.mark.contract
def test_compiling_raises_at_the_call(engine):
    with pytest.raises(sf.SparkflowError, match=f"the driver {ADVICE}"):
        sf.map_rows(lambda id: id + 1, engine.range(2, 1), schema="y long", compile=True)


def python_without_numba(folder):
    """An interpreter with all our other libraries."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_paths()["purelib"]).iterdir():
        if not library.name.startswith("numba"):
            (packages / library.name).symlink_to(library)
    return str(folder / "bin/python")


@pytest.mark.skipif(not INSTALLED, reason="the driver needs Numba")
@pytest.mark.once
@pytest.mark.own_spark("workers without Numba")
def test_compiling_raises_if_only_the_workers_lack_it(own_spark, tmp_path, monkeypatch):
    spark = own_spark("local[1]", {"spark.app.name": "workers without Numba"})
    monkeypatch.setattr(spark.sparkContext, "pythonExec", python_without_numba(tmp_path))
    frame = spark.range(0, 2, 1, 1)
    assert sf.map_rows(lambda id: id + 1, frame, schema="y long").collect() == [(0, 1), (1, 2)]
    with pytest.raises(Exception, match=f"which executor .* {ADVICE}"):
        sf.map_rows(lambda id: id + 1, frame, schema="y long", compile=True).collect()
