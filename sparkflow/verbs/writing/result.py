"""What `sf.write` gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sparkflow.profiles.profile import Profile


@dataclass(frozen=True, repr=False)
class Written:
    """An output as a write has left it, or in `check` as the write is about to leave it."""

    path: str
    rows: int  # in the whole output, less those in its quarantine
    failed_rows: int  # in the whole output and its quarantine
    computed_rows: int  # the input rows that this call worked on
    reused_rows: int  # the input rows whose work was there already
    state: dict[str, Any]  # by keyword, as `sf.reduce` gives each
    files: list[str]  # the paths of the whole output's data files
    skipped: bool  # whether the output had this batch already
    seconds: float
    # With `profile=True`:
    profile: Profile | None = None  # of the whole output
    added_profile: Profile | None = None  # of the rows that this write adds to it
    earlier_profile: Profile | None = None  # of the output before this write, if it had one

    def __repr__(self) -> str:
        holds = f"{counted(self.rows, 'row')} in {counted(len(self.files), 'file')}"
        if self.failed_rows:
            holds += f", {counted(self.failed_rows, 'failed row')}"
        if self.state:
            holds += f", state {', '.join(map(repr, self.state))}"
        reused = f" and reused {self.reused_rows:,}" if self.reused_rows else ""
        did = f"computed {counted(self.computed_rows, 'row')}{reused} in {self.seconds:.1f} s"
        did = "skipped a batch that it had" if self.skipped else did
        return f"<Written {self.path}: {holds}; {did}>"


def counted(number: int, noun: str) -> str:
    """A number of things, in words."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
