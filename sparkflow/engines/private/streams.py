"""Which streaming query's `foreachBatch` function is running. Spark passes it only a batch's id."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import re
import sys
import threading
import traceback
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from sparkflow.engines.private import jvm
from sparkflow.engines.private.releases import checked, differs
from sparkflow.errors import BadValueError

_CONNECT_WORKER = "pyspark.sql.connect.streaming.worker.foreach_batch_worker"
_QUERY_ID = "sql.streaming.queryId"
_THREAD = "stream execution thread"  # how the name of a query's thread in the JVM starts
_IN_A_BATCH = ("Processing new data", "No new data")  # how a query's status starts
_COLUMN = re.compile(r"#\d+")  # in a plan, the number that tells a column from all others


class Query(NamedTuple):
    """A query's `id` stays with its checkpoint location, and each start of it has a new `run`."""

    id: str
    run: str


@checked
def running_query() -> Query | None:
    """The query that the calling code works for, if any."""
    main = getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "")
    if main == _CONNECT_WORKER:
        return _served_query()
    if main.startswith("pyspark.sql.") and importlib.util.find_spec(_CONNECT_WORKER) is None:
        raise differs(f"it has no module {_CONNECT_WORKER}")
    sc: Any = jvm.running_context()
    if sc is None:
        return None
    id, query = sc.getLocalProperty(_QUERY_ID), None
    if id is not None:
        # The run is also the thread's job group, but users set that themselves.
        spark: Any = SparkSession.builder.getOrCreate()
        active = spark._jsparkSession.sharedState().activeStreamingQueries()
        query = active.get(sc._jvm.java.util.UUID.fromString(id))
    # To take a query's batch for one of no query would mix its ids with those of others.
    if query is None and sc._jvm.java.lang.Thread.currentThread().getName().startswith(_THREAD):
        raise differs(f"{_QUERY_ID} does not lead to the query that this thread runs")
    return None if id is None else Query(id, "" if query is None else query.runId().toString())


@functools.cache
def _served_query() -> Query:
    """A Spark Connect server starts a Python process for each run, and does not say for which.

    It is the query that is in the middle of a batch with this id and these very columns.
    """
    names: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]):
        if frame.f_globals is vars(sys.modules["__main__"]):
            names |= frame.f_locals
    columns = set(_COLUMN.findall(_plan(names["batch_df"])))
    if not columns and names["batch_df"].columns:
        raise differs("a plan's text does not number its columns")
    shared = {}
    for query in names["spark_connect_session"].streams.active:
        plan = _plan(query)
        writing = rf"ForeachBatchSink, {query.id}, .*, {names['batch_id']}$"
        if re.search(writing, plan, re.M) and query.status["message"].startswith(_IN_A_BATCH):
            shared[Query(query.id, query.runId)] = len(columns.intersection(_COLUMN.findall(plan)))
    found = [query for query, count in shared.items() if count == max(shared.values())]
    if not found:
        raise differs("no active query of the session shows that it is at this batch")
    if len(found) > 1:
        raise BadValueError(
            "each streaming query has its own batch ids, but Spark Connect does not say which one "
            f"called this function, and {len(found)} of them are at this batch with these columns; "
            "start each query from a spark.readStream of its own, in one session"
        )
    return found[0]


def _plan(explained: Any) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        explained.explain(True)
    return text.getvalue()
