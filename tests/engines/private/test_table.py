"""docs/private-calls.md lists every private call, and those calls stay in their own folders."""

import ast
import functools
import re
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import DataFrame, SparkSession

from sparkflow.arrays.keys import fast
from sparkflow.engines.private import releases

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "sparkflow"
PAGE = (ROOT / "docs/private-calls.md").read_text()
PRIVATE = "engines/private/", "tasks/compiled/native/", "arrays/keys/kernels.py"

PUBLIC_MODULES = re.compile(
    r"pyspark(\.errors|\.ml(\.linalg|\.param|\.util)?|\.sql(\.functions|\.types)?)?"
    r"|numba(\.extending|\.types)?|llvmlite"
)
# Members of Python and NumPy. The last two are sparkflow's own, which late.py adds to a frame.
NOT_SPARKS = {
    *("_abc_impl", "_asdict", "_bit_generator", "_current_frames", "_exit", "_fields"),
    *("_getframe", "_replace", "_value2member_map_", "_choice", "_promise"),
}
# Public methods of Java's own classes, and of Spark's that Python has no class for.
PUBLIC_IN_THE_JVM = {
    *("currentThread", "forName", "fromString", "getClass", "getDeclaredField", "getName"),
    *("hasNext", "isDone", "setAccessible", "toString", "runId"),
}


@functools.cache
def sources():
    return {
        path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
        for path in PACKAGE.rglob("*.py")
    }


def rows():
    """The names in each row's first cell, and the files in its second."""
    lines = re.findall(r"^\| (.*) \|$", PAGE, re.MULTILINE)[2:]
    cells = [line.split(" | ") for line in lines]
    assert {len(row) for row in cells} == {5}
    return [tuple(re.findall(r"`([^`]+)`", cell) for cell in row[:2]) for row in cells]


def is_own(node):
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


@functools.cache
def own_members():
    """What sparkflow's classes define. Those in the private folders may borrow Spark's names."""
    names = set()
    for file, tree in sources().items():
        classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
        for node in (part for kind in classes for part in ast.walk(kind)):
            if file.startswith(PRIVATE):
                break
            if isinstance(node, ast.FunctionDef):
                names.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and is_own(node):
                names.add(node.attr)
    return names


def members(tree):
    """The members of other objects that some code names, directly or in a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not is_own(node):
            yield node.attr
        elif isinstance(node, ast.Call) and re.fullmatch("(get|has|set)attr", text(node.func)):
            yield text(node.args[1])
        elif isinstance(node, ast.Subscript) and text(node.value).startswith("vars("):
            yield text(node.slice)


def text(node):
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def modules(node):
    """The modules that some code imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            is_package = node.module in ("llvmlite", "numba.core", "pyspark.sql.connect")
            is_module = node.module == "pyspark" and alias.name.islower()
            yield whole if is_package or is_module or alias.name[0] == "_" else node.module
    elif not (isinstance(node, ast.If) and text(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from modules(child)


def private_names(file, tree):
    own = NOT_SPARKS if file.startswith(PRIVATE) else NOT_SPARKS | own_members()
    found = {name for name in members(tree) if re.fullmatch(r"_[a-z]\w*", name)} - own
    for name in modules(tree):
        if re.match(r"(pyspark|py4j|numba|llvmlite)\b", name):
            found |= set() if PUBLIC_MODULES.fullmatch(name) else {name}
    return found


def listed(file):
    return {name for names, files in rows() if file.startswith(tuple(files)) for name in names}


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("frame._jdf.count()", "_jdf"),
        ("getattr(sc, '_jvm', None)", "_jvm"),
        ("vars(frame)['_cached_schema']", "_cached_schema"),
        ("from pyspark import worker", "pyspark.worker"),
        ("def f():\n  from pyspark.sql.pandas.types import x", "pyspark.sql.pandas.types"),
        ("import py4j.protocol", "py4j.protocol"),
        ("from numba.core import ir", "numba.core.ir"),
    ],
)
def test_the_search_finds_each_form_of_a_private_call(code, found):
    assert private_names("verbs/new.py", ast.parse(code)) == {found}


def test_private_calls_stay_in_their_folders():
    outside = {
        (file, name)
        for file, tree in sources().items()
        if not file.startswith(PRIVATE)
        for name in private_names(file, tree) - {"pyspark.cloudpickle"}
    }
    assert outside == set()


def test_every_private_name_and_import_has_a_row():
    unlisted = {file: private_names(file, tree) - listed(file) for file, tree in sources().items()}
    assert {file: names for file, names in unlisted.items() if names} == {}


def test_every_method_of_the_jvm_has_a_row():
    status = (
        pyspark.StatusTracker,
        pyspark.SparkStageInfo,
        pyspark.SparkJobInfo,
        pyspark.TaskContext,
    )
    classes = DataFrame, SparkSession, SparkSession.Builder, pyspark.SparkContext, *status
    public = PUBLIC_IN_THE_JVM.union(*map(dir, (*classes, pyspark.StorageLevel.NONE)))
    for file, tree in sources().items():
        if file.startswith("engines/private/"):
            called = {name for name in members(tree) if re.fullmatch(r"[a-z]+[A-Z]\w*", name)}
            assert called - public - listed(file) == set(), file


def test_every_row_names_calls_that_its_files_make():
    for names, files in rows():
        paths = [PACKAGE / file for file in files]
        paths = [each for path in paths for each in list(path.glob("*.py")) or [path]]
        code = "\n".join(path.read_text() for path in paths)
        imported = {name for path in paths for name in modules(ast.parse(path.read_text()))}
        assert [name for name in names if name not in code and name not in imported] == [], files


def test_the_releases_that_are_called_tested_are_the_pinned_ones():
    def pins(name):
        texts = [path.read_text() for path in (ROOT / "requirements").glob("*.txt")]
        found = re.findall(rf"^{name}==([\d.]+)", "\n".join(texts), re.MULTILINE)
        found.sort(key=lambda pin: tuple(map(int, pin.split("."))))
        return found[0], found[-1]

    for name in ("pyspark", "py4j", "numba", "llvmlite"):
        assert all(pin in PAGE for pin in pins(name)), name
    assert all(pin in releases.TESTED for pin in pins("pyspark"))
    oldest, newest = (tuple(map(int, pin.split(".")[:2])) for pin in pins("numba"))
    assert (oldest, newest) == (fast._OLDEST, fast._NEWEST)
    extra = f'"numba>={oldest[0]}.{oldest[1]},<{newest[0]}.{newest[1] + 1}"'
    assert extra in (ROOT / "pyproject.toml").read_text()


def test_nothing_hides_sparks_warnings():
    hiding = r"filterwarnings|simplefilter|catch_warnings|showwarning|PYTHONWARNINGS"
    hiding += r"|setLogLevel|spark\.log\.level|redirect_stderr"
    paths = [*PACKAGE.rglob("*.py"), ROOT / "_sparkflow_pytest.py"]
    assert [path for path in paths if re.search(hiding, path.read_text())] == []
