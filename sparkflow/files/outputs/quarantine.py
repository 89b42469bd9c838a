"""The second folder of an output, which takes the rows that have an error.

The output's manifest is the commit point for both. The quarantine's own log says whose it is, and
repeats each commit before its files move, so that a reader can tell whether they are whole.
"""

from __future__ import annotations

import posixpath
from dataclasses import replace

from sparkflow.errors import BadValueError
from sparkflow.files.outputs import holdings, placing, runs
from sparkflow.files.outputs.contents import Contents
from sparkflow.files.outputs.finding import find
from sparkflow.files.outputs.folder import Commit, OutputFolder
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
        place = self.folder.place.real()
        if owner.startswith("../"):
            path = posixpath.normpath(f"/{place.path.lstrip('/')}/{owner}")
            path = path if place.path.startswith("/") else path[1:]
            other = replace(place, path=path, given=f"{place.given}/{owner}")
        elif owner.startswith("/") and "\0" not in owner:
            other = Location(owner, owner)
        else:
            return True  # it is on a store that nothing here has the keys to
        link = (find(other) or Commit()).quarantine
        return link is not None and link.way == holdings.way(other, place)

    def claim(self, output: str) -> None:
        """Before the output's commit, make sure that no other output takes the folder."""
        while (latest := self.checked(output)).owner != self._back:
            placing.finish(self.folder, latest)
            self._publish(latest, Commit(latest.contents, output, owner=self._back))

    def release(self) -> None:
        """Take back the claim of a first write that failed, unless another is under way."""
        latest = self.latest()
        only_claim = (latest.number, latest.run, latest.owner) == (1, "", self._back)
        if only_claim and not self._output.runs.names() and not self._output.log.numbers():
            self.folder.log.manifest(1).delete()

    def holds(self, commit: Commit) -> bool:
        """Whether this is the quarantine of a commit, or a copy of it."""
        assert commit.quarantine is not None
        latest = self.checked(commit.output)
        if (commit.quarantine.way, latest.owner) == (self.way, self._back):
            return True
        return latest.output == commit.output and (
            latest.contents == _contents(commit) or commit.run in runs.ids(self.folder.runs)
        )

    def follow(self, commit: Commit) -> None:
        """Make the changes that a commit of the output has for this folder."""
        assert commit.quarantine is not None
        removed = commit.quarantine.removed
        wanted = Commit(_contents(commit), commit.output, commit.run, removed, owner=self._back)
        wanted = replace(wanted, saved_for=commit.saved_for)
        while (latest := self.latest()).run != commit.run:
            same = (latest.output, latest.contents) == (wanted.output, wanted.contents)
            if same and latest.run and not wanted.removed:
                break
            # This comes second, so whoever commits after it has also moved this log on.
            if not self._output.is_latest(commit):
                return
            self._publish(latest, wanted)
        placing.finish(self.folder, latest)

    def _publish(self, base: Commit, commit: Commit) -> None:
        self._known = self._publisher.attempt(base, lambda prefix: commit) or self._known


def _contents(commit: Commit) -> Contents | None:
    """What a quarantine's own log says of a commit of its output."""
    rows = commit.contents.quarantine if commit.contents else None
    return Contents(rows) if rows else None
