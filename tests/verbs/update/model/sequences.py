"""Drawing the steps of the model test, taking each, and comparing the outcome with the oracle."""

import itertools
from collections import Counter
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.files.stores.locating import Location
from tests.files.outputs.samples import Killed
from tests.support.clusters import Trace
from tests.verbs.update.model import oracle, script
from tests.verbs.update.model.folders import Folders
from tests.verbs.update.model.inputs import Corpus
from tests.verbs.update.model.oracle import Ask, Oracle, Row, Run

# What a sequence can meet. A choice is met only where it decides something, and a fault if it comes.
INPUT = ["add", "remove", "replace", "restore"]
EDITS = ["edit a helper", "edit a value", "edit the version"]
CHANGED = ["changed=raise", "changed=redo", "changed=keep"]
GONE = ["gone=raise", "gone=drop", "gone=keep"]
FAULTS = ["refusal", "kill", "retry", "crash before the commit", "crash after the commit"]
RESUMED = ["killed work reused", "finished work reused"]
UNPUBLISHED = ["changed=raise for saved work", "gone=raise for saved work"]
EVERYTHING = {*INPUT, *EDITS, *CHANGED, *GONE, *FAULTS, *RESUMED}
RARE = {
    *("edit partition_by", "undo an edit", "outage", "failed rows mended", "nothing to do"),
    *("move", *UNPUBLISHED),
    *("same resources", "loaded resources", oracle.CANNOT_REDO, oracle.ALL_FAILED),
}
_CHANGES = ("writing", "_link", "_move", "mark", "_remove", "make_folder", "make_room")


class Sequence:
    """One output's life. It prefers steps that are not in `met`, and adds to that as it goes."""

    def __init__(self, engine, setup, folder, chance, met, *, rare=False, partition_by=None):
        print(setup)
        folder.mkdir()
        self._engine, self._setup, self._folder, self._chance = engine, setup, folder, chance
        self._met, self._rare = met, rare
        self._corpus, self._folders = Corpus(folder, setup, chance), Folders(folder, setup.errors)
        self._editions, self._oracle = [script.Edition(partition_by=partition_by)], Oracle()
        self._state, self._is_in_place = None, True
        self._corpus.add(12)
        self._corpus.add(8)

    def _pick(self, options, *usual):
        unmet = [each for each in options if each not in self._met]
        return self._chance.choice(unmet or [*options, *usual])

    def step(self):
        """Change the input or the script, or neither, and run an update that may go wrong."""
        model, met = self._oracle, self._met
        resumes = model.pending and self._chance.random() < 0.5
        if model.pending and not met.issuperset(RESUMED):
            resumes |= RESUMED[model.pending[-1].is_whole] not in met
        if not resumes and (model.accepted or self._rare):
            changes = self._corpus.changes() + ["move"] * self._rare
            self._change_input(self._pick(changes, "add", None, None))
            rare = ["edit partition_by", "undo an edit"] * self._rare
            self._edit(self._pick(EDITS + rare, *[None] * 9))
        # Those that raise are drawn less often, since they leave nothing to check.
        changed = self._pick(CHANGED, *CHANGED[1:] * 2).partition("=")[2]
        gone = self._pick(GONE, *GONE[1:] * 2, GONE[1]).partition("=")[2]
        if self._rare and model.pending and not resumes:
            changed, gone = (self._chance.choice([each, "raise"]) for each in (changed, gone))
        faults = FAULTS + ["outage"] * (self._rare and self._setup.errors)
        self._update(changed, gone, None if resumes else self._pick(faults, None, None, None))

    def _change_input(self, change):
        if change is not None:
            print(change)
            getattr(self._corpus, change)()
            self._met.add(change)

    def _edit(self, edit):
        if edit is None:
            return
        last = self._editions[-1]
        edited = {
            "edit a helper": replace(last, is_odd=not last.is_odd),
            "edit a value": replace(last, factor=last.factor + 1),
            "edit the version": replace(last, version=last.version + 1),
            "edit partition_by": replace(last, partition_by=None if last.partition_by else "part"),
            "undo an edit": self._editions[-2:][0],
        }
        self._editions.append(edited[edit])
        self._met.add(edit)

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
        setup, edition = self._setup, self._editions[-1]
        frame = self._engine.frame(self._corpus, setup, self._chance)
        mapped = script.mapped(frame, state, setup, edition, self._folder)
        options |= {"quarantine": folders.quarantine, "partition_by": edition.partition_by}
        return sf.write(mapped, folders.output, state, allow_pickle=True, **options)

    def _attempt(self, ask, fault):
        """What an update returned or raised, and what its check was shown."""
        chance, commit, shown = self._chance, self._folders.last_commit(), []
        after = chance.choice([0, 3]) if fault == "outage" else chance.randint(5, 9)
        script.order(self._folder, fault, after)
        seconds = 0 if fault in ("kill", "retry") else chance.choice([0, 60])
        with pytest.MonkeyPatch.context() as patch, self._engine.saving_every(seconds):

            def check(written):
                shown.append(written)
                if fault == "crash before the commit":
                    _crash(patch, chance.randrange(12), lambda: True)
                if fault == "crash after the commit":
                    steps = chance.randrange(chance.choice([5, 20, 60]))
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

    def _update(self, changed, gone, fault):
        model, folders, met = self._oracle, self._folders, self._met
        ask = Ask(self._corpus.keys(), self._editions[-1], changed, gone)
        must, may = model.refusals(ask)
        self._state = self._resources()
        commit, visible, held = folders.last_commit(), folders.visible(), script.plain(self._state)
        deaths = {*self._folder.glob("dead-*")}

        import time; t0 = time.time()  # TEMP
        outcome, shown = self._attempt(ask, fault)
        print('TOOK', round(time.time() - t0, 1))  # TEMP

        is_killed = {*self._folder.glob("dead-*")} != deaths
        run = self._run(ask, is_killed)
        print(*ask[1:], fault, f"{run.keys.total()} calls:", repr(outcome)[:200], sep=", ")
        has_raised, is_new = isinstance(outcome, BaseException), folders.last_commit() != commit
        if refusal := next((each for each in may if has_raised and each in str(outcome)), None):
            assert isinstance(outcome, ValueError) and not run.keys and not is_new
            self._note_refusal(ask, refusal)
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
        for line in Trace(self._folder / "calls").lines():
            id, source, attempt, failed = map(int, line)
            calls[failed][Row((id, source), attempt)] += 1
        is_retried = (self._folder / "calls.stumbled").exists()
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

    def _note_refusal(self, ask, refusal):
        model = self._oracle
        if refusal == oracle.CHANGED:
            refusal = UNPUBLISHED[0] if model.accepted in (None, ask.edition) else CHANGED[0]
        elif refusal == oracle.GONE:
            refusal = GONE[0] if model.keys - ask.input else UNPUBLISHED[1]
        self._met.add(refusal)

    def _note_commit(self, run, good):
        model, ask, met = self._oracle, run.ask, self._met
        if model.good and model.accepted != ask.edition:
            met.add(f"changed={ask.changed}")
        if model.keys - ask.input:
            met.add(f"gone={ask.gone}")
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
        if not all(script.is_bad(id) for id, _ in self._oracle.failed) or any(
            not script.is_bad(row.key[0]) for run in self._oracle.pending for row in run.failed
        ):
            self._edit("edit the version")  # since an outage's scattered rows stay failed
        self._corpus.add(12)
        self._update("redo", "drop", None)
        assert not self._oracle.pending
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
