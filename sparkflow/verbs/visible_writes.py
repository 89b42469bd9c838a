"""The writes that can be seen in a function's code, without calling it."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparkflow.resources.handle import Handle
from sparkflow.tasks.functions.survey import is_users

_Names = Mapping[str, Any]


def may_write(function: Callable[..., object]) -> set[str]:
    """The ids of the resources that a function reaches by name, and calls a writing method of.

    It follows the user's helpers and attributes. A write through any other route is not seen.
    """
    reading = _Reading()
    reading.call(function, (), {}, helper=False)
    return reading.written


class _Reading:
    def __init__(self) -> None:
        self.written: set[str] = set()
        self._seen: set[tuple[int, ...]] = set()

    def call(self, item: Any, args: Sequence[Any], keywords: _Names, *, helper: bool) -> None:
        """Read the code that calling something would run. A helper's defaults may not be used."""
        kind, call = type(item), functools.partial(self.call, helper=helper)
        if kind is functools.partial:
            call(item.func, (*item.args, *args), {**item.keywords, **keywords})
        elif kind is types.MethodType:
            self._member(item.__self__, getattr(item.__func__, "__name__", ""))
            call(item.__func__, (item.__self__, *args), keywords)
        elif kind is not types.FunctionType:
            if type(method := inspect.getattr_static(kind, "__call__", None)) is types.FunctionType:
                call(method, (item, *args), keywords)
        elif (key := (id(item), *map(id, args))) not in self._seen:
            self._seen.add(key)
            if is_users(item.__globals__.get("__name__") or "__main__"):
                self._code(item.__code__, _known(item, args, keywords, helper), item.__globals__)

    def _code(self, code: types.CodeType, known: _Names, scope: _Names) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        bound = {
            step.argval[0] if isinstance(step.argval, tuple) else step.argval
            for step in steps
            if step.opname.startswith(("STORE_FAST", "STORE_DEREF"))
        }
        known = {name: item for name, item in known.items() if name not in bound}
        item = None  # what the last step has loaded, if that is known
        for step in steps:
            # From Python 3.13 one step may load two names.
            name = step.argval[-1] if type(step.argval) is tuple and step.argval else step.argval
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                item = self._member(item, name)
            elif step.opname == "LOAD_GLOBAL":
                item = scope.get(name)
            else:
                is_local = "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF"
                item = known.get(name) if is_local else None
            if type(item) in (types.FunctionType, types.MethodType, functools.partial):
                self.call(item, (), {}, helper=True)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._code(inner, {n: known[n] for n in inner.co_freevars if n in known}, scope)

    def _member(self, holder: Any, name: str) -> Any:
        """An object's attribute, unless only running code would find it. A write is noted."""
        if issubclass(type(holder), Handle):
            spec = holder._access.spec
            if any(write.__name__ == name for write in spec.layout.writes):
                self.written.add(spec.id)
            return None
        found = None if holder is None else inspect.getattr_static(holder, name, None)
        if found is None or type(found) is not types.FunctionType:
            return found
        is_method = found is inspect.getattr_static(type(holder), name, None)
        return types.MethodType(found, holder) if is_method else found


def _known(
    function: types.FunctionType, args: Sequence[Any], keywords: _Names, helper: bool
) -> _Names:
    """The values of a function's free variables, and of the parameters that have one already."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    known = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    positional = code.co_varnames[: code.co_argcount]
    if not helper:
        known.update(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        known.update(function.__kwdefaults__ or {})
    known.update(zip(positional, args, strict=False))
    return {**known, **keywords}
