"""Seeing what a Spark Connect client asks of its server, and what the server observed."""

from __future__ import annotations

import contextlib
import enum
import functools
import gzip
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from pyspark.sql import DataFrame, SparkSession

from sparkflow.engines.private.late import is_remote, plan_of
from sparkflow.engines.private.releases import checked, differs

Message: TypeAlias = Any  # of Spark Connect's protocol

NAME = re.compile(r"sparkflow-[0-9a-f]{32}")  # of a map's observation
_SENDER = "_execute_and_fetch_as_iterator"
_MESSAGES = {"CachedRemoteRelation", "CollectMetrics", "Relation", "WithRelations"}  # known by name
_ZSTD = 1  # the protocol's COMPRESSION_CODEC_ZSTD
_PEEKS = {"limit", "tail", "show_string", "html_string"}
# Each of these reads all of its input, once. A join does neither for certain.
_READERS = {
    *("project", "with_columns", "with_columns_renamed", "drop", "to_df", "to_schema", "unpivot"),
    *("filter", "sample", "fill_na", "drop_na", "replace", "aggregate", "deduplicate", "sort"),
    *("repartition", "repartition_by_expression", "hint", "subquery_alias", "collect_metrics"),
}
_TASKS = {"map_rows", "map_blocks", "map_groups", "aggregate", "sparkflow"}  # as do these functions


class Use(enum.Enum):
    """What a request does with a map."""

    ALL = enum.auto()  # it reads every row once
    PEEK = enum.auto()  # it gives the client some rows, and stores none
    OTHER = enum.auto()  # it may read any part, any number of times
    KEEP = enum.auto()  # the same, and the server keeps the map for later requests


@dataclass
class Request:
    """`uses` are by the names of observations. The rest is filled in as the answer comes."""

    uses: dict[str, Use]
    explain: Callable[[], str] = str  # asks the server for the text of its physical plan
    operation: str = ""
    metrics: dict[str, list[Any]] = field(default_factory=dict)
    relation: str | None = None  # the id of the checkpoint that it made


Watch = TypeVar("Watch", bound=Callable[[Request], contextlib.AbstractContextManager[object]])


@checked
def watch(spark: SparkSession, around: Watch) -> Watch:
    """Surround each request of a session that runs something. If it has a watch, give that one.

    An `Observation` would not do. It keeps only its latest result, says nothing of the action
    that gave it, and before Spark 4.2 fails if it is twice in one plan.
    """
    from pyspark.sql.connect import proto  # it needs protobuf
    from pyspark.sql.connect.client.core import PlanObservedMetrics

    client: Any = spark.client
    send = getattr(client, _SENDER)
    if hasattr(send, "around"):
        return send.around  # type: ignore[no-any-return]
    if missing := _MESSAGES.difference(vars(proto)):
        raise differs(f"the protocol has no message {min(missing)}")
    used = False

    def watched(message: Message, *args: Any, **options: Any) -> Iterator[Any]:
        nonlocal used
        used = True
        with checked:
            plan = _expanded(client, message.plan)
            request = Request(_uses(plan), functools.partial(_explain, client, plan))
        with around(request):
            for answer in send(message, *args, **options):
                if not _take(request, answer, PlanObservedMetrics):
                    yield answer
            request.operation = message.operation_id
            if (
                request.uses
                and plan.command.HasField("checkpoint_command")
                and not request.relation
            ):
                raise differs("the client did not give the id of a checkpoint")

    with contextlib.ExitStack() as undo:
        setattr(client, _SENDER, watched)
        undo.callback(setattr, client, _SENDER, send)
        spark.sql("SELECT 1")  # a request that runs no job
        if not used:  # an action could then change a map's input unseen
            raise differs(f"the client does not send its requests through {_SENDER}")
        undo.pop_all()
    vars(watched)["around"] = around
    return around


def _expanded(client: Any, plan: Message) -> Message:
    """A plan whose parts can be read. From Spark 4.1 the client compresses a large one."""
    kind = plan.WhichOneof("op_type")
    if kind in ("root", "command", None):
        return plan
    if kind != "compressed_operation":
        raise differs(f"a request's plan is of the kind {kind}")
    packed, plan = plan.compressed_operation, type(plan)()
    if packed.compression_codec != _ZSTD:
        raise differs("a request's plan is not compressed with Zstandard")
    part = plan.root if packed.op_type == packed.OP_TYPE_RELATION else plan.command
    part.ParseFromString(client._zstd_module.decompress(packed.data))
    return plan


@checked
def _take(request: Request, answer: Any, metrics: type[Any]) -> bool:
    """True for a map's metrics, which hold users' values and would go into a result's `attrs`."""
    if isinstance(answer, dict) and "checkpoint_command_result" in answer:
        request.relation = answer["checkpoint_command_result"]._plan._relation_id
    if not isinstance(answer, metrics) or not NAME.fullmatch(answer.name):
        return False
    if values := list(answer.pairs.values()):
        request.metrics[answer.name] = values
    return True


@checked
def _explain(client: Any, plan: Message) -> str:
    if not plan.HasField("root"):
        return ""
    return str(client._analyze(method="explain", plan=plan, explain_mode="simple").explain_string)


def names_in(message: Message) -> list[str]:
    """The maps anywhere in a message, even inside an extension, as often as they are there."""
    found = re.findall(NAME.pattern.encode(), message.SerializeToString())
    return [name.decode() for name in found]


def _uses(plan: Message) -> dict[str, Use]:
    if not (names := names_in(plan)):
        return {}
    kind = plan.command.WhichOneof("command_type")
    if kind is None:
        found = dict(_reached(plan.root, stored=False))
    elif kind in ("write_operation", "write_operation_v2"):
        write = getattr(plan.command, kind)
        may_skip = kind == "write_operation" and write.mode == write.SAVE_MODE_IGNORE
        found = {} if may_skip else dict(_reached(write.input, stored=True))
    else:
        return dict.fromkeys(names, Use.KEEP)
    uses = {name: found.get(name, Use.OTHER) for name in names}
    # The server reports only one of the places that a map has in a plan.
    twice = (name for name in uses if names.count(name) > 1 and found.get(name) is not Use.PEEK)
    return uses | dict.fromkeys(twice, Use.OTHER)


def _reached(root: Message, *, stored: bool) -> Iterator[tuple[str, Use]]:
    """The maps that a plan reads in full, and those that it only peeks at."""
    stack, branched = [root], False
    while stack:
        relation = stack.pop()
        node = getattr(relation, kind := relation.WhichOneof("rel_type") or "common")
        if kind == "collect_metrics":
            yield node.name, Use.ALL
        if kind in _PEEKS and not (stored or branched):
            yield from ((name, Use.PEEK) for name in names_in(node))
        elif kind == "set_op" and node.set_op_type == node.SET_OP_TYPE_UNION:
            stack, branched = [*stack, node.left_input, node.right_input], True
        elif kind in _READERS or (kind == "map_partitions" and node.func.function_name in _TASKS):
            stack.append(node.input)


@checked
def relation_of(frame: DataFrame) -> Message:
    """A frame's plan as the server would get it."""
    return plan_of(frame).plan(frame.sparkSession.client)


@checked
def parts_of(message: Message) -> list[Message]:
    """The messages directly inside another, whatever its kind."""
    if message.DESCRIPTOR.name == "WithRelations" and _is_sql(message.root):
        return list(message.references)  # the SQL means nothing without them
    parts = []
    for described, value in message.ListFields():
        if described.message_type is not None:
            several = value.values() if hasattr(value, "keys") else value
            parts += [value] if hasattr(value, "ListFields") else list(several)
    return [part for part in parts if hasattr(part, "ListFields")]


@checked
def observed_name(message: Message) -> str | None:
    """The name of an observation, if the message is one."""
    return message.name if message.DESCRIPTOR.name == "CollectMetrics" else None


@checked
def checkpoint_id(message: Message) -> str | None:
    """The id of a checkpoint, if the message refers to one."""
    return message.relation_id if message.DESCRIPTOR.name == "CachedRemoteRelation" else None


def is_extension(message: Message) -> bool:
    """Whether a message is a plug-in's, whose parts are only bytes here."""
    return bool(message.DESCRIPTOR.name == "Any")


def _is_sql(relation: Message) -> bool:
    return bool(relation.HasField("sql") or relation.with_relations.root.HasField("sql"))


@checked
def names_on_server(spark: SparkSession, message: Message) -> set[str]:
    """The maps that the server finds behind SQL or a table's name, and that the message lacks."""
    from pyspark.sql.connect.proto import Plan  # it needs protobuf

    if message.DESCRIPTOR.name != "Relation":
        return set()
    if not (_is_sql(message) or message.read.HasField("named_table")):
        return set()
    client: Any = spark.client
    told = client._analyze(method="explain", plan=Plan(root=message), explain_mode="extended")
    return set(NAME.findall(told.explain_string)).difference(names_in(message))


@functools.lru_cache(maxsize=1)
def _json_tools(packages: Any) -> tuple[Any, Any, Any]:
    """Each dot of a class's name is a call into the JVM."""
    mapper = packages.com.fasterxml.jackson.databind.ObjectMapper()
    return mapper, packages.java.io.ByteArrayOutputStream, packages.java.util.zip.GZIPOutputStream


@checked
def strings(frame: DataFrame, array: Any) -> list[str]:
    """An array of strings in a classic frame's JVM. Py4J would make two calls for each.

    They are compressed, because an answer of over 8 kB waits 40 ms for TCP's acknowledgement.
    """
    mapper, stream, zipping = _json_tools(frame.sparkSession.sparkContext._jvm)
    mapper.writeValue(zipping(packed := stream()), array)
    return list(json.loads(gzip.decompress(packed.toByteArray())))


@checked
def input_files(frame: DataFrame) -> list[str]:
    """The files that a frame reads now.

    Spark Connect's `inputFiles` would keep its first answer, and the frame, for ever.
    """
    if not is_remote(frame):
        return strings(frame, frame._jdf.inputFiles())
    client: Any = frame.sparkSession.client
    plan = plan_of(frame).to_proto(client)
    return list(client._analyze(method="input_files", plan=plan).input_files)
