"""What an update takes for a change of code, and what it does not. `programs.txt` has the cases."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAMS = dict(
    text.split("\n", 1) for text in (HERE / "programs.txt").read_text("utf-8").split("\n=== ")[1:]
)
DIFFERS = re.compile(r"^differs (.*)\n", re.MULTILINE)


def lay_out(folder, text, run):
    text = re.sub(r"<<(.*?)~(.*?)>>", rf"\{run + 1}", DIFFERS.sub("", text), flags=re.DOTALL)
    pieces = [f"job_{run}.py", *re.split(r"^--- (.*)\n", "\n" * run + text, flags=re.MULTILINE)]
    folder.mkdir()
    for name, content in zip(pieces[::2], pieces[1::2], strict=True):
        if name.startswith("files.zip/"):
            with zipfile.ZipFile(folder / "files.zip", "a") as archive:
                archive.writestr(name.removeprefix("files.zip/"), content)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content, "utf-8")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The digests of each program, from two processes."""
    roots, children = [tmp_path_factory.mktemp("programs") for _ in range(2)], []
    for run, root in enumerate(roots):
        for number, text in enumerate(PROGRAMS.values()):
            lay_out(root / str(number), text, run)
        command = [sys.executable, "-m", "tests.tasks.functions.digests.running", str(root)]
        settings = os.environ | {"PYTHONHASHSEED": str(run + 1), "PYTHONUTF8": "1"}
        children.append(subprocess.Popen(command, cwd=HERE.parents[3], env=settings))
    assert [child.wait() for child in children] == [0, 0]
    return {
        name: [json.loads((root / str(number) / "digests.json").read_text()) for root in roots]
        for number, name in enumerate(PROGRAMS)
    }


@pytest.mark.parametrize("name", PROGRAMS)
def test_just_what_changed_is_named(runs, name):
    before, after = runs[name]
    for each in (before, after):
        assert isinstance(each, dict), each
    differing = {part for part in before | after if before.get(part) != after.get(part)}
    assert differing == set(DIFFERS.findall(PROGRAMS[name]))


def test_python_s_version_counts_only_without_source(runs):
    counted = {name for name, (first, _) in runs.items() if "the version of Python" in first}
    assert counted == {"a script that is edited while it runs", "code without source"}


def test_digests_are_those_that_outputs_have_stored(runs):
    """In every release of sparkflow, and under every version of Python, NumPy and pyarrow."""
    assert runs["stored digests"][0] == json.loads((HERE / "stored.json").read_text())
