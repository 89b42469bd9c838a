"""One write to an output: what it builds on, its run, and its commit."""

from __future__ import annotations

import contextlib
import math
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import quote

from sparkflow.errors import BadValueError, DamagedError, SparkflowError, StorageError
from sparkflow.files.log import Outcome
from sparkflow.files.outputs import adoption, holdings, names, placing, runs
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.folder import DONE, Commit, Link, OutputFolder
from sparkflow.files.outputs.holdings import Holdings
from sparkflow.files.outputs.quarantine import Quarantine
from sparkflow.files.outputs.runs import Run, Staging
from sparkflow.files.publishing import Publisher
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import delete_all, discard

_KEPT = 2  # commits whose manifests and state stay
_RETIRED = 16  # runs that a manifest names after their files were removed


@dataclass(frozen=True)
class _Base:
    """A commit with the files that it adopts, and what the output and its quarantine hold."""

    commit: Commit
    found: list[Holdings]


class Output:
    """The driver's side of one write. `mode` is "error", "overwrite" or "append"."""

    def __init__(self, place: Location, quarantine: Location | None, mode: str) -> None:
        self._folder, self._mode = OutputFolder(place), mode
        self._folders, self._quarantine = [self._folder], None
        if quarantine is not None:
            holdings.require_apart(place, quarantine)
            self._quarantine = Quarantine(quarantine, self._folder)
            self._folders.append(self._quarantine.folder)
        self._publisher = Publisher(self._folder)
        self._known = Commit()
        self._first: Commit | None = None  # what `base` gave
        self._noted = 0  # the number of a commit that the run has made, or may have

    def base(self) -> Commit:
        """The latest commit, once its files are in place. Raises if the mode refuses the folder."""
        for folder in self._folders:
            holdings.require_usable(folder)
        with self._publisher.tries(str(self._folder.place)) as tries:
            base = next(filter(None, (self._look() for _ in tries)))
        self._first = base.commit
        return base.commit

    def _latest(self) -> Commit:
        self._known = latest = self._folder.latest(self._known)
        if latest.owner is not None:
            raise BadValueError(
                f"{self._folder.place} is the quarantine of the output at {latest.owner!r} from "
                "there; give another path"
            )
        return latest

    def _look(self) -> _Base | None:
        """What to build on, or None if another writer committed while the folders were listed."""
        latest = self._latest()
        try:
            self._settle(latest)
            base = self._survey(latest)
        except SparkflowError:
            if self._folder.is_latest(latest):
                raise
            return None
        return base if base.commit is latest or self._folder.is_latest(latest) else None

    def _settle(self, commit: Commit) -> None:
        """Finish another writer's commit. An overwrite can do without files that were lost."""
        if not self._folder.is_finished(commit):
            with contextlib.suppress(*[DamagedError] * (self._mode == "overwrite")):
                self._finish(commit)

    def _finish(self, commit: Commit) -> None:
        if commit.quarantine is not None:
            if self._quarantine is not None and self._quarantine.holds(commit):
                self._quarantine.follow(commit)
            elif self._mode != "overwrite":
                raise self._other_quarantine(commit.quarantine)
        placing.finish(self._folder, commit)

    def _other_quarantine(self, link: Link) -> BadValueError:
        return BadValueError(
            f"{self._folder.place} has a quarantine, at {link.way!r} from there; give that folder "
            'or a copy of it as quarantine=, or start again with mode="overwrite"'
        )

    def _survey(self, latest: Commit) -> _Base:
        quarantined = self._quarantine.checked(latest.output) if self._quarantine else Commit()
        found = [holdings.holdings(folder.place) for folder in self._folders]
        if self._mode == "error":
            for folder, held in zip(self._folders, found, strict=True):
                if held.data or (latest.number and folder is self._folder):
                    raise BadValueError(
                        f'{folder.place} already has data; pass mode="overwrite" to replace it, '
                        'or mode="append" to add to it'
                    )
        if self._mode != "append":
            return _Base(latest, found)
        if latest.quarantine and not (self._quarantine and self._quarantine.holds(latest)):
            raise self._other_quarantine(latest.quarantine)
        places = [folder.place for folder in self._folders]
        contents = adoption.adopting(latest, quarantined, places, found)
        same = contents is latest.contents
        return _Base(latest if same else replace(latest, contents=contents), found)

    @contextlib.contextmanager
    def run(self) -> Iterator[Run]:
        """Room for the files of the tasks. Those that no commit lists go when the block ends."""
        id, number = secrets.token_hex(8), (self._first or self.base()).following
        stagings = [Staging(each.runs, id, number, str(each.place)) for each in self._folders]
        run = Run(stagings[0], stagings[1] if self._quarantine else None)
        absent = [place for folder in self._folders for place in _absent(folder.place)]
        self._noted = 0
        try:
            for staging in stagings:
                staging.open()
            with run.beating():
                with contextlib.suppress(SparkflowError):
                    self._sweep(run)
                yield run
        finally:
            with contextlib.suppress(SparkflowError):
                self._leave(run, absent)

    def _leave(self, run: Run, absent: list[Location]) -> None:
        discard([run.rows.lease])
        self._publisher.resolve()
        if self._noted:
            latest = self._latest()
            if latest.number < self._noted + (not self._folder.is_finished(latest)):
                return  # a later write moves the files into place, or deletes them
        for folder in reversed(self._folders):
            with contextlib.suppress(StorageError):
                runs.delete(folder.runs, [run.id])
                if not folder.log.numbers() and not runs.ids(folder.runs):
                    for place in (folder.runs, folder.data, folder.queue, folder.log.place):
                        place.drop_folder()
                    folder.hidden.drop_folder()
        for place in sorted(absent, key=lambda place: -len(place.path)):
            place.drop_folder()

    def _sweep(self, run: Run) -> None:
        """Delete the files of the runs that have ended."""
        quarantine = self._quarantine
        more = runs.ids(quarantine.folder.runs) if quarantine and quarantine.is_claimed() else ()
        if ended := runs.ended(self._folder.runs, run.id, more):
            latest = self._latest()
            finished = self._folder.is_finished(latest)
            over = {
                id for id, noted in ended.items() if noted < latest.number + finished or not noted
            }
            for folder in reversed(self._folders):
                runs.delete(folder.runs, over if finished else over - {latest.run})

    def commit(self, run: Run, change: Callable[[Commit, str], Contents | None]) -> Commit:
        """Commit what `change` makes of the latest commit, and move the files into place.

        `change` also gets a prefix for the names of its state files. It is called again if another
        writer was quicker, and gives None if there is nothing to commit.
        """
        with self._publisher.tries(str(self._folder.place)) as tries:
            commit = next(filter(None, (self._try(run, change) for _ in tries)))
        if commit.run != run.id:
            return commit
        try:
            self._finish(commit)
        except StorageError as error:
            failure = StorageError(
                f"the commit to {self._folder.place} stands, but not all its files are in place "
                f"({error}); the next sf.write there finishes it, and these rows must not be "
                "appended again"
            )
            failure.errno = error.errno
            raise failure from error
        with contextlib.suppress(SparkflowError):  # the next commit tries again
            self._vacuum(run, commit)
        return commit

    def _try(self, run: Run, change: Callable[[Commit, str], Contents | None]) -> Commit | None:
        """The commit that was made, the base if none is needed, or None to try again."""
        assert self._first is not None
        if self._mode != "append" and not self._folder.is_latest(self._first):
            raise StorageError(
                f"another writer committed to {self._folder.place} while this write ran, so "
                "nothing of this one was committed; write again if it should replace that"
            )
        base = self._look()
        if base is None or (self._mode != "append" and base.commit.head != self._first.head):
            return None
        unchanged, made = [], list[tuple[Location, set[str]]]()

        def prepared(prefix: str) -> Commit | None:
            try:
                if (contents := change(base.commit, prefix)) is None:
                    unchanged.append(base.commit)
                    return None
                return self._prepared(run, base, contents, prefix.partition("-")[0], made)
            except (DamagedError, StorageError):
                if not base.commit.number or self._folder.log.holds(base.commit):
                    raise
                return None  # other writers have replaced the state, and deleted it

        def heard(outcome: Outcome) -> None:
            self._noted = 0 if outcome is Outcome.LOST else base.commit.following

        try:
            commit = self._publisher.attempt(base.commit, prepared, heard)
        finally:
            if self._publisher.is_unsure:
                self._noted = base.commit.following
            elif not self._noted:
                for place, folders in made:
                    placing.drop_folders(place, folders)
        self._known = commit or self._known
        return commit or next(iter(unchanged), None)

    def _prepared(
        self,
        run: Run,
        base: _Base,
        contents: Contents,
        id: str,
        made: list[tuple[Location, set[str]]],
    ) -> Commit:
        """The manifest of some contents, once nothing that can be foreseen is in its way."""
        run.require_lease()
        run.note(base.commit.following).mark()
        run.require_lease()
        removed = []
        sides = zip((run.rows, run.quarantined), (contents.data, contents.quarantine), strict=True)
        for folder, found, (staging, dataset) in zip(
            self._folders, base.found, sides, strict=False
        ):
            assert staging is not None
            new = placing.added(dataset.files if dataset else (), run.id)
            staging.require_staged(new)
            removed.append(self._removed(found, dataset))
            folders = set(names.folders_of([file.path for file in new])) - found.folders
            made.append((folder.place, folders))
            placing.make_room(folder.place, new, removed[-1])
            folder.hidden.sync()
        link = None
        if self._quarantine is not None:
            self._quarantine.claim(id)
            link = Link(self._quarantine.way, removed[1])
        gone = sorted(path.rpartition("/")[2] for each in removed for path in each)
        retired = dict.fromkeys([*base.commit.retired, *filter(None, map(names.run_of, gone))])
        return Commit(contents, id, run.id, removed[0], tuple(retired)[-_RETIRED:], link)

    def _removed(self, found: Holdings, dataset: Dataset | None) -> dict[str, int]:
        kept = {file.path for file in dataset.files} if dataset else set()
        # A summary of the footers would hide the new files from the readers that trust it.
        markers = {
            path: size
            for path, size in found.markers.items()
            if (self._mode == "overwrite" or path == "_metadata")
            and (size or path != names.SUCCESS)
        }
        return {path: size for path, size in found.data.items() if path not in kept} | markers

    def _vacuum(self, run: Run, commit: Commit) -> None:
        latest = [commit, *([self._quarantine.latest()] if self._quarantine else [])]
        for folder, last in zip(self._folders, latest, strict=True):
            folder.prune(last, _KEPT, math.inf)
            log = folder.log.place
            done = [name for name in log.names() if name.endswith(DONE)]
            delete_all(log / name for name in done if name < f"{last.number:012}")
        self._sweep(run)

    def paths(self, contents: Contents) -> list[str]:
        """The data files, as the user would open them."""
        place = self._folder.place
        is_uri = place.is_remote or place.given.startswith("file:/")
        paths = (file.path for file in contents.data.files)
        return [f"{place}/{quote(path, '/=') if is_uri else path}" for path in paths]


def _absent(place: Location) -> Iterator[Location]:
    """A folder and those above it, as far as they are not there."""
    real = place.real()
    with contextlib.suppress(StorageError):
        for each in (real, *real.parents()):
            if each.exists() or "/" not in each.path:
                return
            yield each
