"""Outside a kind's own folders and the checkpoint codecs, no code asks which kind it has.

A module cannot test for a class that it does not import. So the source is searched for imports
from a kind's folders, for tests of classes, and for comparisons with a kind's name.
"""

import ast
from pathlib import Path

import pytest

import sparkflow as sf
from sparkflow.resources.handle import KINDS

ROOT = Path(sf.__file__).parent
FOLDERS = {
    "variables": ("state.variable", "resources.variable"),
    "tables": ("state.table", "resources.tables"),
    "sharded tables": ("resources.sharded",),
    "statistics": ("resources.statistics",),
    "mergeables": ("state.objects", "resources.mergeable"),
}
BUILT_ON = {"sharded tables": "tables"}
CODECS = ("resources.checkpoint",)
# These export the kinds, or declare resources as a user's code does. They may import, and not ask.
USERS = ("public", "initializers", "features", "profiles")


def is_in(module, folders):
    return any(module == folder or module.startswith(f"{folder}.") for folder in folders)


def kind_of(module):
    return next((kind for kind, folders in FOLDERS.items() if is_in(module, folders)), None)


def imports(tree):
    """Each statement that imports from the package, with the name that it binds and its path."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would not be followed"
            for alias in node.names:
                path = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                if path.startswith("sparkflow."):
                    yield node, alias.asname or alias.name, path.removeprefix("sparkflow.")


def compared(node):
    """The expressions by which a node tells cases apart."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        return node.args[1:]
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Match):
        return [node.subject, *(case.pattern for case in node.cases)]
    return []


def questions(module, source):
    """The numbers of the lines on which a module depends on a kind that is not its own."""
    sf.Variable  # noqa: B018  The first public name that is used defines all the kinds.
    tree, own = ast.parse(source), kind_of(module)
    lines, classes = set(), set()
    for node, name, path in imports(tree):
        if kind_of(path) not in (None, own, BUILT_ON.get(own)):
            classes.add(name)
            if not is_in(module, USERS):
                lines.add(node.lineno)
    known = (None,) if own is None else (own, BUILT_ON.get(own))
    homes = {name: kind.__module__.removeprefix("sparkflow.") for name, kind in KINDS.items()}
    names = {name for name, home in homes.items() if kind_of(home) not in known}
    for node in ast.walk(tree):
        for part in (part for whole in compared(node) for part in ast.walk(whole)):
            if (
                (isinstance(part, ast.Name) and part.id in classes)
                or (isinstance(part, ast.Constant) and part.value in names)
                or (isinstance(part, ast.Attribute) and not own and is_specs_kind(part))
            ):
                lines.add(node.lineno)
    return sorted(lines)


def is_specs_kind(node):
    return ast.unparse(node).endswith("spec.kind")


def test_no_module_asks_for_a_kind():
    found = {}
    for path in sorted(ROOT.rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        if not is_in(module, CODECS):
            found[module] = questions(module, path.read_text(encoding="utf-8"))
    assert "verbs.reduce" in found
    assert {module: lines for module, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    ("module", "source", "lines"),
    [
        ("commit.pieces", "from sparkflow.state.table.value import TableLayout", [1]),
        ("commit.pieces", "from sparkflow.state import objects", [1]),
        ("verbs.reduce", "import sparkflow.resources.sharded.driver", [1]),
        ("verbs.reduce", "if resource.spec.kind in SOME: pass", [1]),
        ("verbs.reduce", "if type(handle).__name__ == 'Variable': pass", [1]),
        ("verbs.reduce", "match spec.kind:\n case _: pass", [1]),
        ("state.variable.value", "if spec.kind != 'Mergeable': pass", [1]),
        ("resources.tables.table", "from sparkflow.resources.sharded import driver", [1]),
        ("features.steps", "from sparkflow.resources.variable import V\nisinstance(x, V)", [2]),
        ("features.steps", "from sparkflow.resources.variable import V\nV(0)", []),
        ("resources.sharded.value", "from sparkflow.state.table import drafts", []),
        ("verbs.reduce", "if dtype.kind == 'f': print(spec.kind)", []),
    ],
)
def test_the_search_finds_each_way_of_asking(module, source, lines):
    assert questions(module, source) == lines
