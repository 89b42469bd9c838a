import os
import struct

import pyarrow.parquet as pq
import pytest

import sparkflow as sf


@pytest.mark.contract
def test_rows_and_state_agree(engine, tmp_path):
    total = sf.Variable(5, merge="sum")
    counts = sf.MutableHashTable(int, int, 0, merge="sum")

    def draw(x):
        y = struct.unpack("B", os.urandom(1))[0]
        total.accumulate(y)
        counts.accumulate(x % 3, 1)
        return y

    def double(y):
        return 2 * y

    state = {"total": total, "counts": counts}
    for mode in ("error", "overwrite", "append"):
        df = engine.frame("x long", [(x,) for x in range(100)])
        mapped = sf.map_blocks(double, sf.map_rows(draw, df, schema="y long"), schema="z long")
        written = sf.write(mapped, tmp_path / "out", state, mode=mode)
        table = pq.read_table(tmp_path / "out")
        assert written.rows == len(table) == (200 if mode == "append" else 100)
        assert written.state["total"] == 5 + sum(table["y"].to_pylist()) == total.value
        assert sf.load(tmp_path / "out")["counts"].to_dict() == counts.to_dict()
        assert sf.reduce(total, mapped) == written.state["total"]
        print(written)
