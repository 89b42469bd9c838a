"""A stream that counts into a checkpoint, killed in the middle of a batch and restarted."""

import collections
import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import sparkflow as sf
from tests.resources.checkpoint.counting_stream import count_words
from tests.support.clusters import QUICK_JVM, ROOT

# That program, except that it stops for good just after it has saved its second batch.
STALLING = """
import runpy, sys, threading
import sparkflow as sf

save = sf.CheckpointManager.save

def stall(manager):
    if save(manager).endswith("-2"):
        print("stalled", flush=True)
        threading.Event().wait()

sf.CheckpointManager.save = stall
runpy.run_module("tests.resources.checkpoint.counting_stream", run_name="__main__")
"""


@pytest.fixture
def texts(tmp_path):
    (tmp_path / "in").mkdir()
    lines = [f"spark {'flow ' * n}word{n}\nspark\n" for n in range(3)]
    for number, line in enumerate(lines):
        (tmp_path / f"in/{number}.txt").write_text(line)
    return tmp_path / "in", collections.Counter("".join(lines).split())


def test_a_batch_that_fails_before_its_save_is_counted_again(spark, texts, tmp_path, monkeypatch):
    (folder, expected), save = texts, sf.CheckpointManager.save

    def only_once(manager):
        if manager.latest:
            raise RuntimeError("the power is off")
        save(manager)

    with monkeypatch.context() as patch:
        patch.setattr(sf.CheckpointManager, "save", only_once)
        with pytest.raises(Exception, match="the power is off"):
            count_words(spark, folder, tmp_path / "out")
    assert count_words(spark, folder, tmp_path / "out") == expected


@pytest.mark.own_spark
@pytest.mark.once
@pytest.mark.slow
def test_killed_between_its_save_and_sparks_commit(no_spark, texts, tmp_path):
    (folder, expected), output = texts, tmp_path / "out"
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(tmp_path),
        "PYSPARK_SUBMIT_ARGS": "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_SUBMIT_OPTS": QUICK_JVM,
    }
    arguments = [folder, output]
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([sys.executable, "-c", STALLING, *arguments], **options) as first:
        try:
            assert "stalled\n" in first.stdout
        finally:
            driver = psutil.Process(first.pid)
            for process in [driver, *driver.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    assert first.returncode == -signal.SIGKILL
    assert [path.name for path in (output / "offsets/commits").glob("[0-9]*")] == ["0"]

    command = [sys.executable, "-m", count_words.__module__, *arguments]
    printed = subprocess.run(command, check=True, **options).stdout
    assert "Resuming from" in printed and "Batch 0" not in printed and "Batch 1" in printed
    assert f"{expected.total()} words, {len(expected)} distinct" in printed
    assert sf.load(output / "counts/ckpt-4")["counts"].to_dict() == expected
