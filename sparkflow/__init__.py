"""Plain Python and NumPy functions over Spark DataFrames, with state that is counted once.

The names in `__all__` are the public API. Everything in the submodules is internal.
"""

from sparkflow.errors import (
    FunctionError,
    NotInitializedError,
    SparkflowError,
    SparkflowWarning,
    StateLostError,
)
from sparkflow.resources.mutable import MutableHashTable
from sparkflow.resources.static import HashTable
from sparkflow.resources.variable import Variable
from sparkflow.session import Session
from sparkflow.verbs.map import map_blocks, map_rows
from sparkflow.verbs.reduce import reduce

__version__ = "0.1.0"

__all__ = [
    "FunctionError",
    "HashTable",
    "MutableHashTable",
    "NotInitializedError",
    "Session",
    "SparkflowError",
    "SparkflowWarning",
    "StateLostError",
    "Variable",
    "map_blocks",
    "map_rows",
    "reduce",
]
