"""The profile of an output of `sf.write`, which travels and is stored as the state is."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.stores.locating import Location
from sparkflow.profiles import stored_form
from sparkflow.profiles.summaries import Summaries
from sparkflow.resources.checkpoint.outputs import StoredState
from sparkflow.state.combiners.rule import Rule
from sparkflow.state.protocols import Capture, Description, Layout, Write


class _Merging(Rule):
    name = "profile"


@dataclass(frozen=True)
class ProfileLayout(Layout):
    """That of a resource which has only changes, each of which is the `Summaries` of some rows."""

    rule: Rule = field(default_factory=_Merging)
    what: str = "the profile"

    @property
    def writes(self) -> tuple[Write, ...]:
        return ()

    def describe(self) -> Description:
        return {}

    def thaw(self, frozen: dict[str, Any]) -> NoReturn:
        raise NotImplementedError

    def merger(self) -> _Merger:
        return _Merger()

    def capture_changes(self, changes: Summaries) -> Capture:
        return {}, {"file": Dataset.of_array(np.frombuffer(stored_form.encode(changes), np.uint8))}

    def read_changes(self, saved: Saved) -> Summaries:
        data = saved.array("file", np.dtype(np.uint8)).tobytes()
        return stored_form.decode(data, Location("", str(saved)))


class _Merger:
    def __init__(self) -> None:
        self._parts: list[Summaries] = []

    def add(self, changes: Summaries) -> None:
        self._parts = [functools.reduce(Summaries.merged, [*self._parts, changes])]

    def result(self) -> Summaries | None:
        return next(iter(self._parts), None)


def captured(summaries: Summaries) -> Capture:
    """A profile as an entry of a manifest, which has the fields that every resource has."""
    return {"kind": "Profile", "batch_id": None}, ProfileLayout().capture_changes(summaries)[1]


def stored(state: StoredState) -> Summaries | None:
    """The profile in a commit, if it has one."""
    if (saved := state.profile) is None:
        return None
    saved.require_files()
    with saved.blaming():
        return ProfileLayout().read_changes(saved)
