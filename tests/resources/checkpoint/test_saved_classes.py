"""A `Mergeable` whose classes are pickled by value meets the next run's classes of those names."""

import collections
import gc
import operator
import sys
import types

import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.commit.updating.changes import decoded, encoded
from sparkflow.resources.checkpoint import classes
from tests.commit.updating.changes_sample import after, changes_of, layouts_of

HEAD = "import collections, dataclasses, enum, typing\n"
KEYS = """
class Color(enum.Enum):
    RED = 1
@dataclasses.dataclass(frozen=True)
class Key(typing.Generic[typing.TypeVar("T")]):
    n: int
    def run(self):
        return RUN
class Child(Key):
    pass
keys = [Color.RED, Key(1), Child(1)]
"""
LOCAL = f"def main():{KEYS.replace(chr(10), chr(10) + '    ')}return keys\nkeys = main()"


@pytest.fixture
def script(monkeypatch):
    """Runs code as a new main script, and gives its `keys`."""

    def run(code, number=0):
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(f"{HEAD}RUN = {number}\n{code}", vars(main))
        return main.keys

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(classes, "_LOADED", set())
    gc.collect()  # the classes of other tests
    return run


def counter():
    return sf.Mergeable(collections.Counter, operator.add)


def piece(keys):
    seen = counter()
    part = changes_of(seen, lambda own: own.local.update(keys))
    return encoded({0: {"it": part}}, layouts_of({"it": seen}))


def total(pieces):
    seen = counter()
    return after(seen, [decoded(each, layouts_of({"it": seen}))[0]["it"] for each in pieces])


def append(keys, folder):
    seen = counter()
    mapped = sf.map_rows(lambda x: seen.local.update(keys), pa.table({"x": [1]}))
    return sf.write(mapped, folder, {"it": seen}, mode="append", allow_pickle=True).state["it"]


def test_the_pieces_of_several_runs_count_one_key_once(script):
    pieces = [piece(script(KEYS, number)) for number in range(2)]
    keys = script(KEYS, 2)
    found = total(pieces).value
    assert found == dict.fromkeys(keys, 2)
    assert [key.run() for key in list(found)[1:]] == [2, 2]


def test_appends_count_one_key_once(script, tmp_path):
    append(script(KEYS), tmp_path / "out")
    keys = script(KEYS.replace("RED = 1", "RED = 1; BLUE = 2"))
    assert append(keys, tmp_path / "out") == dict.fromkeys(keys, 2)


def test_classes_inside_a_function_are_found_in_a_new_process(script):
    first = piece(script(LOCAL.replace("Color", "Hue").replace("Key", "Own")))
    script("keys = []")
    gc.collect()
    keys = script(LOCAL.replace("Color", "Hue").replace("Key", "Own"))
    assert total([first, piece(keys)]).value == dict.fromkeys(keys, 2)


@pytest.mark.parametrize(
    "codes", [(LOCAL, LOCAL), (KEYS, KEYS.replace("RED = 1", "BLUE = 1; RED = 2"))]
)
def test_classes_that_cannot_be_matched_raise_and_commit_nothing(script, tmp_path, codes):
    first = script(codes[0])
    append(first, tmp_path / "out")
    with pytest.raises(sf.SparkflowError, match="stored class Color and another of that name"):
        append(script(codes[1]), tmp_path / "out")
    stored = sf.load(tmp_path / "out", allow_pickle=True)["it"].value
    assert list(stored.values()) == [1] * len(first) and next(iter(stored)).name == "RED"


@pytest.mark.parametrize(
    "other", ["", "Row = collections.namedtuple('Row', 'b a')", "class Row(list): pass", "Row = 3"]
)
def test_a_stored_class_that_the_program_lacks_keeps_its_definition(script, other):
    first = piece(script("keys = [collections.namedtuple('Row', 'a b')(1, 2)]"))
    script(f"{other}\nkeys = []")
    (row,) = total([first]).value
    assert (row.a, row.b) == (1, 2)


def test_two_classes_of_one_name_stay_two(script, tmp_path):
    seen, keys = counter(), [script(KEYS)[0], script(KEYS)[0]]
    seen.local.update(keys)
    for name in ("first", "second"):
        path = sf.Checkpoint(it=seen).save(tmp_path / name)
        seen = sf.load(path, allow_pickle=True)["it"]
        assert list(seen.value.values()) == [1, 1]
