"""Plain Python and NumPy functions over Spark DataFrames, with state that is counted once.

The names in `__all__` are the public API. Everything in the submodules is internal.
"""

from sparkflow import optim, testing
from sparkflow.checkpoint import Checkpoint, CheckpointManager, load
from sparkflow.errors import (
    FunctionError,
    NotInitializedError,
    SparkflowError,
    SparkflowWarning,
    StateLostError,
)
from sparkflow.resources.cached import cached
from sparkflow.resources.dense import MutableDenseHashTable
from sparkflow.resources.mergeable import Mergeable
from sparkflow.resources.mutable import MutableHashTable
from sparkflow.resources.static import HashTable
from sparkflow.resources.variable import Variable
from sparkflow.resources.vocabulary import Vocabulary
from sparkflow.session import Session
from sparkflow.verbs.fold import aggregate, cache_blocks, reduce_blocks, reduce_rows
from sparkflow.verbs.map import map_blocks, map_rows
from sparkflow.verbs.reduce import gather, reduce
from sparkflow.verbs.shapes import analyze, append_shape, print_schema

__version__ = "0.1.0"

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "FunctionError",
    "HashTable",
    "Mergeable",
    "MutableDenseHashTable",
    "MutableHashTable",
    "NotInitializedError",
    "Session",
    "SparkflowError",
    "SparkflowWarning",
    "StateLostError",
    "Variable",
    "Vocabulary",
    "aggregate",
    "analyze",
    "append_shape",
    "cache_blocks",
    "cached",
    "gather",
    "load",
    "map_blocks",
    "map_rows",
    "optim",
    "print_schema",
    "reduce",
    "reduce_blocks",
    "reduce_rows",
    "testing",
]
