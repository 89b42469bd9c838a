"""What a write asks of a frame's plan. The analysed one has what a cache would hide."""

from __future__ import annotations

import contextlib
import re
import threading
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from sparkflow.engines.private import plans, requests
from sparkflow.engines.private.late import is_remote
from sparkflow.engines.private.releases import checked, differs

_FIELDS, _ALL = "spark.sql.debug.maxToStringFields", 2**31 - 1
_SECTIONS = "== Analyzed Logical Plan ==", "== Optimized Logical Plan =="
_PLAIN_STEPS = {"Project", "Filter", "ColumnarToRow", "FileScan", "Range"}
_setting = threading.Lock()


def _nodes(frame: DataFrame) -> list[plans.Node]:
    return [node for node, _ in plans.walk(plans.analyzed(frame), plans.jvm_inputs, lambda n: n)]


def _analyze(frame: DataFrame, relation: requests.Message, method: str, **options: str) -> Any:
    from pyspark.sql.connect.proto import Plan  # it needs protobuf

    client: Any = frame.sparkSession.client
    return client._analyze(method=method, plan=Plan(root=relation), **options)


@checked
def text_of(frame: DataFrame) -> str:
    """A line for each step, with all its columns. A step comes before those that it reads."""
    if not is_remote(frame):
        return "\n".join(node.simpleString(_ALL) for node in _nodes(frame))
    conf, relation = frame.sparkSession.conf, requests.relation_of(frame)
    with _setting, contextlib.ExitStack() as restore:
        with contextlib.suppress(PySparkException):  # some services refuse settings
            before = str(conf.get(_FIELDS))
            conf.set(_FIELDS, _ALL)
            restore.callback(conf.set, _FIELDS, before)
        text: str = _analyze(frame, relation, "explain", explain_mode="extended").explain_string
    if _SECTIONS[0] not in text:
        raise differs(f"a plan's text has no heading {_SECTIONS[0]}")
    return text.partition(_SECTIONS[0])[2].partition(_SECTIONS[1])[0]


def _physical_text(frame: DataFrame) -> str:
    relation = requests.relation_of(frame)
    return str(_analyze(frame, relation, "explain", explain_mode="simple").explain_string)


@checked
def range_splits(numbers: DataFrame) -> int | None:
    """The partitions of a `range` of Spark Connect, if its plan shows them. It runs no job."""
    found = re.search(r"\bsplits=(\d+)", _physical_text(numbers))
    return int(found[1]) if found else None


@checked
def has_shuffle(frame: DataFrame) -> bool:
    """Whether the physical plan of a frame of Spark Connect may have a shuffle."""
    text = _physical_text(frame)
    return "Exchange" in text.replace("BroadcastExchange", "") or "ExistingRDD" in text


@checked
def is_plain_scan(frame: DataFrame) -> bool:
    """Whether a frame of Spark Connect only reads, filters and selects from files or a range."""
    steps = re.findall(r"^[-+:*() \d]*([A-Za-z]\w*)", _physical_text(frame), re.MULTILINE)
    return bool(steps) and _PLAIN_STEPS.issuperset(steps)


@checked
def files_behind(frame: DataFrame) -> set[str]:
    """The URIs of the files of every source in a frame's plan."""
    if not is_remote(frame):
        return {uri for node in _nodes(frame) for uri in _files_of(frame, node)}
    found = set(requests.input_files(frame))  # with those behind SQL

    def read(message: requests.Message) -> requests.Message | None:
        is_read = message.DESCRIPTOR.name == "Relation" and message.HasField("read")
        return message if is_read else None

    for relation, _ in plans.walk(requests.relation_of(frame), requests.parts_of, read):
        files = _analyze(frame, relation, "input_files").input_files
        source = relation.read.data_source
        if not files and (source.paths or "path" in source.options):  # it may be cached
            listing = type(relation)()
            listing.read.data_source.CopyFrom(source)
            listing.read.data_source.format = "binaryFile"
            listing.read.data_source.ClearField("schema")
            with contextlib.suppress(PySparkException):  # its paths are not those of files
                files = _analyze(frame, listing, "input_files").input_files
        found.update(files)
    return found


def _files_of(frame: DataFrame, node: plans.Node) -> list[str]:
    name = node.nodeName()
    if name == "HiveTableRelation":
        return [node.tableMeta().location().toString()]
    if name == "LogicalRelation":
        source = node.relation()
    elif name == "DataSourceV2Relation" and "fileIndex" in dir(node.table()):
        source = node.table().fileIndex()
    else:
        return []
    return requests.strings(frame, source.inputFiles()) if "inputFiles" in dir(source) else []
