"""Which of the pieces that are there go into an update's commit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sparkflow.commit.updating.inputs import Input, Pieces
from sparkflow.errors import BadValueError, DamagedError
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.files.stores.locating import Location
from sparkflow.verbs.updating.arguments import Choices
from sparkflow.verbs.updating.damage import Fault


def is_comparable(piece: SavedPiece, source: Input) -> bool:
    """Whether an input can tell if it has a piece's."""
    return piece.recipe.form.items() >= source.identity.items()


@dataclass(frozen=True)
class Chooser:
    """It raises where the user's `choices` say so. The `faults` are by the piece's id."""

    place: Location
    source: Input
    recipe: Recipe
    choices: Choices
    faults: Mapping[str, Fault]

    def is_outdated(self, piece: SavedPiece) -> bool:
        """Whether it was made in another way, and is to be done again for that."""
        return self.choices.changed == "redo" and piece.recipe.id != self.recipe.id

    def of_committed(self, committed: Pieces, compacted: Pieces = ()) -> list[SavedPiece]:
        """Those of an output's pieces that stay. The `compacted` ones stay or go together."""
        again = {p.id for p in committed if self.is_outdated(p) or p.failure or p.id in self.faults}
        staying, mixed = self._staying(committed, again), {piece.id for piece in compacted}
        if mixed <= {piece.id for piece in staying}:
            return staying
        if self.choices.changed == "redo":
            staying = self._staying(committed, again | mixed)
            if mixed.isdisjoint(piece.id for piece in staying):
                return staying
        remedy = "gone='drop'" if self.choices.changed == "redo" else "changed='redo'"
        raise BadValueError(
            f"this update has to take rows out of {self.place}, because their input is gone, their "
            "calls failed or their work is damaged, but a compaction has mixed them with other "
            f"rows; pass {remedy} to make all the compacted rows again"
        )

    def _staying(self, committed: Pieces, again: set[str]) -> list[SavedPiece]:
        """The pieces with the ids `again` are done again, where their input allows."""
        sound = [piece for piece in committed if piece.id not in again]
        known = [piece for piece in committed if piece.id in again and self._is_known(piece)]
        if self.choices.gone != "keep":
            unfit = self.source.unfit([], sound + known)
            if unfit:
                self._allow_gone(sound + known, overlapping=False)
            return [piece for piece in sound if piece.id not in unfit]
        # A piece that has to stay also takes its equal rows from those that could be done again.
        while unfit := self.source.unfit(sound, known):
            sound += [piece for piece in known if piece.id in unfit]
            known = [piece for piece in known if piece.id not in unfit]
        possible = {piece.id for piece in known}
        kept = [piece for piece in committed if piece.id not in possible]
        for piece in kept:
            self._require_sound(piece)
        return kept

    def of_saved(self, counted: Pieces, saved: Pieces) -> list[SavedPiece]:
        """Those of the pieces that no commit lists which count beside some others.

        One whose input has gone never counts, since `check` may have refused just that input.
        """
        usable = (p for p in saved if not (self.is_outdated(p) or p.id in self.faults))
        candidates = sorted(usable, key=lambda piece: (-piece.rows, piece.id))
        if unfit := self.source.unfit(counted, candidates):
            self._allow_gone([piece for piece in candidates if piece.id in unfit], overlapping=True)
        return [piece for piece in candidates if piece.id not in unfit]

    def _is_known(self, piece: SavedPiece) -> bool:
        fault = self.faults.get(piece.id)
        return is_comparable(piece, self.source) and not (fault and fault.hides_input)

    def _allow_gone(self, pieces: Pieces, *, overlapping: bool) -> None:
        if self.choices.gone != "raise":
            return
        if (what := self.source.gone(pieces, overlapping=overlapping)) is not None:
            keep = "" if overlapping else ", or gone='keep' to keep them"
            raise BadValueError(
                f"{self.place} has work on input that is gone: {what}. Pass gone='drop' to leave "
                f"out those rows and their share of the state{keep}"
            )

    def _require_sound(self, piece: SavedPiece) -> None:
        """Raise unless a piece can stay as it is, which it has to if its input may have gone."""
        if (fault := self.faults.get(piece.id)) is not None:
            raise DamagedError(
                f"{fault.what}, and its rows cannot be done again, because their input may have "
                "gone; put the file back, or pass gone='drop' to keep only today's input"
            )
        if self.is_outdated(piece):
            raise BadValueError(
                f"changed='redo' cannot do all of {self.place} again, because some of its input is "
                "gone or is known in another way, and gone='keep' forbids losing those rows; pass "
                "changed='keep' or gone='drop', or write to another folder"
            )
