import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparkflow as sf


def test_writes_apply_at_once_outside_a_verb():
    v = sf.Variable([1, 2, 3])
    v.assign_add(1)
    v.scatter_add([0, 0, 2], [10, 20, 30])
    v.accumulate([[1, 1, 1], [1, 1, 1]])
    assert v.value.tolist() == [34, 5, 36]
    assert v.take([2, 0]).tolist() == [36, 34]
    assert (v.name, v.device, v.shape, v.dtype) == (None, "driver", (3,), np.int64)
    v.reset()
    assert v.value.tolist() == [1, 2, 3]


def test_a_value_is_an_immutable_snapshot():
    start = np.zeros((2, 2))
    v = sf.Variable(start)
    start += 5
    before = v.value
    v.scatter_add([1], [[1, 2]])
    v.assign_add(1)
    assert before.tolist() == [[0, 0], [0, 0]]
    assert v.value.tolist() == [[1, 1], [2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        before[0] = 1


def test_a_mean_is_of_everything_since_the_last_reset():
    v = sf.Variable(9, merge="mean")
    assert v.value == 9
    v.accumulate([1, 2])
    v.accumulate(4.5)
    assert v.value == 2.5
    v.reset()
    v.accumulate(1)
    assert v.value == 1


@pytest.mark.parametrize(
    ("dtype", "write", "error"),
    [
        (np.int64, lambda v: v.assign([1, 0.5]), ValueError),
        (np.int64, lambda v: v.assign_add(np.nan), ValueError),
        (np.int64, lambda v: v.assign_add([1, 2**63 - 1]), OverflowError),
        (np.int64, lambda v: v.accumulate([[2**62, 0]] * 2), OverflowError),
        (np.int64, lambda v: v.scatter_add([0, 1, 1], 2**62), OverflowError),
        (np.int64, lambda v: v.assign([2**64, 0]), OverflowError),
        (np.int8, lambda v: v.assign_add(126), OverflowError),
        (np.int8, lambda v: v.scatter_add([0, 1], 126), OverflowError),
        (np.uint8, lambda v: v.assign_add(-2), OverflowError),
        (np.float64, lambda v: v.assign([2**53 + 1, 0.5]), ValueError),
        (np.float32, lambda v: v.assign(1e300), OverflowError),
        (np.int64, lambda v: v.scatter_add([0, 2], 1), IndexError),
        (np.int64, lambda v: v.scatter_add([0, -1], 1), IndexError),
        (np.int64, lambda v: v.scatter_add([True, False], 1), TypeError),
        (np.int64, lambda v: v.assign([1, 2, 3]), ValueError),
        (np.int64, lambda v: v.accumulate(1), ValueError),
        (np.int64, lambda v: v.assign("3"), TypeError),
        (np.float64, lambda v: v.assign([1, None]), TypeError),
        (np.float64, lambda v: v.accumulate(np.ma.array([1, 2], mask=[0, 1])), ValueError),
    ],
)
def test_a_bad_write_raises_and_changes_nothing(dtype, write, error):
    v = sf.Variable([1, 2], dtype=dtype)
    with pytest.raises(error) as caught:
        write(v)
    assert isinstance(caught.value, sf.SparkflowError)
    assert v.value.tolist() == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"merge": "avg"},
        {"merge": 3},
        {"scope": "job"},
        {"name": ""},
        {"dtype": str},
        {"dtype": int, "merge": "mean"},
    ],
)
def test_bad_declarations(options):
    with pytest.raises(sf.SparkflowError):
        sf.Variable(0, **options)


def test_a_bad_row_does_not_spoil_the_buffered_rows_around_it(local):
    total, errors = sf.Variable(0, merge="sum"), sf.Variable(0, merge="sum")
    table = sf.MutableHashTable(np.int32, np.int8, 0, merge="max")

    def add(id):
        for write in (
            total.assign_add,
            lambda n: table.accumulate(n, 1),
            lambda n: table.accumulate(0, n),
        ):
            try:
                write([1, 0.5, 2**70][id % 3])
            except sf.SparkflowError:
                errors.assign_add(1)

    assert sf.reduce([total, errors, table], sf.map_rows(add, local.range(12)))[:2] == [4, 24]
    assert table.to_dict() == {0: 1, 1: 1}


def test_threads_share_a_handle():
    v, table = sf.Variable(0), sf.MutableHashTable(int, int, 0)

    def work(n):
        v.assign_add(1)
        table.insert(n, n)
        return table.lookup(n) == n

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(500)))
    assert v.value == len(table) == 500


def test_a_pickled_handle_is_a_snapshot_that_refuses_writes():
    v = sf.Variable(1, merge="sum")
    pickled, copied = pickle.loads(pickle.dumps(v)), copy.deepcopy({"v": v})["v"]
    v.assign(2)
    assert (pickled.value, copied.value) == (1, 2)
    with pytest.raises(sf.SparkflowError, match="outside a map verb"):
        pickled.assign_add(1)
