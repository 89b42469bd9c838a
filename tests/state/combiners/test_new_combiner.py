"""A rule that is one new class works wherever a rule does."""

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.plain import PlainCombiner


class Divisor(PlainCombiner):
    """The greatest common divisor."""

    name = "divisor"

    def merge(self, a, b, what):
        return [np.gcd(a[0], b[0])]


class Spread(Combiner):
    """The largest value less the smallest."""

    name = "spread"

    def columns(self, dtype, shape):
        return {"value": (dtype, shape), "least": (dtype, shape)}

    def lift(self, values, rows=1):
        return [values, values]

    def merge(self, a, b, what):
        return [np.maximum(a[0], b[0]), np.minimum(a[1], b[1])]

    def finish(self, state):
        return state[0] - state[1]


class Digits(Combiner):
    """A sketch of whole numbers' last digits, whose result is a record."""

    name = "digits"
    record = np.dtype([("commonest", np.int64), ("share", np.float64)])

    def columns(self, dtype, shape):
        return {"value": (np.dtype(np.int64), (10,))}

    def result(self, dtype, shape):
        return self.record, ()

    def lift(self, values, rows=1):
        return [np.eye(10, dtype=np.int64)[values % 10]]

    def merge(self, a, b, what):
        return [a[0] + b[0]]

    def finish(self, state):
        (counts,) = state
        parts = counts.argmax(axis=1), counts.max(axis=1) / counts.sum(axis=1)
        return np.array(list(zip(*parts, strict=True)), self.record)


ROWS = [(n % 2, n * n) for n in range(1, 9)]


@pytest.fixture
def frame(local):
    return local.frame("k long, x long", ROWS)


def test_a_variable_and_a_table_reduce_and_checkpoint(frame, tmp_path):
    def declare():
        return sf.Variable(5, merge=Spread()), sf.MutableHashTable(int, int, -1, merge=Spread())

    variable, table = declare()
    table.insert(0, 100)

    def add(k, x):
        variable.accumulate(x)
        table.accumulate(k, x)

    sf.reduce([variable, table], sf.map_rows(add, frame))
    assert (variable.value, table.to_dict()) == (63, {0: 96, 1: 48})
    path = sf.Checkpoint(variable=variable, table=table).save(tmp_path / "saved")
    variable, table = declare()
    sf.Checkpoint(variable=variable, table=table).restore(path)
    add(1, 0)
    assert (variable.value, table.to_dict()) == (64, {0: 96, 1: 49})


def test_a_rule_that_only_merges(local, frame):
    variable = sf.Variable([24, 10], merge=Divisor())
    table = sf.MutableHashTable(int, int, -1, merge=Divisor())

    def add(k, x):
        variable.accumulate([6 * x, 15 * x])
        table.accumulate(k, x)

    sf.reduce([variable, table], sf.map_rows(add, frame))
    assert (variable.value.tolist(), table.to_dict()) == ([6, 5], {0: 4, 1: 1})
    assert sorted(local.rows(sf.aggregate({"x": Divisor()}, frame, "k"))) == [(0, 4), (1, 1)]


def test_reduce_blocks_and_aggregate(local, frame):
    assert sf.reduce_blocks(lambda x: {"x": x[0]}, frame.slice(0, 4), Spread()) == {"x": 15}
    assert sorted(local.rows(sf.aggregate({"x": Spread()}, frame, "k"))) == [(0, 60), (1, 48)]
    out = sf.aggregate(lambda x: {"x": x[0]}, frame, "k", Spread())
    assert sorted(local.rows(out)) == [(0, 60), (1, 48)]


def test_a_state_and_a_result_of_other_types_than_the_values(local, frame):
    out = sf.aggregate({"x": Digits()}, frame, "k")
    assert sorted(local.rows(out), key=repr) == [
        (0, {"commonest": 4, "share": 0.5}),
        (1, {"commonest": 9, "share": 0.5}),
    ]
    digits = sf.Variable(9, merge=Digits())
    assert sf.reduce(digits, sf.map_blocks(lambda x: digits.accumulate(x), frame)).item() == (
        9,
        3 / 9,
    )
