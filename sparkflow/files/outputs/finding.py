"""Finding the latest commit of an output, whatever its format."""

from __future__ import annotations

from sparkflow.files.outputs.folder import Commit, OutputFolder
from sparkflow.files.outputs.table_log import TableFolder, was_tried
from sparkflow.files.stores.locating import Location


def find(place: Location) -> Commit | None:
    """The latest commit, or None if this is no output. It changes nothing."""
    commit = OutputFolder(place).latest()
    if not commit.number and was_tried(place):
        commit = TableFolder(place).latest()
    return commit if commit.number and commit.owner is None else None
