"""Calls that run at once, on an event loop or in threads, and are handed over in order."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import inspect
import math
import queue
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sparkflow.arrays.columns.results import detached, size_of
from sparkflow.tasks.functions.binding import Call
from sparkflow.tasks.functions.call_options import Calling
from sparkflow.tasks.functions.undo import CallWrites, Undo
from sparkflow.tasks.maps import loop

Values: TypeAlias = Generator[object, None, None]  # what one call returns or yields
Arguments: TypeAlias = Sequence[object]

_AHEAD = 16  # rows started for each slot, so that one slow call does not leave the others idle
_CHUNK_BYTES = 2**18
_PAUSE = 0.002


@dataclass(frozen=True)
class Overlap:
    """Runs a function on the rows of one batch. `again` gives a row's arguments for a retry."""

    call: Call
    undo: Undo
    calling: Calling
    function: Callable[..., Any]
    again: Callable[[int], Arguments]
    ended: threading.Event = field(default_factory=threading.Event)
    fatal: list[int] = field(default_factory=list)  # the rows whose errors will fail the task
    metering: threading.Lock = field(default_factory=threading.Lock)
    # Calls queue for the rate in one of these, so that only the first looks for a turn.
    loop_queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    thread_queue: threading.Lock = field(default_factory=threading.Lock)

    def values(self, rows: Iterable[Arguments]) -> Generator[Values, None, None]:
        """For each row in turn, its call's values. Close this to end the calls in flight."""
        slots = self.calling.concurrency or 1
        started: collections.deque[_RowCall] = collections.deque()
        with (_on_loop if self.calling.awaits else _in_threads)(self.call, slots) as start:
            try:
                for index, row in enumerate(rows):
                    started.append(_RowCall(self, index))
                    start(started[-1], row)
                    if len(started) >= _AHEAD * slots:
                        yield started.popleft().values()
                while started:
                    yield started.popleft().values()
            finally:
                self.ended.set()


class _RowCall:
    """One row's tries. `run` is a coroutine, which never suspends if the function is plain."""

    def __init__(self, overlap: Overlap, index: int) -> None:
        self._overlap, self._index, self._calling = overlap, index, overlap.calling
        self._chunks: queue.SimpleQueue[list[object] | None] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._writes: CallWrites | None = None
        self._deadline = math.inf
        self._unwanted = False

    def values(self) -> Values:
        """In the task's thread: wait for what the call gives, or raise what it raised."""
        try:
            while (chunk := self._chunks.get()) is not None:
                yield from chunk
        finally:
            self._unwanted = True
        if self._error is not None:
            raise self._error
        if self._writes:
            self._overlap.undo.adopt(self._writes)

    async def run(self, row: Arguments) -> None:
        failures = 0
        try:
            while await self._gets_turn():
                try:
                    with self._overlap.undo.apart() as self._writes:
                        self._chunks.put(await self._metered(row, retry=failures > 0))
                    return
                except Exception as error:
                    failures += 1
                    seconds = self._calling.wait(error, failures, self._overlap.call.retry_on)
                    if seconds is None:
                        raise
                await self._sleep(seconds)
                row = self._overlap.again(self._index)
        except BaseException as error:
            self._error = error
            if not self._calling.keeps(error):
                self._overlap.fatal.append(self._index)
        finally:
            self._chunks.put(None)

    async def _gets_turn(self) -> bool:
        """Wait until the rate allows a call. False if the row is no longer needed."""
        if (turns := self._overlap.call.meter.turns) is None:
            return self._is_needed()
        async with contextlib.AsyncExitStack() as queued:
            if self._calling.awaits:
                await queued.enter_async_context(self._overlap.loop_queue)
            else:
                queued.enter_context(self._overlap.thread_queue)
            while self._is_needed():
                if not (seconds := turns.take()):
                    return True
                await self._sleep(seconds)
        return False

    async def _metered(self, row: Arguments, *, retry: bool) -> list[object]:
        meter, failed = self._overlap.call.meter, False
        with self._overlap.metering:
            began = meter.begin(not retry, retry)
        try:
            return await self._within_time(row)
        except Exception:
            failed = True
            raise
        finally:
            with self._overlap.metering:
                meter.end(began, failed)

    def _is_needed(self) -> bool:
        fatal = self._overlap.fatal
        return not (self._overlap.ended.is_set() or (fatal and fatal[0] < self._index))

    async def _within_time(self, row: Arguments) -> list[object]:
        if (limit := self._calling.timeout) is None:
            return await self._try(row)
        self._deadline, attempt = time.monotonic() + limit, asyncio.ensure_future(self._try(row))
        while (left := self._deadline - time.monotonic()) > 0 and not attempt.done():
            await asyncio.wait([attempt], timeout=min(left, limit))
        if attempt.done():
            return attempt.result()
        attempt.cancel()
        await asyncio.gather(attempt, return_exceptions=True)
        raise TimeoutError(f"the call took more than {limit:g} s")

    async def _try(self, row: Arguments) -> list[object]:
        result = self._overlap.function(*row)
        if not self._calling.yields:
            # A decorator may answer without calling the async def that it wraps.
            waits = self._calling.awaits and inspect.isawaitable(result)
            return [detached(await result if waits else result)]
        chunk, size = [], 0
        source = result if self._calling.awaits else _as_async(result)
        async with contextlib.aclosing(source):
            async for value in source:
                chunk.append(detached(value))
                size += 64 + size_of(chunk[-1])
                if size > _CHUNK_BYTES and not self._calling.undoes:
                    if not await self._hand_over(chunk):
                        break
                    chunk, size = [], 0
        return chunk

    async def _hand_over(self, chunk: list[object]) -> bool:
        """Wait, with the clock stopped, until the task takes a chunk. False if it never will."""
        self._chunks.put(chunk)
        left, self._deadline = self._deadline - time.monotonic(), math.inf
        while not self._chunks.empty():
            if self._unwanted or self._overlap.ended.is_set():
                return False
            await self._sleep(_PAUSE)
        self._deadline = time.monotonic() + left
        return True

    async def _sleep(self, seconds: float) -> None:
        if self._calling.awaits:
            await asyncio.sleep(seconds)
        else:
            self._overlap.ended.wait(seconds)


async def _as_async(values: Values) -> AsyncGenerator[object, None]:
    with contextlib.closing(values):
        for value in values:
            yield value


_Start: TypeAlias = Callable[[_RowCall, Arguments], object]


@contextlib.contextmanager
def _in_threads(call: Call, slots: int) -> Iterator[_Start]:
    def run(row_call: _RowCall, row: Arguments) -> None:
        with call.running(), contextlib.suppress(StopIteration):
            row_call.run(row).send(None)

    with ThreadPoolExecutor(slots, "sparkflow-call") as pool:
        yield lambda row_call, row: pool.submit(run, row_call, row)


@contextlib.contextmanager
def _on_loop(call: Call, slots: int) -> Iterator[_Start]:
    waiting: asyncio.Queue[tuple[_RowCall, Arguments]] = asyncio.Queue()

    async def slot() -> None:
        while True:
            row_call, row = await waiting.get()
            await asyncio.wait([asyncio.ensure_future(row_call.run(row))])

    async def serve() -> None:
        await asyncio.gather(*(slot() for _ in range(slots)))

    with loop.shared(call, slots) as share:
        share.start(serve())
        yield lambda *work: share.loop.call_soon_threadsafe(waiting.put_nowait, work)


def awaiting(call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function, which waits for its result if that is a coroutine."""

    def waited(*row: object) -> object:
        if not inspect.isawaitable(result := function(*row)):
            return result
        with loop.shared(call, 1) as share:
            return share.start(result).result()

    return waited
