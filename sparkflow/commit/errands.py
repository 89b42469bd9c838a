"""Errands: what `Cluster.fetch` asks the executors for, in as many rounds as that takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Set
from typing import NamedTuple

ROUNDS = 4


class Answers(NamedTuple):
    """The executors that answered in one round, and how many have to answer in all the rounds."""

    executors: Collection[str] = ()
    awaited: int | None = None  # None if this round cannot tell


class Errand(ABC):
    """One thread's request for something that executors hold. It keeps what each round brings.

    Its methods get `met`, the executors that have answered so far.
    """

    @abstractmethod
    def ask(self, attempt: int, met: Set[str]) -> Answers:
        """Make one round. The first has the number 0."""

    def is_done(self, met: Set[str]) -> bool:
        """Whether the executors that are still to answer have nothing that it wants."""
        return False

    def gives_up(self, attempt: int, seconds: float, met: Set[str]) -> bool:
        """Whether to leave out a round, and all later ones, so long after the first began."""
        return attempt >= ROUNDS
