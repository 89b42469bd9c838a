import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkflow as sf
from sparkflow.arrays.keys import hashing, keys, strings
from sparkflow.arrays.keys.index import TagIndex
from sparkflow.arrays.keys.store import Store

pytestmark = pytest.mark.usefixtures("kernels")


@given(st.lists(st.binary(max_size=70), max_size=30), st.integers(0, 3))
def test_one_string_hashes_as_a_batch_does(items, skipped):
    column = pa.array(items, pa.large_binary())[skipped:]
    assert strings.tags(column).tolist() == [strings.tag_one(item) for item in items[skipped:]]


def test_hashes_are_the_same_in_another_process():
    code = (
        "from sparkflow.arrays.keys.strings import tag_one;"
        "print(tag_one(b'a longer key than most'))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert int(output) == strings.tag_one(b"a longer key than most")


def test_similar_long_strings_have_distinct_tags():
    urls = pa.array(
        [f"https://example.org/{n % 400:08}/{n // 400:08}/index" for n in range(160_000)]
    )
    assert len(np.unique(strings.tags(urls.cast(pa.large_string())))) == 160_000


def test_keys_whose_hashes_collide_stay_apart(monkeypatch):
    weak = hashing.HASHED | (2**63 - 3)  # and the sequence wraps round
    monkeypatch.setattr(keys.Keys, "tags", lambda self: np.full(len(self), weak, np.uint64))
    monkeypatch.setattr(strings, "tag_one", lambda key: weak)
    words = [f"word number {n}" for n in range(40)]
    table = sf.MutableHashTable(str, int, -1)
    table.accumulate(np.array(words * 2, object), np.arange(80))
    table.remove(words[:5])
    assert table.lookup([*words, "another word"]).tolist() == [-1] * 5 + list(range(50, 120, 2)) + [
        -1
    ]
    assert [table.lookup(word) for word in (words[0], words[39], "another word")] == [-1, 118, -1]


@pytest.mark.parametrize("distinct", [5, 200_000, 10**15])
def test_large_batches_are_numbered_in_order_of_arrival(distinct):
    tags = np.random.default_rng(0).integers(0, distinct, 400_000).astype(np.uint64) << np.uint64(
        12
    )
    index, numbers = TagIndex(Store()), {}
    entries = np.concatenate([index.add(part)[0] for part in (tags[:1000], tags[1000:])])
    assert entries.tolist() == [numbers.setdefault(tag, len(numbers) + 1) for tag in tags.tolist()]
    assert (index.find(tags) == entries).all()
    assert not index.find(tags + np.uint64(1)).any()
