"""Machine code for a program: compiled once on each executor, and loaded once in each process."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys import fast
from sparkflow.errors import BadValueError, CacheError, LimitError
from sparkflow.files.cache import shared
from sparkflow.files.cache.folder import Folder
from sparkflow.state import context
from sparkflow.state.copies.driver import worker_device
from sparkflow.tasks.compiled.parts import MachineCode, Program
from sparkflow.tasks.functions import loaded

_KEPT = 64

on_driver: collections.Counter[str] = collections.Counter()  # the figures of this process
_lock = threading.Lock()
_kernels: collections.OrderedDict[str, Kernel] = collections.OrderedDict()


class Kernel(NamedTuple):
    """`run` takes a program's words, and calls the function on the batch that they describe."""

    run: Callable[[Array], None]
    used: frozenset[int]


def count(**figures: int) -> None:
    """Add to what `Session.stats` shows."""
    (loaded.counts if context.on_worker() else on_driver).update(figures)


def require_numba() -> None:
    """Raise unless this process can compile."""
    try:
        fast.import_numba()
    except ImportError as error:
        where = worker_device().replace(":", " ") if context.on_worker() else "the driver"
        raise BadValueError(
            f"compile=True needs Numba, which {where} cannot use ({error}); install the extra "
            "on the driver and the executors: pip install 'sparkflow-sessions[fast]'"
        ) from None


def kernel(program: Program, what: str) -> Kernel:
    """The kernel of a program. Raises if the program cannot be compiled."""
    key = hashlib.sha256(repr(program).encode(errors="backslashreplace")).hexdigest()[:32]
    with _lock:
        if key not in _kernels:
            _kernels[key] = _load(program, key, what)
            if len(_kernels) > _KEPT:
                _kernels.popitem(last=False)
        _kernels.move_to_end(key)
        return _kernels[key]


def _load(program: Program, key: str, what: str) -> Kernel:
    require_numba()
    from sparkflow.tasks.compiled.native import unit

    @functools.cache
    def build() -> MachineCode:
        started = time.perf_counter()
        built = unit.compile_program(program, what)
        count(compilations=1, compile_microseconds=int(1e6 * (time.perf_counter() - started)))
        return built

    code = None
    if context.on_worker() and context.settings:
        folder = Folder.of_worker("compiled", context.settings)
        # Where the disk is full or encrypted, each worker keeps code of its own.
        with contextlib.suppress(CacheError, LimitError, OSError):
            code = shared.get(folder, f"{key}-{unit.VERSIONS}", build, what)[0]
    code = code or build()
    return Kernel(unit.load(code), code.used)
