"""DataFrames that note what is derived from them. PySpark keeps no such link between frames."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from sparkflow.engines.records import recall, remember

# The methods whose result may be only some columns and rows of their frame.
_SIMPLE = {"select", "selectExpr", "drop", "toDF", "alias", "filter", "where"}
_SIMPLE |= {"withColumnRenamed", "withColumnsRenamed"}
_FRAME = re.compile(r"DataFrame['>]*$")  # a return annotation, as text or as a class


@dataclass(frozen=True)
class Derivation:
    """The frames behind a frame, from a `noting` one to its parent. Or the first `other` step."""

    frames: tuple[DataFrame, ...] = ()
    other: str | None = None


class _Noting:
    """Tells the classes that `_noting` has made."""


def _noted(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noted(frame: DataFrame, /, *args: Any, **kwargs: Any) -> Any:
        made = method(frame, *args, **kwargs)
        if isinstance(made, _Noting) or not hasattr(type(made), "mapInArrow"):
            return made
        known = recall(frame, Derivation) or Derivation()
        if known.other is None:
            known = Derivation((*known.frames, frame)) if name in _SIMPLE else Derivation((), name)
        return remember(noting(made), known)

    return noted


@functools.cache
def _noting(base: type) -> type:
    """Actions are left alone, so that Spark still names the user's line for their jobs."""
    members: dict[str, object] = {"__module__": base.__module__}
    for name, method in inspect.getmembers(base, inspect.isfunction):
        derives = name in _SIMPLE or _FRAME.search(str(method.__annotations__.get("return")))
        if derives and not name.startswith("_") and name != "transform":
            members[name] = _noted(name, method)
    return type(base.__name__, (base, _Noting), members)


def noting(frame: DataFrame) -> DataFrame:
    """The same frame. From now on, each frame that its methods give has a `Derivation`."""
    base: type = type(frame)
    if not isinstance(frame, _Noting):
        frame.__class__ = _noting(base)
    return frame


def unnoted(frame: DataFrame) -> DataFrame:
    """A frame with the same plan, for sparkflow's own steps, which leave no note."""
    if not isinstance(frame, _Noting):
        return frame
    twin: DataFrame = object.__new__(type(frame).__mro__[1])
    vars(twin).update(vars(frame))
    return twin
