"""The releases of PySpark on which the private calls are tested, and the error for any other.

No release is refused for its number. A call that turns out to be missing or different is.
"""

from __future__ import annotations

import contextlib
import re

import pyspark

from sparkflow.errors import BadValueError

TESTED = "3.5.0 and 4.3.0, and as a Spark Connect client 4.0.0 and 4.3.0"

# Python raises these very classes for a member that is missing or takes other arguments. The
# errors of sparkflow and of PySpark's own checks are subclasses, which mean something else.
_IN_PYTHON = AttributeError, ImportError, KeyError, ModuleNotFoundError, TypeError
_IN_THE_JVM = {
    "Py4JError": r"^.*does not exist.*",
    "Py4JJavaError": r"(?<=^: )java\.lang\.NoSuchFieldException.*",
}


def differs(how: str) -> BadValueError:
    """The error for a private call that this release lacks, or on which it acts otherwise."""
    return BadValueError(
        f"sparkflow relies on a private part of Spark that is missing or different in PySpark "
        f"{pyspark.__version__} ({how}). It is tested with PySpark {TESTED}; install one of those, "
        "or upgrade sparkflow"
    )


def _difference(error: BaseException) -> str | None:
    """What an error says about a member that is missing. None if it has another cause."""
    kind = type(error).__name__  # a Spark Connect client may have no Py4J to import
    if isinstance(error, AttributeError) and error.name and error.obj is None:
        return None  # a stopped application has None in place of its JVM objects
    if type(error) in _IN_PYTHON or kind == "PySparkAttributeError":
        return f"{kind}: {error}"
    found = re.search(_IN_THE_JVM[kind], str(error), re.MULTILINE) if kind in _IN_THE_JVM else None
    return found[0] if found else None


class _Checked(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and (how := _difference(error)):
            raise differs(how) from error


# Raises `differs` where the code inside meets a missing member. It decorates a function, and a
# generator uses it in a `with`.
checked = _Checked()
