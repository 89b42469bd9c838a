"""A chaos job that ends in `sf.write`, and whose functions never give the same result twice."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

import sparkflow as sf
from sparkflow.errors import IncompleteError
from tests.chaos.jobs import ACTIONS, Faults, Job, weighted
from tests.chaos.outputs import Stored, Totals
from tests.chaos.unsteady import CHANGES
from tests.support.clusters import Trace

IN_TASK = {"raise": 4, "kill worker": 4, "kill executor": 2, "full disk": 3, "cancel": 1}
RANDOM = "reflect('java.lang.Math', 'random')"  # rand() has a seed, and repeats itself
SHAKEN = {  # what comes between the input and the first map
    "redealt": lambda df, n: df.withColumn("r", F.expr(RANDOM)).repartition(n, "r").drop("r"),
    "noisy": lambda df, n: df.withColumn("noise", F.expr(RANDOM)).repartition(n),
}
DERIVED = {
    "select": lambda m: m.select(*m.columns),
    "repartition": lambda m: m.repartition(3),
    "sort": lambda m: m.orderBy("y0"),
}
STOPS = {"cancel": "cancelled on purpose", "indeterminate": "given up by Spark"}
EARLIER, LATER = range(-30, 0), range(-60, -30)  # the ids of the writes around the job's own


class WriteJob(Job):
    """The stored state has to be the total of the stored rows. Only a derived frame may raise."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        chance = self.chance
        del self.by_rows, self.interrupt
        self.maps = chance.choices(["rows", "blocks", "groups"], [2, 3, 1], k=1 + self.chained)
        del self.chained
        regrouped = self.maps[1:] == ["groups"]  # which takes no nulls, and keeps no errors
        self.flaky = not regrouped and self.maps != ["groups"] and chance.random() < 0.4
        self.quarantine = self.flaky and chance.random() < 0.8
        if self.flaky or "rows" in self.maps:
            self.rows = 200
        self.partitions = min(self.partitions, 6)
        self.shaken = chance.choice([*SHAKEN, *[None] * 7])
        self.derived = chance.choice([*DERIVED, *[None] * 9])
        self.direct = not (self.derived or regrouped)
        changes = self.direct and "groups" not in self.maps and chance.random() < 0.15
        self.change = chance.choice(["grows", "moves"]) if changes else None
        self.actions = ["write"] if changes or chance.random() < 0.1 else []
        self.between = self.between if self.actions else "nothing"
        self.mode, self.partition_by = chance.choice(["overwrite", "append"]), chance.random() < 0.4
        self.earlier = chance.choice([None, "these resources", "other resources"])
        self.struck = chance.randrange(len(self.maps))
        self.faults = [
            (chance.randrange(self.rows), weighted(chance, IN_TASK))
            for _ in range(chance.choice([1, 1, 2]))
        ]
        speculates = self.spark.conf.get("spark.speculation", "false") == "true"
        several = self.partitions > 1 and self.rows > 3  # Spark duplicates a task that lags others
        self.straggler = chance.randrange(self.rows) if speculates and several else None

    def run(self):
        with tempfile.TemporaryDirectory() as folder, sf.Session():
            trace = Trace(Path(folder, "trace"))
            try:
                with self._cancelling(Path(folder)):
                    self._compute(trace)
            finally:
                self.tasks = {int(line[-1]) for line in trace.lines() if line}
                self.spark.catalog.clearCache()

    def _compute(self, trace):
        folder, totals = trace.path.parent, Totals(self.big, self.flaky)
        stored = Stored(folder / "out", folder / "bad" if self.quarantine else None)
        turns = Trace(folder / "turns")
        source, ids = self._input(folder, turns), []
        if self.earlier:
            own = totals if self.earlier == "these resources" else Totals(self.big, self.flaky)
            self._write_here(EARLIER, source, own, stored)
            ids += EARLIER
        strike = self._striking(trace, turns)
        frame = self._despite_cancels(lambda: self._frame(source, totals, strike), again=True)
        for action in self.actions:  # its calls draw other numbers, which must not count
            ACTIONS[action](frame)
            turns.add("next")
            self._damage(trace)
            trace.clear()
        if written := self._despite_cancels(lambda: self._try(frame, totals, stored), again=True):
            own = [n for n in range(self.rows) if CHANGES[self.change](n, 1)]
            ids = ids + own if self.mode == "append" else own
            stored.require_exact(written, totals, ids)
            assert written.computed_rows == len(own) or not self.direct
        self._write_next(source, totals, stored, ids)

    def _input(self, folder, turns):
        source = self._source(folder)
        if self.shaken:
            source = SHAKEN[self.shaken](source, self.partitions)
        if self.change:
            has = CHANGES[self.change]
            present = F.udf(lambda id: has(id, len(turns.lines())), "boolean")
            # Otherwise Spark filters before a shuffle, which then keeps the rows of the first turn.
            source = source.where(present.asNondeterministic()("id"))
        return source.withColumn("group", F.col("id") % 11) if self.maps[0] == "groups" else source

    def _striking(self, trace, turns):
        """What a map calls with its ids. The faults wait until the actions are over."""
        faults, straggler, actions = Faults(trace, self.faults), self.straggler, len(self.actions)
        spared, twin = Faults(trace, []), trace.path.with_suffix(".twin")

        def strike(ids):
            if len(turns.lines()) < actions:
                return spared(ids)
            if straggler is not None and straggler in ids and trace.first("straggler"):
                spared(ids)
                deadline = time.monotonic() + 2  # Spark may have no free slot for a duplicate
                while not twin.exists() and time.monotonic() < deadline:
                    time.sleep(0.01)
            elif straggler is not None and straggler in ids:
                twin.touch()  # from here the two attempts race
            return faults(ids)

        return strike

    def _frame(self, frame, totals, strike=None):
        for number, kind in enumerate(self.maps):
            own = strike if number == self.struck else None
            frame = random_map(frame, totals, own, number, kind, flaky=self.flaky)
            is_direct = strike and not (self.shaken or self.change or "groups" in self.maps)
            frame = self._after_map(frame) if is_direct else frame
        return DERIVED[self.derived](frame) if self.derived and strike else frame

    def _write(self, frame, totals, stored, mode):
        return sf.write(
            frame,
            stored.path,
            totals.state,
            mode=mode,
            columns=sorted(frame.column_names if isinstance(frame, pa.Table) else frame.columns),
            partition_by="lot" if self.partition_by else None,
            quarantine=stored.quarantine,
            allow_pickle=True,
        )

    def _try(self, frame, totals, stored):
        """Write, or give None if sparkflow cannot be sure. Whatever raises changes nothing."""
        before = stored.snapshot(totals)
        try:
            return self._write(frame, totals, stored, self.mode)
        except Exception as error:
            assert stored.snapshot(totals) == before, "the write raised, and changed something"
            if self.direct or not isinstance(error, IncompleteError):
                self.stopped += tuple(
                    why for word, why in STOPS.items() if word in str(error).lower()
                )
                raise
            self.raised = str(error).split("cleanly: ")[-1].split(";")[0]
            return None

    def _write_here(self, ids, source, totals, stored):
        """Append other rows of the same columns in this process, where no fault strikes."""
        schema = to_arrow_schema(source.schema)
        table = pa.table([pa.array(ids).cast(field.type) for field in schema], schema=schema)
        return self._write(self._frame(table, totals), totals, stored, "append")

    def _write_next(self, source, totals, stored, ids):
        """The next write builds on this one, and removes whatever its attempts left."""
        own = totals if not self.raised else Totals(self.big, self.flaky)
        stored.require_exact(self._write_here(LATER, source, own, stored), own, [*ids, *LATER])
        assert not stored.staged(), f"the next write left {stored.staged()}"


def random_map(frame, totals, strike=None, number=0, kind="blocks", *, flaky=False, block_size=150):
    """Adds the column y0 or y1. The first map also adds `lot`, which is as random."""
    name, schema = f"y{number}", "y1 long" if number else "y0 long, lot int"

    def blocks(id):
        drawn = totals.draw(id)
        if strike:
            strike(id)
        if flaky and kind != "groups" and os.urandom(1)[0] < (25 if len(id) == 1 else 200):
            raise ConnectionError("a flaky service")
        return {name: drawn} if number else {name: drawn, "lot": (drawn % 3).astype(np.int32)}

    def rows(id):
        return {column: int(values[0]) for column, values in blocks(np.array([id])).items()}

    if kind == "groups" and number:
        carrying = lambda id, y0: {"id": id, "y0": y0} | blocks(id)  # noqa: E731
        return sf.map_groups(carrying, frame, "lot", schema=f"id long, y0 long, {schema}")
    if kind == "groups":
        keeping = lambda id: {"id": id} | blocks(id)  # noqa: E731
        return sf.map_groups(keeping, frame, "group", schema=f"id long, {schema}")
    options = {"on_error": "column", "error_column": f"error{number}"} if flaky else {}
    if kind == "rows":
        return sf.map_rows(rows, frame, schema=schema, **options)
    return sf.map_blocks(blocks, frame, schema=schema, block_size=block_size, **options)
