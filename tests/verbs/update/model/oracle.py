"""What the manual promises of an update, in terms of rows and calls. It imports no sparkflow.

An input is a multiset of keys. The model does not know where tasks cut their pieces. It knows only
that a piece holds the calls of one attempt at a task, and so what must be reused and what may be.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

CHANGED, GONE = "made in another way", "work on input that is gone"
CANNOT_REDO, ALL_FAILED = "cannot do all of", "every row failed"


class Row(NamedTuple):
    key: tuple[int, int]  # its id, and which file it is from if the input is known by files
    attempt: int


class Ask(NamedTuple):
    """The arguments of one update."""

    input: Counter
    edition: object
    changed: str
    gone: str

    def outdates(self, edition):
        return self.changed == "redo" and edition != self.edition


@dataclass
class Run:
    """An update that got as far as its tasks, and the rows on which they called the function."""

    ask: Ask
    good: Counter
    failed: Counter
    is_whole: bool  # whether its tasks came to their end
    is_calm: bool  # whether they did so at the first attempt

    @property
    def keys(self):
        return keys_of(self.good + self.failed)


def keys_of(rows):
    return Counter(row.key for row in rows.elements())


class Oracle:
    def __init__(self):
        self.good, self.failed = Counter(), Counter()  # the rows, and the keys, that are published
        self.accepted = None  # the edition of the last commit
        self.pending = []  # the runs since then
        self._editions, self._keys = {}, defaultdict(set)  # by attempt
        self._strays = set()  # the keys that have failed in an attempt that had successes too

    @property
    def keys(self):
        return keys_of(self.good) + self.failed

    def refusals(self, ask):
        """The errors of which one must come before any call, and all those that may."""
        surplus = (self.keys - ask.input).keys()
        sure = [run for run in self.pending if run.is_whole]
        must, may = set(), set()

        def differs(edition):
            if edition is None or ask.changed == "redo":
                return False
            if ask.changed == "keep":
                return edition.partition_by != ask.edition.partition_by
            return edition != ask.edition

        def lacks(run, keys):
            return not ask.outdates(run.ask.edition) and keys.keys() - ask.input.keys()

        if differs(self.accepted) or any(differs(run.ask.edition) for run in sure if run.good):
            must.add(CHANGED)
        if any(differs(run.ask.edition) for run in self.pending):
            may.add(CHANGED)
        if ask.gone == "raise":
            if surplus or any(lacks(run, keys_of(run.good)) for run in sure):
                must.add(GONE)
            if any(lacks(run, run.keys) for run in self.pending):
                may.add(GONE)
        if ask.gone == "keep":
            lost = keys_of(self.good) - ask.input
            if any(row.key in lost and ask.outdates(self._made(row)) for row in self.good):
                must.add(CANNOT_REDO)
            if any(ask.outdates(self._editions[n]) for n in self._keys if self._keys[n] & surplus):
                may.add(CANNOT_REDO)
        return must, must | may

    def _staying(self, ask):
        """The published rows whose attempts have lost none of their input."""
        surplus = set() if ask.gone == "keep" else (self.keys - ask.input).keys()
        return Counter(
            row
            for row in self.good.elements()
            if not (ask.outdates(self._made(row)) or self._keys[row.attempt] & surplus)
        )

    def _saved(self, ask):
        """The rows that were saved and not published, and that have no rival for their input."""
        usable = [run for run in self.pending if not ask.outdates(run.ask.edition)]
        published = Counter(r for r in self.good.elements() if not ask.outdates(self._made(r)))
        claims = sum((run.keys for run in usable), keys_of(published) + self.failed)
        contested = (claims - ask.input).keys()
        rows = (row for run in usable if run.is_calm for row in run.good.elements())
        return Counter(row for row in rows if not self._keys[row.attempt] & contested)

    def _made(self, row):
        return self._editions[row.attempt]

    def ran(self, run):
        """Check that a run made no call that it is known to have the work of."""
        ask, succeeded = run.ask, {row.attempt for row in run.good}
        left = ask.input - keys_of(self._staying(ask) + self._saved(ask))
        assert run.keys.keys() <= left.keys(), "work was done twice"
        assert not run.is_calm or run.keys <= left, "work was done twice"
        if self.pending and (last := self.pending[-1]).is_calm and last.ask == ask:
            failed = {row.key for each in self.pending for row in each.failed}
            assert run.keys.keys() <= failed | self.failed.keys(), "finished work was done again"
        for row in run.good + run.failed:
            self._editions[row.attempt] = ask.edition
            self._keys[row.attempt].add(row.key)
        self._strays |= {row.key for row in run.failed if row.attempt in succeeded}

    def all_failed(self, run):
        """Whether a run must raise because it has only failures to add, and whether it may."""
        if run.good or not run.failed:
            return False, False
        is_new = not keys_of(run.failed) <= self.failed
        must = run.is_calm and not self.pending and run.failed.total() > self.failed.total()
        return must, is_new or not self._staying(run.ask)

    def stopped(self, run):
        """A run has ended with no commit."""
        self.pending.append(run)

    def committed(self, run, good, failed):
        """Check the rows and the failed keys that a run has published."""
        ask, runs = run.ask, [*self.pending, run]
        wanted = ask.input | self.keys if ask.gone == "keep" else ask.input
        assert keys_of(good) + failed == wanted, "rows were lost or doubled"
        assert good <= sum((each.good for each in runs), self.good), "a call has made two rows"
        assert failed <= sum((keys_of(each.failed) for each in runs), self.failed)
        unaccepted = {"keep": (), "raise": good - self.good, "redo": good}[ask.changed]
        assert all(self._made(row) == ask.edition for row in unaccepted), "other code made a row"
        assert self._staying(ask) + self._saved(ask) <= good, "work was thrown away"
        assert not run.is_calm or (run.good <= good and keys_of(run.failed) <= failed)
        if ask.gone != "keep":
            untried = failed - keys_of(run.failed)
            assert untried.keys() <= self._strays, "an attempt that only failed counts as done"
        self.good, self.failed, self.accepted, self.pending = good, failed, ask.edition, []

    def values(self):
        """Each published id, with what the edition that was called on it gives."""
        return sorted((r.key[0], self._made(r).value(r.key[0])) for r in self.good.elements())
