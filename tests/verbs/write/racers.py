"""Processes of several threads each, which all write to one output at once, round after round.

A write adds a line to the trace when its check is called, and another when it has ended.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3  # noqa: F401  # or each process would import it

import sparkflow as sf
from tests import LONG
from tests.resources.sharded.victim import forked
from tests.support.clusters import Trace
from tests.verbs.write.ledger import Ledger, numbers_of, table_of

PROCESSES, THREADS = 3 if LONG else 2, 2
WRITERS = PROCESSES * THREADS


def options_of(number):
    """A round has appends with one id and with none, and an overwrite or an id of its own."""
    round, writer = divmod(number, WRITERS)
    role = (writer + round) % WRITERS
    if role == 0 and round % 2 == 0:
        return "overwrite", None
    return "append", f"own {round}" if role == 0 else round if role <= WRITERS // 2 else None


def write(ledger, mapped, number, trace):
    """False if it was an overwrite, and gave way to a commit that it had not seen."""
    mode, batch_id = options_of(number)
    try:
        written = ledger.write(
            mapped, mode, batch_id=batch_id, check=lambda _: trace.add("checked", number)
        )
    except sf.SparkflowError as error:
        if mode != "overwrite" or "another writer committed" not in str(error):
            raise
        trace.add("refused", number)
        return False
    held = numbers_of(written.state["points"].to_dict())
    trace.add("skipped" if written.skipped else "written", number, *held)
    return True


def race(out, bad, trace, rounds):
    start = multiprocessing.get_context("fork").Barrier(WRITERS)

    def thread(writer):
        ledger = Ledger(out, bad)
        try:
            for round in range(rounds):
                mapped = ledger.mapped(table_of(number := round * WRITERS + writer))
                start.wait()
                while not write(ledger, mapped, number, trace):
                    pass
        except BaseException:
            start.abort()
            raise

    def process(first):
        with ThreadPoolExecutor(THREADS) as pool:
            futures = [pool.submit(thread, first + n) for n in range(THREADS)]
        errors = [error for future in futures if (error := future.exception())]
        for error in errors:
            sys.excepthook(type(error), error, error.__traceback__)
        assert not errors

    children = [forked(lambda n=n: process(n * THREADS)) for n in range(PROCESSES)]
    return sum(os.waitpid(child, 0)[1] for child in children)


if __name__ == "__main__":
    sys.exit(bool(race(sys.argv[1], sys.argv[2], Trace(sys.argv[3]), int(sys.argv[4]))))
