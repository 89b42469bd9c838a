"""Making an output's next commit from a job's work, and having the user's check approve it."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkflow.commit.pieces import Changes
from sparkflow.commit.writing.task import Piece
from sparkflow.errors import BadTypeError, CheckError
from sparkflow.files.batch_ids import Batches
from sparkflow.files.outputs.contents import Contents, Dataset
from sparkflow.files.outputs.data_file import DataFile
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.outputs.output import Output
from sparkflow.files.outputs.pieces import Ledger, SavedPiece
from sparkflow.files.outputs.runs import Run, Staging
from sparkflow.files.parquet.writer import empty_file
from sparkflow.files.stores.locating import Location
from sparkflow.profiles.summaries import Summaries
from sparkflow.resources.checkpoint import outputs
from sparkflow.tasks.functions.faults import as_function_error, name_of
from sparkflow.verbs.writing.batch import Batch
from sparkflow.verbs.writing.columns import Columns, Folder
from sparkflow.verbs.writing.profiling import Profiles
from sparkflow.verbs.writing.result import Written
from sparkflow.verbs.writing.state import State, Values

Check = Callable[[Written], object]


@dataclass(frozen=True)
class Work:
    """The files to commit, and the changes of the calls that made those rows."""

    pieces: Sequence[Piece | SavedPiece]
    changes: list[Changes]  # the earliest map first
    computed_rows: int  # of the input
    reused_rows: int = 0
    ledger: Ledger | None = None
    before: Values | None = None  # in an update, the state of the pieces that have no `changes`
    is_there: bool = False  # whether the output has just these pieces already
    added_profile: Summaries | None = None  # of the rows that no commit has yet
    whole_profile: Summaries | None = None  # in an update, of all the pieces


@dataclass
class Publication:
    """One write's change to an output. Call `begin`, and then `skip` or `publish`."""

    place: Location
    output: Output
    appends: bool
    columns: Columns
    state: State
    batch: Batch | None
    check: Check | None
    allow_pickle: bool

    def begin(self) -> bool:
        """Whether there is work to do. It raises if the output could not take that work."""
        self._started = time.monotonic()
        self._build_on(self.output.base())
        return not self._skipped

    def skip(self) -> Written:
        """Give the resources the state of an output that has this batch already."""
        return self.state.holding(lambda: self._finish(self._base, None))

    def publish(self, run: Run, work: Work) -> Written:
        """Commit some work, and give the resources the new state."""

        def change(base: Commit, prefix: str) -> Contents | None:
            if base != self._base:  # a later commit, or files that another program has added
                self._build_on(base)
            if self._skipped:  # another process has committed the same batch
                return None
            if work.before is not None:
                self._before = self._after = work.before
            self._profiles = self._unchanged.adding(work.added_profile, work.whole_profile)
            if work.is_there and base.contents is not None:
                self._approve(base.contents, work)
                return None
            return self._next(base.contents if self.appends else None, run, work, prefix)

        return self.state.holding(lambda: self._finish(self.output.commit(run, change), work))

    def _build_on(self, base: Commit) -> None:
        self._base, self._skipped = base, False
        if not self.appends or (there := base.contents) is None:
            self._before = self._after = self.state.starts()
        else:
            self._append_to(base, there)
        plan = self.columns.profile
        self._profiles = self._unchanged = Profiles.at(self.place, base, plan, appends=self.appends)

    def _append_to(self, base: Commit, there: Contents) -> None:
        self.state.require_fit(base, self.allow_pickle)
        self._skipped = self.batch is not None and self.batch.is_in(there.batches)
        if not self._skipped:
            there.data.require_same(self.columns.rows.format.dataset([]), str(self.place))
            if there.quarantine is not None and (own := self.columns.quarantine) is not None:
                what = f"the quarantine of {self.place}"
                there.quarantine.require_same(own.format.dataset([]), what)
        self._before = self._after = self.state.stored(base)

    def _finish(self, commit: Commit, work: Work | None) -> Written:
        assert commit.contents is not None
        self.state.keep(self._after, commit)
        return self._written(commit.contents, work, self.state.results())

    def _next(self, old: Contents | None, run: Run, work: Work, prefix: str) -> Contents:
        state, batches = self.state, old.batches if old else Batches()
        files = [file for piece in work.pieces for file in piece.files]
        contents = Contents(
            _joined(old.data if old else None, files, self.columns.rows, run.rows),
            old.quarantine if old else None,
            sum(piece.failed_rows for piece in work.pieces) + (old.failed_rows if old else 0),
            self.batch.added(batches) if self.batch else batches,
            ledger=work.ledger,
        )
        if self.columns.quarantine is not None and run.quarantined is not None:
            files = [file for piece in work.pieces for file in piece.quarantined]
            rejected = _joined(contents.quarantine, files, self.columns.quarantine, run.quarantined)
            contents = replace(contents, quarantine=rejected)
        self._after = state.merged(self._before, work.changes)
        captures = state.captured(self._after), {} if old else state.captured_starts()
        self._approve(contents, work)
        stored, starts, more = outputs.store(
            self.place, prefix, *captures, self._profiles.captured()
        )
        starts = dict(old.starts) if old else starts
        return replace(contents, state=stored, starts=starts, profile=more.get("profile"))

    def _approve(self, contents: Contents, work: Work) -> None:
        if self.check is not None:
            self._ask(self.check, self._written(contents, work, self.state.previewed(self._after)))
        self.state.require_replaceable()  # another thread, or the check, may have written meanwhile

    def _ask(self, check: Check, written: Written) -> None:
        unchanged = f"so neither {self.place} nor the state has changed"
        try:
            answer = check(written)
            approved = answer is None or bool(answer)
        except Exception as error:
            raise as_function_error(error, f"\nThe check raised that, {unchanged}") from error
        if inspect.iscoroutine(answer) or inspect.isgenerator(answer):
            answer.close()
            raise BadTypeError(
                f"the check, {name_of(check)}, gave a {type(answer).__name__}, {unchanged}; "
                "expected a plain function that returns its answer"
            )
        if not approved:
            raise CheckError(f"the check, {name_of(check)}, refused {written}, {unchanged}")

    def _written(self, contents: Contents, work: Work | None, state: dict[str, Any]) -> Written:
        whole, added, earlier = self._profiles.shown()
        return Written(
            path=str(self.place),
            rows=contents.data.rows,
            failed_rows=contents.failed_rows,
            computed_rows=work.computed_rows if work else 0,
            reused_rows=work.reused_rows if work else 0,
            state=state,
            files=self.output.paths(contents),
            skipped=self._skipped,
            seconds=time.monotonic() - self._started,
            profile=whole,
            added_profile=added,
            earlier_profile=earlier,
        )


def _joined(old: Dataset | None, new: list[DataFile], folder: Folder, staging: Staging) -> Dataset:
    """A folder's files. One without rows stands in for none, so that readers find the columns."""
    before = old.files if old else ()
    files = [file for file in (*before, *new) if file.rows] or before
    return folder.format.dataset(files or [empty_file(folder.format, staging.files(0))])
