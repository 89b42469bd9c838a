"""Deleting the cache folders of executors that are dead, and never those of a live one.

Spark leaves them behind when it is killed, and with the external shuffle service.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path


def _namespace() -> str:
    """Where a process id means something: containers may share a disk, but not their ids."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            os.readlink("/proc/self/ns/pid"),
        ]
    return " ".join(parts)


def _parent_and_name(pid: int) -> tuple[int, str]:
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(")")
        return int(rest.split()[1]), name
    except FileNotFoundError:  # macOS
        listed = subprocess.check_output(["ps", "-o", "ppid=,comm=", "-p", str(pid)], text=True)
        parent, name = listed.split(maxsplit=1)
        return int(parent), os.path.basename(name.strip())


def executor_pid() -> int | None:
    """In a worker: the JVM that started it, if that can be found."""
    pid = os.getppid()
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        while pid > 1:
            parent, name = _parent_and_name(pid)
            if name == "java":
                return pid
            pid = parent
    return None


def mark(top: Path, pid: int | None) -> None:
    """Say which process a cache folder lasts as long as. Without one it is never swept."""
    if pid is not None:
        (top / "owner").write_text(signature(pid))


def signature(pid: int) -> str:
    """What tells a process from those of other machines."""
    return f"{pid}\n{_namespace()}\n"


def has_ended(signed: str) -> bool:
    """Whether the process with this signature is known to be dead."""
    try:
        pid, namespace, _ = signed.split("\n")
        if namespace == _namespace():
            os.kill(int(pid), 0)  # sends no signal
    except ProcessLookupError:
        return True
    except (OSError, ValueError, OverflowError):
        pass  # in doubt, its files stay
    return False


def _is_dead(top: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return top.stat().st_uid == os.getuid() and has_ended((top / "owner").read_text())
    return False


def sweep_neighbours(top: Path) -> None:
    """Delete the dead among the cache folders that lie as `top` does, beside it."""
    root, pattern = top.parent, Path(top.name)
    for _ in range(3):  # standalone workers nest spark-*/executor-*/blockmgr-*
        kind = root.name.partition("-")[0]
        if kind not in ("blockmgr", "executor", "spark", "sparkflow") or kind == root.name:
            break
        root, pattern = root.parent, f"{kind}-*" / pattern
    with contextlib.suppress(OSError):
        for other in root.glob(str(pattern)):
            if other != top and not other.is_symlink() and _is_dead(other):
                shutil.rmtree(other, ignore_errors=True)
                with contextlib.suppress(OSError):
                    other.parent.rmdir()  # only if nothing else is in it
