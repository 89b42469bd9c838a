"""Who shares what, and when it is freed."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import sparkflow as sf
from sparkflow.resources.handle import driver_copy_of


@pytest.fixture
def new_session(engine):
    """Opens sessions on one runtime, and drops the names that a test leaves shared."""
    spark = getattr(engine, "spark", None)
    yield lambda: sf.Session(spark)
    with sf.Session(spark) as session:
        for name in ("hehe", "foo/w", "counts"):
            try:
                session.drop(name)
            except sf.NotInitializedError:
                continue


@pytest.mark.contract
def test_a_shared_name_outlives_its_session_but_not_its_runtime(engine, new_session):
    with new_session():
        sf.HashTable([1], ["foo"], "no luck", shared_name="hehe")
    with new_session() as second:
        table = second.get("hehe")
        out = sf.map_rows(lambda id: table.lookup(id), engine.range(2, 2), schema="word string")
        assert engine.column(out, "word") == ["no luck", "foo"]
    with sf.Session(local=True) as other, pytest.raises(sf.NotInitializedError):
        other.get("hehe")


def test_a_static_table_with_only_a_name_is_private(new_session):
    with new_session() as first:
        table = sf.HashTable([1], ["foo"], "no luck", name="hehe")
        assert first.get("hehe").lookup(1) == "foo"
    with new_session() as second, pytest.raises(sf.NotInitializedError, match="shared_name"):
        second.get("hehe")
    with pytest.raises(sf.NotInitializedError, match="its session closed"):
        table.lookup(1)


def test_a_named_variable_keeps_its_value(engine, new_session):
    with new_session():
        w = sf.Variable(np.zeros((2, 4)), name="foo/w", merge="sum")
        sf.reduce(w, sf.map_rows(lambda: w.assign_add(1), engine.range(3, 2), schema=""))
    with new_session() as second:
        again = sf.Variable(np.zeros((2, 4)), name="foo/w", merge="sum")
        assert again.value.tolist() == second.get("foo/w").value.tolist() == [[3] * 4] * 2


@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_named_mutable_table_is_shared_if_checkpointed(engine, new_session, checkpoint):
    def declare(name):
        return sf.MutableHashTable(int, int, 0, name=name, checkpoint=checkpoint)

    with new_session():
        for table in (declare("counts"), declare(None)):
            table.insert(0, 5)
        with new_session():
            named, unnamed = declare("counts"), declare(None)
            out = sf.map_rows(
                lambda id: {"a": named.lookup(id), "b": unnamed.lookup(id)},
                engine.range(1, 1),
                schema="a int, b int",
            )
            assert engine.rows(out) == [(0, 5 * checkpoint, 0)]


def test_a_name_declared_again_in_one_session_is_a_fresh_resource():
    with sf.Session(local=True) as session:
        first = sf.Variable(1, name="w")
        first.assign(5)
        second = sf.Variable([2.0], name="w")
        assert (first.value, second.value, session.get("w").value) == (5, [2], [2])


def test_a_shared_name_declared_again_attaches():
    with sf.Session(local=True):
        first = sf.MutableHashTable(int, int, 0, shared_name="t", merge=lambda a, b: a * b)
        first.insert(1, 2)
        assert sf.MutableHashTable(
            int, int, 0, shared_name="t", merge=lambda a, b: a * b
        ).to_dict() == {1: 2}
        static = sf.HashTable(["a", "b"], [1.0, np.nan], 0, shared_name="s")
        assert driver_copy_of(
            sf.HashTable(["b", "a"], [np.nan, 1.0], 0, shared_name="s")
        ) is driver_copy_of(static)


@pytest.mark.parametrize(
    ("declare", "aspect"),
    [
        (lambda: sf.Variable(0, name="t"), "kind"),
        (lambda: sf.MutableHashTable(str, int, 0, shared_name="t"), "key type"),
        (lambda: sf.MutableHashTable(int, int, [0, 0], shared_name="t"), "value type"),
        (lambda: sf.MutableHashTable(int, int, 0, shared_name="t", merge="sum"), "merge rule"),
        (lambda: sf.MutableHashTable(int, int, 0, shared_name="t", scope="executor"), "scope"),
        (lambda: sf.HashTable([1], [3], 0, shared_name="s"), "other contents"),
        (lambda: sf.HashTable([1, 2], [2, 2], 0, shared_name="s"), "other contents"),
    ],
)
def test_a_different_declaration_raises(declare, aspect):
    with sf.Session(local=True):
        sf.MutableHashTable(int, int, 0, shared_name="t")
        sf.HashTable([1], [2], 0, shared_name="s")
        with pytest.raises(ValueError, match=f"exists with {aspect}.*session.drop"):
            declare()


class Capped:
    def __init__(self, cap):
        self.cap = cap

    def merge(self, a, b):
        return min(a + b, self.cap)


def defined(source, **names):
    """The function `merge`, from a module or a notebook of its own."""
    exec(source, names)
    return names["merge"]


@pytest.mark.parametrize(
    "capped",
    [
        pytest.param(lambda n: lambda a, b: min(a + b, n), id="closure"),
        pytest.param(lambda n: lambda a, b, cap=n: min(a + b, cap), id="default"),
        pytest.param(lambda n: lambda a, b, *, cap=n: min(a + b, cap), id="keyword"),
        pytest.param(lambda n: Capped(n).merge, id="method"),
        pytest.param(lambda n: defined("merge = lambda a, b: min(a + b, N)", N=n), id="global"),
        pytest.param(
            lambda n: defined(f"merge = lambda a, b: (lambda x: min(x, {n}))(a + b)"), id="nested"
        ),
    ],
)
def test_a_merge_function_with_other_values_is_another_rule(capped):
    def declare(cap):
        return sf.MutableHashTable(int, int, 0, shared_name="t", merge=capped(cap))

    with sf.Session(local=True):
        declare(10).accumulate([1, 1], 8)
        assert declare(10).to_dict() == {1: 10}
        with pytest.raises(ValueError, match="exists with merge rule"):
            declare(20)


def test_a_merge_function_may_be_defined_again_with_other_names():
    notebook = {}
    with sf.Session(local=True):
        for a, b in ("ab", "xy"):
            exec(f"def gcd({a}, {b}): return gcd({b}, {a} % {b}) if {b} else {a}", notebook)
            table = sf.MutableHashTable(int, int, 0, shared_name="t", merge=notebook["gcd"])
            table.accumulate(1, 12 if a == "a" else 18)
        assert table.to_dict() == {1: 6}


def test_drop_frees_a_resource_for_every_handle(local):
    with sf.Session(local=True) as session:
        table = sf.MutableHashTable(int, int, 0, shared_name="t")
        table.insert(1, 1)
        assert table.lookup(1) == 1
        session.drop("t")
        for use in (lambda: table.lookup(1), lambda: table.insert(1, 1), lambda: session.get("t")):
            with pytest.raises(sf.NotInitializedError):
                use()
        with pytest.raises(sf.NotInitializedError):
            sf.map_rows(lambda id: table.lookup(id), local.range(1), schema="y int")
    with pytest.raises(sf.NotInitializedError, match="closed"):
        session.get("t")


def test_a_private_resource_goes_with_its_last_handle(local):
    table = sf.MutableHashTable(int, int, 0, merge="sum")
    sf.reduce(
        table,
        sf.map_rows(lambda id, table=table: table.accumulate(id, 1), local.range(3), schema=""),
    )
    home = weakref.ref(driver_copy_of(table))
    gc.disable()  # at once, not at the next collection
    try:
        del table
        assert home() is None
    finally:
        gc.enable()


def test_ten_thousand_tables_leave_memory_flat(session):
    def churn(count):
        for number in range(count):
            table = sf.MutableHashTable(int, int, 0, name=f"t{number}" if number % 2 else None)
            table.insert(1, 1)
            if table.name:
                session.drop(table.name)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start(1)
    try:
        before = churn(100)
        assert churn(10_000) - before < 50_000
    finally:
        tracemalloc.stop()
