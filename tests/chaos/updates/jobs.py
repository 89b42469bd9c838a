"""One job of one or two nights, whose driver is killed one to three times. A seed draws it all."""

import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from tests.chaos.jobs import weighted
from tests.chaos.updates import script
from tests.chaos.updates.stores import Folders
from tests.chaos.updates.victims import SLOTS
from tests.support.clusters import CLUSTER, Trace

# Where a kill is aimed, in the order of a run. "tasks" is the driver's work before the job.
STAGES = {"tasks": 1, "job": 20, "check": 4, "state": 2, "manifest": 4, "moving": 6, "vacuum": 2}
UNCOMMITTED = ("repair", "tasks", "job", "check", "state")
MASTERS = {"local[2]": 8, "local[3]": 3, "local[1]": 2, CLUSTER: 2}
NIGHTS = [(3, 80), (2, 60)]  # the files that each adds, and the rows of one


class KilledJob:
    """`counts` has what happened, for the summary."""

    def __init__(self, seed):
        self.seed, self.chance = seed, (chance := random.Random(f"update {seed}"))
        maps = chance.choices(["rows", "blocks"], [3, 2], k=chance.choice([1, 1, 2]))
        # A block that failed would be sent again in parts, and those calls are no repeats.
        flaky = maps[0] == "rows" and chance.random() < 0.6
        self.options = {
            "by_files": chance.random() < 0.5,
            "maps": maps,
            "flaky": flaky,
            "big": chance.random() < 0.2,
            "partition_by": "lot" if chance.random() < 0.3 else None,
        }
        self.quarantine, self.on_s3 = flaky and chance.random() < 0.75, seed % 5 == 0
        self.nights = [[] for _ in range(1 + (chance.random() < 0.3))]
        kills = [weighted(chance, STAGES) for _ in range(weighted(chance, {1: 7, 2: 2, 3: 1}))]
        for stage in sorted(kills, key=list(STAGES).index):
            chance.choice([*self.nights, self.nights[-1]]).append(stage)
        self.counts, self.landed, self.most_unsaved = Counter(), [], 0

    def __str__(self):
        chosen = self.options | {"quarantine": self.quarantine, "s3": self.on_s3}
        words = [*self.options["maps"], *(k for k, v in chosen.items() if v and k != "maps")]
        return f"seed {self.seed} ({', '.join(words)}): {'; '.join(self.landed)}"

    def run(self, victims, folder, bucket):
        (folder / "in").mkdir(parents=True)
        uri = bucket.uri if self.on_s3 else lambda name: str(folder.parent / name)
        out, bad = (uri(f"{folder.name}/{name}") for name in ("out", "bad"))
        bad = bad if self.quarantine else None
        self._victims, self._folder, self._folders = victims, folder, Folders(out, bad)
        self._order = {"folder": str(folder), "out": out, "bad": bad, "job": self.options}
        self._trace, self._last_master = Trace(folder / "calls"), None
        self._saved = Counter()  # the calls that no later run may repeat or lose
        self._orphans = set()  # the stages that a Connect server went on with after a kill
        self._may_overlap = False  # whether a run that was killed has saved pieces beside those
        for night, stages in enumerate(self.nights):
            self._add_input(night)
            before = self._folders.latest().number
            for stage in stages:
                is_committed = self._folders.latest().number > before
                self._kill("repair" if is_committed else stage)
            self._finish()
        inputs = "read_parquet" if self.options["by_files"] else "an ordinary frame"
        self.counts.update({"jobs": 1, "jobs on S3": self.on_s3, f"jobs from {inputs}": 1})
        self.counts["jobs with a second night"] += len(self.nights) - 1

    def _add_input(self, night):
        """Many rows have an equal, in the same night or in the other."""
        files, rows = NIGHTS[night]
        for number in range(files):
            ids = self.chance.choices(range(600), k=rows)
            path = self._folder / "in" / f"{night}-{number}.parquet"
            pq.write_table(pa.table({"id": ids}), path, self.chance.choice([25, rows]))
        self._input = Counter(script.ids_in(self._folder / "in"))

    def _left(self):
        return self._input - Counter(id for id, _ in self._saved.elements())

    def _calls(self):
        """Those of the latest run."""
        return [c for c in script.calls_in(self._trace.lines()) if c[0] not in self._orphans]

    def _start(self, has_gone_far=lambda: False, **moment):
        """Run the script. If its Spark was killed, the new one has another size."""
        masters = {name: n for name, n in MASTERS.items() if name != self._last_master}
        master, seed = weighted(self.chance, masters), self.chance.random()
        self._trace.clear()
        self._victims.update(master, has_gone_far, seed=seed, **moment, **self._order)
        self._last_master = self._victims.master
        self.counts[f"runs on {self._last_master}"] += 1

    def _kill(self, stage):
        chance, victims, before = self.chance, self._victims, self._folders.latest()
        share, waits = chance.random(), stage in UNCOMMITTED or chance.random() < 0.8
        with_spark = chance.random() < 0.2 or not victims.connect
        calls = share * self._left().total() if stage == "job" else float("inf")
        self._start(lambda: len(self._calls()) > calls, stage=stage, share=share, waits=waits)
        slots = SLOTS[victims.master]
        victims.kill()
        if with_spark:
            victims.kill_spark()
        calls, landed = self._calls(), ["repair", *victims.stages()][-1]
        landed = "job" if landed == "tasks" and calls else landed
        self.landed.append(f"killed at {landed} on {self._last_master}")
        self.counts.update(["kills", f"kills at {landed}"])
        self.counts["kills of a Connect server too"] += victims.connect and with_spark
        self._folders.require_only_commits()
        if landed in UNCOMMITTED:
            assert self._folders.latest().head == before.head, "an unfinished run has committed"
        self._require_no_repeats(calls)
        self._require_saved(calls, slots)
        self._may_overlap |= bool(self._orphans)
        if with_spark:
            self._orphans.clear()
        elif landed == "job":
            self._orphans.update(stage for stage, _, _ in calls)

    def _require_no_repeats(self, calls):
        repeated = Counter(id for _, _, (id, _) in calls) - self._left()
        assert self._may_overlap or not repeated, f"{repeated.total()} saved rows were done again"

    def _require_saved(self, calls, slots):
        """The pieces have every call of a killed run, but for an interval of each running task."""
        pieces = self._folders.pieces()
        stored = self._folders.calls(pieces)
        unsaved = Counter(attempt for _, attempt, call in calls if call not in stored)
        assert len(unsaved) <= slots, f"{len(unsaved)} tasks have unsaved calls, in {slots} slots"
        most = max(unsaved.values(), default=0)
        assert most <= script.MOST_UNSAVED, f"a task had not saved {most} calls"
        self._keep(pieces)
        self.counts["calls saved before a kill"] += len(calls) - unsaved.total()
        self.counts["calls lost in a kill"] += unsaved.total()
        self.most_unsaved = max(most, self.most_unsaved)

    def _keep(self, pieces):
        """A piece in which every call failed is done again. No other may go."""
        saved = self._folders.calls([piece for piece in pieces if not piece.failure])
        lost = self._saved - saved
        assert self._may_overlap or not lost, f"{lost.total()} saved calls were lost"
        self._saved = saved

    def _finish(self):
        """The driver itself compares the rows with the input, and the state with the rows."""
        self._start()
        self.landed.append(f"finished on {self._last_master}")
        calls, (computed, reused) = self._calls(), map(int, self._victims.answers()["returned"])
        assert (computed, computed + reused) == (len(calls), self._input.total())
        self._require_no_repeats(calls)
        self._folders.require_only_commits()
        self._keep(self._folders.latest().ledger.pieces)
        self._may_overlap = False
        assert self._orphans or not (left := self._folders.leftovers()), f"it has left {left}"
