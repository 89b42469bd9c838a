"""The work that an update finds in its output: the last commit's pieces, and those saved since."""

from __future__ import annotations

import logging
from collections.abc import Callable

from sparkflow.commit.cluster import Cluster
from sparkflow.commit.updating.inputs import Pieces
from sparkflow.errors import BadValueError, DamagedError
from sparkflow.files.outputs import names, records
from sparkflow.files.outputs.output import Output
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.verbs.updating import damage

_log = logging.getLogger("sparkflow")
_NAMED = 10  # damaged files, at most


class Found:
    """It reads the records of the saved pieces. `check` then looks at their files."""

    def __init__(self, output: Output, cluster: Cluster) -> None:
        self._folders, self._cluster = output.folders, cluster
        self._seen, self.drift = output.seen, output.seen.drift
        self.base, self._sizes = self._seen.commit, self._seen.data
        self.committed = self.base.ledger.pieces if self.base.ledger else ()
        self._records: set[str] = set()  # that were read
        self.saved = self._read()
        self.pieces = [*self.committed, *self.saved]
        self.ids = {piece.id for piece in self.pieces}
        self.faults: dict[str, damage.Fault] = {}

    def _read(self) -> list[SavedPiece]:
        """The pieces in the records that are new. One in which every call failed is no work."""
        folder = self._folders[0].pieces
        new = records.among(set(folder.names()) - self._records, self.base.following)
        self._records.update(new)
        found = list(records.read(folder, new))
        _name([str(each) for each in found if isinstance(each, DamagedError)])
        return [each for each in found if isinstance(each, SavedPiece) and not each.failure]

    @property
    def recipes(self) -> list[Recipe]:
        """How the work was made. The last commit has accepted all of its own pieces."""
        accepted = [self.base.ledger.recipe] if self.base.ledger else []
        return accepted + [piece.recipe for piece in self.saved]

    def _listed(self) -> list[dict[str, int]]:
        contents = self.base.contents
        datasets = [contents.data, contents.quarantine] if contents else [None, None]
        return [{f.path: f.bytes for f in each.files} if each else {} for each in datasets]

    @property
    def is_tidy(self) -> bool:
        """Whether the folders hold just what the last commit lists, with no work beside it."""
        is_listed = self._sizes == self._listed()[: len(self._sizes)]
        return is_listed and not (self._records or self.drift.has_moved)

    def require_own(self) -> None:
        """Raise if the folders have rows that no update made, which the commit would delete."""
        if self.drift.change is not None:
            raise BadValueError(
                f"the Delta table {self._folders[0].place} is not as its updates left it, because "
                f"{self.drift.change}; pass changed='redo' to undo that, or give another path"
            )
        listed = self._listed() if self.base.ledger else [{}, {}]
        for folder, sizes, own in zip(self._folders, self._sizes, listed, strict=False):
            if others := sizes.keys() - own.keys():
                raise BadValueError(
                    f"{folder.place} has {min(others)!r}, which this output's updates did not "
                    "write, so its input is not known; pass changed='redo' to replace it, move it "
                    "away, or give another path"
                )

    def check(self, is_outdated: Callable[[SavedPiece], bool]) -> None:
        """Find the `faults` of the pieces whose files are needed, and name them."""
        self._check([p for p in self.pieces if p.number <= self.base.number or not is_outdated(p)])

    def _check(self, pieces: Pieces) -> None:
        new = damage.faults(pieces, self._seen, self._folders, self._cluster)
        _name([fault.what for fault in new.values()])
        self.faults.update(new)

    @property
    def compacted(self) -> list[SavedPiece]:
        """The pieces whose rows another program has mixed in new files of a Delta table."""
        merged = self.drift.merged
        return [p for p in self.committed if any(file.name in merged for file in p.files)]

    def others(self, known: Pieces, recipe: Recipe) -> list[SavedPiece]:
        """The pieces of one recipe that were saved since the last look, besides some known ones."""
        self._records.update(piece.name(names.RECORD) for piece in known)
        self._check(new := [piece for piece in self._read() if piece.recipe.id == recipe.id])
        return new


def _name(faults: list[str]) -> None:
    for fault in faults[:_NAMED]:
        _log.warning("%s, so that work does not count as done", fault)
    if len(faults) > _NAMED:
        _log.warning("%d more pieces are damaged", len(faults) - _NAMED)
