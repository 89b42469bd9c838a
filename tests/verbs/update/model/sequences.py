"""Taking each step of the model test, and comparing its outcome with the oracle."""

import itertools
from collections import Counter
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.files.stores.locating import Location
from tests.files.outputs.samples import Killed
from tests.verbs.update.model import oracle, script
from tests.verbs.update.model.draws import RESUMED, choices_that_count, name_of_refusal
from tests.verbs.update.model.folders import Folders
from tests.verbs.update.model.inputs import Corpus
from tests.verbs.update.model.oracle import Ask, Oracle, Row, Run

_CHANGES = ("writing", "_link", "_move", "mark", "_remove", "make_folder", "make_room")


class Sequence:
    """One output's life. What its steps really come to is added to those that `draws` has met."""

    def __init__(self, engine, setup, folder, draws):
        print(setup)
        folder.mkdir()
        self._engine, self._setup, self._folder, self._draws = engine, setup, folder, draws
        self._chance, self._met = draws.chance, draws.met
        self._corpus, self._oracle = Corpus(folder, setup, draws.chance), Oracle()
        self._folders = Folders(folder, setup.errors)
        self._edition = script.Edition(partition_by="part" if setup.partitioned else None)
        self._state, self._is_in_place = None, True

    def step(self):
        """Change the input or the script, or neither, and run an update that may go wrong."""
        draws, model, corpus = self._draws, self._oracle, self._corpus
        fault = None
        if model.pending and draws.regrets():
            if model.accepted not in (None, self._edition):
                self._edition = model.accepted
            elif "remove" in corpus.changes():
                corpus.remove(newest=True)
        elif not (model.pending and draws.resumes(model.pending[-1])):
            fault = draws.fault(self._setup)
            if model.accepted or model.pending:
                draws.change(corpus)
                self._edition = draws.edited(self._edition)
            if fault in ("kill", "retry"):
                corpus.add(14)  # so that there are calls to interrupt
        self._update(draws.ask(model, corpus.keys(), self._edition), fault)

    def _resources(self):
        """New ones as a new process has, those of the last run, or those that are stored."""
        how = self._chance.choice(["new", "same resources", "loaded resources"])
        if how == "same resources" and self._state is not None:
            self._met.add(how)
            return self._state
        if how == "loaded resources" and self._oracle.accepted:
            self._met.add(how)
            return sf.load(self._folders.output, allow_pickle=True)
        return script.resources(self._setup)

    def _write(self, state, folders, **options):
        setup, edition = self._setup, self._edition
        frame = self._engine.frame(self._corpus, setup, self._chance)
        mapped = script.mapped(frame, state, setup, edition, self._folder)
        options |= {"quarantine": folders.quarantine, "partition_by": edition.partition_by}
        return sf.write(mapped, folders.output, state, allow_pickle=True, **options)

    def _attempt(self, ask, fault):
        """What an update returned or raised, and what its check was shown."""
        chance, commit, shown = self._chance, self._folders.last_commit(), []
        after = chance.choice([0, 3]) if fault == "outage" else chance.randint(5, 7)
        script.order(self._folder, fault, after)
        seconds = 0 if fault in ("kill", "retry") else chance.choice([0, 60])
        with pytest.MonkeyPatch.context() as patch, self._engine.saving_every(seconds):

            def check(written):
                shown.append(written)
                if fault == "crash before the commit":
                    _crash(patch, chance.randrange(12), lambda: True)
                if fault == "crash after the commit":
                    most = chance.choice([5, 20, 60]) if fault in self._met else 10
                    steps = chance.randrange(most)
                    _crash(patch, steps, lambda: self._folders.last_commit() != commit)
                return fault != "refusal"

            options = {"changed": ask.changed, "gone": ask.gone, "version": ask.edition.version}
            try:
                outcome = self._write(
                    self._state, self._folders, mode="update", check=check, **options
                )
            except (Exception, Killed) as error:
                outcome = error
        return outcome, shown

    def _update(self, ask, fault):
        model, folders, met = self._oracle, self._folders, self._met
        must, may = model.refusals(ask)
        self._state = self._resources()
        commit, visible, held = folders.last_commit(), folders.visible(), script.plain(self._state)
        deaths = {*self._folder.glob("dead-*")}

        outcome, shown = self._attempt(ask, fault)

        is_killed = {*self._folder.glob("dead-*")} != deaths
        run = self._run(ask, is_killed)
        print(*ask[1:], fault, f"{run.keys.total()} calls:", repr(outcome)[:200], sep=", ")
        has_raised, is_new = isinstance(outcome, BaseException), folders.last_commit() != commit
        if refusal := next((each for each in may if has_raised and each in str(outcome)), None):
            assert isinstance(outcome, ValueError) and not run.keys and not is_new
            met.add(name_of_refusal(model, ask, refusal))
        else:
            if has_raised and not is_killed:
                _require_foreseen(outcome, fault)
            assert not must, "the update should have refused to start"
            model.ran(run)
            self._check_end(run, outcome, fault, is_killed)
            if is_new or not has_raised:
                self._commit(run, *shown)
            else:
                model.stopped(run)

        if isinstance(outcome, Killed):
            met.add("crash after the commit" if is_new else "crash before the commit")
            folders.end_leases()
            self._state = None
        elif has_raised:
            assert not is_new and script.plain(self._state) == held
        else:
            assert script.plain(outcome.state) == script.plain(self._state) == self._clean_state()
            if is_new:
                folders.assert_nothing_unlisted()
            else:
                met.add("nothing to do")
        assert is_new or not self._is_in_place or folders.visible() == visible
        self._is_in_place = not (is_new and has_raised)
        if model.accepted:
            self._check_output()

    def _run(self, ask, is_killed):
        calls = [Counter(), Counter()]
        for id, source, attempt, failed in script.calls(self._folder):
            calls[failed][Row((id, source), attempt)] += 1
        is_retried = (self._folder / "retried").exists()
        return Run(ask, *calls, not is_killed, not (is_killed or is_retried))

    def _check_end(self, run, outcome, fault, is_killed):
        """Check that a run which got to its tasks raised if, and only if, it had to."""
        if is_killed:
            assert isinstance(outcome, Exception)
            self._met.add("kill")
            return
        must, may = self._oracle.all_failed(run)
        if isinstance(outcome, sf.CheckError) and oracle.ALL_FAILED in str(outcome):
            assert may
            self._met.add(oracle.ALL_FAILED)
            return
        assert not must and isinstance(outcome, sf.CheckError) == (fault == "refusal")
        if fault == "refusal" or not run.is_calm:
            self._met.add(fault)
        if fault == "outage" and self._met >= {oracle.ALL_FAILED, "failed rows mended"}:
            self._met.add(fault)

    def _commit(self, run, written):
        model, ask, (rows, failed) = self._oracle, run.ask, self._folders.listed()
        good = Counter(Row((row["id"], row["source"]), row["attempt"]) for row in rows)
        self._note_commit(run, good)
        model.committed(run, good, Counter((row["id"], row["source"]) for row in failed))
        assert (written.rows, written.failed_rows) == (len(rows), len(failed))
        assert written.computed_rows + written.reused_rows == ask.input.total()
        least = (good & run.good).total() + (run.failed.total() if run.is_calm else 0)
        assert least <= written.computed_rows <= (good & run.good).total() + run.failed.total()
        assert script.plain(written.state) == self._clean_state()

    def _note_commit(self, run, good):
        model, met = self._oracle, self._met
        met.update(choices_that_count(model, run.ask))
        met.update(RESUMED[each.is_whole] for each in model.pending if each.good & good)
        if oracle.keys_of(run.good) & model.failed:
            met.add("failed rows mended")

    def _clean_state(self):
        failed = [id for id, _ in self._oracle.failed.elements()]
        return script.clean_state(self._setup, self._oracle.values(), failed)

    def _check_output(self):
        rows, failed = self._folders.listed()
        assert sorted((row["id"], row["value"]) for row in rows) == self._oracle.values()
        assert all(row["part"] == row["id"] % 3 and not row.get("error") for row in rows)
        assert Counter((row["id"], row["source"]) for row in failed) == self._oracle.failed
        assert all("a bad row" in row["error"]["message"] for row in failed)
        stored = sf.load(self._folders.output, allow_pickle=True)
        assert script.plain(stored) == self._clean_state()
        if self._is_in_place:
            self._folders.assert_in_place()

    def end(self):
        """Bring the output up to date, and compare it with a real overwrite."""
        model = self._oracle
        failed = [*model.failed, *(row.key for run in model.pending for row in run.failed)]
        if not all(script.is_bad(id) for id, _ in failed):  # an outage's scattered rows stay failed
            self._edition = replace(self._edition, version=-1)
        self._corpus.add(14)
        self._update(Ask(self._corpus.keys(), self._edition, "redo", "drop"), None)
        assert model.accepted == self._edition and not model.pending
        clean = Folders(self._folder / "clean", self._setup.errors)
        script.order(self._folder)
        written = self._write(script.resources(self._setup), clean, mode="overwrite")
        assert script.plain(written.state) == script.plain(self._state)
        assert _read(clean.output) == _read(self._folders.output)
        assert not clean.quarantine or _read(clean.quarantine) == _read(self._folders.quarantine)


def _require_foreseen(error, fault):
    is_crash = isinstance(error, Killed) and fault.startswith("crash")
    if not (is_crash or isinstance(error, sf.CheckError)):
        raise error


def _read(folder):
    table = pq.read_table(folder).drop_columns("attempt")
    return table.column_names, sorted(map(repr, table.to_pylist()))


def _crash(patch, steps, has_begun):
    """After so many more changes to files, this process makes none."""
    count = itertools.count()

    def mortal(change):
        def changing(*arguments, **options):
            if has_begun() and next(count) >= steps:
                raise Killed
            return change(*arguments, **options)

        return changing

    for name in (*_CHANGES, "drop_folder"):
        patch.setattr(Location, name, mortal(getattr(Location, name)))
