"""The names of the files that an output may hold. None of them can lead out of it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

HIDDEN = "_sparkflow"
TABLE_VERSIONS = f"{HIDDEN}/_delta"  # the manifests of an output that is a Delta table
PIECES = "_pieces"  # in the hidden folder
SUCCESS = "_SUCCESS"
RUN = re.compile(r"[0-9a-f]{16}")
RECORD, HASHES, CHANGES = ".record", ".hashes", ".changes"  # the files of a saved piece

_BAD = r"/\0\ud800-\udfff"  # in a name
_HIVE = rf"[^{_BAD}=]+=[^{_BAD}]*"
_ENDINGS = (".parquet", ".parq", ".pq")
_MARKER = (
    r"_SUCCESS|_metadata|_common_metadata|_(?:started|committed)_\w+|\.DS_Store"
    rf"|\.[^{_BAD}]+\.crc|[^{_BAD}]+_\$folder\$"
)
_FOLDER = re.compile(rf"{_HIVE}(?:/{_HIVE})*")
_VISIBLE = re.compile(rf"[^{_BAD}_.][^{_BAD}]*")
_MARKER_PATH = re.compile(rf"(?:{_HIVE}/)*(?:{_MARKER})")
_OWN = re.compile(r"part-[0-9]+-[0-9]+-[0-9]+-([0-9a-f]{16})-[0-9a-f]{12}\.parquet")
_NUMBERED = re.compile(r"(?:part|piece)-([0-9]{1,18})-")


def is_folder(path: str) -> bool:
    """Whether a path is made of Hive folders."""
    return bool(_FOLDER.fullmatch(path))


def is_data(path: str) -> bool:
    """Whether a path is that of a Parquet file which readers see."""
    folder, inside, name = path.rpartition("/")
    is_parquet = name.endswith(_ENDINGS) and bool(_VISIBLE.fullmatch(name))
    return is_parquet and (not inside or is_folder(folder))


def is_marker(path: str) -> bool:
    """Whether a path is that of a file without rows, which programs leave beside Parquet files."""
    return bool(_MARKER_PATH.fullmatch(path))


def data_name(number: int, task: int, serial: int, run: str, attempt: str) -> str:
    """What a data file is called. `number` is that of the commit that its run expects to make."""
    return f"part-{number:08}-{task:06}-{serial:05}-{run}-{attempt}.parquet"


def run_of(name: str) -> str | None:
    """The run or the saved piece that wrote a data file, unless another program did."""
    match = _OWN.fullmatch(name)
    return match[1] if match else None


def piece_name(number: int, id: str, ending: str) -> str:
    """What a saved piece's file is called, if it is no data file."""
    return f"piece-{number:08}-{id}{ending}"


def number_of(name: str) -> int | None:
    """The commit that a data file or another file of a piece was written for."""
    match = _NUMBERED.match(name)
    return int(match[1]) if match else None


def staged_name(name: str) -> str:
    """What a data file is called until it is committed. No reader's pattern takes it for data."""
    return name.removesuffix(".parquet") + ".staged"


def digest(paths: Iterable[str]) -> str:
    """What tells one set of files from another."""
    joined = "".join(f"{path}\0" for path in sorted(paths))
    return hashlib.sha256(joined.encode()).hexdigest()[:16]


def folders_of(paths: Iterable[str]) -> list[str]:
    """The folders above some files, each after those that hold it."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return sorted(found)
