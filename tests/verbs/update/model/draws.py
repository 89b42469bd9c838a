"""Drawing the steps of the model test. Those that have not been met come first, as Spark is slow.

A choice is met only where it decides something, and a fault only if it really comes.
"""

import itertools
import random
from dataclasses import replace

from tests.verbs.update.model.oracle import ALL_FAILED, CANNOT_REDO, CHANGED, GONE, Ask
from tests.verbs.update.model.script import Setup

_CHANGED, _GONE = ["raise", "redo", "keep"], ["raise", "drop", "keep"]
_EDITS = ["edit a helper", "edit a value", "edit the version"]
_FAULTS = ["refusal", "kill", "retry", "crash before the commit", "crash after the commit"]
_UNPUBLISHED = ["changed=raise for saved work", "gone=raise for saved work"]
RESUMED = ["killed work reused", "finished work reused"]
USUAL = {
    *("add", "remove", "replace", "restore", *_EDITS, *_FAULTS, *RESUMED),
    *(f"changed={each}" for each in _CHANGED),
    *(f"gone={each}" for each in _GONE),
}
EVERYTHING = {
    *(*USUAL, *_UNPUBLISHED, CANNOT_REDO, ALL_FAILED, "move", "edit partition_by", "outage"),
    *("failed rows mended", "nothing to do", "same resources", "loaded resources"),
}


def name_of_refusal(model, ask, refusal):
    if refusal == CHANGED:
        return _UNPUBLISHED[0] if model.accepted in (None, ask.edition) else "changed=raise"
    if refusal == GONE:
        return "gone=raise" if model.keys - ask.input else _UNPUBLISHED[1]
    return refusal


def choices_that_count(model, ask):
    """Those that decide what becomes of published rows, if an update commits."""
    is_edited, has_lost = model.good and model.accepted != ask.edition, model.keys - ask.input
    return {*[f"changed={ask.changed}"] * bool(is_edited), *[f"gone={ask.gone}"] * bool(has_lost)}


class Draws:
    """It draws the `wanted` kinds of step."""

    def __init__(self, seed, wanted):
        self.chance, self._wanted, self.met = random.Random(seed), wanted, set()

    @property
    def unmet(self):
        return self._wanted - self.met

    def _pick(self, options, *usual):
        options = [each for each in options if each in self._wanted]
        return self.chance.choice([o for o in options if o in self.unmet] or [*options, *usual])

    def setup(self, kind, errors):
        names = "blocks", "chained", "filtered", "partitioned"
        return Setup(kind, errors=errors, **{name: self.chance.random() < 0.5 for name in names})

    def fault(self, setup):
        return self._pick(_FAULTS + ["outage"] * setup.errors, None, None, None)

    def resumes(self, run):
        """Whether the script is just run again after a run that did not commit."""
        return self.chance.random() < 0.5 or (RESUMED[run.is_whole] in self.unmet and run.good)

    def regrets(self):
        """Whether the user takes back the edit or the file that such a run had."""
        share = 0.6 if self.unmet.intersection(_UNPUBLISHED) else 0.2
        return self._wanted.issuperset(_UNPUBLISHED) and self.chance.random() < share

    def change(self, corpus):
        lacks = any(name.startswith("gone=") for name in self.unmet)
        usual = ["replace"] * 9 if lacks else ["add", "add", None]
        if (change := self._pick(corpus.changes(), *usual)) is not None:
            print(change)
            getattr(corpus, change)()
            self.met.add(change)

    def edited(self, last):
        lacks = any(name.startswith("changed=") for name in self.unmet)
        editions = {
            "edit a helper": replace(last, is_odd=not last.is_odd),
            "edit a value": replace(last, factor=last.factor + 1),
            "edit the version": replace(last, version=last.version + 1),
            "edit partition_by": replace(last, partition_by=None if last.partition_by else "part"),
        }
        if (edit := self._pick(editions, *[None] * (0 if lacks else 9))) is None:
            return last
        self.met.add(edit)
        return editions[edit]

    def ask(self, model, keys, edition):
        """Choices that meet the most. Otherwise they seldom raise, which leaves little to check."""
        may_raise = self.chance.random() < 0.25 and not self.unmet.intersection(USUAL)

        def worth(ask):
            must, may = model.refusals(ask)
            if first := next((each for each in (CHANGED, GONE, CANNOT_REDO) if each in must), None):
                gains = {name_of_refusal(model, ask, first)} & self.unmet
                return 1.5 * len(gains), may_raise
            return len(choices_that_count(model, ask) & self.unmet), may_raise or not may

        asks = [Ask(keys, edition, *pair) for pair in itertools.product(_CHANGED, _GONE)]
        self.chance.shuffle(asks)
        return max(asks, key=worth)
