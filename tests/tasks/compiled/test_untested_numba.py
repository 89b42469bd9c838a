"""A Numba whose insides are not known is never used, on the driver or in a worker."""

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys import fast

numba = pytest.importorskip("numba")
UNTESTED = ["0.59.1", "0.69.0rc1", "0.600.0", "1.0.0", "unknown"]


@pytest.mark.parametrize("version", UNTESTED)
def test_compile_names_the_installed_release_and_the_tested_ones(monkeypatch, version):
    monkeypatch.setattr(numba, "__version__", version)
    message = rf"the driver.*Numba {version} is installed.*tested with 0.60 to 0.68.*\[fast\]"
    with pytest.raises(sf.SparkflowError, match=message):
        sf.map_rows(lambda x: x, pa.table({"x": [1.0]}), schema="y double", compile=True)


@pytest.mark.parametrize("version", UNTESTED)
def test_tables_go_on_with_numpy(monkeypatch, version):
    monkeypatch.setattr(numba, "__version__", version)
    monkeypatch.setenv("SPARKFLOW_FAST", "1")
    monkeypatch.setattr(fast, "_settled", False)
    monkeypatch.setattr(fast, "_kernels", None)
    keys = np.arange(1000)
    with pytest.warns(sf.SparkflowWarning, match=f"without Numba: Numba {version}") as warned:
        found = sf.HashTable(keys, keys * 2, -1).lookup(keys + 1)
    assert found.tolist() == [*range(2, 2000, 2), -1]
    assert len(warned) == 1 and fast.kernels(1) is None


@pytest.mark.once
@pytest.mark.own_spark
def test_a_worker_checks_its_own_release_and_blames_no_row(own_spark, tmp_path):
    (tmp_path / "numba.py").write_text("__version__ = '0.99.0'")
    spark = own_spark("local[1]", {"spark.executorEnv.PYTHONPATH": str(tmp_path)})
    total = sf.Variable(0, merge="sum")
    mapped = sf.map_rows(
        lambda id: total.accumulate(id), spark.range(3), schema="", on_error="column", compile=True
    )
    with pytest.raises(sf.SparkflowError, match=r"executor \w+ cannot use \(Numba 0.99.0"):
        sf.reduce(total, mapped)
