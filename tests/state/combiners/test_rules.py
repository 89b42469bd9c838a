"""Any partitioning, any order, the same answer as NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from sparkflow.arrays.keys.store import Store
from sparkflow.commit import pieces
from sparkflow.commit.spool import Spool
from sparkflow.files.cache.packing import pack, unpack
from sparkflow.resources.handle import driver_copy_of
from sparkflow.state.combiners.rules import COLUMN_RULES, parse

RULES = {
    "sum": ("sum", lambda rows: rows.sum(axis=0)),
    "min": ("min", lambda rows: rows.min(axis=0)),
    "max": ("max", lambda rows: rows.max(axis=0)),
    "mean": ("mean", lambda rows: rows.mean(axis=0)),
    "last": ("last", lambda rows: rows[-1]),
    "xor": (np.bitwise_xor, lambda rows: np.bitwise_xor.reduce(rows, axis=0)),
    "scalar max": (max, lambda rows: rows.max(axis=0)),
}
rules = pytest.mark.parametrize("rule", RULES)
shapes = st.sampled_from([(), (3,), (2, 2)])
splits = st.lists(st.integers(0, 30), min_size=1, max_size=6)


def merged(resource, write, sizes, random, shards):
    """Write each partition to its own overlay, and merge as `reduce` does, in a random order."""
    home, records = driver_copy_of(resource), []
    layouts, ends = {"r": home.spec.layout}, np.cumsum(sizes)
    for partition, end in enumerate(ends):
        overlay = home.current().overlay(Store())
        overlay.stamp = partition
        write(overlay, slice(end - sizes[partition], end))
        changes = overlay.changes(sizes[partition])
        changes = unpack(pack({} if changes is None else {"r": changes}))
        records += [data for _, data in pieces.cut(partition, None, changes, layouts, shards)]
    records = [records[place] for place in random.permutation(len(records))]
    half = len(records) // 2
    records[:half] = [data for _, data in pieces.combine(records[:half], layouts)]
    for changes in pieces.assemble(records, layouts, shards).changes.values():
        for part in changes if isinstance(changes, Spool) else [changes]:
            home.write(type(home.value).absorb, part)


@rules
@given(shape=shapes, sizes=splits, seed=st.integers(0, 99), shards=st.integers(1, 3))
def test_variables(rule, shape, sizes, seed, shards):
    random, (merge, numpy) = np.random.default_rng(seed), RULES[rule]
    rows, start = random.integers(-99, 99, (sum(sizes), *shape)), random.integers(-99, 99, shape)
    variable = sf.Variable(start, merge=merge)
    merged(variable, lambda overlay, part: overlay.accumulate(rows[part]), sizes, random, shards)
    counted = rows if rule == "mean" and len(rows) else np.concatenate([[start], rows])
    np.testing.assert_allclose(variable.value, numpy(counted))


@rules
@given(
    shape=shapes,
    sizes=splits,
    seed=st.integers(0, 99),
    shards=st.integers(1, 3),
    text=st.booleans(),
)
def test_tables(rule, shape, sizes, seed, shards, text):
    random, (merge, numpy) = np.random.default_rng(seed), RULES[rule]
    keys, rows = (
        random.integers(0, 12, sum(sizes) + 5),
        random.integers(-99, 99, (sum(sizes) + 5, *shape)),
    )
    keys = np.array([str(key) * key for key in keys], object) if text else keys
    dtype = float if rule == "mean" else np.int32
    table = sf.MutableHashTable(str if text else int, dtype, np.full(shape, 7), merge=merge)
    table.accumulate(keys[:5], rows[:5])

    def write(overlay, part):
        batch = overlay.layout.key_type.parse(keys[5:][part], "")
        overlay.accumulate(batch, overlay.layout.parse_addends(rows[5:][part], batch))

    merged(table, write, sizes, random, shards)
    found = table.to_dict()
    assert set(found) == set(keys)
    for key, value in found.items():
        np.testing.assert_allclose(value, numpy(rows[keys == key]), atol=1e-12)


def test_narrow_types_do_not_depend_on_the_partitioning(local):
    small, single = (
        sf.Variable(0, dtype=np.int8, merge="sum"),
        sf.Variable(np.float32(2**24), merge="sum"),
    )

    def add(id):
        small.assign_add(100 if id < 4 else -100)
        single.assign_add(1)

    assert sf.reduce([small, single], sf.map_rows(add, local.range(8))) == [0, 2**24 + 8]


def test_shards_with_different_sources_are_refused():
    layouts = {"r": driver_copy_of(sf.Variable(np.zeros(4), merge="sum")).spec.layout}
    records = [data for source in (1, 2) for _, data in pieces.cut(source, "note", {}, layouts, 2)]
    assert pieces.assemble(records, layouts, 2).notes == ["note", "note"]
    assert pieces.assemble(records[:3], layouts, 2).notes == []
    assert pieces.assemble(records[::2], layouts, 2).notes == []
    assert pieces.assemble(records * 2, layouts, 2).notes == []


@pytest.mark.parametrize("rule", ["sum", "min", "max"])
@given(
    st.lists(st.sampled_from([1, 2, 3, 31, 32, 33, 70]), min_size=1, max_size=8),
    st.sampled_from([(8,), (4, 5)]),
    st.sampled_from([np.int32, np.uint64, np.float64]),
)
def test_runs_of_wide_rows(rule, lengths, shape, dtype):
    rows = np.random.default_rng(0).integers(0, 99, (sum(lengths), *shape)).astype(dtype)
    rows.flags.writeable = False
    starts = np.cumsum(lengths) - lengths
    (folded,) = parse(rule, COLUMN_RULES).merge_runs([rows], starts, "rows")
    assert folded.dtype == dtype
    assert folded.tolist() == [RULES[rule][1](run).tolist() for run in np.split(rows, starts[1:])]
