"""The drivers of updates. On Spark Connect a driver is a client, and its server may outlive it."""

import json
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from pyspark.sql import SparkSession

import sparkflow as sf
from tests.chaos.outputs import Stored, Totals
from tests.chaos.updates import script
from tests.resources.sharded.victim import forked
from tests.support.clusters import (
    CLUSTER,
    QUICK_JVM,
    ROOT,
    ConnectServer,
    Sparks,
    Trace,
    kill_family,
    wait_until,
)
from tests.verbs.write import victim
from tests.verbs.write.moments import Moment, Watch

SLOTS = {"local[1]": 1, "local[2]": 2, "local[3]": 3, CLUSTER: 2}
# About how many changes a driver makes to a store in a stage, apart from those for each file.
_STEPS = {"repair": 8, "tasks": 2, "state": 6, "manifest": 8, "moving": 0, "vacuum": 8}
_BEFORE_THE_CHECK = ("repair", "tasks", "job", "check")
_ANSWERS = ("now", "returned", "failed")


class Victims(victim.Victims):
    """The test's side. `master` is that of the Spark which is alive, if one is."""

    def __init__(self, scratch, *, connect):
        scratch.mkdir()
        self.trace, self._scratch, self.connect = Trace(scratch / "trace"), scratch, connect
        self._driver = self._server = self.master = None
        with (scratch / "log").open("w") as log:
            self._parent = subprocess.Popen(
                [sys.executable, "-m", __name__, scratch],
                cwd=ROOT,
                env=os.environ | {"TMPDIR": str(scratch)},
                stdin=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def log(self):
        """The last of what the drivers and their JVMs have printed."""
        return (self._scratch / "log").read_text(errors="replace")[-6000:]

    def close(self):
        self.kill_spark()
        super().close()

    def update(self, master, has_gone_far, **arguments):
        """Run the script until it stops or `has_gone_far`. A live Spark keeps its master."""
        self.master = self.master or master
        if self.connect and self._server is None:
            self._server = ConnectServer(self._scratch, self.master)
            self._server.wait()
        self._driver = self._driver or self._next_driver()
        self.trace.clear()
        arguments["master"] = self._server.url if self.connect else self.master
        print(json.dumps(arguments), file=self._parent.stdin, flush=True)
        wait_until(lambda: self.answers() or has_gone_far(), "the update", seconds=150)
        assert "failed" not in self.answers(), "the driver raised; see what it printed"

    def answers(self):
        """The rest of each line by its first word: "now", "returned" or "failed"."""
        return {word: rest for word, *rest in self.trace.lines() if word in _ANSWERS}

    def stages(self):
        """The stages that the driver has been in since the last order."""
        return [line[1] for line in self.trace.lines() if line[0] == "step"]

    def kill_spark(self):
        """SIGKILL the Connect server with its workers. A classic Spark goes with its driver."""
        if self._server is not None:
            kill_family(self._server.process)
        self._server = self.master = None


class Driver:
    """It runs the script on each order, and waits to be killed at a `stage` if it is given one."""

    def __init__(self, scratch):
        self._scratch, self._trace, self._watch = scratch, Trace(scratch / "trace"), Watch()
        self._sparks = Sparks(scratch)

    def _spark(self, master):
        if master.startswith("sc://"):
            return SparkSession.builder.remote(master).getOrCreate()
        options = f'{QUICK_JVM} "-Djava.io.tmpdir={self._scratch}"'
        return self._sparks.get(master, {"spark.driver.extraJavaOptions": options})

    def update(self, master, folder, out, bad, job, seed, stage=None, share=0.0, waits=True):
        """`share` says how far into the stage it gets. The test itself sees how far a job is."""
        moment = Moment(self._trace, stage, int(share * _STEPS.get(stage, 0)), waits)
        end = Moment(self._trace)

        def check(written):
            if stage in _BEFORE_THE_CHECK:
                self._trace.add("step", "check")
                end.reach()
            moment.steps += int(share * 2 * len(written.files)) * (stage == "moving")

        spark, source = self._spark(master), Path(folder, "in")
        spark.conf.set("spark.sparkflow.write.saveSeconds", str(script.SAVE_SECONDS))
        totals, calls = Totals(job["big"], job["flaky"]), Trace(Path(folder, "calls"))
        frame = script.frame_of(spark, source, job["by_files"], seed)
        frame = script.mapped(frame, totals, calls, job["maps"], flaky=job["flaky"])
        options = {"partition_by": job["partition_by"], "quarantine": bad, "allow_pickle": True}
        self._watch.expect(moment)
        written = sf.write(frame, out, totals.state, mode="update", check=check, **options)
        if stage is not None:
            self._trace.add("step", "returned")
            end.reach()
        Stored(out, bad).require_exact(written, totals, script.ids_in(source))
        self._trace.add("returned", written.computed_rows, written.reused_rows)


def _serve(scratch):
    driver, trace = Driver(scratch), Trace(scratch / "trace")
    trace.add("driver", os.getpid())
    for arguments in map(json.loads, sys.stdin):
        try:
            with sf.Session():
                driver.update(**arguments)
        except Exception:
            traceback.print_exc()
            trace.add("failed")


if __name__ == "__main__":
    while os.waitpid(forked(lambda: _serve(Path(sys.argv[1]))), 0)[1] == signal.SIGKILL:
        pass
