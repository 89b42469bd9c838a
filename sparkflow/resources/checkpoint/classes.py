"""The classes that a stored pickle defines itself, such as those of the main script.

Unpickling such a definition makes another class, whose instances equal none of the program's own.
A set would then hold a member of an enum once for each run that stored it. So the program's class
of the same name takes the place of the stored one, as it does for a class of an imported module.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from sparkflow.errors import BadTypeError

_FIELDS = "__dataclass_fields__", "_fields", "__slots__"
_REBUILT: weakref.WeakSet[type] = weakref.WeakSet()  # made from a stored definition
_LOADED: set[str] = set()  # the names that one class had to itself in a stored pickle


class _UnfitError(Exception):
    """A class of the program turned out not to be the stored one."""


class Definitions:
    """Chooses the classes for one stored pickle."""

    def __init__(self) -> None:
        self._chosen: dict[type, bool] = {}  # whether each keeps the program's definition
        self._unfit: set[type] = set()

    def loaded(self, load: Callable[[], Any]) -> Any:
        """What an unpickler gives that uses `around`. It starts again after a wrong choice."""
        while True:
            self._chosen = {}
            with contextlib.suppress(_UnfitError):
                item = load()
                break
        for name, count in collections.Counter(kind.__name__ for kind in self._chosen).items():
            (_LOADED.add if count == 1 else _LOADED.discard)(name)
        return item

    def around(self, name: str, function: Any) -> Any:
        """What to call in place of the function of cloudpickle's that has this name."""
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return functools.partial(self._make, function)
        return functools.partial(self._fill, function) if name == "_class_setstate" else function

    def _make(self, make: Callable[..., type], *arguments: Any) -> type:
        bases: Any = types.resolve_bases(next(each for each in arguments if type(each) is tuple))
        known = set(map(id, type.__subclasses__(bases[0])))
        if id(stored := make(*arguments)) not in known:  # it is known if this process stored it
            _REBUILT.add(stored)
        module = stored.__module__
        if module == "types":  # PySpark 3.5 leaves it out, or gives it only with the members
            module = next((base.__module__ for base in bases if base in self._chosen), "__main__")

        def candidates() -> list[type]:
            alike: list[type] = type.__subclasses__(bases[0])
            own = (k for k in alike if k.__bases__ == bases and _may_replace(k, stored, module))
            return [kind for kind in own if kind not in self._unfit]

        if len(own := candidates()) > 1 and stored not in own:
            del own
            gc.collect()  # each unpickling of an enum leaves a copy of it as garbage
            own = candidates()
        chosen = own[0] if len(own) == 1 else stored
        if chosen in self._chosen:  # the pickle has two classes of one name
            self._give_up(chosen)
        self._chosen[chosen] = chosen in own
        return chosen

    def _fill(self, fill: Callable[..., type], kind: type, state: tuple[Any, Any]) -> type:
        if not self._chosen[kind]:
            return fill(kind, state)
        if _fields(state[0]) != _fields(vars(kind)):
            self._give_up(kind)
        return kind

    def _give_up(self, kind: type) -> NoReturn:
        self._unfit.add(kind)
        raise _UnfitError


def _fields(members: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(members.get(name, ())) for name in _FIELDS)


def _may_replace(own: type, stored: type, module: str) -> bool:
    """Whether the program defines a class, and it has the name of a stored one."""
    name = stored.__name__  # a stored class does not keep its qualified name
    if own.__name__ != name or own.__module__ != module:
        return False
    ours, theirs = _enum_values(own), _enum_values(stored)
    if own in _REBUILT or any(n not in ours or ours[n] != theirs[n] for n in theirs):
        return False
    # A class at the top of a module is stale once its name is bound to another.
    return "." in own.__qualname__ or own is getattr(sys.modules.get(module), name, None)


def _enum_values(kind: type) -> dict[str, Any]:
    return {n: m.value for n, m in kind.__members__.items()} if issubclass(kind, enum.Enum) else {}


class Storing:
    """The classes that one object's pickle has to define."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._seen: dict[object, type] = {}

    def add(self, kind: type, arguments: tuple[Any, ...]) -> None:
        """Take a class and cloudpickle's arguments for it. Raise if equal values stayed apart."""
        if not issubclass(kind, enum.Enum):
            arguments[3].setdefault("__module__", kind.__module__)
            if not isinstance(kind.__eq__, types.FunctionType):
                return
        other = self._seen.setdefault((kind.__name__, _fields(vars(kind))), kind)
        if other is not kind and kind.__name__ in _LOADED:
            raise BadTypeError(
                f"{self._what} cannot be saved, because it holds a stored class {kind.__name__} "
                "and another of that name, whose values never equal each other; define the class "
                "once, at the top level of the script or of a module, and keep the names and "
                "values of an enum's members"
            )
