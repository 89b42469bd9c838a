"""A task's connection to the parameter server."""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
from typing import Any

import pyarrow as pa
from pyarrow import flight

from sparkflow.commit.scopes.server.messages import REFUSED, Item, Message, Reply, Request, Stream
from sparkflow.commit.scopes.server.settings import PREFIX, Address
from sparkflow.errors import ServerError

_REUSE_SECONDS = 1.0
_FAULTS = (flight.FlightError, pa.ArrowException, OSError, EOFError)
_TIMER = "sparkflow-stream"


@atexit.register
def _await_timers() -> None:
    """A daemon thread that is inside Flight as Python ends would abort the process."""
    for thread in threading.enumerate():
        if thread.name == _TIMER:
            thread.join(2 * _REUSE_SECONDS)


class Client:
    """Sends one resource's requests, and sends each again until it is answered or time is up.

    A stream is several times faster than a call per request, but Flight has one deadline for
    the whole of it, and a server cannot stop while it is open. So each is used for a second.
    """

    def __init__(self, address: Address, resource_id: str, what: str) -> None:
        self._address, self._resource_id = address, resource_id
        self._what, self._request = what, f"a request for {what}"
        self._lock = threading.Lock()
        self._connection: Any = None
        self._stream: Stream | None = None
        self._timer: threading.Timer | None = None
        self._expires = 0.0

    def exchange(
        self, client: str, number: int, writes: list[Request], read: Request | None
    ) -> Reply:
        """`PushLog.exchange`, on the server. After a `LimitError` nothing was sent."""
        address = self._address
        request: Item = [self._resource_id, client, number, writes, read]
        message = Message(request, address.message_bytes, self._request)
        with self._lock:
            now, pause = time.monotonic(), 0.01
            deadline = now + address.timeout
            while True:
                try:
                    if self._stream is None or now > self._expires:
                        # Half the time, so that a silent connection is replaced once.
                        self._stream = self._open(min(address.timeout / 2, deadline - now))
                    self._stream.send(message)
                    return self._stream.receive()  # type: ignore[no-any-return]
                except _FAULTS as error:
                    self._disconnect()
                    if _is_refusal(error) or time.monotonic() + pause >= deadline:
                        raise self._explain(error) from None
                except BaseException:
                    self._disconnect()  # or the next request would get this one's answer
                    raise
                time.sleep(pause)
                now, pause = time.monotonic(), min(2 * pause, 1.0)

    def _open(self, patience: float) -> Stream:
        address = self._address
        self._end_stream()
        if self._connection is None:
            self._connection = flight.FlightClient(
                str(address),
                tls_root_certs=address.roots,
                generic_options=[("grpc.enable_http_proxy", 0)],  # a proxy must not see the token
            )
        reuse = min(_REUSE_SECONDS, address.timeout / 4)
        self._expires = time.monotonic() + reuse
        writer, reader = self._connection.do_exchange(
            flight.FlightDescriptor.for_command(b"sparkflow"),
            flight.FlightCallOptions(max(patience, 0) + reuse, headers=[address.token.header()]),
        )
        # The timer must not hold the stream: freed on a daemon thread at exit, it aborts Python.
        self._timer = threading.Timer(reuse, self._expire)
        self._timer.name, self._timer.daemon = _TIMER, True
        self._timer.start()
        return Stream(reader, writer, address.message_bytes)

    def _expire(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._end_stream()

    def _end_stream(self) -> None:
        stream, self._stream = self._stream, None
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if stream is not None:
            stream.reader.cancel()  # closing alone would wait for a server that may be gone
            with contextlib.suppress(*_FAULTS):
                stream.writer.close()

    def _disconnect(self) -> None:
        self._end_stream()
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def close(self) -> None:
        """Let go of the connection."""
        with self._lock:
            self._disconnect()

    def _explain(self, error: Exception) -> ServerError:
        server = f"the parameter server of {self._what} at {self._address}"
        if isinstance(error, flight.FlightUnauthenticatedError):
            return ServerError(
                f"{server} refused this task's token: the server that the frame was mapped for "
                "has stopped, and another has its port; map again"
            )
        cause = str(error).partition("gRPC client debug context")[0].strip(". ")
        if _is_refusal(error):
            return ServerError(f"{server} refused a request: {cause}")
        return ServerError(
            f"{server} did not answer within {self._address.timeout:g} s ({cause}). If its "
            f"session has closed, map again. If executors cannot reach that address, set "
            f"{PREFIX}host and {PREFIX}port; to wait longer, set {PREFIX}timeout"
        )


def _is_refusal(error: Exception) -> bool:
    unknown = isinstance(error, flight.FlightUnauthenticatedError)
    return unknown or getattr(error, "extra_info", None) == REFUSED
