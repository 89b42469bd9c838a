"""Whether a second declaration of a name means the resource that has it."""

from __future__ import annotations

from sparkflow.errors import BadValueError
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.protocols import Aspect
from sparkflow.tasks.functions.fingerprint import behaviour


def require_same(held: DriverCopy, declared: DriverCopy) -> None:
    """Raise unless kind, types, shape, rule and scope agree, and a static table's contents."""
    remedy = f"use another name, or session.drop({held.spec.name!r}) first"
    have, want = held.spec.describe(), declared.spec.describe()
    for aspect in have:
        if _comparable(have[aspect]) != _comparable(want.get(aspect)):
            raise BadValueError(
                f"{held.spec.what} exists with {aspect} {_shown(have[aspect])}, and is now "
                f"declared with {_shown(want.get(aspect))}; {remedy}"
            )
    if not held.spec.mutable and not held.value.has_contents_of(declared.value):
        raise BadValueError(f"{held.spec.what} exists with other contents; {remedy}")


def _shown(item: Aspect | None) -> str:
    return repr(item.argument) if isinstance(item, Combiner) else str(item)


def _comparable(item: Aspect | None) -> Aspect | None:
    """A function that a notebook defined again is the same rule if it does the same."""
    if isinstance(item, Combiner) and hasattr(item.argument, "__code__"):
        return behaviour(item.argument)
    return item
