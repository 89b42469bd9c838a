"""Which Numba the `fast` extra can use, and when to use its compiled kernels."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import warnings
from types import ModuleType

from sparkflow.errors import SparkflowWarning

# Loading them takes about as long as they save on this many keys, so a small job never does.
_WORTH_IT = 40_000_000
# The first and the last release of Numba that are tested, as in pyproject.toml.
_OLDEST, _NEWEST = (0, 60), (0, 68)

_keys = 0
_kernels: ModuleType | None = None
_settled = False


def import_numba() -> None:
    """Raise `ImportError` unless this process has a Numba whose insides sparkflow knows.

    Code that is built on other insides might compile, and then compute something else.
    """
    version = importlib.import_module("numba").__version__
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST:
        tested = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise ImportError(f"Numba {version} is installed, and sparkflow is tested with {tested}")


def kernels(keys: int) -> ModuleType | None:
    """The kernels for a batch of this many keys, or None to use NumPy.

    `SPARKFLOW_FAST=0` in the environment means never, and `1` from the first batch.
    """
    global _keys, _kernels, _settled
    if not _settled:
        _keys += keys
        choice = os.environ.get("SPARKFLOW_FAST")
        if choice in ("0", "1") or _keys >= _WORTH_IT:
            _settled = True
            if choice != "0" and sys.byteorder == "little" and importlib.util.find_spec("numba"):
                _kernels = _load()
    return _kernels


def _load() -> ModuleType | None:
    try:
        import_numba()
        return importlib.import_module("sparkflow.arrays.keys.kernels")
    except Exception as error:  # a Numba that is untested, or does not suit this NumPy
        warnings.warn(f"tables go on without Numba: {error}", SparkflowWarning, stacklevel=1)
        return None
