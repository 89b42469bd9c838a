"""With `gone="keep"`, no choice among an output's pieces loses a row, for any few equal rows."""

import itertools
from collections import Counter

import pytest

from sparkflow.errors import BadValueError
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.verbs.updating.arguments import Choices
from sparkflow.verbs.updating.choice import Chooser

OLD, NEW = Recipe({}, {"code": "old"}), Recipe({}, {"code": "new"})
ROWS = ["a", "b", "aa", "ab"]
KINDS = {"sound": (NEW, None), "failed": (NEW, "KeyError"), "outdated": (OLD, None)}


class Letters:
    """An input whose rows are letters. A piece's id ends with its own."""

    def __init__(self, rows):
        self.identity, self._has = {}, Counter(rows)

    def unfit(self, counted, candidates):
        left, unfit = self._has - held(counted), set()
        for piece in candidates:
            if held([piece]) <= left:
                left -= held([piece])
            else:
                unfit.add(piece.id)
        return unfit


def held(pieces):
    return Counter(row for piece in pieces for row in piece.id[1:])


@pytest.mark.parametrize("today", ["", "a", "ab", "aa", "aab"])
def test_what_is_kept_and_what_is_done_again_have_every_published_row(today):
    chooser, outcomes = (
        Chooser("out", Letters(today), NEW, Choices("", "redo", "keep", False), {}),
        set(),
    )
    for output in itertools.product(itertools.product(ROWS, KINDS.values()), repeat=3):
        pieces = [
            SavedPiece(1, f"{n}{rows}", recipe, len(rows), 0, failure, (), (), (), 0, None)
            for n, (rows, (recipe, failure)) in enumerate(output)
        ]
        try:
            kept = chooser.of_committed(pieces)
        except BadValueError:
            outdated = held(piece for piece in pieces if piece.recipe is OLD)
            assert outdated.keys() & (held(pieces) - Counter(today)).keys()
            outcomes.add("raised")
        else:
            assert held(kept) | Counter(today) == held(pieces) | Counter(today), output
            assert all(piece.recipe is NEW for piece in kept)
            outcomes.add("chose")
    assert outcomes == {"raised", "chose"}
