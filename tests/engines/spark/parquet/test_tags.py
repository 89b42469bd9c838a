"""The hashes by which `reduce` tells whether two runs of a split had the same rows."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from sparkflow.engines.spark.parquet import readers
from tests.engines.spark.parquet import samples

TABLE = samples.table(0, 30).drop_columns(["large", "coded", "fixed", "grid"])


def hashes(table, cuts=(), number=0, partitions=None):
    (whole,) = table.to_batches()
    parts = [whole[start:end] for start, end in itertools.pairwise([0, *cuts, len(whole)])]
    tagged = readers.Tagged(lambda *_: iter(parts), 1, tuple(range(table.num_columns)), partitions)
    batches = tagged(readers.Split(number), None)
    return np.concatenate([batch.columns[-1].to_numpy() for batch in batches]).view(np.uint64)


@pytest.mark.parametrize("cuts", [[1], [0, 7, 7, 29], range(30)])
def test_the_sum_does_not_depend_on_where_batches_are_cut(cuts):
    assert hashes(TABLE, cuts).sum() == hashes(TABLE).sum()


def test_other_values_give_another_sum():
    for name in TABLE.column_names:
        column = TABLE[name].chunk(0)
        turned = pa.concat_arrays([column[1:], column[:1]])
        sums = [hashes(pa.table({name: each}), [9]).sum() for each in (column, turned)]
        assert (sums[0] == sums[1]) == (repr(column.to_pylist()) == repr(turned.to_pylist())), name


def test_the_low_half_names_the_split_and_the_row():
    first, second = (hashes(TABLE, [9], number).astype(np.uint32) for number in (0, 5))
    assert len({*first, *second}) == 2 * len(TABLE)
    assert (hashes(TABLE, [], 0, partitions=[5]).astype(np.uint32) == second).all()
