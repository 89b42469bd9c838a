"""The driver and two executors share no loopback and no disk, as on a real cluster."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import LONG
from tests.launch import hosts
from tests.support.clusters import ROOT

JOB = Path(__file__).parent / "sample_job/every_scope.py"

pytestmark = [
    pytest.mark.skipif(not LONG, reason="the long form only"),
    pytest.mark.once,
    pytest.mark.slow,
    pytest.mark.own_spark,
]


@pytest.fixture
def report(no_spark, tmp_path):
    """What the job found, if this machine lets a user make the hosts."""
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("it needs Linux's namespaces, and the commands unshare, nsenter and ip")
    options = {"cwd": ROOT, "capture_output": True, "text": True}
    trial = subprocess.run([*hosts.ISOLATED, "sh", "-c", hosts.network()], **options)
    if trial.returncode:
        pytest.skip(f"this machine does not allow the namespaces: {trial.stderr.strip()}")
    command = [*hosts.ISOLATED, sys.executable, "-m", hosts.__name__, tmp_path, JOB]
    done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("found:"))
    return json.loads(line.removeprefix("found:"))


def test_every_scope_is_exact(report):
    ids, driver = np.arange(report["rows"]), report["driver"]
    keys = ids % report["keys"]
    counts, sums = np.bincount(keys, keys % 7 + 1), np.bincount(keys, ids)
    assert list(report["scopes"]) == ["partition", "executor", "global"]
    for scope, found in report["scopes"].items():
        assert np.array_equal(found["table"], list(enumerate(counts))), scope
        assert np.array_equal(found["sums"], sums), scope

        one, other = found["executors"]
        for kind in ("net", "mnt"):
            assert len({driver[kind], one[kind], other[kind]}) == 3
        assert found["rows"].keys() == {one["net"], other["net"]}, f"an idle executor in {scope}"
        own_only = {each["net"]: [each["net"]] for each in (one, other)}
        assert found["seen"] == own_only | {driver["net"]: []}
    # The changes did not fit in the receipts, so `reduce` fetched them from both disks.
    assert all(each["partials"] for each in report["scopes"]["partition"]["executors"])
