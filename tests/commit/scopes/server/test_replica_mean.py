"""Model averaging."""

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.arrays.keys.store import Store
from sparkflow.resources.handle import driver_copy_of
from sparkflow.state.copies.driver import replace_all
from sparkflow.state.variable.changes import VariableChanges
from tests.commit.scopes.server.test_optimizers import path, state


@pytest.mark.contract
def test_replicas_weigh_by_their_rows_and_an_idle_one_is_a_zero_change(engine):
    w = sf.Variable(10.0, merge="replica_mean")

    def step(id) -> None:
        if id[0]:  # the first partition only reads
            w.assign(w.value + id[0])

    # Partitions start at rows 0, 2, 5 and 7, and have 2, 3, 2 and 3 rows.
    mapped = sf.map_blocks(step, engine.range(10))
    assert sf.reduce(w, mapped) == pytest.approx(10 + (2 * 3 + 5 * 2 + 7 * 3) / 10)


def test_a_phase_that_only_reads_leaves_nothing_to_reduce(local):
    w = sf.Variable(10.0, merge="replica_mean")
    mapped = sf.map_blocks(lambda id: {"y": id * w.value}, local.range(4))
    assert w.value == 10  # a warning would be an error here
    assert sf.reduce(w, mapped) == 10


@pytest.mark.parametrize("scope", ["partition", "executor"])
def test_one_replica_trains_as_the_driver_does(local, scope):
    optimizer = sf.optim.Adam(0.1)
    w = sf.Variable(1.0, merge="replica_mean", optimizer=optimizer, scope=scope)

    def step(g) -> None:
        w.apply_gradient(g)

    for gradient in (2.0, -1.0, 5.0):
        sf.reduce(w, sf.map_rows(step, local.frame("g double", [(gradient,)])))
    assert w.value == pytest.approx(path(optimizer, [2, -1, 5])[-1])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("counted", [False, True])
def test_optimizer_state_is_the_mean_of_the_replicas_that_stepped(order, shards, counted):
    w = sf.Variable([0.0, 0.0], merge="replica_mean", optimizer=sf.optim.Adagrad(1))
    value, layout = driver_copy_of(w).current(), driver_copy_of(w).spec.layout
    mergers = [layout.merger() for _ in range(shards)]
    for rows, gradient in (((1, [2, -2]), (3, [4, 6]), (4, None))[n] for n in order):
        replica = value.overlay(Store())
        if gradient:
            replica.apply_gradient(gradient)
        if counted:  # as an executor's copy does
            replica.count_rows(rows)
        pieces = layout.split(replica.changes(0 if counted else rows), shards)
        for merger, piece in zip(mergers, pieces, strict=True):
            merger.add(piece)
    merged = value.copy()
    merged.absorb(VariableChanges.join([merger.result() for merger in mergers]))
    replace_all({driver_copy_of(w): (merged, None)})
    np.testing.assert_allclose(w.value, [(-1 - 3) / 8, (1 - 3) / 8])
    assert state(w) == {"optimizer.squares": [(4 + 3 * 16) / 4, (4 + 3 * 36) / 4]}


def test_gather_includes_the_starting_value(local):
    w = sf.Variable(10.0, scope="executor", optimizer=sf.optim.SGD(1))
    sf.map_rows(lambda id: w.apply_gradient(id), local.range(3))
    assert list(sf.gather(w).values()) == [7]
