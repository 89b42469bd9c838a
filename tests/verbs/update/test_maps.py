"""Every kind of map gives in many pieces, and in several runs, what it gives in one."""

import asyncio
import random

import numpy as np
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly, saving_every
from tests.verbs.write.tally import column


@pytest.fixture
def job(spark, tmp_path, trace):
    with saving_every(spark, 0):
        yield Nightly(spark, tmp_path, trace, "files")


def generator(total, rows):
    def repeat(id):
        total.accumulate(id)
        yield from range(id % 3)

    return sf.map_rows(repeat, rows, schema="n long")


def concurrent(total, rows):
    async def ask(id):
        await asyncio.sleep(0.001 * (id % 3))
        total.accumulate(id)
        return id

    return sf.map_rows(ask, rows, schema="n long", concurrency=4)


def compiled(total, rows):
    pytest.importorskip("numba")

    def square(id):
        total.accumulate(id)
        return id * id

    return sf.map_rows(square, rows, schema="n long", compile=True)


def chain(total, rows):
    def odd(n):
        total.accumulate(n.sum())
        return n[n % 2 == 1]

    return sf.map_blocks(odd, generator(total, rows), schema="one long", trim=True)


@pytest.mark.parametrize("mapping", [generator, concurrent, compiled, chain])
def test_the_rows_and_the_state_are_those_of_an_overwrite(job, tmp_path, mapping):
    def write(path, mode):
        total = sf.Variable(0, merge="sum")
        written = sf.write(mapping(total, job.frame()), path, {"total": total}, mode=mode)
        rows = sorted(tuple(row.values()) for row in pq.read_table(path).to_pylist())
        return (written.reused_rows, written.computed_rows), (rows, total.value)

    job.put("a", range(20))
    write(job.output, "update")
    job.put("b", range(20, 25))
    assert write(job.output, "update") == ((20, 5), write(tmp_path / "clean", "overwrite")[1])


def test_only_the_last_block_of_a_task_is_short(spark, job):
    rows = spark.range(45, numPartitions=1)
    spark.conf.set(name := "spark.sql.execution.arrow.maxRecordsPerBatch", 10)
    try:
        sizes = sf.map_blocks(lambda id: [len(id)], rows, schema="n int", block_size=7, trim=True)
        assert len(sf.write(sizes, job.output, mode="update").files) > 1
    finally:
        spark.conf.unset(name)
    assert column(job.output, "n") == [3, *[7] * 6]


def test_no_random_number_repeats_but_a_seeded_program_does(job, tmp_path):
    def update(path):
        rng, own = np.random.default_rng(7), random.Random(7)

        def draw():
            return {"a": rng.random(), "b": own.random()}

        sf.write(sf.map_rows(draw, job.frame(), schema="a double, b double"), path, mode="update")
        return column(path, "a") + column(path, "b")

    for night in range(2):
        job.put(night, [night])
        assert update(job.output) == update(tmp_path / "again")
    job.put(2, range(2, 20))
    assert len(set(update(job.output))) == 40
