"""What a function's digests tell apart, and what they pass over."""

import datetime
import decimal
import functools
import http
import threading
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import sparkflow as sf
from sparkflow.tasks.functions.signature import signature


def closure(setting):
    return lambda x: x * setting


def helped(setting):
    helper = closure(setting)
    return lambda x: helper(x)


class Scale:
    def __init__(self, setting):
        self.setting = setting

    def __call__(self, x):
        return x * self.setting


MAKERS = [
    closure,
    helped,
    Scale,
    lambda setting: Scale(setting).__call__,
    lambda setting: functools.partial(np.multiply, setting),
    lambda setting: closure({"weights": [setting]}),
    lambda setting: closure({setting}),
    lambda setting: closure(np.array([setting])),
    lambda setting: closure(np.full(1000, setting)),
    lambda setting: closure(dict.fromkeys(range(1000), setting)),
    lambda setting: closure({(setting, n) for n in range(3)}),
    lambda setting: closure({datetime.date(2020, 1, n + setting) for n in range(25)} | {None}),
    lambda setting: closure({decimal.Decimal(setting)}),
    lambda setting: closure({http.HTTPStatus(200 + setting)}),
    lambda setting: closure(set(np.arange(100) * setting)),
    lambda setting: closure({frozenset({setting})}),
    lambda setting: closure([setting * 10**5000]),
    lambda setting: closure("x" * 5000 * setting),
    lambda setting: closure(pd.DataFrame({"a": ["p"], "b": [setting]})),
    lambda setting: closure(LinearRegression().fit([[0], [1]], [0, setting])),
    lambda setting: closure(sf.cached(closure(setting))),
    lambda setting: closure(sf.HashTable(["a"], [setting], 0)),
    lambda setting: closure(sf.HashTable(["a"], ["b"], str(setting))),
    lambda setting: closure([sf.Vocabulary(["a", str(setting)])] * 100),
    lambda setting: closure(sf.optim.Adam(setting)),
    lambda setting: closure({sf.initializers.Normal(1, setting)}),
    lambda setting: closure([sf.optim.SGD, sf.optim.Adam][setting - 1]),
    lambda setting: sf.HashTable(["a"], [setting], 0).lookup,
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_captured_setting_changes_only_the_second_digest(make):
    one, again, two = (signature(make(setting)) for setting in (1, 1, 2))
    assert one.code == again.code == two.code
    assert one.values() == again.values() != two.values()


def test_other_code_changes_the_first():
    functions = [lambda x: x + 1, lambda x: x + 2, closure(abs), closure(lambda x: x), Scale(1)]
    assert len({signature(function).code for function in functions}) == len(functions)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("make", [sf.Variable, np.random.default_rng, lambda _: threading.Lock()])
def test_what_changes_as_a_job_goes_on_is_passed_over(make, copies):
    one, two = (signature(closure([make(setting)] * copies)) for setting in (1, 2))
    assert one.values() == two.values()


def test_a_deep_and_tangled_object_is_walked_once():
    def tangle(setting):
        node = types.SimpleNamespace(value=setting)
        for _ in range(3000):
            node = types.SimpleNamespace(left=node, right=node)
        return signature(closure(node)).values()

    assert tangle(1) == tangle(1) != tangle(2)


def test_members_of_sets_may_hold_one_another():
    class Node(types.SimpleNamespace):
        def __hash__(self):
            return self.value

    def graph(setting):
        nodes = [Node(value=value * setting) for value in range(100)]
        for node in nodes:
            node.others = set(nodes)
        return signature(closure(set(nodes))).values()

    assert graph(1) == graph(1) != graph(2)


def own_objects():
    return [sf.optim.SGD(0.5), {sf.initializers.Normal(1)}, sf.Variable, sf.reduce]


def test_digests_are_stored_so_they_do_not_change():
    """Those of plain values and loaders are as the releases before format 5 made them."""
    plain = signature(closure([1, np.arange(100), {frozenset("a")}, sf.cached(abs)]))
    assert plain.values() == "3f35c6775ec54150a2534d5f"
    own = signature(closure(own_objects()))
    assert own.values() == "a6e5accb3be99ea26996e785"


def test_sparkflows_own_code_and_modules_do_not_count(monkeypatch):
    total = sf.Moments()

    def digests():
        both = signature(closure(own_objects())), signature(total.accumulate)
        return [(each.code, each.values()) for each in both]

    before = digests()
    for item in (sf.optim.SGD, sf.initializers.Normal, sf.Variable, sf.Moments.accumulate):
        monkeypatch.setattr(item, "__module__", "sparkflow.elsewhere")
    monkeypatch.setattr(sf.Moments.accumulate, "__qualname__", "Base.accumulate")
    monkeypatch.setattr(sf.optim.SGD, "added", abs, raising=False)
    monkeypatch.setattr(sf.Moments.accumulate, "__code__", (lambda self, values: 0).__code__)
    assert digests() == before
