"""What is known of a frame that a verb returned, such as its origin or its cached blocks.

A frame has one record, which lasts exactly as long as that very object. A frame that is derived
from it has none. No fact may refer to its own frame, since that would keep both for ever.
"""

from __future__ import annotations

import weakref
from typing import TypeVar

AnyFrame = TypeVar("AnyFrame")
Fact = TypeVar("Fact")

# By id, because a pandas frame does not hash, and passes its attributes on to derived frames.
_records: dict[int, list[object]] = {}


def remember(frame: AnyFrame, fact: object) -> AnyFrame:
    """Add a fact to a frame's record, and give the frame."""
    if id(frame) not in _records:
        weakref.finalize(frame, _records.pop, id(frame), None).atexit = False
    _records.setdefault(id(frame), []).append(fact)
    return frame


def recall(frame: object, kind: type[Fact]) -> Fact | None:
    """The latest fact of a class in a frame's record."""
    facts = reversed(_records.get(id(frame), ()))
    return next((fact for fact in facts if isinstance(fact, kind)), None)
