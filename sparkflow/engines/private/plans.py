"""Walking a DataFrame's logical plan, to find the maps that it was derived from."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pyspark.sql import DataFrame

from sparkflow.engines.private.late import plan_of
from sparkflow.engines.private.releases import checked, differs

if TYPE_CHECKING:
    from pyspark import SparkContext

Node: TypeAlias = Any  # of a plan: a JVM object, or on Spark Connect a message
T = TypeVar("T")

_FRESH_START = re.compile(r"CheckpointRDD\[(\d+)\]|RDD\[(\d+)\] at javaToPython")
_OBSERVE = "org.apache.spark.sql.catalyst.plans.logical.CollectMetrics"
_FROM_RDD = "org.apache.spark.sql.execution.LogicalRDD"
_CHECKPOINTS = (
    "org.apache.spark.rdd.LocalCheckpointRDD",
    "org.apache.spark.rdd.ReliableCheckpointRDD",
)


def walk(
    root: Node, inputs: Callable[[Node], Iterable[Node]], find: Callable[[Node], T | None]
) -> Iterator[tuple[T, tuple[T, ...]]]:
    """What `find` gives for nodes, each with what it gave on the way there from the root."""
    stack: list[tuple[Node, tuple[T, ...]]] = [(root, ())]
    while stack:
        node, after = stack.pop()
        if (found := find(node)) is not None:
            yield found, after
            after = (*after, found)
        stack += [(source, after) for source in inputs(node)]


@checked
def analyzed(frame: DataFrame) -> Node:
    """A classic frame's plan, in which views are filled in and nothing is optimized away."""
    return frame._jdf.queryExecution().analyzed()


@checked
def jvm_inputs(node: Node) -> list[Node]:
    """The plans that a node reads, the first one last."""
    parts = node.subqueries(), node.children()
    return [part.apply(n) for part in parts for n in reversed(range(part.size()))]


def _require_class(frame: DataFrame, path: str) -> None:
    """A search for a class by its name would find nothing, and no fault, if that were changed."""
    packages: Node = frame.sparkSession.sparkContext._jvm
    if type(getattr(packages, path)).__name__ != "JavaClass":
        raise differs(f"the JVM has no class {path}")


def _nodes(frame: DataFrame, path: str) -> Iterator[Node]:
    """A classic frame's nodes of one class. The plan's text mostly spares the walk."""
    _require_class(frame, path)
    plan, name = analyzed(frame), path.rpartition(".")[2]
    if f"{name} " in plan.treeString():
        found = walk(plan, jvm_inputs, lambda node: node if node.nodeName() == name else None)
        yield from (node for node, _ in found)


@checked
def has_observation(frame: DataFrame) -> bool:
    """Whether a classic frame's plan has an `observe`."""
    return next(_nodes(frame, _OBSERVE), None) is not None


@checked
def fresh_starts(frame: DataFrame) -> list[int]:
    """The ids of the RDDs behind a classic frame that are checkpoints, or other frames' `rdd`."""
    for path in _CHECKPOINTS:
        _require_class(frame, path)
    if "javaToPython" not in dir(frame._jdf):
        raise differs("a Dataset has no method javaToPython")
    texts = [node.rdd().toDebugString() for node in _nodes(frame, _FROM_RDD)]
    return [int(a or b) for text in texts for a, b in _FRESH_START.findall(text)]


@checked
def _function(node: Node) -> Node | None:
    """The Python function of a `mapInArrow`. Spark keeps it when it copies the node."""
    return node.functionExpr().func() if node.nodeName().endswith("MapInArrow") else None


class NumberedMaps:
    """A number for each of some `mapInArrow`s, for as long as any plan in the JVM has it."""

    @checked
    def __init__(self, sc: SparkContext) -> None:
        from py4j.java_gateway import get_method  # type: ignore[import-untyped]

        packages: Node = sc._jvm
        self._map = packages.java.util.WeakHashMap()
        self._put, self._get, self._values = (
            get_method(self._map, name) for name in ("put", "get", "values")
        )
        self._lock = threading.Lock()

    def add(self, frame: DataFrame, number: int) -> None:
        """Number the last `mapInArrow` of a frame."""
        function, _ = next(walk(analyzed(frame), jvm_inputs, _function), (None, ()))
        if function is None:
            raise differs("the plan of a mapInArrow has no node whose name ends in MapInArrow")
        with self._lock:
            self._put(function, number)

    def of(self, node: Node) -> int | None:
        """A node's number, if it has one."""
        function = _function(node)
        with self._lock:
            return None if function is None else self._get(function)

    def in_use(self) -> set[int]:
        """The numbers that the JVM has not collected."""
        with self._lock:
            return set(map(int, re.findall(r"\d+", self._values().toString())))


@checked
def client_plan(frame: DataFrame) -> Node:
    """The plan of a Spark Connect frame, which the plans of derived frames hold."""
    return plan_of(frame)
