"""Outside `state/combiners`, no code asks which merge rule it has.

The source is searched for tests of a rule's class, for comparisons of a rule or of its name, and
for reads of the settings that a rule keeps to itself.
"""

import ast
import re
from pathlib import Path

import pytest

import sparkflow as sf
from sparkflow.state.combiners import rules
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.rule import ColumnRule, Rule
from tests.resources.test_no_kind_branching import compared

ROOT = Path(sf.__file__).parent
BASES = {Rule, ColumnRule, Combiner}  # testing for these tells a rule from what is no rule
NAMED = (*rules.VARIABLE_RULES, *rules.TABLE_RULES, *rules.BLOCK_RULES)
NAMES = {rule.name for rule in NAMED} | {"function", "none"}
HOLDER = re.compile(r"(^|[._])(rule|combiner)s?\d*$")  # `rule`, `self._rule`, `layout.rule`
LABELS = ("name", "argument", "stored", "__class__")


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def rule_classes():
    sf.Variable  # noqa: B018  The first public name that is used defines all the rules.
    found = descendants(Rule) - BASES
    return {kind.__name__ for kind in found if kind.__module__.startswith("sparkflow.")}


def is_rule(node):
    return bool(HOLDER.search(ast.unparse(node)))


def is_label(node):
    """Whether an expression gives a rule's name or its class."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "type":
        return is_rule(node.args[0])
    return isinstance(node, ast.Attribute) and node.attr in LABELS and is_rule(node.value)


def questions(source):
    """The numbers of the lines on which a module depends on which rule it has."""
    tree, known, lines = ast.parse(source), rule_classes(), set()
    classes = {node.name for node in ast.walk(tree) if isinstance(node, ast.ClassDef)} & known
    classes |= {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and re.search("combiners|statistics", node.module)
        for alias in node.names
        if alias.name in known
    }
    for node in ast.walk(tree):
        parts = [part for whole in compared(node) for part in ast.walk(whole)]
        by_class = any(
            (isinstance(part, ast.Name) and part.id in classes)
            or (isinstance(part, ast.Attribute) and part.attr in known)
            for part in parts
        )
        by_name = any(map(is_label, parts)) and any(
            isinstance(part, ast.Constant) and part.value in NAMES for part in parts
        )
        private = isinstance(node, ast.Attribute) and node.attr[0] == "_" and is_rule(node.value)
        if by_class or by_name or private:
            lines.add(node.lineno)
    return sorted(lines)


def test_no_module_asks_for_a_rule():
    found = {
        path.relative_to(ROOT).as_posix(): questions(path.read_text(encoding="utf-8"))
        for path in sorted(ROOT.rglob("*.py"))
        if path.parent != ROOT / "state" / "combiners"
    }
    assert "state/table/value.py" in found
    assert {module: lines for module, lines in found.items() if lines} == {}


def test_no_rule_has_a_flag_for_others_to_read():
    kinds = [kind for kind in descendants(Rule) if kind.__module__.startswith("sparkflow.")]
    assert {rules.Last, rules.ObjectMerge} <= set(kinds)
    members = [(kind, name, member) for kind in kinds for name, member in vars(kind).items()]
    assert [(kind, name) for kind, name, member in members if isinstance(member, bool)] == []


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("from sparkflow.state.combiners.ufuncs import Sum\nisinstance(x, Sum)", [2]),
        ("from sparkflow.state.combiners.ufuncs import Sum as S\ntype(x) is S", [2]),
        ("from sparkflow.state.combiners.rules import Last\nx == Last()", [2]),
        ("from sparkflow.state.combiners.plain import PlainCombiner as P\nisinstance(x, P)", [2]),
        ("isinstance(x, int | ufuncs.NoMerge)", [1]),
        ("layout.rule.name == 'mean'", [1]),
        ("self._rule.argument in ('sum', 'min')", [1]),
        ("match rule.stored:\n case 'last': pass", [1]),
        ("'assign' in spec.layout.rule._task_writes", [1]),
        ("from sparkflow.state.combiners.ufuncs import Sum\nSum().merge(a, b, what)", []),
        ("from sparkflow.state.combiners.base import Combiner\nisinstance(x, Combiner)", []),
        ("from sparkflow.tasks.compiled.parts import Function\nisinstance(x, Function)", []),
        ("ours.rule.name == theirs.rule.name", []),
        ("duplicates == 'last'", []),
    ],
)
def test_the_search_finds_each_way_of_asking(source, lines):
    assert questions(source) == lines
