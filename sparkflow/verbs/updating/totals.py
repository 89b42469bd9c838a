"""The state of an update's commit: the stored one with the new pieces, or else all merged anew."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.pieces import Changes, Layouts
from sparkflow.commit.updating.changes import decoded
from sparkflow.commit.writing.changes import ByPhase, Stored, merged
from sparkflow.commit.writing.task import PROFILE
from sparkflow.errors import DamagedError
from sparkflow.files.manifest import blaming
from sparkflow.files.outputs import names
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.outputs.pieces import Ledger, SavedPiece
from sparkflow.files.outputs.runs import Staging
from sparkflow.profiles import outputs
from sparkflow.profiles.gathering import Plan
from sparkflow.profiles.outputs import ProfileLayout
from sparkflow.profiles.summaries import Summaries
from sparkflow.resources.checkpoint import entries
from sparkflow.resources.checkpoint.outputs import StoredState
from sparkflow.verbs.writing.state import State, Values

_log = logging.getLogger("sparkflow")


@dataclass(frozen=True)
class _Saved(Stored):
    def _parsed(self, data: pa.Buffer, layouts: Layouts) -> ByPhase:
        with blaming(self.place):
            return decoded(data, layouts)


@dataclass(frozen=True)
class Totals:
    """Some values, and the changes that make them a ledger's state."""

    before: Values
    changes: list[Changes]
    is_stored: bool  # whether the last commit gave those values
    added_profile: Summaries | None
    whole_profile: Summaries | None


def layouts_of(state: State, plan: Plan | None) -> Layouts:
    """By keyword, how the changes to each resource are stored in a piece."""
    own = {key: entries.storing_layout(each.spec) for key, each in state.resources.items()}
    return own | ({PROFILE: ProfileLayout()} if plan else {})


def totals(
    state: State, plan: Plan | None, base: Commit, ledger: Ledger, cluster: Cluster, run: Staging
) -> Totals:
    """Those of a ledger."""

    def merge(pieces: Iterable[SavedPiece]) -> tuple[list[Changes], Summaries | None]:
        files = [
            _Saved(run.pieces / p.name(names.CHANGES), *p.changes) for p in pieces if p.changes
        ]
        found = merged(files, layouts_of(state, plan), cluster, run)
        parts = [own.pop(PROFILE) for own in found.values() if plan and PROFILE in own]
        ids = {keyword: resource.spec.id for keyword, resource in state.resources.items()}
        changes = [{ids[key]: part for key, part in found[n].items()} for n in sorted(found)]
        return changes, functools.reduce(Summaries.merged, parts) if parts else None

    new = [piece for piece in ledger.pieces if piece.number > base.number]
    if (stored := _stored(state, base, ledger)) is None or (plan and not stored[1]):
        changes, whole = merge(ledger.pieces)
        added = merge(new)[1] if plan and len(new) < len(ledger.pieces) else whole
        return Totals(state.starts(), changes, False, added, whole)
    (values, kept), (changes, added) = stored, merge(new)
    return Totals(values, changes, True, added, kept.merged(added) if kept and added else kept)


def _stored(state: State, base: Commit, ledger: Ledger) -> tuple[Values, Summaries | None] | None:
    """The state and the profile of a commit, if nothing has to be taken out of them."""
    old, staying = base.ledger, {piece.id for piece in ledger.pieces}
    if old is None or old.recipe.id != ledger.recipe.id:  # which has the starting values
        return None
    if any(piece.changes and piece.id not in staying for piece in old.pieces):
        return None
    rounds = any(each.spec.layout.rounds_totals() for each in state.resources.values())
    if rounds and any(piece.changes and piece.number > base.number for piece in ledger.pieces):
        return None  # a stored float32 sum has lost digits that one clean run keeps
    try:
        if ledger == old:  # so no commit would store the state anew
            state.require_intact(base)
        return state.stored(base), outputs.stored(StoredState(state.place, base))
    except DamagedError as error:
        _log.warning("merging the state again from its pieces: %s", error)
        return None
