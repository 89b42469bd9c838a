"""A tuple, a named tuple or a dataclass as a function's result."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import Row

import sparkflow as sf
from tests.verbs.calls.kinds import mapped

FRAME = pa.table({"id": range(8)})
PAIRS = {"id": list(range(8)), "n": list(range(8)), "half": [n / 2 for n in range(8)]}
Bare = collections.namedtuple("Bare", "n half")
One = collections.namedtuple("One", "v")


class Pair(NamedTuple):
    n: int
    half: float


@dataclasses.dataclass(frozen=True, slots=True)
class Swapped:
    half: float
    n: int


@dataclasses.dataclass
class Only:
    v: object


@dataclasses.dataclass
class Tree:
    n: int
    branches: "list[Tree]"


class Nested(TypedDict):
    pair: Pair


MAKERS = [
    lambda id: (id, id / 2),
    lambda id: Pair(id, id / 2),
    lambda id: Swapped(id / 2, id),
    lambda id: Row(half=id / 2, n=id),
]


@pytest.mark.parametrize("make", MAKERS)
def test_its_fields_are_the_columns(make):
    schema = "n long, half double"
    for kind in ("plain", "threads", "async", "generator"):
        assert mapped(kind, make, FRAME, schema=schema).to_pydict() == PAIRS
    assert sf.map_blocks(make, FRAME, schema=schema).to_pydict() == PAIRS
    assert sf.map_groups(make, FRAME, "id", schema=schema).to_pydict() == PAIRS
    assert sf.map_groups(lambda id: make(id[0]), FRAME, "id", schema=schema).to_pydict() == PAIRS


@pytest.mark.contract
def test_on_every_engine(engine):
    def halve(id) -> Swapped:
        return Swapped(id / 2, id)

    result = sf.map_rows(halve, engine.range(2))
    result = sf.map_blocks(lambda n: (n + 1, n + 2), result, schema="a int, b int")
    assert engine.rows(result) == [(0, 0.0, 0, 1, 2), (1, 0.5, 1, 2, 3)]


@pytest.mark.parametrize("verb", [sf.map_rows, sf.map_blocks])
def test_a_trial_finds_the_names_but_a_plain_tuple_has_none(verb):
    for make in MAKERS[1:]:
        assert verb(make, FRAME).to_pydict() == PAIRS
    with pytest.raises(sf.SparkflowError, match="a column for each item of a tuple"):
        verb(MAKERS[0], FRAME)


def test_an_annotation_declares_the_outputs_with_no_trial():
    calls = []

    def named(id) -> Pair | None:
        calls.append(id)
        return id, id / 2

    def yielded(id) -> "Iterator[Swapped]":
        calls.append(id)
        yield Swapped(id / 2, id)

    assert sf.map_rows(named, FRAME).to_pydict() == sf.map_rows(yielded, FRAME).to_pydict() == PAIRS
    assert len(calls) == 16


def test_a_trial_finds_the_types_that_an_annotation_leaves_open():
    @dataclasses.dataclass
    class Blocks:
        n: np.ndarray
        half: list[float]

    def untyped(id) -> Bare:
        return id, id / 2

    def blocks(id) -> Blocks:
        return Blocks(id, (id / 2).tolist())

    assert (
        sf.map_rows(untyped, FRAME).to_pydict() == sf.map_blocks(blocks, FRAME).to_pydict() == PAIRS
    )


@pytest.mark.parametrize(
    ("kind", "result", "value"),
    [
        ("long", (5,), 5),
        ("long", One(5), 5),
        ("long", Only(None), None),
        ("array<long>", (5, 6), [5, 6]),
        ("array<long>", (5,), [5]),
        ("array<long>", (), []),
        ("array<long>", Bare(5, 6), [5, 6]),
        ("array<long>", One(5), [5]),
        ("array<long>", ([5, 6],), [5, 6]),
        ("array<long>", One([5, 6]), [5, 6]),
        ("array<long>", One(None), None),
        ("array<array<long>>", ([5],), [[5]]),
        ("array<array<long>>", One([]), []),
        ("array<array<long>>", One([5]), [[5]]),
        ("struct<n: long, half: double>", (5, 2.5), {"n": 5, "half": 2.5}),
        ("struct<n: long, half: double>", Pair(5, 2.5), {"n": 5, "half": 2.5}),
        ("struct<n: long, half: double>", Swapped(2.5, 5), {"n": 5, "half": 2.5}),
        ("struct<n: long, half: double>", Only(Swapped(2.5, 5)), {"n": 5, "half": 2.5}),
        ("struct<n: long, half: double>", ((5, 2.5),), {"n": 5, "half": 2.5}),
        ("struct<v: long>", One(5), {"v": 5}),
        ("struct<v: long>", Only(One(5)), {"v": 5}),
        ("map<string, long>", Only({"a": 1}), [("a", 1)]),
    ],
)
def test_a_value_that_fits_the_only_column_is_that_columns(kind, result, value):
    assert sf.map_rows(lambda: result, FRAME[:1], schema=f"v {kind}")["v"].to_pylist() == [value]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    ("kind", "make", "value"),
    [
        ("long", lambda id: tuple(id.tolist()), 7),
        ("long", lambda id: (id,), 7),
        ("long", lambda id: One(id), 7),
        ("long", lambda id: Only(id), 7),
        ("array<long>", lambda id: tuple(id[:, None]), [7]),
        ("array<long>", lambda id: (id[:, None],), [7]),
        ("array<long>", lambda id: One(id[:, None]), [7]),
        ("struct<n: long, half: double>", lambda id: Pair(id, id / 2), {"n": 7, "half": 3.5}),
    ],
)
def test_the_same_holds_for_a_block(kind, make, value, size):
    result = sf.map_blocks(lambda id: make(id), FRAME, schema=f"v {kind}", block_size=size)
    assert result["v"][7].as_py() == value


@pytest.mark.parametrize("verb", [sf.map_rows, sf.map_blocks])
def test_other_fields_are_refused(verb):
    with pytest.raises(
        sf.SparkflowError, match=r"tuple of 2, but its outputs are \['a', 'b', 'c'\]"
    ):
        verb(MAKERS[0], FRAME, schema="a long, b double, c long")
    with pytest.raises(sf.SparkflowError, match=r"returned \['half'\], but its outputs are"):
        verb(MAKERS[2], FRAME, schema="n long, other double")


def test_a_named_tuple_of_arrays_is_still_a_groups_rows():
    result = sf.map_groups(lambda: Bare([1, 2], [3, 4]), FRAME[:1], "id", schema="n array<long>")
    assert result["n"].to_pylist() == [[1, 2], [3, 4]]


def test_a_class_inside_itself_or_inside_a_typed_dict_is_left_to_the_trial():
    def tree(id) -> Tree:
        return Tree(id, [{"n": 1}])

    def nested(id) -> Nested:
        return {"pair": Pair(id / 2, id)}

    assert sf.map_rows(tree, FRAME)["branches"][0].as_py() == [{"n": 1}]
    assert sf.map_rows(nested, FRAME)["pair"][1].as_py() == {"n": 0.5, "half": 1}


def test_a_record_is_taken_before_the_next_call_changes_it():
    same = Only([0])

    def refill(id):
        same.v[0] = id
        return same

    for schema, key in (("v array<long>", None), ("s struct<v: array<long>>", "v")):
        cells = sf.map_rows(refill, FRAME, schema=schema).columns[1].to_pylist()
        assert [cell[key] if key else cell for cell in cells] == [[n] for n in range(8)]


def test_compiled_code_returns_a_tuple(session):
    pytest.importorskip("numba")

    def run(function, schema):
        return sf.map_rows(function, FRAME, schema=schema, compile=True).to_pydict()

    assert run(lambda id: (id, id / 2), "n long, half double") == PAIRS
    assert run(lambda id: (id,), "v long")["v"] == PAIRS["n"]
    for function in (lambda id: (id,), lambda id: ([id],)):
        assert run(function, "v array<long>")["v"] == [[n] for n in range(8)]
    assert [row["calls"] for row in session.stats()["calls"][-4:]] == [8] * 4
