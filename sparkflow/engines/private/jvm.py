"""The private calls into a classic Spark application and its JVM."""

from __future__ import annotations

import contextlib
import gc
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyspark

from sparkflow.engines.private.releases import checked

if TYPE_CHECKING:
    from pyspark import SparkContext

SPARK_4 = int(pyspark.__version__.split(".")[0]) >= 4


@checked
def running_context() -> SparkContext | None:
    """The `SparkContext` of this process, if one is running."""
    kind = getattr(pyspark, "SparkContext", None)
    return kind._active_spark_context if kind else None


@checked
def is_running(sc: SparkContext) -> bool:
    """Whether `stop` has not been called."""
    return sc._jsc is not None


def is_local(sc: SparkContext) -> bool:
    """Whether tasks run in the driver's JVM."""
    return str(sc.master).partition("[")[0] == "local"


@checked
def flag(sc: SparkContext, name: str, default: bool = False) -> bool:
    """A setting of the application that is true or false."""
    return bool(sc._jsc.sc().conf().getBoolean(name, default))


@checked
def byte_setting(sc: SparkContext, name: str, default: str) -> int:
    """A setting such as `1g`, in bytes."""
    return int(sc._jsc.sc().conf().getSizeAsBytes(name, default))


@checked
def collect_garbage(sc: SparkContext) -> None:
    """Have the driver's JVM find broadcasts that no plan needs, so that Spark deletes them."""
    gc.collect()  # py4j's proxies are in cycles, and each holds its object in the JVM
    # Its own thread releases them, but up to a second from now.
    queue: Any = getattr(gateway(sc)._gateway_client, "finalizer_deque", [])
    with contextlib.suppress(IndexError):
        while isinstance(task := queue.pop(), tuple):
            client, target = task
            client.garbage_collect_object(target, False)
        queue.append(task)  # that thread's order to stop
    gateway(sc).jvm.System.gc()


def gateway(sc: SparkContext) -> Any:
    """py4j's connection, whose `jvm` holds the JVM's packages."""
    return sc._gateway


def static(sc: SparkContext, name: str) -> Any:
    """A Scala object."""
    return getattr(getattr(gateway(sc).jvm, f"{name}$"), "MODULE$")


def seq(sc: SparkContext, items: Iterable[int | str]) -> Any:
    """A Scala sequence of numbers or strings, in one call: py4j makes one per list element."""
    mapper = gateway(sc).jvm.com.fasterxml.jackson.databind.ObjectMapper()
    kind = gateway(sc).jvm.java.lang.Class.forName("java.util.ArrayList")
    return gateway(sc).jvm.PythonUtils.toSeq(mapper.readValue(json.dumps(list(items)), kind))


@contextlib.contextmanager
def local_properties(sc: SparkContext, properties: dict[str, str]) -> Iterator[None]:
    """Set properties of this thread's jobs, and put the user's back afterwards."""
    before = {name: sc.getLocalProperty(name) for name in properties}
    try:
        for name, value in properties.items():
            sc.setLocalProperty(name, value)
        yield
    finally:
        if is_running(sc):
            for name, earlier in before.items():
                sc.setLocalProperty(name, earlier)  # type: ignore[arg-type]  # None unsets it


@contextlib.contextmanager
def on_interrupt(cancel: Callable[[], None]) -> Iterator[None]:
    """Call the JVM to cancel some work after Ctrl-C, and then raise that interrupt.

    Py4J answers Ctrl-C by having the JVM close a connection, and the next one can be lost with it.
    The error of that call, in PySpark's own clean-up or here, must not replace the interrupt.
    """
    earlier = sys.exc_info()[1]  # the caller may itself be handling an interrupt
    try:
        yield
    except BaseException as error:
        cause: BaseException | None = error
        while not (cause is None or cause is earlier or isinstance(cause, KeyboardInterrupt)):
            cause = cause.__context__
        if cause is None or cause is earlier:
            raise
        try:
            cancel()
        except Exception:  # the connection after a lost one is safe
            cancel()
        raise cause from None


@contextlib.contextmanager
def plain_interrupts() -> Iterator[None]:
    """Have Ctrl-C simply raise. PySpark's handler calls the JVM on the connection that it has
    interrupted, which on 3.5 can fail and cancel nothing."""
    handler = signal.getsignal(signal.SIGINT)
    own = (getattr(handler, "__module__", None) or "").startswith("pyspark.")
    if not own or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@checked
def temporary_folder(sc: SparkContext) -> str:
    """A folder on the driver that Spark deletes when it ends."""
    return str(sc._temp_dir)
