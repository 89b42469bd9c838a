"""Saved pieces that stand in for those of an update, and that remember the ids of their rows."""

import types
import uuid

from sparkflow.commit.updating.inputs import Done
from sparkflow.files.outputs.pieces import Recipe, SavedPiece


def cover():
    return types.SimpleNamespace(sources=[], ids=[])


def saved(covered):
    ids, sources = covered.ids, tuple(covered.sources)
    recipe = Recipe({}, {"ids": " ".join(map(str, ids))})
    return SavedPiece(
        1, uuid.uuid4().hex[:16], recipe, len(ids), 0, None, (), (), sources, None, None
    )


def ids_of(pieces):
    return sorted(int(n) for piece in pieces for n in piece.recipe.code["ids"].split())


def one_piece(rows, site):
    """The work of a task."""
    covered = cover()
    for batch in rows.batches():
        covered.ids += batch.column(0).to_pylist()
        rows.note(batch.num_rows, covered)
    rows.end(covered)
    return Done([saved(covered)], True)
