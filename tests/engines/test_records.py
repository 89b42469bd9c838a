"""A frame's record lasts as long as that very frame."""

import weakref

import pandas as pd
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.engines.records import recall, remember


class Colour:
    pass


class Size:
    pass


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame])
def test_facts_are_of_one_object_and_go_with_it(make):
    frame, facts = make({"x": [1, 2]}), [Colour(), Size(), Colour()]
    assert all(remember(frame, fact) is frame for fact in facts)
    assert [recall(frame, kind) for kind in (Size, Colour, str)] == [facts[1], facts[2], None]
    assert recall(frame[:1], Size) is recall(make({"x": [1, 2]}), Size) is None
    watched = list(map(weakref.ref, facts))
    del facts
    assert all(fact() for fact in watched)
    frame = None
    assert not any(fact() for fact in watched)


@pytest.mark.contract
def test_a_map_that_fills_state_can_be_aggregated(engine):
    total = sf.Variable(0, merge="sum")

    def parity(id):
        total.accumulate(id)
        return id % 2

    mapped = sf.map_rows(parity, engine.range(10, 2), schema="odd long")
    sums = sf.aggregate({"id": "sum"}, mapped, "odd")
    assert sorted(engine.rows(sums)) == [(0, 20), (1, 25)]
    derived = sums if hasattr(sums, "sparkSession") else mapped  # in process, only the map's own
    assert sf.reduce(total, derived) == total.value == 45
