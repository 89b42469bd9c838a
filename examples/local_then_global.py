"""Two workers, each with its own variable `a`, and one `g/a` that they share.

Both minimise |a - 100| by SGD. Worker 0 steps its own `a`, which nobody else sees, and then
`g/a`, which worker 1 sees in the middle of its task. It starts two executors of its own, unless
it is run by spark-submit.
"""

from __future__ import annotations

import argparse
import os
import sys
import time

import numpy as np
from common import InputError, spark_session
from pyspark.sql import Row, SparkSession

import sparkflow as sf

MOMENTS = ("at the start", "after worker 0's local step", "after worker 0's global step")
SEEN = "moment int, worker long, a float, a_device string, g float, g_device string"


def run(spark: SparkSession, patience: float = 120) -> list[Row]:
    """What each worker sees at each of the moments."""
    sgd = sf.optim.SGD(0.1)
    a = sf.Variable([0.0], dtype=np.float32, name="a", scope="executor", optimizer=sgd)
    g = sf.Variable([-1.07584226], dtype=np.float32, name="g/a", scope="global", optimizer=sgd)
    meetings = sf.Variable([0, 0], scope="global")  # how many each worker has come to

    def meet(worker: int) -> None:
        meetings.scatter_add(worker, 1)
        mine, deadline = meetings.value[worker], time.monotonic() + patience
        while meetings.value.min() < mine:
            if time.monotonic() > deadline:
                raise TimeoutError("the other worker did not start; this needs two free cores")
            time.sleep(0.01)

    def work(id):
        worker, seen = int(id[0]), []
        for moment, stepped in enumerate([None, a, g]):
            if worker == 0 and stepped is not None:
                stepped.apply_gradient(np.sign(stepped.value - 100))
            meet(worker)
            seen.append((moment, worker, a.value[0], a.device, g.value[0], g.device))
            meet(worker)
        names = ("moment", "worker", "a", "a_device", "g", "g_device")
        return dict(zip(names, map(np.array, zip(*seen, strict=True)), strict=True))

    rows = sf.map_blocks(work, spark.range(2, numPartitions=2), schema=SEEN, trim=True).collect()
    if len({row.a_device for row in rows}) < 2:
        raise InputError("both workers ran on one executor; use two executors of one core each")
    return sorted(rows)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    # PySpark reads this only when it starts the JVM itself, so not under spark-submit.
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", "--master local-cluster[2,1,1024] pyspark-shell")
    with spark_session("local_then_global") as spark, sf.Session(spark):
        rows = run(spark)
    for moment, title in enumerate(MOMENTS):
        print(title.capitalize())
        for row in (row for row in rows if row.moment == moment):
            own, shared = f"a = {row.a:.1f} on {row.a_device}", f"g/a = {row.g:.8f}"
            print(f"  worker {row.worker}: {own}, {shared} on {row.g_device}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, sf.SparkflowError) as error:
        sys.exit(f"error: {error}")
