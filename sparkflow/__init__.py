"""Plain Python and NumPy functions over Spark DataFrames, with state that is counted once.

The names in `__all__` are the public API. Everything in the submodules is internal.
"""

import importlib
from typing import TYPE_CHECKING

from sparkflow import errors as errors  # the check of an executor's environment raises one

if TYPE_CHECKING:
    from sparkflow import features, initializers, ml, optim, testing
    from sparkflow.public import *  # noqa: F403
else:

    def __getattr__(name):
        """Import on first use, so that serving a saved transform needs no PySpark."""
        if name not in __all__:
            raise AttributeError(f"module 'sparkflow' has no attribute {name!r}")
        if name in ("features", "initializers", "ml", "optim", "testing"):
            return importlib.import_module(f"sparkflow.{name}")
        found = globals()[name] = getattr(importlib.import_module("sparkflow.public"), name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "CheckError",
    "Checkpoint",
    "CheckpointManager",
    "Distinct",
    "FunctionError",
    "HashTable",
    "Mergeable",
    "Moments",
    "MutableDenseHashTable",
    "MutableHashTable",
    "NotInitializedError",
    "Profile",
    "Quantiles",
    "Sample",
    "Session",
    "ShardedTable",
    "SparkflowError",
    "SparkflowWarning",
    "StateLostError",
    "TopK",
    "Variable",
    "Vocabulary",
    "aggregate",
    "analyze",
    "append_shape",
    "cache_blocks",
    "cached",
    "features",
    "gather",
    "initializers",
    "load",
    "map_blocks",
    "map_groups",
    "map_rows",
    "ml",
    "optim",
    "print_schema",
    "profile",
    "read_delta",
    "read_parquet",
    "reduce",
    "reduce_blocks",
    "reduce_rows",
    "testing",
    "udf",
    "write",
]
