"""Writers that race for one output lose no commit, and make none twice."""

import collections
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sparkflow as sf
from tests import LONG
from tests.files.stores.s3 import bucket, s3  # noqa: F401
from tests.support.clusters import ROOT, kill_family
from tests.verbs.write import racers
from tests.verbs.write.ledger import (
    Ledger,
    assert_holds,
    assert_tidy,
    numbers_of,
    stored_points,
    table_of,
)
from tests.verbs.write.test_kills import uri  # noqa: F401


def history(lines):
    """The writes that the output held after each commit, which has to be what its writer got.

    A write's last check comes after it has seen the commit that it follows, and before its own. So
    those checks are in the order of the commits, and an overwrite replaces only what it has seen.
    """
    checks = {int(line[1]): at for at, line in enumerate(lines) if line[0] == "checked"}
    written = {int(line[1]): set(map(int, line[2:])) for line in lines if line[0] == "written"}
    commits = [set()]
    for number in sorted(written, key=checks.get):
        mode, batch_id = racers.options_of(number)
        before = commits[-1] if mode == "append" else set()
        assert batch_id is None or batch_id not in batches_of(before)
        assert written[number] == before | {number}
        commits.append(written[number])
    return commits


def batches_of(numbers):
    return [racers.options_of(number)[1] for number in numbers]


@pytest.mark.timeout(1800 if LONG else 300)
def test_processes_and_threads_append_and_overwrite(uri, trace):  # noqa: F811
    out, bad = uri("out"), uri("bad")
    rounds = (6 if LONG else 1) if "://" in out else (60 if LONG else 6)
    command = [sys.executable, "-m", racers.__name__, out, bad, str(trace.path), str(rounds)]
    racing, seen = subprocess.Popen(command, cwd=ROOT), []
    try:
        while racing.poll() is None:
            if any(line[0] == "written" for line in trace.lines()):
                seen.append(numbers_of(stored_points(out)))
            time.sleep(0.3)
    finally:
        kill_family(racing)
    assert racing.returncode == 0
    lines = trace.lines()
    commits = history(lines)
    ended = [line for line in lines if line[0] in ("written", "skipped")]
    assert sorted(int(line[1]) for line in ended) == list(range(rounds * racers.WRITERS))
    for _, number, *held in (line for line in ended if line[0] == "skipped"):
        seen.append(set(map(int, held)))
        assert racers.options_of(int(number))[1] in set(batches_of(seen[-1])) - {None}
    assert all(held in commits for held in seen)
    assert_holds(out, bad, commits[-1])
    print(counts := collections.Counter(line[0] for line in lines))
    assert counts["checked"] + counts["refused"] > counts["written"], "no two writers collided"
    assert counts["skipped"] >= rounds // 2
    last = Ledger(out, bad)
    last.write(last.mapped(table_of(10**4)))
    assert_holds(out, bad, commits[-1] | {10**4})
    assert_tidy(out)
    assert_tidy(bad)


def at_once(ledgers, mode):
    """Each writes the rows of its place in the list. Gives the errors, with None for a success."""
    start = threading.Barrier(len(ledgers))

    def write(number):
        mapped = ledgers[number].mapped(table_of(number))
        start.wait()
        ledgers[number].write(mapped, mode)

    with ThreadPoolExecutor(len(ledgers)) as pool:
        futures = [pool.submit(write, number) for number in range(len(ledgers))]
    return [future.exception() for future in futures]


@pytest.mark.parametrize("uri", ["disk", *["s3"] * LONG], indirect=True)
def test_one_of_several_first_writers_wins(uri):  # noqa: F811
    errors = at_once([Ledger(uri("out"), uri("bad")) for _ in range(3)], "error")
    (winner,) = (number for number, error in enumerate(errors) if error is None)
    for error in filter(None, errors):
        assert isinstance(error, sf.SparkflowError)
        assert "already has data" in str(error) or "another writer committed" in str(error)
    assert_holds(uri("out"), uri("bad"), {winner})


def test_threads_append_with_the_same_resources(tmp_path):
    shared = Ledger(tmp_path / "out", tmp_path / "bad")
    assert at_once([shared] * 6, "append") == [None] * 6
    assert_holds(shared.out, shared.bad, range(6))
    assert shared.points.to_dict() == stored_points(shared.out)
