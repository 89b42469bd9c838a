"""spark-submit, the pyspark shell and pytest, started as users start them."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pexpect
import pyarrow.parquet as pq
import pyspark
import pytest

from tests.support.clusters import QUICK_JVM, ROOT, Standalone

pytestmark = [pytest.mark.once, pytest.mark.own_spark, pytest.mark.usefixtures("no_spark")]
HERE, SPARK_HOME = Path(__file__).parent, Path(pyspark.__path__[0])


def environment(**more):
    inherited = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    own = {
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    return inherited | own | {"JAVA_TOOL_OPTIONS": QUICK_JVM} | more


def run(command, folder, **more):
    done = subprocess.run(
        command, cwd=folder, env=environment(**more), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def python_without_sparkflow(folder):
    """Our libraries, but not the .pth file by which sparkflow is installed."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_paths()["purelib"])
    python = str(folder / "bin/python")
    assert "None" in run(
        [python, "-c", "import importlib.util as u; print(u.find_spec('sparkflow'))"], folder
    )
    return python


@pytest.mark.slow
def test_spark_submit_to_executors_that_lack_sparkflow(tmp_path):
    bare = python_without_sparkflow(tmp_path / "bare")
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], ROOT)
    (wheel,) = tmp_path.glob("sparkflow_sessions-*-py3-none-any.whl")
    modules = shutil.make_archive(str(tmp_path / "words"), "zip", HERE / "sample_job", "words")
    job = shutil.copy(HERE / "sample_job/job.py", tmp_path)
    with Standalone(tmp_path, environment(PYSPARK_PYTHON=bare)) as cluster:
        # First nobody has it installed; then only the driver does, and ships it.
        for files, driver in ((f"{wheel},{modules}", bare), (modules, sys.executable)):
            submit = [SPARK_HOME / "bin/spark-submit", "--master", cluster.url, "--py-files", files]
            submit += ["--conf", "spark.ui.enabled=false", job]
            output = run(submit, tmp_path, PYSPARK_PYTHON=bare, PYSPARK_DRIVER_PYTHON=driver)
            counts = "[('be', 2), ('not', 1), ('or', 1), ('to', 2)]"
            assert f"counts: {counts}" in output and f"stored: 2 {counts}" in output
            lines = pq.read_table(tmp_path / "lines")["text"].to_pylist()
            assert sorted(lines) == ["To be or", "not to be"]


@pytest.mark.slow
def test_the_shell_through_a_terminal(tmp_path):
    arguments = ["--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    settings = environment(PYTHON_BASIC_REPL="1", TERM="dumb")
    shell = pexpect.spawn(
        str(SPARK_HOME / "bin/pyspark"),
        arguments,
        cwd=tmp_path,
        env=settings,
        encoding="utf-8",
        timeout=120,
    )

    def enter(text):
        shell.sendline(text)
        shell.expect_exact(">>> ")
        assert "Traceback" not in shell.before, shell.before
        return shell.before

    try:
        shell.expect_exact(">>> ")
        enter("import time, sparkflow as sf")
        enter("total = sf.Variable(0, merge='sum', name='total')")
        enter("def add(id):\n    total.assign_add(factor() * id)\n")
        shown = "print('is', sf.reduce(total, sf.map_rows(add, spark.range(4))))"
        enter("@sf.cached\ndef factor():\n    return 1\n")
        assert "is 6" in enter(shown)
        enter("@sf.cached\ndef factor():\n    return time.sleep(3) or 10\n")
        output = enter(shown)
        assert (
            "is 66" in output and "sparkflow reduce: run the function 'add', 0 of 1 tasks" in output
        )
        assert "Variable 'total'" in enter("total")
        assert "builds" in enter("sf.Session(spark).stats()")
        shell.sendline("exit()")
        shell.expect(pexpect.EOF)
    finally:
        shell.close(force=True)


@pytest.mark.slow
def test_a_project_with_only_the_plugins_fixtures(tmp_path):
    project = shutil.copytree(HERE / "sample_project", tmp_path / "project")
    assert "4 passed" in run([sys.executable, "-m", "pytest", "-q"], project)
