"""From a function to all the code and values that it reaches, each under a name for messages."""

from __future__ import annotations

import collections
import functools
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkflow.tasks.functions.digests import captured, data, definitions, syntax
from sparkflow.tasks.functions.digests.definitions import Function, function_of, module_of, title
from sparkflow.tasks.functions.digests.inert import Record, canonical, is_stub, origin_of
from sparkflow.tasks.functions.digests.modules import Modules
from sparkflow.tasks.functions.digests.order import Orders
from sparkflow.tasks.functions.digests.uses import Path, Uses, globals_of, uses_in, uses_in_bytecode
from sparkflow.tasks.functions.digests.values import (
    Node,
    Values,
    arguments,
    is_generator,
    node,
    path_of,
)
from sparkflow.tasks.functions.fingerprint import code_names

_PLACES = ("__file__", "__path__", "__cached__", "__spec__", "__loader__", "__builtins__")


@dataclass
class Findings:
    """What the code as a whole says about how to digest a value."""

    orders: Orders = field(default_factory=Orders)
    caches: set[tuple[str, str]] = field(default_factory=set)  # the globals that the code changes
    packages: set[str] = field(default_factory=set)  # that are the job's, wherever they are


class Walk(Values):
    """One pass. A function or a class stands in others' digests only by name, and has its own.

    A value may be met before the code that decides how it counts. `is_settled` then is false, and a
    second pass with the same `Findings` gives the answer.
    """

    def __init__(self, findings: Findings) -> None:
        super().__init__()
        self._findings, self._packages = findings, frozenset(findings.packages)
        self._modules = Modules(self.note, findings.orders, self._packages)
        self._parts = collections.defaultdict[str, set[str]](set)
        self._jobs = collections.deque[Callable[[], None]]()
        self._labels: dict[object, tuple[object, str]] = {}
        self._counts = collections.Counter[str]()
        self._levels: dict[str, int] = {}
        self._counted: set[tuple[str, str]] = set()  # globals of modules, by their values
        self._docs: list[object] = []
        self._reads_docs = False
        self.variable = ""  # the one whose value is being digested

    def note(self, name: str, *texts: str) -> None:
        """Add to the part of this name."""
        self._parts[name].add(data.digest(*texts))

    def finish(self) -> None:
        """Digest all that has been reached, and all that this reaches."""
        while self._jobs:
            self._jobs.popleft()()

    def parts(self) -> dict[str, str]:
        """The digests by name."""
        self.finish()
        if self._reads_docs:
            self.note("a docstring", *sorted(doc for doc in self._docs if isinstance(doc, str)))
        return {name: data.digest(*sorted(texts)) for name, texts in sorted(self._parts.items())}

    def is_settled(self) -> bool:
        """Whether all that this pass took from its `Findings` still holds."""
        now = self._findings.orders.blind_levels
        same = all(now(name) == levels for name, levels in self._levels.items())
        same = same and self._packages == self._findings.packages
        return same and not self._counted & self._findings.caches

    def blind_levels(self, name: str) -> int:
        if name not in self._levels:
            self._levels[name] = self._findings.orders.blind_levels(name)
        return self._levels[name]

    def once(self, item: object, name: str, job: Callable[[str], None]) -> str:
        """A label that tells an object from others of its name. `job` gets it, once and later."""
        if id(item) not in self._labels:
            self._counts[name] += 1
            self._labels[id(item)] = item, (label := f"{name} {self._counts[name]}")
            self._jobs.append(functools.partial(job, label))
        return self._labels[id(item)][1]

    def callable(self, item: Any) -> str:
        """Digest a map's function. What a partial or an object holds gets names of its own."""
        function, self.variable = function_of(item), "the mapped function"
        # A job may be installed as a wheel, and its next release must not pass for this one.
        home = function.module if function else item.place[0] if is_stub(item) else ""
        if home and not self._modules.is_own(home) and self._modules.source(home):
            self._findings.packages.add(home.partition(".")[0])
        if type(item) is not Record or (function and self._modules.is_own(function.module)):
            return self.digest(item)
        origin, held = origin_of(item.maker), item.attributes()
        if origin == ("types", "MethodType"):
            return data.digest(*map(self.callable, item.args))
        if origin == ("functools", "partial"):
            owner, held = item.state[0], arguments(*item.state[:3])
        elif held and not (item.args or item.items or item.pairs) and self._is_own(item.maker):
            owner = item.maker
        else:
            name, text = "the mapped function", self.digest(item)
            return self.once(item, name, lambda label: self.note(name, label, text))
        label = self.callable(owner)
        return data.digest(label, *self._variables(self._title(owner), label, held))

    def _is_own(self, kind: Any) -> bool:
        return is_stub(kind) and (bool(kind.definition) or self._modules.is_own(kind.place[0]))

    def _title(self, item: Any) -> str:
        if (function := function_of(item)) is not None:
            return function.name
        if not is_stub(item):
            return "the mapped function"
        return definitions.class_of(item).name if item.definition else title(*origin_of(item))

    def reference(self, item: Any) -> str | Node | None:
        if (function := function_of(item)) is not None:
            if self._modules.is_own(function.module):
                name = f"the function {function.name}"
                return self.once(item, name, functools.partial(self._function, function))
            return captured.library_function(item, function)
        if module_of(item) is not None:
            return self._through(item, ())
        if is_stub(item) and item.definition is None:
            module, name = item.place
            if self._modules.is_own(module):
                return self._global(module, tuple(name.split(".")))
            return ascii(origin_of(item))
        if issubclass(type(item), type):
            if not (is_stub(item) or self._modules.is_own(str(item.__module__))):
                return ascii(origin_of(item))
            kind = definitions.class_of(item)
            return self.once(item, f"the class {kind.name}", functools.partial(self._class, kind))
        return node("code", [syntax.bytecode(item)]) if type(item) is types.CodeType else None

    def _function(self, function: Function, label: str) -> None:
        code, module, name = function.code, function.module, function.name
        found = syntax.find(code, lambda: self._modules.text(module))
        source = found[0] if found else None
        if found is None:
            self.note("the version of Python", *map(str, sys.version_info[:2]))
            uses, text = uses_in_bytecode(code), syntax.bytecode(code)
            self._findings.orders.add_unknown(
                {*code_names(code), *code.co_freevars, *code.co_varnames, *code.co_cellvars}
            )
        else:
            uses, text = uses_in(found[1]), syntax.behaviour_of(found[1])
            self._findings.orders.add(found[1])
        self._docs.append(function.doc)
        self._reads_docs |= not {"__doc__", "getdoc"}.isdisjoint(code_names(code))
        self._modules.follow_imports(uses, function.scope.get("__package__") or "")
        texts = [label, text, function.own_name]
        held = {**function.attributes, **function.defaults, **function.cells}
        named = sorted(globals_of(code).difference(_PLACES))
        if function.is_imported:
            changed = captured.changed({each: function.scope.get(each) for each in named}, uses)
            self._findings.caches.update((module, each) for each in changed)
            for each in sorted(captured.changed(held, uses)):
                self._registered(held.pop(each))
            paths = [(each, *path) for each in named for path in uses.of(each)]
            paths = [path for path in paths if path[0] in function.scope or path[0] in uses.rebound]
            for path in paths + [()] * uses.reads_any_global:
                texts.append(self._global(module, path))
        else:
            shipped = {each: function.scope[each] for each in named if each in function.scope}
            texts += self._captured(function, label, shipped, uses, source)
        texts += self._captured(function, label, held, uses, source)
        self.note(f"the function {name}", *texts)

    def _captured(
        self,
        function: Function,
        label: str,
        values: Mapping[str, Any],
        uses: Uses,
        source: syntax.Source | None,
    ) -> list[str]:
        """A generator does not always tell its seed, so the statements that made it count."""
        for variable, value in values.items():
            if source is not None and is_generator(value):
                self.note(f"the value {variable} of {function.name}", *source.settings(variable))
        moved = {k: captured.movable(v, k, function.scope, source) for k, v in values.items()}
        return self._variables(function.name, label, moved, uses.of)

    def _class(self, kind: definitions.Class, label: str) -> None:
        self._docs.append(kind.doc)
        texts = self._variables(kind.name, label, kind.members)
        form = self.digest([kind.ancestry, kind.choices])
        self.note(f"the class {kind.name}", label, form, *texts)

    def _variables(
        self,
        owner: str,
        label: str,
        values: Mapping[str, Any],
        paths: Callable[[str], list[Path]] = lambda variable: [()],
    ) -> list[str]:
        """Give each value a part. Returns the texts of those that are code, for their owner's."""
        texts = []
        for variable, value in sorted(values.items(), key=lambda pair: pair[0]):
            self.variable = variable
            if module_of(value) is not None:
                texts += [variable, *(self._through(value, path) for path in paths(variable))]
            elif captured.is_code(value) or (variable.startswith("__") and variable.endswith("__")):
                texts += [variable, self.digest(value)]
            else:
                text = self.digest(value, self.blind_levels(variable))
                self.note(f"the value {variable} of {owner}", label, text)
        return texts

    def _through(self, item: Any, path: Path) -> str:
        """What some attributes lead to from a module."""
        module, shipped = module_of(item) or ("", {})
        if path and path[0] in shipped:
            return self._attribute(module, shipped[path[0]], path)
        if not self._modules.is_own(module):
            return canonical(module, "")[0]
        for name in () if path else sorted(shipped.keys() - _PLACES - {"__doc__"}):
            self._later(module, name, shipped[name])
        return self._global(module, path)

    def _global(self, module: str, path: Path) -> str:
        """What a worker finds by importing a module. Its file counts, and what it gave here."""
        path = () if path[:1] == ("__dict__",) else path
        self._modules.follow(module, path)
        live = getattr(sys.modules.get(module), "__dict__", {})
        if not path and module != "__main__":
            for name in sorted(name for name in live if not name.startswith("__")):
                self._later(module, name, live[name])
        elif path and path[0] in live and path[0] not in _PLACES:
            if (module, path[0]) not in self._findings.caches:
                self._counted.add((module, path[0]))
                return self._attribute(module, live[path[0]], path)
            self._registered(live[path[0]])
        return title(module, ".".join(path[:1]))

    def _later(self, module: str, name: str, value: Any) -> None:
        """One global of a module that is used whole. Modules may hold each other."""

        def job() -> None:
            if (module, name) in self._findings.caches:
                return self._registered(value)
            self._counted.add((module, name))
            return self.note(f"the module {module}", name, self._attribute(module, value, (name,)))

        if (module, name) not in self._labels:
            self._labels[module, name] = value, name
            self._jobs.append(job)

    def _registered(self, value: Any) -> None:
        """What the code changes is a cache, or a registry, whose functions count."""
        if issubclass(type(value), dict | list):
            members = value.values() if isinstance(value, dict) else value
            self.digest([each for each in members if type(each) in (types.FunctionType, type)])

    def _attribute(self, module: str, value: Any, path: Path) -> str:
        if module_of(value) is not None:
            return self._through(value, path[1:])
        if captured.is_code(value):
            return data.digest(self.digest(value), *path[1:])
        name = f"the value {title(module, path[0])}"

        def job() -> None:  # later, since the value may lead back to this module
            self.variable = path[0]
            scope = getattr(sys.modules.get(module), "__dict__", {})
            source = self._modules.source(module) if path_of(value) else None
            moved = captured.movable(value, path[0], scope, source)
            self.note(name, self.digest(moved, self.blind_levels(path[0])))

        if (name, id(value)) not in self._labels:
            self._labels[name, id(value)] = value, name
            self._jobs.append(job)
        return name
