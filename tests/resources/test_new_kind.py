"""A kind of resource that defines only the abstract methods works in maps and in `reduce`."""

from dataclasses import dataclass

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.commit import pieces
from sparkflow.resources.handle import Handle, OwnedCopy, driver_copy_of
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.ufuncs import Sum
from sparkflow.state.copies.access import Spec
from sparkflow.state.protocols import Layout, Value


class BagValue(Value):
    """Items in no order. It is its own merger."""

    def __init__(self, items=(), base=None):
        self.items, self.base = list(items), base

    def accumulate(self, item):
        self.items.append(item)

    def snapshot(self):
        return sorted(self.items + (self.base.snapshot() if self.base else []))

    def overlay(self, store):
        return BagValue(base=self)

    def changes(self, rows=0):
        return list(self.items) or None

    def absorb(self, changes):
        self.items += changes

    def copy(self):
        return BagValue(self.snapshot())

    def freeze(self):
        return {"items": self.items}

    add, result = absorb, changes


@dataclass(frozen=True)
class BagLayout(Layout):
    rule: Combiner
    what: str

    writes = (BagValue.accumulate,)

    def describe(self):
        return {}

    def thaw(self, frozen):
        return BagValue(frozen["items"])

    def merger(self):
        return BagValue()


class Bag(Handle):
    def __init__(self):
        spec = Spec("Bag", None, "a Bag", BagLayout(Sum(), "a Bag"))
        self._declare(OwnedCopy(spec, BagValue()))

    def accumulate(self, item):
        self._writer().write(BagValue.accumulate, item)

    @property
    def value(self):
        return self._reader().read(BagValue.snapshot)


@pytest.fixture
def local():
    with sf.Session(local=True) as session:
        yield session


def test_it_is_reduced_once_beside_another_kind(local):
    bag, total = Bag(), sf.Variable(0, merge="sum")
    bag.accumulate(9)

    def both(x):
        bag.accumulate(x)
        total.accumulate(x)

    mapped = sf.map_rows(both, pa.table({"x": [3, 1, 2]}))
    for _ in range(2):
        assert sf.reduce([bag, total], mapped) == [[1, 2, 3, 9], 6]
    assert {row["kind"] for row in local.stats()["resources"]} == {"Bag", "Variable"}


def test_a_call_reads_its_own_writes_and_loses_them_if_it_fails(local):
    bag = Bag()

    def keep_odd(x):
        bag.accumulate(x)
        assert x in bag.value
        if x % 2 == 0:
            raise ValueError("even")

    mapped = sf.map_rows(keep_odd, pa.table({"x": [1, 2, 3, 4]}), on_error="column")
    assert sf.reduce(bag, mapped) == [1, 3]


def test_its_changes_travel_in_shards(local):
    layouts = {"bag": driver_copy_of(Bag()).spec.layout}
    cut = [pieces.cut(source, None, {"bag": [source]}, layouts, 3) for source in (1, 2)]
    records = [record for some in cut for _, record in some]
    assert pieces.assemble(records, layouts, 3).changes == {"bag": [1, 2]}
