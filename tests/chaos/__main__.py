"""Run random jobs under random faults on two executors, and compare with serial answers."""

import argparse
import collections
import contextlib
import faulthandler
import itertools
import logging
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from tests.chaos import events, parquet, sharded, statistics, unsteady
from tests.chaos.functions import FunctionJob
from tests.chaos.jobs import Job
from tests.chaos.writes import WriteJob
from tests.support.clusters import CLUSTER, Sparks, Standalone

# Small budgets, so that small states go through partials, folds and shards.
SMALL = {
    "spark.sparkflow.maxReceiptSize": "64k",
    "spark.sparkflow.cache.foldSize": "1",
    "spark.task.maxFailures": "8",
    "spark.locality.wait": "1s",
}
PROFILES = {
    "plain": {},
    "crowded": {
        "spark.locality.wait": "0",
        "spark.scheduler.mode": "FAIR",
        "spark.driver.maxResultSize": "600k",
        "spark.sql.adaptive.enabled": "false",
    },
    "dynamic allocation": {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.timeout": "1s",
        "spark.dynamicAllocation.executorIdleTimeout": "2s",
    },
    "speculation": {
        "spark.speculation": "true",
        "spark.speculation.quantile": "0.3",
        "spark.speculation.multiplier": "1.5",
        "spark.speculation.efficiency.enabled": "false",
    },
}
FLAGS = {
    "parquet": "draw only Parquet inputs",
    "steps": "draw only Parquet inputs, with where and select around each map",
    "sharded": "draw only sharded tables",
    "functions": "draw only function options",
    "statistics": "draw only statistics",
    "unsteady": "draw only flaky functions and inputs that change",
    "write": "draw jobs that end in sf.write, and count their faults",
    "connect": "run on Spark Connect",
}
PER_PROFILE = 40  # consecutive seeds share a Spark, so a seed alone says which
# A hundred writes meet every profile, and the next fifty meet speculation too.
PER_WRITE_PROFILE, WRITE_PROFILES = 25, ["speculation", "crowded", "plain", "dynamic allocation"]
HANG_SECONDS = 240


class ShardedFunctionJob(sharded.ShardedJob, FunctionJob):
    """A function with options fills a sharded table."""


KINDS = {  # by whether the table is sharded, and whether the function has options
    (False, False): Job,
    (True, False): sharded.ShardedJob,
    (False, True): FunctionJob,
    (True, True): ShardedFunctionJob,
}


@contextlib.contextmanager
def other_jobs(spark):
    """Keep the executors busy, so that placed tasks go astray."""
    ended = threading.Event()

    def run():
        while not ended.wait(0.2):
            with contextlib.suppress(Exception):  # the faults hit these too
                spark.range(0, 1, 1, 1).selectExpr(
                    "reflect('java.lang.Thread', 'sleep', 100L)"
                ).collect()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextlib.contextmanager
def cluster(profile, connect, settings):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        master = (
            stack.enter_context(Standalone(folder)).url if profile == "speculation" else CLUSTER
        )
        sparks = Sparks(folder)
        stack.callback(sparks.stop)
        start = sparks.connect if connect else sparks.get
        spark = start(master, SMALL | PROFILES[profile] | settings)
        if profile == "crowded":
            stack.enter_context(other_jobs(spark))
        yield spark


def profile_of(seed, arguments):
    each, names = (
        (PER_WRITE_PROFILE, WRITE_PROFILES) if arguments.write else (PER_PROFILE, list(PROFILES))
    )
    return names[seed // each % len(names)]


def draw(spark, seed, arguments):
    inputs = parquet.STEPPED if arguments.steps else parquet.INPUTS if arguments.parquet else ()
    if arguments.write:
        return WriteJob(spark, seed, inputs)
    kind = KINDS[arguments.sharded or sharded.is_drawn(seed), arguments.functions or seed % 4 == 3]
    if arguments.statistics or (kind is Job and statistics.is_drawn(seed)):
        kind = statistics.StatisticsJob
    chosen = arguments.sharded or arguments.functions or arguments.statistics
    if arguments.unsteady or (unsteady.is_drawn(seed) and not chosen):
        kind = unsteady.UnsteadyJob
    job = kind(spark, seed, inputs)
    if arguments.connect and getattr(job, "derived", None) == "sql":
        job.derived = "nothing"  # there SQL hides a map from `reduce`, which raises
    return job


def passes(job, title):
    print(f"{title}: {job}", end="", flush=True)
    started = time.monotonic()
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    try:
        job.run()
    except Exception:
        print(f": FAILED\n{traceback.format_exc(limit=-6)[:3000]}", flush=True)
        return False
    finally:
        faulthandler.cancel_dump_traceback_later()
    how = f"raised ({job.raised}), then exact" if job.raised else "exact"
    how = ", then ".join([*job.stopped, how])
    print(f": {how} in {time.monotonic() - started:.1f} s", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first job")
    parser.add_argument("--jobs", type=int, default=4 * PER_PROFILE)
    for flag, meaning in FLAGS.items():
        parser.add_argument(f"--{flag}", action="store_true", help=meaning)
    parser.add_argument("--verbose", action="store_true", help="show what was computed again")
    arguments = parser.parse_args()
    logging.getLogger("sparkflow").setLevel(logging.INFO if arguments.verbose else logging.ERROR)
    jobs, failed, faults, missed = [], [], collections.Counter(), []
    seeds = range(arguments.seed, arguments.seed + arguments.jobs)
    for profile, group in itertools.groupby(seeds, lambda seed: profile_of(seed, arguments)):
        with tempfile.TemporaryDirectory() as log:
            settings, own = events.settings(Path(log)) if arguments.write else {}, []
            with cluster(profile, arguments.connect, settings) as spark:
                for seed in group:
                    own.append(draw(spark, seed, arguments))
                    if not passes(own[-1], f"seed {seed} ({profile})"):
                        failed.append(seed)
            jobs += own
            if arguments.write:
                faults.update(met := events.count(Path(log), {n for j in own for n in j.tasks}))
                if len(own) == PER_WRITE_PROFILE:
                    missed += [f"{fault} ({profile})" for fault in events.lacking(met, profile)]
    raised = collections.Counter(job.raised for job in jobs if job.raised)
    interrupted = sum(job.interrupted for job in jobs)
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    print(f"{interrupted} were interrupted, and {raised.total()} raised with nothing changed")
    for reason, count in raised.most_common():
        print(f"  {count}: {reason}")
    if arguments.write:
        print(f"{sum(job.direct for job in jobs)} wrote a direct chain, which may not raise")
        faults.update(f"writes {why} and done again" for job in jobs for why in job.stopped)
        for fault, count in sorted(faults.items()):
            print(f"{fault}: {count}")
    for fault in missed:
        print(f"FAILED: there were no {fault}")
    flags = "".join(f" --{flag}" for flag in FLAGS if getattr(arguments, flag))
    for seed in failed:
        print(f"to run one again: scripts/chaos --seed {seed} --jobs 1 --verbose{flags}")
    sys.exit(bool(failed or missed))


if __name__ == "__main__":
    main()
