import collections

import numpy as np
import pytest

import sparkflow as sf


class Sketch:
    def __init__(self, *counts):
        self.counts = np.array(counts or (0.0, 0.0))


def add_sketches(a, b):
    a.counts += b.counts
    return a


def test_lawful_merges_pass():
    assert sf.testing.check_merge(np.add, [0.1, 0.2, 0.3]) is None
    assert (
        sf.testing.check_merge(add_sketches, [Sketch(0.1, 1.0), Sketch(0.7, 2.0)], create=Sketch)
        is None
    )
    counters = [collections.Counter("aab"), collections.Counter("bc")]
    assert sf.testing.check_merge(lambda a, b: a + b, counters, create=collections.Counter) is None


@pytest.mark.parametrize(
    ("merge", "samples", "create", "fault"),
    [
        (lambda a, b: a - b, [1, 2], None, "not commutative: for 1, 2 it gives -1 and 1"),
        (lambda a, b: a * b + 1, [1, 2], None, "not associative"),
        (max, [-1, 2], int, "identity"),
        (set.update, [{1}, {2}], None, "returned None"),
        (lambda a, b: add_sketches(b, a), [Sketch(1.0), Sketch(2.0)], None, "second argument"),
    ],
)
def test_a_broken_law_is_named(merge, samples, create, fault):
    with pytest.raises(AssertionError, match=fault):
        sf.testing.check_merge(merge, samples, create=create)
