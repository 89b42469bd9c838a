"""Drivers that are there to be killed. Whenever one has been, this process forks the next.

A driver takes its orders as lines of JSON, and answers in the file `trace` of its scratch folder.
"""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import boto3  # noqa: F401  # or each driver would import these two
import pandas  # noqa: F401
import psutil
import pyarrow.parquet as pq

import sparkflow as sf
from tests.resources.sharded.victim import forked
from tests.support.clusters import QUICK_JVM, ROOT, Sparks, Trace, kill_family
from tests.verbs.write.ledger import ROWS, Ledger, ids_of, table_of
from tests.verbs.write.moments import Moment, Watch


class Victims:
    """The test's side: it gives orders to the driver that is alive, and kills it."""

    def __init__(self, scratch):
        scratch.mkdir()
        self.trace = Trace(scratch / "trace")
        self._parent = subprocess.Popen(
            [sys.executable, "-m", __name__, str(scratch)],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(scratch)},
            stdin=subprocess.PIPE,
            text=True,
        )
        self._driver = None

    def close(self):
        kill_family(self._parent)
        self._parent.stdin.close()

    def order(self, job, **arguments):
        """Have the driver start a job, and give its first answer: "now" or "returned"."""
        self._driver = self._driver or self._next_driver()
        self.trace.clear()
        print(json.dumps([job, arguments]), file=self._parent.stdin, flush=True)
        return self._answer("now", "returned")

    def kill(self, delay=0.0):
        """SIGKILL the driver with its JVM and its workers, and wait until it is gone."""
        time.sleep(delay)
        self._driver.suspend()  # so that it gets no further while its family is listed
        for process in [self._driver, *self._driver.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._driver = self._next_driver()

    def stages(self):
        """The stage of each step since the last order."""
        steps = (line for line in self.trace.lines() if line[0] in ("step", "returned"))
        return [line[1] if line[0] == "step" else "returned" for line in steps]

    def _next_driver(self):
        return psutil.Process(int(self._answer("driver")[1]))

    def _answer(self, *words):
        while not (found := [line for line in self.trace.lines() if line[0] in words]):
            assert self._parent.poll() is None, "a driver failed; see what it printed"
            time.sleep(0.002)
        return found[0]


class Driver:
    """Its public methods are the jobs."""

    def __init__(self, scratch):
        self._scratch, self._trace = scratch, Trace(scratch / "trace")
        self._watch, self._ledger = Watch(), functools.cache(Ledger)

    @functools.cached_property
    def _spark(self):
        options = f'{QUICK_JVM} "-Djava.io.tmpdir={self._scratch}"'
        return Sparks(self._scratch).get("local[2]", {"spark.driver.extraJavaOptions": options})

    def write(self, out, bad, number, on_spark, moment, **options):
        moment, frame, calling = Moment(self._trace, **moment), table_of(number), None
        if on_spark:
            frame, calling = self._on_spark(number), _in_a_task(moment)
        ledger = self._ledger(out, bad)
        self._watch.expect(moment)
        written = ledger.write(ledger.mapped(frame, calling), **options)
        self._trace.add("returned", "skipped" if written.skipped else "written")

    def _on_spark(self, number):
        """The rows come from the JVM or from files, by turns."""
        if number % 4 < 2:
            return self._spark.range(ids_of(number).start, ids_of(number).stop, 1, 3)
        pq.write_table(table_of(number), path := self._scratch / f"{number}.parquet", ROWS // 3)
        return sf.read_parquet(self._spark, path)

    def stream(self, out, bad, source, last, moment):
        """Start a query that stops at a moment of its `last` batch, or else just after it."""
        ledger = Ledger(out, bad)

        def each_batch(frame, batch_id):
            end = Moment(self._trace, **moment if batch_id == last else {})
            mapped = ledger.mapped(frame, _in_a_task(end))
            self._watch.expect(end)
            ledger.write(mapped, batch_id=batch_id)
            if batch_id == last:
                self._trace.add("returned")
                end.reach()

        query = start_query(self._spark, source, each_batch)
        threading.Thread(target=_exit_after, args=[query], daemon=True).start()


def _exit_after(query):
    """A victim's query ends only by a fault, which the test should not wait out."""
    try:
        query.awaitTermination()
    finally:
        traceback.print_exc()
        os._exit(1)


def _in_a_task(moment):
    """On Spark a worker reaches a moment of the tasks, at the row that `steps` counts to."""
    if moment.stage != "tasks":
        return None
    moment.stage, row = None, moment.steps
    return lambda id: id % ROWS == row and moment.reach()


def add_batch(source, number):
    """Give a stream the rows of one write."""
    source.mkdir(exist_ok=True)
    pq.write_table(table_of(number), source / f"{number}.parquet")


def start_query(spark, source, each_batch):
    """A query that takes the files of a folder one by one, and goes on where it was."""
    rows = spark.readStream.schema("id long").option("maxFilesPerTrigger", 1).parquet(str(source))
    writer = rows.writeStream.foreachBatch(each_batch).trigger(availableNow=True)
    return writer.option("checkpointLocation", f"{source}-offsets").start()


def _serve(scratch):
    driver = Driver(scratch)
    Trace(scratch / "trace").add("driver", os.getpid())
    for job, arguments in map(json.loads, sys.stdin):
        getattr(driver, job)(**arguments)


if __name__ == "__main__":
    while os.waitpid(forked(lambda: _serve(Path(sys.argv[1]))), 0)[1] == signal.SIGKILL:
        pass
