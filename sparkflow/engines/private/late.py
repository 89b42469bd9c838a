"""DataFrames whose plan is made, or replaced, when they are used. PySpark has no such frame."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkflow.engines.private.releases import checked, differs


def is_remote(frame: DataFrame) -> bool:
    """Whether a frame is Spark Connect's, whose server analyses a plan anew for each request."""
    if vars(frame).keys().isdisjoint({"_plan", "_jdf"}):
        raise differs("a DataFrame has neither _jdf nor _plan")
    return "_plan" in vars(frame)


def is_cached(frame: DataFrame) -> bool:
    """Whether Spark has a cache for a frame's plan. `frame.is_cached` misses `CACHE TABLE`."""
    try:
        level = frame.storageLevel
    except PySparkException:  # some Spark Connect services have no cache
        return False
    return level.useMemory or level.useDisk


class _Choice:
    """On Spark Connect, this stands in a client's plan for the plan that it chooses."""

    def __init__(
        self, frame: DataFrame, outdated: Callable[[], bool], rebuilt: Callable[[], DataFrame]
    ) -> None:
        self._frame, self._names = frame, frame.columns
        self._outdated, self._rebuilt = outdated, rebuilt

    def shown(self) -> DataFrame:
        """A plain frame that equals the user's, as it stands."""
        return self._frame.toDF(*self._names) if is_remote(self._frame) else self._frame

    def chosen(self, *, last_chance: bool = False) -> Any:
        """The frame to use now."""
        if (last_chance or self._outdated()) and not is_cached(self.shown()):
            self._frame = self._rebuilt()
        return self._frame

    @checked
    def plan(self, client: Any) -> Any:
        """The message for a request."""
        return self.chosen()._plan.plan(client)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self._frame)["_plan"], name)

    def __reduce__(self) -> tuple[Callable[[Any], Any], tuple[Any]]:
        # A function for `foreachBatch` may hold the frame, and runs on the server.
        return copy.copy, (self.chosen(last_chance=True)._plan,)


@functools.cache
def _choosing(base: type) -> type:
    """A kind of classic frame. Every method reaches the JVM's frame through `_jdf`."""
    members = {"_jdf": property(lambda frame: vars(frame)["_choice"].chosen()._jdf)}
    return type(base.__name__, (base,), members | {"__module__": base.__module__})


@checked
def replanned(
    frame: DataFrame, outdated: Callable[[], bool], rebuilt: Callable[[], DataFrame]
) -> DataFrame:
    """`frame`, which takes the plan of `rebuilt()` if it is `outdated()` at a use, and not cached.

    On Spark Connect, a request for any frame that is derived from it is a use. On classic Spark
    the use is the deriving.
    """
    choice = _Choice(frame, outdated, rebuilt)
    if is_remote(frame):
        made: Any = choice.shown()
        # Assigning to a member that PySpark does not read would leave the first plan in force.
        if made._plan._child is not vars(frame)["_plan"]:
            raise differs("a plan's _child is not the plan of its input")
        made._plan._child, made._cached_schema = choice, frame.schema
    else:
        base: type = type(frame)
        made = object.__new__(_choosing(base))
        vars(made).update(vars(frame), _choice=choice)
    result: DataFrame = made
    return result


@dataclass
class _Promise:
    schema: StructType
    make: Callable[[], DataFrame]
    made: DataFrame | None = None


@functools.cache
def _promising(base: type, member: str) -> type:
    """A kind of frame whose `member`, through which every method reaches the plan, is another's."""
    members = {member: property(lambda frame: getattr(planned(frame), member))}
    return type(base.__name__, (base,), members | {"__module__": base.__module__})


@checked
def postponed(spark: SparkSession, schema: StructType, make: Callable[[], DataFrame]) -> DataFrame:
    """A frame that has the plan of `make()`, which is called when any method first needs it.

    That has to give a frame with this schema, and the same one if several threads call it.
    """
    blank = spark.range(0)
    base: type = type(blank)
    member = "_plan" if is_remote(blank) else "_jdf"
    made: DataFrame = object.__new__(_promising(base, member))
    vars(made).update(vars(blank) | {member: None}, _promise=_Promise(schema, make))
    return made


def promised_schema(frame: DataFrame) -> StructType | None:
    """The schema of a `postponed` frame, for as long as it has no plan."""
    promise: _Promise | None = vars(frame).get("_promise")
    return promise.schema if promise and promise.made is None else None


def is_postponed(frame: DataFrame) -> bool:
    """Whether a frame has no plan yet."""
    return promised_schema(frame) is not None


def planned(frame: DataFrame) -> DataFrame:
    """The frame whose plan a `postponed` one has, which is made now if need be. Or else itself."""
    promise: _Promise | None = vars(frame).get("_promise")
    if promise is None:
        return frame
    if promise.made is None:
        promise.made = promise.make()
    return promise.made


def plan_of(frame: DataFrame) -> Any:
    """The plan of a Spark Connect frame."""
    return vars(planned(frame))["_plan"]
