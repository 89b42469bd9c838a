"""Private members of PySpark's own Python classes, which involve neither a JVM nor a request."""

from __future__ import annotations

import re
import traceback
from typing import TYPE_CHECKING

from pyspark import TaskContext
from pyspark.sql import SparkSession

from sparkflow.engines.private.releases import checked, differs

if TYPE_CHECKING:
    from pyspark.ml.param import Params


def is_remote_session(spark: object) -> bool:
    """Whether something is a session of Spark Connect. Importing that class would need gRPC."""
    modules = [kind.__module__ for kind in type(spark).__mro__ if kind.__name__ == "SparkSession"]
    if "pyspark.sql.connect.session" in modules:
        return True
    if any(name.startswith("pyspark.") for name in modules) and not isinstance(spark, SparkSession):
        raise differs(f"a SparkSession comes from the module {modules[0]}")
    return False


def operation_of(task: TaskContext) -> str | None:
    """The id of the Spark Connect request for which a task runs, if its job's tags tell."""
    tagged = re.search(r"_Operation_([\w-]+)", task.getLocalProperty("spark.job.tags") or "")
    return tagged[1] if tagged else None


def flush_output() -> None:
    """In a worker: send what it has written for the JVM. It raises if the task has ended there."""
    for frame, _ in traceback.walk_stack(None):
        is_workers = frame.f_code.co_filename.endswith("pyspark/worker.py")
        if is_workers and (output := frame.f_locals.get("outfile")) is not None:
            output.flush()
            return


@checked
def no_parent() -> Params:
    """The parent of a `Param` that a class declares, until an instance takes its own copy."""
    from pyspark.ml.param import Params  # slow to import

    return Params._dummy()
