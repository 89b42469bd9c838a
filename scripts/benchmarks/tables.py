"""Tables in one process, with no Spark."""

from __future__ import annotations

import numpy as np

import sparkflow as sf
from benchmarks.harness import compare, workload


@workload
def dict_lookups() -> None:
    """Look up each of 2 million random integer keys once, in random order."""
    random = np.random.default_rng(0)
    keys = np.unique(random.integers(-(2**62), 2**62, 2_000_000))
    values = np.arange(len(keys))
    asked = random.permutation(keys)
    table = sf.HashTable(keys, values, -1)
    # The dict is spared converting from and to NumPy.
    plain, listed = dict(zip(keys.tolist(), values.tolist(), strict=True)), asked.tolist()
    contenders = {
        "sparkflow": lambda: table.lookup(asked),
        "dict": lambda: list(map(plain.get, listed)),
    }
    compare("2M keys", contenders, repeats=5)
