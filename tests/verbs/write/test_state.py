"""The resources that a write stores, those that it refuses, and those that it leaves to reduce."""

import gc
import math
import os
import random
import weakref

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.commit.writing import changes
from sparkflow.resources.handle import driver_copy_of
from tests.verbs.write.tally import (
    assert_holds,
    column,
    counted,
    everything,
    expected,
    ids,
    tally,
    values,
    write,
)


def every_kind():
    return {
        "sum": sf.Variable(np.array([10, 20]), merge="sum"),
        "least": sf.Variable(1000, merge="min"),
        "mean": sf.Variable(0.0, merge="mean"),
        "bits": sf.Variable(0, merge=lambda a, b: a | b),
        "highest": sf.MutableHashTable(int, int, -1, merge="max"),
        "means": sf.MutableHashTable(str, float, 0, merge="mean"),
        "dense": sf.MutableDenseHashTable(np.int64, np.int64, 0, empty_key=-1, merge="sum"),
        "moments": sf.Moments(),
        "median": sf.Quantiles([0.5]),
        "distinct": sf.Distinct(),
        "top": sf.TopK(1),
        "seen": sf.Mergeable(set, set.union),
    }


def filled(state, frame):
    def fill(id) -> None:
        state["sum"].assign_add([id, 1])
        for name in ("least", "mean", "moments", "median", "distinct"):
            state[name].accumulate(id)
        state["bits"].accumulate(1 << id)
        state["highest"].accumulate(id % 2, id)
        state["means"].accumulate("all", id)
        state["dense"].accumulate(id % 2, 1)
        state["top"].accumulate("a")
        state["seen"].local.add(id)

    return sf.map_rows(fill, frame)


def shown(state):
    def plain(item):
        if hasattr(item, "to_dict"):
            return item.to_dict()
        item = getattr(item, "value", item)
        return item.tolist() if hasattr(item, "tolist") else item

    found = {name: plain(item) for name, item in state.items()}
    return found | {"moments": {k: f"{v:.9g}" for k, v in found["moments"].items()}}


def reduced(*frames):
    """What `sf.reduce` makes of the same rows."""
    state = every_kind()
    for frame in frames:
        sf.reduce(state, filled(state, frame))
    return shown(state)


@pytest.mark.classic
def test_every_kind_of_resource(engine, tmp_path):
    def frame(*numbers):
        return engine.frame("id long", [(number,) for number in numbers])

    state, first, second, third = every_kind(), (9, 1, 8), (3, 20), (6, 5, 4)
    written = sf.write(filled(state, frame(*first)), tmp_path, state)
    assert shown(written.state) == shown(state) == reduced(ids(*first))
    assert shown(state)["sum"] == [28, 23] and shown(state)["mean"] == 6

    other = every_kind()
    sf.write(filled(other, frame(*second)), tmp_path, other, mode="append", allow_pickle=True)
    stored = sf.load(tmp_path, allow_pickle=True)
    assert shown(stored) == shown(other) == reduced(ids(*first), ids(*second))

    # These tasks read the stored values, and none of those may come back in their writes.
    sf.write(filled(other, frame(*third)), tmp_path, other, mode="overwrite")
    assert shown(sf.load(tmp_path, allow_pickle=True)) == shown(other) == reduced(ids(*third))


def test_every_kind_of_resource_with_no_rows(tmp_path):
    state = every_kind()
    sf.write(filled(state, ids()), tmp_path, state)
    other = every_kind()
    sf.write(filled(other, ids(4, 2)), tmp_path, other, mode="append", allow_pickle=True)
    assert shown(other) == reduced(ids(4, 2))


def test_a_stored_mergeable_is_unpickled_only_by_consent(tmp_path):
    state = every_kind()
    sf.write(mapped := filled(state, ids(1)), tmp_path, state)
    for action in (
        lambda: sf.load(tmp_path),
        lambda: sf.Checkpoint(**every_kind()).restore(tmp_path),
        lambda: sf.write(mapped, tmp_path, state, mode="append"),
    ):
        with pytest.raises(sf.SparkflowError, match="allow_pickle"):
            action()
    assert column(tmp_path) == [1]


def restored(path):
    sf.Checkpoint(**(state := tally())).restore(path)
    return state


@pytest.mark.parametrize("get", [sf.load, restored, lambda path: tally()])
@pytest.mark.parametrize(("mode", "numbers"), [("append", [1, 2, 5]), ("overwrite", [5])])
def test_going_on_with_other_handles(tmp_path, get, mode, numbers):
    write(tally(), ids(1), tmp_path)
    state = get(tmp_path)
    write(tally(), ids(2), tmp_path, mode="append")  # so that those are out of date
    write(state, ids(5), tmp_path, mode=mode)
    assert_holds(tmp_path, numbers, state)


def test_an_append_keeps_the_outputs_starting_value(tmp_path):
    write(tally(100), ids(1), tmp_path)
    write(state := tally(7), ids(2), tmp_path, mode="append")
    assert_holds(tmp_path, [1, 2], state)
    (loaded := sf.load(tmp_path))["total"].reset()
    assert loaded["total"].value == 100
    write(state, ids(3), tmp_path, mode="overwrite")
    assert_holds(tmp_path, [3], state, start=7)


def test_a_variable_from_a_checkpoint_starts_at_its_saved_value(tmp_path):
    saved = sf.Checkpoint(total=sf.Variable(40, merge="sum")).save(tmp_path / "model")
    write(state := tally() | sf.load(saved), ids(2), tmp_path / "out")
    assert_holds(tmp_path / "out", [2], state, start=40)


CHANGES = {
    "assign": lambda state, path: state["total"].assign(5),
    "a buffered insert": lambda state, path: state["counts"].insert(9, 1),
    "reduce": lambda state, path: sf.reduce(state, counted(state, ids(9))),
    "restore": lambda state, path: (c := sf.Checkpoint(**state)).restore(c.save(path / "model")),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("mode", ["error", "overwrite", "append"])
def test_changes_from_elsewhere_raise_until_a_reset(tmp_path, mode, change):
    state, out = tally(), tmp_path / "out"
    if mode != "error":
        write(state, ids(1), out)
    change(state, tmp_path)
    held, before = values(state), everything(out)
    with pytest.raises(ValueError, match="changes from elsewhere.*reset"):
        sf.write(mapped := counted(state, ids(2)), out, state, mode=mode)
    assert values(state) == held and everything(out) == before
    for resource in state.values():
        resource.reset()
    sf.write(mapped, out, state, mode=mode)
    assert_holds(out, [1, 2] if mode == "append" else [2], state)


def test_the_state_of_another_output_is_not_lost(tmp_path):
    write(state := tally(), ids(1), tmp_path / "a")
    for held in (state, sf.load(tmp_path / "a"), restored(tmp_path / "a")):
        with pytest.raises(ValueError, match=f"holds the state of {tmp_path / 'a'}"):
            write(held, ids(2), tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_every_spelling_of_a_path_is_one_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(state := tally(), ids(0), tmp_path / "a")
    (tmp_path / "link").symlink_to("a")
    paths = ["a", "./a/", "link", (tmp_path / "a").as_uri()]
    for number, path in enumerate(paths, 1):
        write(state, ids(number), path, mode="append")
    assert_holds(tmp_path / "a", range(5), state)


def test_a_change_after_the_write_reaches_neither_the_output_nor_a_start(tmp_path):
    write(state := tally(), ids(), tmp_path)
    state["total"].assign_add(5)
    state["counts"].insert([1], [5])
    for resource in state.values():
        resource.reset()
    assert_holds(tmp_path, [], state)


REFUSED = {
    "executor": (lambda path: sf.Variable(0, merge="sum", scope="executor"), "scope='executor'"),
    "global": (lambda path: sf.Variable(0, scope="global"), "scope='global'"),
    "no rule": (lambda path: sf.Variable(0), "no merge rule"),
    "read-only": (lambda path: sf.HashTable([1], [2], 0), "never changes"),
    "last": (lambda path: sf.Variable(0, merge="last"), "merge='last'"),
    "replica_mean": (lambda path: sf.Variable(0.0, merge="replica_mean"), "merge='replica_mean'"),
    "writer_mean": (
        lambda path: sf.MutableHashTable(int, float, 0, merge="writer_mean"),
        "merge='writer_mean'",
    ),
    "sharded": (lambda path: sf.ShardedTable(path, int, int, 0, merge="sum"), "commits by itself"),
}


@pytest.mark.parametrize(("declare", "message"), REFUSED.values(), ids=REFUSED)
def test_resources_that_cannot_be_stored(tmp_path, declare, message):
    held = declare(tmp_path / "table")
    mapped = sf.map_rows(lambda id: held and None, ids(), schema="y long")
    with pytest.raises(ValueError, match=f"cannot be stored with the rows.*{message}"):
        sf.write(mapped, tmp_path / "out", {"held": held})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda state: {"total": state["total"]}, "same keywords"),
        (lambda state: {}, "same keywords"),
        (lambda state: {"total": state["counts"], "counts": state["total"]}, "kind"),
    ],
)
def test_an_append_of_other_state_raises(tmp_path, other, message):
    write(tally(), ids(1), tmp_path)
    with pytest.raises(ValueError, match=message):
        sf.write(counted(state := tally(), ids(2)), tmp_path, other(state), mode="append")
    assert_holds(tmp_path, [1])


def test_an_append_under_another_rule_raises(tmp_path):
    write(tally(), ids(1), tmp_path)
    with pytest.raises(ValueError, match="merge='sum'.*merge='max'"):
        write(tally() | {"total": sf.Variable(0, merge="max")}, ids(2), tmp_path, mode="append")
    assert_holds(tmp_path, [1])


def test_a_total_that_overflows_changes_nothing(tmp_path):
    state = tally() | {"total": sf.Variable(100, dtype=np.int8, merge="sum")}
    write(state, ids(20), tmp_path)
    with pytest.raises(OverflowError):
        write(state, ids(21), tmp_path, mode="append")
    assert_holds(tmp_path, [20], state)


def test_reading_any_resource_is_fine(engine, tmp_path):
    fixed, scale = sf.HashTable([1], [10], 0), sf.Variable(2)
    fitted = sf.MutableHashTable(int, int, 0, merge="sum")
    fitted.insert(2, 300)
    mapped = sf.map_rows(
        lambda id: fixed.lookup(id) * scale.value + fitted.lookup(id),
        engine.range(3, 1),
        schema="y long",
    )
    sf.write(mapped, tmp_path, mode="append", batch_id=0)
    assert column(tmp_path, "y") == [0, 20, 300] and fitted.to_dict() == {2: 300}


def test_the_state_is_that_of_the_calls_that_made_the_rows(engine, tmp_path):
    drawn = sf.map_rows(lambda: os.urandom(1)[0], engine.range(50, 2), schema="id long")
    write(state := tally(), drawn, tmp_path)
    assert_holds(tmp_path, column(tmp_path), state)


@pytest.mark.contract
def test_reduce_afterwards_doubles_nothing_and_calls_nothing(engine, tmp_path, trace):
    state, other = tally(), sf.Variable(0, merge="sum")

    def draw(id):
        trace.add(id + 10)
        other.accumulate(drawn := random.SystemRandom().randrange(10**9))
        return drawn

    first = counted(state, engine.range(4, 2), trace)
    mapped = sf.map_rows(draw, first, schema="drawn long")
    sf.write(mapped, tmp_path / "out", state)
    assert sf.reduce(other, mapped) == sum(column(tmp_path / "out", "drawn"))
    assert values(sf.reduce(state, mapped)) == values(sf.reduce(state, first)) == expected(range(4))
    assert trace.numbers() == [0, 1, 2, 3, 10, 11, 12, 13]


def test_state_of_other_scopes_is_reduced_after_a_refused_check(engine, tmp_path, trace):
    shared = sf.Variable(0, merge="sum", scope="executor")
    table = sf.ShardedTable(tmp_path / "table", int, int, 0, merge="sum", shards=1)

    def note(id) -> None:
        shared.assign_add(id)
        table.accumulate(id % 2, 1)

    mapped = counted(state := tally(), sf.map_rows(note, engine.range(4, 2)), trace)
    with pytest.raises(sf.SparkflowError, match="refused"):
        sf.write(mapped, tmp_path / "out", state, check=lambda written: False)
    assert sf.reduce([shared, table], mapped)[0] == 6
    assert table.lookup([0, 1]).tolist() == [2, 2]
    assert values(sf.reduce(state, mapped)) == expected(range(4))
    assert trace.numbers() == [0, 1, 2, 3]


def test_a_frame_is_written_after_its_other_state_was_reduced(tmp_path):
    mapped = counted(state := tally(), ids(1, 2))
    sf.reduce(state["counts"], mapped)
    written = sf.write(mapped, tmp_path, {"total": state["total"]}, mode="append", batch_id=0)
    assert written.state == {"total": 103} and values(state) == expected([1, 2])


def test_large_state_goes_through_files_and_merges_on_the_executors(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_FAN_IN", 2)
    monkeypatch.setattr(changes, "_DRIVER_FILES", 2)
    merged, merge = [], changes.merged
    monkeypatch.setattr(
        "sparkflow.verbs.writing.job.merged",
        lambda parcels, *more: merged.extend(parcels) or merge(parcels, *more),
    )
    counts = sf.MutableHashTable(int, int, 0, merge="sum")
    keys = np.arange(60_000)
    mapped = sf.map_rows(lambda id: counts.accumulate(keys + id, 1), engine.range(5, 5), schema="")
    sf.write(mapped, tmp_path, {"counts": counts})
    for table in (counts, sf.load(tmp_path)["counts"]):
        assert len(table) == 60_004
        assert table.lookup([0, 3, 4, 59_999, 60_003]).tolist() == [1, 4, 5, 5, 1]
    if hasattr(engine, "spark"):
        assert [type(each) for each in merged] == [changes.Stored] * 5
    assert not list(tmp_path.rglob("*.scratch"))


class Model:
    """It holds its own mapped frame, as a user's object may."""

    frame = None

    def score(self, id):
        return math.sqrt(id)


def test_a_frame_does_not_keep_what_its_function_holds(engine):
    model = Model()
    model.frame = sf.map_rows(model.score, engine.range(2, 1), schema="y double")
    watched = weakref.ref(model)
    del model
    gc.collect()
    assert watched() is None


def test_a_write_keeps_no_resource_alive(tmp_path):
    with sf.Session():
        state = tally()
        written = write(state, ids(1, 2), tmp_path, check=lambda written: True)
        watched = [weakref.ref(driver_copy_of(resource)) for resource in state.values()]
        del state, written
        gc.collect()
        assert [each() for each in watched] == [None, None]
