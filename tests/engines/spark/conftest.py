import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engines.spark.parquet.samples import ROWS


@pytest.fixture
def folder(tmp_path):
    """Two files, which Spark reads in the order of their ids, since the first is larger."""
    (made := tmp_path / "rows").mkdir()
    for number, ids in enumerate([np.arange(80), np.arange(80, ROWS)]):
        table = pa.table({"id": ids, "k": ids % 3, "v": [[n, 1.0] for n in ids.tolist()]})
        pq.write_table(table, made / f"{number}.parquet", row_group_size=20, compression="none")
    return made
