"""Savings on what PySpark does around every task. They apply only inside a Python worker.

`spark.sparkflow.tuneWorkers=false` turns them off.
"""

from __future__ import annotations

import contextlib
import gc
import os
import socket
import sys
import weakref
import zipimport

_LOOPBACK = "127.0.0.1", "::1"
_NEW_MODULES = 50
_frozen_modules = 0
_connections = weakref.WeakSet[socket.socket]()  # to the JVM


def tune() -> None:
    """Called as a task starts, before the user's function and snapshots are loaded."""
    global _frozen_modules
    # Not `gc.get_freeze_count()`, which walks every frozen object.
    if len(sys.modules) > _frozen_modules + _NEW_MODULES:
        # The worker collects garbage after each task, which walks every imported library.
        gc.unfreeze()
        gc.collect()
        if not _frozen_modules:
            _send_at_once()
        gc.freeze()
        _frozen_modules = len(sys.modules)
    _acknowledge()
    # Each task has every zip on the path read again, once for each package imported from it.
    # Spark's own zips never change, and neither does the one that sparkflow was shipped in.
    own = set(os.environ.get("PYTHONPATH", "").split(os.pathsep))
    own.add(getattr(__spec__.loader, "archive", ""))
    for finder in list(sys.path_importer_cache.values()):
        if isinstance(finder, zipimport.zipimporter) and finder.archive in own:
            finder.invalidate_caches = _keep_cache  # type: ignore[method-assign]


def _keep_cache() -> None:
    pass


def _send_at_once() -> None:
    """Small writes to the JVM otherwise wait about 40 ms for the last one to be acknowledged."""
    for item in gc.get_objects():
        if type(item) is socket.socket and item.fileno() >= 0 and _is_to_jvm(item):
            item.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _connections.add(item)


def _acknowledge() -> None:
    """The JVM holds back a small input in the same way, until its task's code is acknowledged."""
    if sys.platform == "linux":
        for connection in _connections:
            with contextlib.suppress(OSError):  # it was closed
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _is_to_jvm(connection: socket.socket) -> bool:
    if connection.family not in (socket.AF_INET, socket.AF_INET6):
        return False
    try:
        return connection.type == socket.SOCK_STREAM and connection.getpeername()[0] in _LOOPBACK
    except OSError:
        return False
