"""One write to an output: what it builds on, its run, and its commit."""

from __future__ import annotations

import contextlib
import itertools
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from urllib.parse import quote

from sparkflow.errors import BadValueError, DamagedError, SparkflowError, StorageError
from sparkflow.files.log import Outcome
from sparkflow.files.outputs import adoption, holdings, names, placing, runs
from sparkflow.files.outputs.base import Base
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.folder import Commit, Link, OutputFolder
from sparkflow.files.outputs.holdings import Holdings
from sparkflow.files.outputs.quarantine import Quarantine
from sparkflow.files.outputs.runs import Run, Staging
from sparkflow.files.publishing import Publisher
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import discard

_RETIRED = 16  # runs that a manifest names after their files were removed


class Output:
    """The driver's side of one write. `mode` is that of `sf.write`."""

    seen: Base  # what `base` has found

    def __init__(
        self,
        place: Location,
        quarantine: Location | None,
        mode: str,
        folder: OutputFolder | None = None,
    ) -> None:
        self._folder, self._mode = folder or OutputFolder(place), mode
        self.folders, self._quarantine = [self._folder], None
        if quarantine is not None:
            holdings.require_apart(place, quarantine)
            self._quarantine = Quarantine(quarantine, self._folder)
            self.folders.append(self._quarantine.folder)
        self._publisher = Publisher(self._folder)
        self._known = Commit()
        self._first: Commit | None = None  # what `base` gave
        self._made = 0  # the number of a commit that the run has made, or may have
        self._spare = [set[str]() for _ in self.folders]  # Hive folders that may end up empty

    def base(self) -> Commit:
        """The latest commit, once its files are in place. Raises if the mode refuses the folder."""
        for folder in self.folders:
            holdings.require_usable(folder)
        with self._publisher.tries(str(self._folder.place)) as tries:
            base = None
            while base is None:
                next(tries)
                base = self._look()
        self._first, self.seen = base.commit, base
        return base.commit

    def _latest(self) -> Commit:
        self._known = latest = self._folder.latest(self._known)
        if latest.owner is not None:
            raise BadValueError(
                f"{self._folder.place} is the quarantine of the output at {latest.owner!r} from "
                "there; give another path"
            )
        return latest

    def _look(self) -> Base | None:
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
            try:
                self._finish(commit)
            except DamagedError:
                if self._mode != "overwrite":
                    raise

    def _finish(self, commit: Commit, *, is_own: bool = False) -> None:
        if commit.quarantine is not None:
            if self._quarantine is not None and (is_own or self._quarantine.holds(commit)):
                self._quarantine.follow(commit)
            elif self._mode == "overwrite":
                self._place_files(commit)
                return  # and it stays unfinished, in case this write fails
            else:
                raise self._other_quarantine(commit.quarantine)
        if not self._folder.is_finished(commit) and self._place_files(commit):
            self._folder.mark_finished(commit)

    def _place_files(self, commit: Commit) -> bool:
        return placing.place_files(self._folder, commit)

    def _other_quarantine(self, link: Link) -> SparkflowError:
        place, again = self._folder.place, 'or start again with mode="overwrite"'
        if self._quarantine is not None and self._quarantine.way == link.way:
            return DamagedError(
                f"{self._quarantine.folder.hidden} is missing, though that folder is the "
                f"quarantine of {place}; put it back, {again}"
            )
        return BadValueError(
            f"{place} has a quarantine, at {link.way!r} from there; give that folder or a copy of "
            f"it as quarantine=, {again}"
        )

    def _survey(self, latest: Commit) -> Base:
        own = holdings.holdings(self._folder.place)
        return self._based(latest, own, own.data)

    def _based(self, latest: Commit, own: Holdings, sizes: dict[str, int]) -> Base:
        """What to build on, given what the output's own folder holds, and its data files."""
        quarantined = self._quarantine.checked(latest.output) if self._quarantine else Commit()
        found = [own, *(holdings.holdings(folder.place) for folder in self.folders[1:])]
        data = [sizes, *(held.data for held in found[1:])]
        if self._quarantine is not None and not (latest.contents and latest.contents.quarantine):
            # An earlier write without errors has left a file that only names the columns.
            empty = {(file.path, file.bytes) for file in quarantined.listed if not file.rows}
            data[1] = dict(data[1].items() - empty)
        if self._mode == "error":
            for folder, files in zip(self.folders, data, strict=True):
                if files or (latest.number and folder is self._folder):
                    raise self._taken(folder.place)
        if self._mode != "append":
            return Base(latest, found, data)
        if latest.ledger is not None:
            raise BadValueError(
                f'{self._folder.place} was written with mode="update", which knows the input of '
                "every row; add the new rows to that input, or append to another folder"
            )
        if latest.quarantine and not (self._quarantine and self._quarantine.holds(latest)):
            raise self._other_quarantine(latest.quarantine)
        places = [folder.place for folder in self.folders]
        contents = adoption.adopting(latest, quarantined, places, data)
        same = contents is latest.contents
        return Base(latest if same else replace(latest, contents=contents), found, data)

    def _taken(self, place: Location) -> BadValueError:
        return BadValueError(
            f'{place} already has data; pass mode="overwrite" to replace it, or mode="append" to '
            "add to it"
        )

    @contextlib.contextmanager
    def run(self) -> Iterator[Run]:
        """Room for the files of the tasks. Those that no commit lists go when the block ends."""
        id, number = secrets.token_hex(8), (self._first or self.base()).following
        stagings = [Staging(f.runs, f.pieces, id, number, str(f.place)) for f in self.folders]
        run = Run(stagings[0], stagings[1] if self._quarantine else None)
        absent = [place for folder in self.folders for place in _absent(folder.place)]
        self._made = 0
        try:
            for staging in stagings:
                staging.open()
            for place in absent:
                next(place.parents(), place).sync()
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
        if self._publisher.is_unsure or (self._made and self._made > self._finished()):
            return  # a later write moves the files into place, or deletes them
        for folder in reversed(self.folders):
            with contextlib.suppress(StorageError):
                runs.delete(folder.runs, [run.id])
        if self._quarantine is not None and not self._made:
            self._quarantine.release()
        for folder in self.folders:
            folder.drop_if_unused()
        contents = self._known.contents
        kept = [contents.data, contents.quarantine] if contents else [None, None]
        for folder, spare, dataset in zip(self.folders, self._spare, kept, strict=False):
            used = names.folders_of(file.path for file in dataset.files) if dataset else ()
            placing.drop_folders(folder.place, spare.difference(used))
        for place in sorted(absent, key=lambda place: -len(place.path)):
            place.drop_folder()

    def _sweep(self, run: Run) -> None:
        """Delete the files of the runs that have ended."""
        quarantine = self._quarantine
        more = runs.ids(quarantine.folder.runs) if quarantine and quarantine.is_claimed() else ()
        if ended := runs.ended(self._folder.runs, run.id, more):
            finished = self._finished()
            over = {id for id, noted in ended.items() if noted <= finished}
            if finished < self._known.number:
                over.discard(self._known.run)  # whose note a power cut may have lost
            for folder in reversed(self.folders):
                runs.delete(folder.runs, over)

    def _finished(self) -> int:
        """The number of the last commit that needs no staged file any more."""
        latest = self._latest()
        return latest.number if self._folder.is_finished(latest) else latest.number - 1

    def commit(self, run: Run, change: Callable[[Commit, str], Contents | None]) -> Commit:
        """Commit what `change` makes of the latest commit, and move the files into place.

        `change` also gets a prefix for the names of its state files. It is called again if another
        writer was quicker, and gives None if there is nothing to commit.
        """
        with self._publisher.tries(str(self._folder.place)) as tries:
            commit = None
            while commit is None:
                next(tries)
                commit = self._try(run, change)
        if commit.run != run.id:
            if self._mode == "update":  # whose last run may have died just after its commit
                self._tidy(commit, run)
            return commit
        try:
            self._finish(commit, is_own=True)
        except SparkflowError as error:
            failure = StorageError(
                f"the commit to {self._folder.place} stands, but not all its files are in place "
                f"({error}); the next sf.write there finishes it, so do not append these rows again"
            )
            failure.errno = getattr(error, "errno", None)
            raise failure from error
        self._tidy(commit, run)
        return commit

    def _tidy(self, commit: Commit, run: Run) -> None:
        """Delete what nothing needs after a finished commit."""
        with contextlib.suppress(SparkflowError):  # the next commit tries again
            self._folder.vacuum(commit)
            if self._quarantine is not None:
                self._quarantine.folder.vacuum(self._quarantine.latest())
            for folder in self.folders:
                folder.clear_pieces(commit)
            self._sweep(run)

    def require_no_rival(self) -> None:
        """Raise if another writer has committed since `base`."""
        assert self._first is not None
        if not self._folder.is_latest(self._first):
            raise self._rival()

    def _rival(self) -> StorageError:
        remedy = "to go on from" if self._mode == "update" else "if it should replace"
        return StorageError(
            f"another writer committed to {self._folder.place} while this write ran, so nothing "
            f"of this one was committed; write again {remedy} that"
        )

    def _try(self, run: Run, change: Callable[[Commit, str], Contents | None]) -> Commit | None:
        """The commit that was made, the base if none is needed, or None to try again."""
        assert self._first is not None
        if self._mode != "append":
            self.require_no_rival()
        base = self._look()
        if base is None or (self._mode != "append" and base.commit.head != self._first.head):
            return None
        unchanged = []

        def prepared(prefix: str) -> Commit | None:
            try:
                if (contents := change(base.commit, prefix)) is None:
                    unchanged.append(base.commit)
                    return None
                return self._prepared(run, base, contents, prefix.partition("-")[0])
            except (DamagedError, StorageError):
                if self._mode != "append":
                    self.require_no_rival()  # whose commit has moved or deleted an update's pieces
                if not base.commit.number or self._folder.log.holds(base.commit):
                    raise
                return None  # other writers have replaced the state, and deleted it

        def heard(outcome: Outcome) -> None:
            self._made = 0 if outcome is Outcome.LOST else base.commit.following

        commit = self._publisher.attempt(base.commit, prepared, heard)
        self._known = commit or self._known
        return commit or next(iter(unchanged), None)

    def _prepared(self, run: Run, base: Base, contents: Contents, id: str) -> Commit:
        """The manifest of some contents, once nothing that can be foreseen is in its way."""
        run.announce(base.commit.following)
        removed = [self._ready(self._folder, run.rows, base.found[0], contents.data)]
        link = None
        if self._quarantine is not None and run.quarantined is not None:
            folder = self._quarantine.folder
            removed.append(self._ready(folder, run.quarantined, base.found[1], contents.quarantine))
            self._quarantine.claim(id)
            link = Link(self._quarantine.way, removed[1])
        gone = sorted(path.rpartition("/")[2] for each in removed for path in each)
        retired = dict.fromkeys([*base.commit.retired, *filter(None, map(names.run_of, gone))])
        made = Commit(contents, id, run.id, removed[0], tuple(retired)[-_RETIRED:], link)
        return replace(made, saved_for=self._saved_for(run.rows))

    def _saved_for(self, staging: Staging) -> int:
        return staging.number if self._mode == "update" else 0

    def _ready(
        self, folder: OutputFolder, staging: Staging, found: Holdings, dataset: Dataset | None
    ) -> dict[str, int]:
        """Get a folder ready for a dataset, and give the files that will have to go."""
        files = dataset.files if dataset else ()
        new = placing.added(folder, files, staging.run, self._saved_for(staging))
        staging.require_staged(new)
        replaces = self._mode in ("overwrite", "update")
        removed = found.without({file.path for file in files}, markers=replaces)
        spare = self._spare[self.folders.index(folder)]
        spare.update(found.folders, names.folders_of(file.path for file in new))
        placing.make_room(folder, list(new), removed)
        folder.hidden.sync()
        return removed

    def paths(self, contents: Contents) -> list[str]:
        """The data files, as the user would open them."""
        place = self._folder.place
        is_uri = place.is_remote or place.given.startswith("file:/")
        paths = (file.path for file in contents.data.files)
        return [f"{place}/{quote(path, '/=') if is_uri else path}" for path in paths]


def _absent(place: Location) -> Iterator[Location]:
    """A folder and those above it, as far as they are not there."""
    real = place.real()
    above = () if real.is_remote else real.parents()
    return itertools.takewhile(lambda each: not each.exists(), (real, *above))
