"""The file of a saved piece's changes. The sample under golden/ is never written again."""

import datetime
import json
import operator
import pickle
import pickletools

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys.store import Store
from sparkflow.commit.updating.changes import decoded, encoded
from sparkflow.resources.handle import KINDS, driver_copy_of
from tests.commit.updating.changes_sample import (
    GOLDEN,
    ODD,
    accumulating,
    after,
    changes_of,
    layouts_of,
    merged,
    sample,
    sample_changes,
)
from tests.resources.checkpoint import held

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
PICKLED = "seen", "holder"


def larger(a, b):
    a[...] = np.maximum(a, b)  # a function may change its first argument
    return a


RULES = {
    "sum": ("sum", INTEGERS + FLOATS),
    "min": ("min", ["bool", *INTEGERS, *FLOATS]),
    "max": ("max", ["bool", *INTEGERS, *FLOATS]),
    "mean": ("mean", FLOATS),
    "ufunc": (np.bitwise_xor, ["bool", *INTEGERS]),
    "function": (lambda a, b: larger(a, b) if np.ndim(a) else max(a, b), INTEGERS + FLOATS),
}
KEYS = [*INTEGERS, str, bytes, (str, "int8"), ("uint64", bytes, str)]


def numbers(random, dtype, shape):
    """Small enough that no total overflows."""
    if dtype in FLOATS:
        return random.normal(size=shape).astype(dtype)
    return random.integers(0, 2 if dtype == "bool" else 4, shape).astype(dtype)


def keys(random, kind, count):
    if isinstance(kind, tuple):
        return tuple(keys(random, part, count) for part in kind)
    if isinstance(kind, str):
        return random.choice(np.array([np.iinfo(kind).min, 1, 2, np.iinfo(kind).max], kind), count)
    texts = [["", "\0", "é", "longer than seven bytes"][n] for n in random.integers(0, 4, count)]
    return texts if kind is str else [text.encode("utf-16") for text in texts]


def stored(part, resource):
    """Changes after their way through a file, whose memory cannot be written."""
    layouts = layouts_of({"it": resource})
    data = encoded({0: {"it": part}}, layouts)
    return decoded(pa.py_buffer(data.to_pybytes()), layouts)[0]["it"]


def assert_round_trip(resource, writes, read):
    """Each task's changes, and their merge, give the same value whether or not they were stored."""
    layout = driver_copy_of(resource).spec.layout
    parts = [changes_of(resource, write) for write in writes]
    again = [stored(part, resource) for part in parts]
    before, expected = read(resource), read(after(resource, [merged(layout, parts)]))
    for total in (merged(layout, again), stored(merged(layout, again), resource)):
        np.testing.assert_equal(read(after(resource, [total])), expected)
    np.testing.assert_equal(read(after(resource, again)), read(after(resource, parts)))
    np.testing.assert_equal(read(resource), before)


def value(resource):
    return resource.value


@pytest.mark.parametrize("rule", RULES)
def test_a_variable_of_any_type_and_shape(rule):
    merge, types = RULES[rule]
    random = np.random.default_rng(1)
    for dtype in types:
        for shape in [(), (3,), (2, 1, 2)]:
            variable = sf.Variable(numbers(random, dtype, shape), merge=merge)
            writes = [accumulating(numbers(random, dtype, (n, *shape))) for n in (1, 4, 2)]
            assert_round_trip(variable, writes, value)


@pytest.mark.parametrize("rule", RULES)
def test_a_table_of_any_key_type_and_shape(rule):
    merge, types = RULES[rule]
    random = np.random.default_rng(2)
    for number, key in enumerate(KEYS):
        dtype, shape = types[number % len(types)], [(), (3,), (2, 2)][random.integers(3)]
        kind = [sf.MutableHashTable, sf.MutableDenseHashTable][random.integers(2)]
        table = kind(key, dtype, np.zeros(shape, dtype), merge=merge)
        batches = [
            (keys(random, key, n), numbers(random, dtype, (n, *shape))) for n in (2, 1, 6, 3)
        ]
        table.accumulate(*batches.pop(0))
        assert_round_trip(table, [accumulating(*batch) for batch in batches], kind.to_dict)


@pytest.mark.parametrize("optimizer", [sf.optim.SGD(1), sf.optim.Adagrad(1), sf.optim.Adam(1)])
def test_an_initial_value_counts_once_and_an_optimizer_keeps_its_state(optimizer):
    start = sf.initializers.Uniform(8, 8)
    table = sf.MutableHashTable(str, float, 0, merge="sum", initializer=start, optimizer=optimizer)
    variable = sf.Variable([8.0, 8.0], merge="sum", optimizer=optimizer)
    table.apply_gradient(["a"], [0.5])
    variable.apply_gradient([0.5, 1])
    first = table["a"]

    def stepped(resource, *gradient):
        resource = after(resource, [])
        resource.apply_gradient(*gradient)
        return resource

    writes = [accumulating(["a", "b"], 1)] * 2
    assert_round_trip(table, writes, lambda t: stepped(t, ["a", "b"], [2, 2]).to_dict())
    parts = [stored(changes_of(table, write), table) for write in writes]
    assert after(table, parts).to_dict() == {"a": pytest.approx(first + 2), "b": 10}
    writes = [lambda v: v.assign_add([1, 2]), lambda v: v.scatter_add([1], 3)]
    assert_round_trip(variable, writes, lambda v: stepped(v, [2, 2]).value)


def test_every_statistic_whether_exact_or_compacted():
    random = np.random.default_rng(3)
    days = [datetime.date(1969, 12, 1) + datetime.timedelta(n) for n in range(60)]
    pools = [np.arange(400) + 2**40, random.normal(size=400), [None], [1, None]]
    others = [[True, False], days, list(map(str, days)), [b"", b"\xff"]]
    cases = [
        (sf.Moments(), pools),
        (sf.Moments([2]), [random.normal(size=(9, 2))]),
        (sf.Quantiles(error=0.2), pools),
        (sf.Distinct(0.1), pools + others),
        (sf.TopK(3, 8), pools + others),
        (sf.Sample(5), pools + others),
    ]
    for statistic, own in cases:
        for pool in own:
            drawn = [random.integers(0, len(pool), count) for count in (1, 300, 20)]
            writes = [accumulating([pool[n] for n in places]) for places in drawn]
            assert_round_trip(statistic, writes, value)


def test_a_mergeable_holds_every_kind_of_handle_under_public_names(tmp_path):
    holder = sf.Mergeable(dict, operator.or_)
    part = changes_of(holder, lambda own: own.local.update(held.everything(tmp_path / "table")))
    held.check(after(holder, [stored(part, holder)]).value)
    data = encoded({0: {"it": part}}, layouts_of({"it": holder}))
    cell = pa.ipc.open_file(data).get_batch(0).column("0.object").flatten().field("value")
    texts = {str(text) for _, text, _ in pickletools.genops(cell.to_numpy().tobytes())}
    assert "sparkflow:optim.SGD" in texts
    assert {text for text in texts if text.startswith("sparkflow.")} <= {"sparkflow.errors"}


def test_the_sample_has_exact_values():
    resources, _ = sample_changes()
    changes = decoded(pa.py_buffer(GOLDEN.read_bytes()), layouts_of(resources))
    assert {place: list(own) for place, own in changes.items()} == {0: [*resources], 2: ["counts"]}
    found = {}
    for keyword, resource in resources.items():
        made = after(resource, [own[keyword] for own in changes.values() if keyword in own])
        found[keyword] = made.to_dict() if hasattr(made, "to_dict") else made.value
    holder = found.pop("holder")
    assert holder["counts"].to_dict() == {"a": 2} and holder["optimizer"] == sf.optim.SGD(0.5)
    expected = {
        ODD: 2**40 + 11,
        "narrow": 100,
        "matrix": [[1.5, 0], [np.inf, 2]],
        "flags": [True, False],
        "mean": [1.5, 25],
        "gcd": 6,
        "counts": {"": 1, "Łódź": 7, "third": 5},
        "means": {(b"\xff\0", -1): [1.5, 4]},
        "least": {2**63: 3},
        "trained": {5: 1.5},
        "dense": {(1, 2): 12, (0, 1): 1},
        "moments": {"count": 3, "nulls": 1, "mean": 3, "variance": 7, "min": 1, "max": 6},
        "quantiles": [0.5, 1.5, 2.5],
        "distinct": 2,
        "words": [("é", 2), ("b", 1)],
        "days": [(datetime.date(2020, 1, 2), 1)],
        "nothing": [],
        "seen": {1, "two"},
    }
    np.testing.assert_equal(found, expected)
    never = {"Table", "HashTable", "Vocabulary", "ShardedTable"}  # in `state`
    own = {name for name, kind in KINDS.items() if name in sf.__all__}
    assert {type(each).__name__ for each in resources.values()} == own - never - {"Sample"}


def test_the_changes_of_a_sample_have_a_file_of_their_own():
    resource = sf.Sample(2, seed=0)
    data = pa.py_buffer(GOLDEN.with_name("sample.arrow").read_bytes())
    changes = decoded(data, layouts_of({"it": resource}))[0]["it"]
    assert after(resource, [changes]).value == [{"day": datetime.date(2020, 1, 2), "v": [1.5]}]


def opened(data):
    batch = pa.ipc.open_file(data).get_batch(0)
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return json.loads(batch.schema.metadata[b"sparkflow"]), columns


def closed(body, columns):
    batch = pa.RecordBatch.from_pydict(columns, metadata={"sparkflow": json.dumps(body)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def test_a_file_today_has_the_fields_and_rows_of_the_sample():
    def written(data):
        body, columns = opened(data)
        for fields in body["changes"][: len(resources)]:
            for holds in fields.get("object_holds", []):
                del holds["id"]
        rows = {name: cell.to_pylist() for name, cell in columns.items() if name[-6:] != "object"}
        return body, {name: cell.type for name, cell in columns.items()}, rows

    resources, changes = sample_changes()
    assert written(encoded(changes, layouts_of(resources))) == written(GOLDEN.read_bytes())


def test_no_changes():
    layouts = layouts_of({"it": sf.Moments()})
    assert decoded(encoded({}, {}), {}) == {}
    assert decoded(encoded({0: {}, 1: {"it": None}}, layouts), layouts) == {}


def test_changes_fit_no_other_resource_and_only_a_mergeable_unpickles(monkeypatch):
    resources, changes = sample_changes()
    layouts = layouts_of(resources)
    files = {
        key: encoded({0: {"it": part}}, {"it": layouts[key]}) for key, part in changes[0].items()
    }
    alike = [{ODD, "narrow"}, {"words", "days", "nothing"}, set(PICKLED)]
    monkeypatch.setattr(pickle, "Unpickler", None)
    monkeypatch.setattr(pickle, "loads", None)
    for theirs, data in files.items():
        for ours, layout in layouts.items():
            if theirs != ours and not any({theirs, ours} <= same for same in alike):
                with pytest.raises(ValueError, match=r"changes to 'it'|'it' has no|is missing"):
                    decoded(data, {"it": layout})


@pytest.mark.parametrize(
    ("keyword", "other"),
    [
        ("matrix", lambda: sf.Variable(np.zeros(4, np.float16), merge="max")),
        ("matrix", lambda: sf.Variable(np.zeros((2, 2), np.float16), merge="min")),
        ("matrix", lambda: sf.Variable(np.zeros((2, 2), np.float32), merge="max")),
        ("counts", lambda: sf.MutableHashTable(bytes, int, 0, merge="sum")),
        ("counts", lambda: sf.MutableHashTable(str, float, 0, merge="sum")),
        ("distinct", lambda: sf.Distinct(0.1)),
    ],
)
def test_changes_do_not_fit_a_declaration_that_differs_in_one_thing(keyword, other):
    resources, _ = sample_changes()
    with pytest.raises(ValueError, match=f"changes to '{keyword}' .*; expected"):
        decoded(pa.py_buffer(GOLDEN.read_bytes()), layouts_of(resources | {keyword: other()}))


def cell(weight):
    fields = [("key_0", pa.int64()), ("value_0", pa.float64()), ("weight", pa.int64())]
    return pa.array([[(1, 2.0, each) for each in weight]], pa.large_list(pa.struct(fields)))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda body, columns: body.update(version=2), "version 1"),
        (lambda body, columns: body.pop("format"), "'format' is missing"),
        (lambda body, columns: body.update(changes=[]), "does not list"),
        (lambda body, columns: body.update(changes=[3]), "'keyword' is missing"),
        (lambda body, columns: body["changes"].append(body["changes"][0]), "twice"),
        (lambda body, columns: body["changes"][0].update(map=-1), "out of range"),
        (lambda body, columns: body["changes"][0].update(keyword="other"), "changes to 'other'"),
        (lambda body, columns: columns.update({"0.row": columns.pop("0.rows")}), "no files"),
        (lambda body, columns: columns.update({"0.rows": pa.array([1])}), "not one list"),
        (lambda body, columns: columns.update({"0.rows": cell([])}), "no rows"),
        (lambda body, columns: columns.update({"0.rows": cell([1, None])}), "a null"),
        (lambda body, columns: columns.update({"0.rows": cell([1, 0])}), "a weight of 0"),
    ],
)
def test_a_file_that_breaks_the_format_raises(edit, message):
    table = sf.MutableHashTable(int, float, 0, merge="mean")
    layouts = layouts_of({"it": table})
    body, columns = opened(encoded({0: {"it": changes_of(table, accumulating(1, 2))}}, layouts))
    edit(body, columns)
    with pytest.raises(ValueError, match=message):
        decoded(closed(body, columns), layouts)


def test_damaged_bytes_raise_or_give_changes():
    """Only the caller's SHA-256 notices another number, and only it makes a pickle safe to load."""
    resources, changes = sample_changes()
    layouts, random, raised = layouts_of(resources), np.random.default_rng(4), 0
    for keyword in (keyword for keyword in resources if keyword not in PICKLED):
        data = encoded({0: {keyword: changes[0][keyword]}}, layouts).to_pybytes()
        for size in [0, len(data) - 1, *random.integers(1, len(data), 5)]:
            with pytest.raises(ValueError, match=r"(?i)file"):
                decoded(pa.py_buffer(data[:size]), layouts)
        for _ in range(150):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[random.integers(0, len(data), 3)] ^= random.integers(1, 256, 3, np.uint8)
            try:
                found = decoded(pa.py_buffer(damaged.tobytes()), layouts)
            except ValueError:
                raised += 1
            else:
                assert [list(own) for own in found.values()] == [[keyword]]
    assert raised > 1000


def test_changes_that_depend_on_what_a_task_read_are_refused():
    """No task can make these for a resource in `state`, and the format has no place for them."""
    last, adam = sf.Variable(0, merge="last"), sf.optim.Adam(1)
    with pytest.raises(sf.SparkflowError, match="depends on the partitions"):
        stored(changes_of(last, lambda own: own.assign(1)), last)
    variable = sf.Variable(0, merge="max")
    table = sf.MutableHashTable(int, float, 0, merge="max")
    trained = sf.MutableHashTable(int, float, 0, merge="sum", optimizer=adam)
    table.insert(1, 1)
    key = driver_copy_of(table).spec.layout.key_type.parse([1], "")
    for resource, name, arguments in [
        (variable, "assign", [1]),
        (table, "remove", [key]),
        (table, "insert", [key, [np.ones(1)]]),
        (trained, "apply_gradient", [key, np.ones(1)]),
    ]:
        overlay = driver_copy_of(resource).lend().overlay(Store())
        getattr(overlay, name)(*arguments)
        with pytest.raises(sf.SparkflowError, match="cannot be stored"):
            stored(overlay.changes(1), resource)


def test_a_task_can_only_make_writes_that_do_not_read_its_snapshot():
    """So a piece's changes are the same whether its task saw the start or an earlier total."""
    resources, _ = sample_changes()
    allowed = {
        name for each in resources.values() for name in driver_copy_of(each).spec.task_writes
    }
    assert allowed == {"accumulate", "assign_add", "scatter_add", "local", "set_local"}


def test_changes_are_the_same_on_top_of_a_total():
    made = sample()
    del made["holder"]  # which has a new id each time
    made["added"] = sf.Variable(np.float32([1, 2]), merge="sum"), lambda v: v.assign_add([0.1, 1])
    made["scattered"] = sf.Variable([1, 2], merge="sum"), lambda v: v.scatter_add([1, 1], 3)
    for resource, write in made.values():
        first, layouts = changes_of(resource, write), layouts_of({"it": resource})
        second = changes_of(after(resource, [first]), write)
        assert encoded({0: {"it": second}}, layouts) == encoded({0: {"it": first}}, layouts)


@pytest.mark.parametrize("merge", ["sum", "max", "mean"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_layout_says_whether_a_total_loses_later_changes(dtype, merge):
    table = sf.MutableHashTable(int, dtype, 0, merge=merge)
    variable = sf.Variable(0, dtype=dtype, merge=merge)
    for resource, key, read in [(table, [1], lambda t: t[1]), (variable, [], value)]:
        layout, large = layouts_of({"it": resource})["it"], 2**11 if dtype == "float16" else 2**24
        parts = [changes_of(resource, accumulating(*key, n)) for n in (large, 1, 1)]
        in_turn, at_once = after(resource, parts), after(resource, [merged(layout, parts)])
        assert layout.rounds_totals() == (read(in_turn) != read(at_once))
