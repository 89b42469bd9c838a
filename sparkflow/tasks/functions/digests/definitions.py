"""Functions, classes and modules in one form, whether a pickle or this process holds them."""

from __future__ import annotations

import enum
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sparkflow.tasks.functions.digests.inert import Record, is_stub, origin_of

# What Python and libraries keep in a class for themselves. It varies with versions, lines and use.
_BOOKKEEPING = frozenset(
    f"__{name}__"
    for name in (
        *("doc", "module", "qualname", "dict", "weakref", "firstlineno", "static_attributes"),
        *("abstractmethods", "orig_bases", "parameters", "type_params", "slotnames", "match_args"),
        *("annotate_func", "annotations_cache", "protocol_attrs", "non_callable_proto_members"),
        *("classdictcell", "signature"),
    )
) | {"_abc_impl", "_is_protocol"}
_WRITERS_OF_METHODS = ("dataclasses", "reprlib", "collections", "enum", "typing")


@dataclass(frozen=True)
class Function:
    """`scope` has its globals, or in a pickle those that it names."""

    code: types.CodeType
    scope: Mapping[str, Any]
    own_name: str
    qualname: str
    doc: str | None
    cells: dict[str, Any]
    defaults: dict[str, Any]
    attributes: Mapping[str, Any]

    @property
    def module(self) -> str:
        """Where its code is from. A decorator may have given it another `__module__`."""
        return str(self.scope.get("__name__") or "__main__")

    @property
    def is_imported(self) -> bool:
        """Whether a worker gets it and its globals by importing its module."""
        live = getattr(sys.modules.get(self.module), "__dict__", None)
        return live is self.scope and self.module != "__main__"

    @property
    def name(self) -> str:
        """How a message calls it. It comes from its code, and so holds no value."""
        if self.qualname.rpartition(".")[2] == self.code.co_name:
            return title(self.module, self.qualname)
        return self.code.co_name


@dataclass(frozen=True)
class Class:
    """`members` are those that its author wrote."""

    module: str
    name: str
    doc: object
    ancestry: Sequence[Any]  # its metaclass and its bases
    members: dict[str, Any]
    choices: list[tuple[str, Any]]  # of an enumeration, in order


def title(module: str, qualname: str) -> str:
    """How a message calls a definition. A script's name is no part of it."""
    _, local, name = qualname.rpartition("<locals>.")
    return name if local or module == "__main__" else f"{module}.{name}"


def _made_by(item: Any, helper: str) -> bool:
    return type(item) is Record and origin_of(item.maker) == ("cloudpickle", helper)


def function_of(item: Any) -> Function | None:
    """None for anything but a function written in Python."""
    if type(item) is types.FunctionType:
        code, scope, attributes = item.__code__, item.__globals__, vars(item)
        names = item.__name__, item.__qualname__, item.__doc__
        cells = [[c.cell_contents] if _is_filled(c) else [] for c in item.__closure__ or ()]
        positional, keywords = item.__defaults__, item.__kwdefaults__
    elif _made_by(item, "_make_function"):
        attributes, slots = item.state
        code, scope = item.args[0], item.args[1] | slots["__globals__"]
        names = slots["__name__"], slots["__qualname__"], slots["__doc__"]
        cells = [cell.args for cell in slots["__closure__"] or ()]
        positional, keywords = slots["__defaults__"], slots["__kwdefaults__"]
    else:
        return None
    closure = {name: held[0] for name, held in zip(code.co_freevars, cells, strict=True) if held}
    parameters = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(parameters[::-1], (positional or ())[::-1], strict=False))
    return Function(code, scope, *names, closure, defaults | (keywords or {}), attributes)


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def module_of(item: Any) -> tuple[str, Mapping[str, Any]] | None:
    """A module's name, and those of its attributes that travel by value. Else None."""
    if issubclass(type(item), types.ModuleType):
        name = item.__name__
        return name, {} if sys.modules.get(name) is item else vars(item)
    if _made_by(item, "subimport"):
        return item.args[0], {}
    if _made_by(item, "dynamic_subimport"):
        return item.args[0], item.args[1]
    if type(item) is Record and origin_of(item.maker) == ("sparkflow", "_ModuleStandIn"):
        return item.args[0], item.state or {}
    return None


def is_reachable_by_name(item: Any) -> bool:
    """Whether a function or a class of this process is found under the name that it gives."""
    found: Any = sys.modules.get(item.__module__)
    for name in item.__qualname__.split("."):
        found = inspect.getattr_static(found, name, None)
    return found is item


def class_of(item: Any) -> Class:
    """For a class of this process, or the stub of one that travels by value."""
    choices: dict[str, Any] = {}
    if not is_stub(item):
        module, name, members = item.__module__, item.__qualname__, dict(vars(item))
        ancestry = [type(item), *item.__bases__]
        if issubclass(item, enum.Enum):
            choices = {key: member.value for key, member in item.__members__.items()}
    elif _made_by(made := item.definition, "_make_skeleton_enum"):
        (ancestry, _, name, choices, module), members = made.args[:5], made.state[0]
    else:
        (meta, name, bases, keywords), members = made.args[:4], made.state[0]
        module = keywords.get("__module__") or members.get("__module__", "__main__")
        ancestry = [meta, *bases]
    written = {
        key: member
        for key, member in members.items()
        if key not in choices and _is_written(key, member, of_enum=bool(choices))
    }
    doc = members.get("__doc__")
    return Class(str(module), title(module, name), doc, ancestry, written, list(choices.items()))


def _is_written(name: str, member: Any, *, of_enum: bool) -> bool:
    if name in _BOOKKEEPING or (name.startswith("__pydantic_") and name != "__pydantic_fields__"):
        return False
    if name == "__annotations__":  # asking a class for them gives it an empty dict
        return bool(member)
    if type(member) in (staticmethod, classmethod):
        member = member.__func__
    elif type(member) is Record and origin_of(member.maker)[1] in ("staticmethod", "classmethod"):
        member = member.args[0]
    special = name.startswith("_") and name.endswith("_")
    if (function := function_of(member)) is None:
        generated = is_stub(member) and member.place[0] == "dataclasses"
        return not (special and (of_enum or generated))
    code = function.code
    # Python 3.10 has no `co_qualname`, and starts each method of a dataclass on the second line.
    maker = getattr(code, "co_qualname", "__create_fn__" * (code.co_firstlineno == 2))
    if code.co_filename == "<string>" and maker.startswith("__create_fn__"):
        return False
    return not (name.startswith("_") and function.module in _WRITERS_OF_METHODS)
