"""Reaching a table through the `deltalake` package, whose errors are made sparkflow's here."""

from __future__ import annotations

import contextlib
import importlib
import pathlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkflow.errors import BadValueError, SparkflowError, StorageError
from sparkflow.files.stores.locating import Location
from sparkflow.files.stores.redaction import fail

LOG = "_delta_log"
_OLDEST = (1, 6, 6)
# In a table's path, these make the package panic, or look in another folder.
_UNFIT = re.compile(r"[][\\^|\0-\x1f\x7f]|%[0-9A-Fa-f]{2}")
_SECRET = re.compile("key|secret|token")  # in the name of an option
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\n +0: .*", re.DOTALL)  # colours, and a Rust backtrace


def deltalake() -> Any:
    """The package. It raises if that is missing or too old."""
    remedy = "run `pip install 'sparkflow-sessions[delta]'` on the driver"
    try:
        package = importlib.import_module("deltalake")
    except ImportError as error:
        raise StorageError(f"Delta Lake needs the package deltalake ({error}); {remedy}") from error
    if _release(package) < _OLDEST:
        raise StorageError(f"deltalake {package.__version__} is too old for sparkflow; {remedy}")
    return package


def _release(package: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", package.__version__)[:3]))


def is_early() -> bool:
    """Whether the package is older than 1.7, as it has to be on Python 3.10."""
    return _release(deltalake()) < (1, 7)


@dataclass(frozen=True)
class Address:
    """What the package takes to reach a table just now. Temporary credentials make it change."""

    place: Location
    uri: str
    options: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, place: Location) -> Address:
        """Raises for a place that the package cannot reach as pyarrow does."""
        real = place.real()
        if unfit := _UNFIT.search(real.path):
            raise BadValueError(
                f"deltalake cannot use the path {str(place)!r}, because it has {unfit[0]!r}; "
                "rename that folder"
            )
        uri = str(place) if place.is_remote else pathlib.Path(real.path or "/").as_uri()
        return cls(place, uri, place.store_options())

    @contextlib.contextmanager
    def asking(self, action: str) -> Iterator[None]:
        """Surrounds a call into the package. A store's answer may repeat the credentials."""
        try:
            yield
        except SparkflowError:
            raise
        except BaseException as error:
            if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
                raise
            cause = _NOISE.sub("", str(error))
            for name, value in self.options.items():
                cause = cause.replace(value, "***") if _SECRET.search(name) else cause
            message = f"cannot {action} the Delta table {self.place}: {' '.join(cause.split())}"
            fail(StorageError, message, self.place.text)
