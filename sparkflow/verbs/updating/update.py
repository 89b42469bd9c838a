"""One update, from the work that it finds to the work that it publishes."""

from __future__ import annotations

import contextlib
import logging

from sparkflow.commit.updating.inputs import KNOWN, Input, Pieces, Remainder
from sparkflow.commit.updating.task import UpdateTask
from sparkflow.engines.spark.frame import SparkFrame
from sparkflow.engines.spark.updating.files import FileInput
from sparkflow.engines.spark.updating.rows import BY_ROWS, RowInput
from sparkflow.errors import BadValueError, IncompleteError, SparkflowError
from sparkflow.files.outputs.output import Output
from sparkflow.files.outputs.pieces import Ledger, Recipe, SavedPiece
from sparkflow.files.outputs.runs import Run
from sparkflow.resources.checkpoint import entries
from sparkflow.verbs.updating import arguments, recipes
from sparkflow.verbs.updating.arguments import Choices
from sparkflow.verbs.updating.choice import Chooser, is_comparable
from sparkflow.verbs.updating.found import Found
from sparkflow.verbs.updating.tasks import update_task
from sparkflow.verbs.updating.totals import totals
from sparkflow.verbs.writing.columns import Columns
from sparkflow.verbs.writing.job import all_failed, require_reach
from sparkflow.verbs.writing.maps import Maps
from sparkflow.verbs.writing.publishing import Work
from sparkflow.verbs.writing.result import counted
from sparkflow.verbs.writing.state import State

_log = logging.getLogger("sparkflow")
_JOBS = 6  # each does only what the ones before it have left


class Update:
    """The jobs of one write with `mode="update"`. It raises if the maps do not allow that."""

    def __init__(
        self, maps: Maps, columns: Columns, state: State, output: Output, choices: Choices
    ) -> None:
        arguments.require_skippable(maps, state)
        assert isinstance(maps.source, SparkFrame)
        self._maps, self._frame, self._columns, self._state = maps, maps.source, columns, state
        self._output, self._choices = output, choices
        self._place, self._cluster = output.folders[0].place, maps.source.cluster
        self._title, self._seconds = f"write {self._place}", arguments.save_seconds(maps.source)
        pickled = (key for key, each in state.resources.items() if entries.is_pickled(each.spec))
        self._untrusted = None if choices.allow_pickle else next(pickled, None)

    def run(self, run: Run) -> Work:
        """Do what is left. It raises if that cannot be published, whatever the check says."""
        try:
            found = Found(self._output, self._cluster)
            with contextlib.closing(self._input(found)) as source:
                return self._work(found, source, run)
        except SparkflowError:
            self._output.require_no_rival()  # whose commit has moved or deleted the pieces
            raise

    def _input(self, found: Found) -> Input:
        """By its files if it can be, unless the work that is there knows it by its rows."""
        (_, columns), files = self._maps.input, self._frame.files
        if (step := self._frame.derived.obstacle) is not None:
            self._cluster.reading(self._title, step)
        if files is not None and not any(r.form.get(KNOWN) == BY_ROWS for r in found.recipes[:1]):
            source = FileInput(
                files, self._frame.names, columns, self._title, self._maps.most_tasks
            )
            obstacle = source.obstacle([p for p in found.pieces if is_comparable(p, source)])
            self._cluster.reading(self._title, obstacle)
            if obstacle is None:
                return source
        folder = self._output.folders[0].pieces
        return RowInput(self._frame, columns, folder, self._title, self._maps.most_tasks)

    def _work(self, found: Found, source: Input, run: Run) -> Work:
        choices, base = self._choices, found.base
        recipe = recipes.recipe_of(
            self._maps, self._columns, self._state, source.identity, choices.version
        )
        if choices.changed != "redo":
            found.require_own()
            recipes.require_same(recipe, found.recipes, self._place, keep=choices.changed == "keep")
        chooser = Chooser(self._place, source, recipe, choices, found.faults)
        self._require_consent(found, chooser)
        found.check(chooser.is_outdated)
        staying = chooser.of_committed(found.committed, found.compacted)
        added, rows = self._complete(found, chooser, staying, run)
        self._require_a_success(added, staying, found)
        ledger = Ledger(recipe, (*staying, *added))
        total = totals(self._state, self._columns.profile, base, ledger, self._cluster, run.rows)
        computed = sum(piece.rows for piece in added if piece.id not in found.ids)
        is_there = total.is_stored and ledger == base.ledger and found.is_tidy
        self._spare_reduce(rows)
        self._state.require_none_cut_off()
        return Work(
            ledger.pieces,
            total.changes,
            computed,
            rows - computed,
            ledger,
            total.before,
            is_there,
            total.added_profile,
            total.whole_profile,
        )

    def _require_consent(self, found: Found, chooser: Chooser) -> None:
        same = (recipe for recipe in found.recipes if recipe.id == chooser.recipe.id)
        if self._untrusted and (any(same) or not all(map(chooser.is_outdated, found.pieces))):
            raise BadValueError(
                f"{self._untrusted!r} in {self._place} is a Mergeable, which is stored as a "
                "pickle, and unpickling can run any code; pass allow_pickle=True if you trust the "
                "folder"
            )

    def _complete(
        self, found: Found, chooser: Chooser, staying: Pieces, run: Run
    ) -> tuple[list[SavedPiece], int]:
        """The pieces that have the rest of the input once, and how many rows the input has."""
        saved = found.saved
        for job in range(_JOBS):
            added = chooser.of_saved(staying, saved)
            left = chooser.source.remainder([*staying, *added])
            if not job:
                self._announce(left, found)
            if left.run is None:
                return added, left.done_rows
            done = left.run(self._task(chooser.recipe, run, [*staying, *added]))
            for receipt in done.receipts:
                self._cluster.note(receipt)
            if done.exact:
                return added + done.pieces, left.done_rows + sum(p.rows for p in done.pieces)
            _log.warning("Spark ran some of %s again, so its pieces are compared", self._title)
            # What only a record vouches for may hold anybody's pickle.
            others = [] if self._untrusted else found.others(done.pieces, chooser.recipe)
            saved = [*saved, *done.pieces, *others]
        raise IncompleteError(
            f"nothing was committed to {self._place}, because none of {_JOBS} jobs read just the "
            "rows that were left, as happens when the input is random or keeps changing; "
            "checkpoint() the input, or write again to go on from the saved work"
        )

    def _announce(self, left: Remainder, found: Found) -> None:
        level = logging.WARNING if found.pieces else logging.INFO
        rest = {None: "the rest is", 1: "1 is"}.get(left.rows) or f"{left.rows:,} are"
        done = counted(left.done_rows, "input row")
        _log.log(level, "%s has the work of %s already, and %s left to do", self._place, done, rest)

    def _task(self, recipe: Recipe, run: Run, done: Pieces) -> UpdateTask:
        require_reach(self._maps, run)
        for folder in self._output.folders:
            folder.pieces.make_folder()
            folder.hidden.sync()
        write = self._maps, self._columns, self._state
        return update_task(*write, recipe, self._seconds, self._output.folders[0], run, done)

    def _require_a_success(self, added: Pieces, staying: Pieces, found: Found) -> None:
        """Rows that had failed before may fail again, since the output then stays as it was."""
        if any(piece.rows and not piece.failure for piece in added):
            return
        rows, kept = sum(piece.failed_rows for piece in added), {piece.id for piece in staying}
        gone = [piece for piece in found.committed if piece.id not in kept]
        has_success = any(piece.rows and not piece.failure for piece in staying)
        if rows > has_success * sum(piece.failed_rows for piece in gone):
            raise all_failed(rows, next(p.failure for p in added if p.failure), self._place)

    def _spare_reduce(self, rows: int) -> None:
        """A later `sf.reduce` of state in another scope must not run the maps a second time."""
        phases = self._maps.phases
        held = (each.spec for phase in phases for each in phase.resources if phase.is_waiting(each))
        if any(spec.scope != "partition" for spec in held):
            for phase in phases:
                phase.adopt({}, (rows, 0))
