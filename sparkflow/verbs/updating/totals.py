"""The state of an update's commit: the stored one with the new pieces, or else all merged anew."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import pyarrow as pa

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.pieces import Changes, Layouts
from sparkflow.commit.updating.changes import decoded
from sparkflow.commit.writing.changes import ByPhase, Stored, merged
from sparkflow.errors import DamagedError
from sparkflow.files.manifest import blaming
from sparkflow.files.outputs import names
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.outputs.pieces import Ledger
from sparkflow.files.outputs.runs import Staging
from sparkflow.resources.checkpoint import entries
from sparkflow.verbs.writing.state import State, Values

_log = logging.getLogger("sparkflow")


@dataclass(frozen=True)
class _Saved(Stored):
    def _parsed(self, data: pa.Buffer, layouts: Layouts) -> ByPhase:
        with blaming(self.place):
            return decoded(data, layouts)


def layouts_of(state: State) -> Layouts:
    """By keyword, how the changes to each resource are stored in a piece."""
    return {key: entries.storing_layout(each.spec) for key, each in state.resources.items()}


def totals(
    state: State, base: Commit, ledger: Ledger, cluster: Cluster, staging: Staging
) -> tuple[Values, list[Changes], bool]:
    """Some values, the changes that make them a ledger's state, and whether `base` gave them."""
    stored = _stored(state, base, ledger)
    files = [
        _Saved(staging.pieces / piece.name(names.CHANGES), *piece.changes)
        for piece in ledger.pieces
        if piece.changes and (stored is None or piece.number > base.number)
    ]
    found = merged(files, layouts_of(state), cluster, staging)
    ids = {keyword: resource.spec.id for keyword, resource in state.resources.items()}
    changes = [{ids[key]: part for key, part in found[n].items()} for n in sorted(found)]
    return state.starts() if stored is None else stored, changes, stored is not None


def _stored(state: State, base: Commit, ledger: Ledger) -> Values | None:
    """The state of a commit, if nothing has to be taken out of it."""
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
        return state.stored(base)
    except DamagedError as error:
        _log.warning("merging the state again from its pieces: %s", error)
        return None
