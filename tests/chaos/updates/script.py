"""The script that a user runs again after each kill. No two of its calls give the same result."""

import os
import random
import time

import numpy as np
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import functions as F

import sparkflow as sf
from tests.chaos.writes import random_map

SAVE_SECONDS, ROW_SECONDS, BLOCK = 0.1, 0.005, 4
# A row takes at least ROW_SECONDS, so a busy machine only makes a piece shorter. A piece also has
# the slice that starts its clock and the one that passes its end, each a quarter of an interval.
MOST_UNSAVED = round(1.5 * SAVE_SECONDS / ROW_SECONDS) + BLOCK

ARRANGEMENTS = [
    lambda df, n: df,
    lambda df, n: df.repartition(n),
    lambda df, n: df.repartition(n, "id"),
    lambda df, n: df.repartitionByRange(n, F.desc("id")),
    lambda df, n: df.coalesce(n).sortWithinPartitions(F.rand()),
]


def ids_in(source):
    return pq.read_table(source)["id"].to_pylist()


def frame_of(spark, source, by_files, seed):
    """The rows in a folder. An ordinary frame has other partitions and another order each time."""
    if by_files:
        return sf.read_parquet(spark, source)
    chance = random.Random(seed)
    rows = spark.read.schema("id long").parquet(str(source))
    return chance.choice(ARRANGEMENTS)(rows, chance.randint(2, 4))


def mapped(frame, totals, trace, maps=("rows",), *, flaky=False, strike=None):
    """A chain of maps. The first is slow, traces its calls, and then gives `strike` their ids."""

    def blocks(id):
        drawn, task = totals.draw(id), TaskContext.get()
        calls = (f"{row}:{y}" for row, y in zip(id.tolist(), drawn.tolist(), strict=True))
        trace.add(task.stageId(), task.taskAttemptId(), *calls)
        time.sleep(ROW_SECONDS * len(id))
        if strike is not None:
            strike(id)
        if flaky and os.urandom(1)[0] < 25:
            raise ConnectionError(str(drawn[0]))
        return {"y0": drawn, "lot": (drawn % 3).astype(np.int32)}

    def rows(id):
        return {column: int(values[0]) for column, values in blocks(np.array([id])).items()}

    options = {"schema": "y0 long, lot int"}
    if flaky:
        options |= {"on_error": "column", "error_column": "error0"}
    if maps[0] == "rows":
        frame = sf.map_rows(rows, frame, **options)
    else:
        frame = sf.map_blocks(blocks, frame, block_size=BLOCK, **options)
    return random_map(frame, totals, None, 1, maps[1], block_size=BLOCK) if maps[1:] else frame


def calls_in(lines):
    """For each row in some lines of a trace: the stage, the attempt, and its id with its draw."""
    return [
        (stage, attempt, tuple(map(int, call.split(":"))))
        for stage, attempt, *calls in lines
        for call in calls
    ]


def call_of(row):
    """The id and the draw of the call that made a stored row."""
    return row["id"], row["y0"] or int(row["error0"]["message"])
