"""What an update needs of its input, which is known either by its files or by its rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sparkflow.commit.receipts import Receipt
from sparkflow.files.manifest import Fields
from sparkflow.files.outputs.pieces import SavedPiece
from sparkflow.tasks.functions.site import Batches, TaskSite

KNOWN = "how the input is known"  # a part of every identity

Pieces = Sequence[SavedPiece]


class Coverage(Protocol):
    """What a piece that is being written says of its input."""

    sources: list[Fields]  # the parts of files, which become `SavedPiece.sources`

    def add_hashes(self, hashes: memoryview) -> None:
        """Store the hashes of some rows."""


class TaskInput(Protocol):
    """The rows of one task, and where each came from."""

    def batches(self) -> Batches:
        """The rows. It is called once."""

    def note(self, rows: int, piece: Coverage | None) -> None:
        """The next of the rows that were read belong to this piece, or to none."""

    def end(self, piece: Coverage) -> None:
        """Every row was noted. This piece takes whatever input is left that gave no rows."""


@dataclass(frozen=True)
class Done:
    """The pieces of a task or a job. Unless they are `exact`, they have to be compared again."""

    pieces: list[SavedPiece]
    exact: bool
    receipts: list[Receipt] = field(default_factory=list)  # only for `Cluster.note`

    @classmethod
    def of(cls, tasks: Sequence[Done], *, exact: bool = True) -> Done:
        """That of a job. It is not `exact` if its tasks may have read the wrong rows."""
        return cls(
            [piece for task in tasks for piece in task.pieces],
            exact and all(task.exact for task in tasks),
            [receipt for task in tasks for receipt in task.receipts],
        )


Work = Callable[[TaskInput, TaskSite], Done]  # it is pickled to the tasks


@dataclass(frozen=True)
class Remainder:
    """The input that some pieces leave to do."""

    done_rows: int  # of today's input, which those pieces cover
    rows: int | None  # if that is known before they are read
    run: Callable[[Work], Done] | None  # one job over all of it; None if there is nothing to do


class Input(ABC):
    """Today's input, to compare with pieces that were made of an input with the same `identity`."""

    identity: dict[str, str]  # by the name that a message gives it; the text is stored and shown

    @abstractmethod
    def unfit(self, counted: Pieces, candidates: Pieces) -> set[str]:
        """The ids of the candidates that cannot count beside some pieces.

        They are taken in order. One counts if all of its input is there, and neither the `counted`
        pieces nor the candidates that count before it have any of that. The `counted` ones may
        have input that has gone.
        """

    @abstractmethod
    def gone(self, pieces: Pieces, *, overlapping: bool) -> str | None:
        """What input of these pieces is no longer there, if any, in words such as "3 rows".

        If they may be `overlapping`, two of them with equal rows do not show that there were two.
        """

    @abstractmethod
    def remainder(self, counted: Pieces) -> Remainder:
        """What is left to do beside some pieces, no two of which overlap."""

    def close(self) -> None:  # noqa: B027
        """Free what it holds in the cluster."""
