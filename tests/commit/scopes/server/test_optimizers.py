"""Update rules against worked examples, and their state through copies and reductions."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys.store import Store
from sparkflow.resources.handle import driver_copy_of
from sparkflow.state.optimizers import from_description

OPTIMIZERS = [sf.optim.SGD(0.1), sf.optim.Adagrad(0.1), sf.optim.Adam(0.1, beta1=0.5)]
each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda o: type(o).__name__)


def state(variable):
    frozen = driver_copy_of(variable).value.freeze()
    return {name: a.tolist() for name, a in frozen.items() if name.startswith("optimizer.")}


def path(optimizer, gradients, start=1.0):
    variable, seen = sf.Variable(start, optimizer=optimizer), []
    for gradient in gradients:
        variable.apply_gradient(gradient)
        seen.append(float(variable.value))
    return seen


def test_adagrad_divides_by_the_root_of_the_summed_squares():
    # The sums of squares are 9, 25 and 169.
    expected = 1 + np.cumsum([-0.5 * 3 / 3, -0.5 * 4 / 5, 0.5 * 12 / 13])
    assert path(sf.optim.Adagrad(0.5), [3, 4, -12]) == pytest.approx(expected, abs=1e-9)


def test_adam_corrects_both_moments():
    # The means are 0.2 and 0.08, and the mean squares 0.004 and 0.004996.
    first = 1 - 0.1 * (0.2 / 0.1) / (math.sqrt(0.004 / 0.001) + 1e-8)
    second = first - 0.1 * (0.08 / 0.19) / (math.sqrt(0.004996 / 0.001999) + 1e-8)
    assert path(sf.optim.Adam(0.1), [2, -1]) == pytest.approx([first, second], abs=1e-13)


def test_adam_adds_epsilon_after_the_correction():
    assert path(sf.optim.Adam(1, epsilon=1), [3], start=0.0) == pytest.approx([-3 / 4])


@each_optimizer
def test_rows_step_as_the_whole_does_and_the_others_stay(optimizer):
    sparse = sf.Variable(np.ones((4, 2)), optimizer=optimizer)
    dense = sf.Variable(np.ones((2, 2)), optimizer=optimizer)
    for scale in (1, -3):
        sparse.apply_gradient(scale * np.array([[1, 2], [3, 4], [5, 6]]), indices=[3, 1, 3])
        dense.apply_gradient(scale * np.array([[3, 4], [6, 8]]))
    np.testing.assert_array_equal(sparse.take([1, 3]), dense.value)
    np.testing.assert_array_equal(sparse.take([0, 2]), np.ones((2, 2)))


@each_optimizer
@pytest.mark.parametrize(
    ("gradient", "indices"),
    [([1, np.nan], None), ([np.inf], [0]), ([1, 2, 3], None), ([1], [2]), ("a", None)],
)
def test_a_bad_gradient_changes_nothing(optimizer, gradient, indices):
    w = sf.Variable([1, 2], dtype=np.float32, optimizer=optimizer)
    w.apply_gradient([1, 1])
    before = w.value.tolist(), state(w)
    for bad in ((gradient, indices), ([1e300, 0], None)):
        with pytest.raises(sf.SparkflowError):
            w.apply_gradient(*bad)
    assert (w.value.tolist(), state(w)) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sf.optim.SGD(-1), "rate is -1"),
        (lambda: sf.optim.SGD("fast"), "expected a number"),
        (lambda: sf.optim.Adagrad(np.nan), "finite"),
        (lambda: sf.optim.Adagrad(1, epsilon=0), "above 0"),
        (lambda: sf.optim.Adam(1, beta2=1), "less than 1"),
        (lambda: from_description({"kind": "Newton"}), "does not describe"),
        (lambda: sf.Variable(0.0, optimizer=sf.optim.Adam), "expected sf.optim"),
        (lambda: sf.Variable(0, dtype=int, optimizer=OPTIMIZERS[0]), "float dtype"),
        (lambda: sf.Variable(0.0).apply_gradient(1), "no optimizer"),
        (lambda: sf.Variable(0.0, staleness=1), "needs scope='global'"),
        (lambda: sf.Variable(0.0, scope="global", staleness=-1), "0 or more"),
        (lambda: sf.MutableHashTable(int, int, 0, scope="global", staleness=0.5), "whole number"),
        (lambda: sf.Variable(0.0, scope="global", merge="replica_mean"), "no replicas"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(sf.SparkflowError, match=message):
        make()


def test_attaching_with_another_optimizer_raises(session):
    sf.Variable(0.0, name="trained", optimizer=sf.optim.SGD(1)).apply_gradient(1)
    with sf.Session():
        assert sf.Variable(0.0, name="trained", optimizer=sf.optim.SGD(1)).value == -1
        with pytest.raises(ValueError, match=r"exists with optimizer=SGD\(rate=1.0\)"):
            sf.Variable(0.0, name="trained", optimizer=sf.optim.SGD(2))
    session.drop("trained")


@each_optimizer
def test_a_description_rebuilds_the_optimizer(optimizer):
    assert from_description(json.loads(json.dumps(optimizer.describe()))) == optimizer


@each_optimizer
def test_state_survives_copies_and_reduce_but_not_reset(optimizer):
    w = sf.Variable(1.0, optimizer=optimizer, merge="sum")
    w.apply_gradient(2)
    sf.reduce(w, sf.map_rows(lambda x: w.assign_add(x), pa.table({"x": [1, -1]})))
    value = driver_copy_of(w).value
    overlay = value.copy().overlay(Store())
    overlay.apply_gradient(-1)
    copy = value.layout.thaw(overlay.copy().freeze())
    copy.apply_gradient(5)
    assert float(copy.snapshot()) == pytest.approx(path(optimizer, [2, -1, 5])[-1])
    w.reset()
    assert (w.value, state(w)) == (1, {})
