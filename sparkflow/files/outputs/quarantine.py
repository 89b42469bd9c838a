"""The second folder of an output, which takes the rows that have an error.

The output's manifest is the commit point for both. The quarantine's own log says whose it is, and
repeats each commit before its files move, so that a reader can tell whether they are whole.
"""

from __future__ import annotations

import posixpath
from dataclasses import replace

from sparkflow.errors import BadValueError
from sparkflow.files.outputs import holdings, placing
from sparkflow.files.outputs.contents import Contents
from sparkflow.files.outputs.folder import Commit, OutputFolder, find
from sparkflow.files.publishing import Publisher
from sparkflow.files.stores.locating import Location


class Quarantine:
    """A folder that a write has given as its quarantine."""

    def __init__(self, place: Location, output: OutputFolder) -> None:
        self.folder, self._output = OutputFolder(place), output
        self.way, self._back = holdings.way(output.place, place), holdings.way(place, output.place)
        self._publisher, self._known = Publisher(self.folder), Commit()

    def latest(self) -> Commit:
        """The newest commit of its own log."""
        self._known = self.folder.latest(self._known)
        return self._known

    def is_claimed(self) -> bool:
        """Whether it belongs to the output."""
        return self.latest().owner == self._back

    def checked(self, output: str) -> Commit:
        """Its newest commit. Raises unless the output with this id may use the folder."""
        latest, place = self.latest(), self.folder.place
        if latest.number and latest.owner is None:
            raise BadValueError(f"the quarantine {place} is an output; give it a folder of its own")
        if latest.owner is None or latest.owner == self._back:
            return latest
        if latest.output != output or self._is_held(latest.owner):
            raise BadValueError(
                f"{place} is the quarantine of another output, at {latest.owner!r} from there; "
                "give each output a quarantine of its own, and copy or move the two together"
            )
        return latest

    def _is_held(self, owner: str) -> bool:
        """Whether the output that this one may be a copy of still uses this very folder."""
        if not owner.startswith("../"):
            return True  # it is on another store, which nothing here has the keys to
        place = self.folder.place.real()
        path = "/" * place.path.startswith("/") + posixpath.normpath(
            f"/{place.path}/{owner}"
        ).lstrip("/")
        other = replace(place, path=path, given=f"{place.given}/{owner}")
        link = (commit := find(other)) and commit.quarantine
        return link is not None and link.way == holdings.way(other, place)

    def claim(self, output: str) -> None:
        """Before the output's commit, make sure that no other output takes the folder."""
        while (latest := self.checked(output)).owner != self._back:
            self._finish(latest)
            self._publish(latest, Commit(latest.contents, output, owner=self._back))

    def holds(self, commit: Commit) -> bool:
        """Whether this is the quarantine of a commit, or a copy of it."""
        latest = self.checked(commit.output)
        link = commit.quarantine
        here = link is not None and link.way == self.way and latest.owner == self._back
        return here or (latest.output == commit.output and latest.owner != self._back)

    def follow(self, commit: Commit) -> None:
        """Make the changes that a commit of the output has for this folder."""
        assert commit.contents is not None
        assert commit.quarantine is not None
        rows = commit.contents.quarantine
        wanted = Commit(
            rows and Contents(rows),
            commit.output,
            commit.run,
            commit.quarantine.removed,
            owner=self._back,
        )
        while (latest := self.latest()).run != commit.run:
            same = (latest.output, latest.contents) == (wanted.output, wanted.contents)
            if same and latest.run and not wanted.removed:
                break
            # This comes second, so whoever commits after it has also moved this log on.
            if not self._output.is_latest(commit):
                return
            self._publish(latest, wanted)
        self._finish(latest)

    def _finish(self, latest: Commit) -> None:
        if not self.folder.is_finished(latest):
            placing.finish(self.folder, latest)

    def _publish(self, base: Commit, commit: Commit) -> None:
        self._known = self._publisher.attempt(base, lambda prefix: commit) or self._known
