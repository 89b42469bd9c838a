"""Which calls gave a job the rows of a map, as the trailers in the job's observations show."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from sparkflow.commit.actions import strangers
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import Receipt, ReceiptLog
from sparkflow.commit.traces import ADVICE, Feeding, Trace, UnsureError
from sparkflow.engines.connect.trailers import Trailer
from sparkflow.engines.private.requests import Request
from sparkflow.errors import IncompleteError


class RequestTrace(Trace):
    """The `Watcher` tells it what the server observed. A `prompt` one always tells in time."""

    def __init__(self, cluster: Cluster, *, prompt: bool) -> None:
        super().__init__()
        self._cluster, self._prompt = cluster, prompt
        self._found: dict[ReceiptLog, Feeding | IncompleteError] = {}

    def observed(self, request: Request, name: str, phase: Phase, plan: str) -> None:
        """Note what one observation has of a phase. `plan` is the request's, as text."""
        shortened = not plan or plan.rstrip().endswith("more characters")
        cached = shortened or name in plan.partition("InMemoryRelation")[2]
        log, (sent, rows, *_) = phase.log, request.metrics.get(name) or ("", None)
        trailers = list(map(Trailer.of, (sent or "").split()))
        found: Feeding | IncompleteError
        if log in self._found:
            found = _twice(log)
        elif sent is None:
            found = IncompleteError(
                f"the receipts of {log.what} are more than Spark Connect can send; {ADVICE}"
            )
        elif rows is None:
            # A prompt server says nothing only of a map that it has planned away.
            away = not cached and (self._prompt or name not in plan)
            found = Feeding() if away else _silent(log)
        elif not (cached or all(t.operation in (request.operation, None) for t in trailers)):
            found = _silent(log)  # these are an earlier request's, which came late
        elif rows != sum(trailer.sent for trailer in trailers):
            found = Feeding(whole=False)
        else:
            # Each row came with its call's trailer, unless a failed task left it in a cache.
            sure = not cached and (self._prompt or bool(trailers))
            found = Feeding(_parts(phase.id, trailers), sure or None, lasting=cached)
        self._found[log] = found

    def feeding(self, log: ReceiptLog, *, repeated: bool) -> Feeding:
        found = _twice(log) if repeated else self._found.get(log) or _silent(log)
        if isinstance(found, IncompleteError):
            raise found
        # A lost block may have been filled again by a task that then failed, and so sent nothing.
        calls = map(itertools.chain.from_iterable, found.parts)
        if found.lasting and not self._cluster.still_has(calls):
            return replace(found, whole=False)
        return found


def _twice(log: ReceiptLog) -> IncompleteError:
    return IncompleteError(
        f"{log.what} stands more than once in this frame, and Spark Connect reports only one of "
        f"its runs, so no state is known to match the rows; {ADVICE}"
    )


def _silent(log: ReceiptLog) -> IncompleteError:
    return UnsureError(f"Spark Connect did not report the state of {log.what}; {ADVICE}")


def _parts(phase: int, trailers: Sequence[Trailer]) -> list[list[list[Receipt]]]:
    """A phase's calls, by the index of their task and then by attempt."""
    calls = [call for trailer in trailers for call in trailer.receipts if call.phase == phase]
    places = {trailer.task[0] for trailer in trailers}
    stages = {call.stage for call in calls}
    if len(stages) > 1:
        # If no other task began among them, none read an earlier stage, so it was a sort's sample.
        retries = sum({trailer.task: trailer.retries for trailer in trailers}.values())
        last = [call for call in calls if call.stage == max(stages)]
        empty = max(places) + 1 - len(places)
        everywhere = {call.task[0] for call in last if call.task} == places
        if everywhere and strangers(calls) <= retries + empty * len(stages) - min(places):
            calls = last
    parts: dict[int, dict[int, list[Receipt]]] = {}
    for call in sorted(calls, key=lambda call: call.task or (0, 0)):
        index, serial = call.task or (0, 0)
        parts.setdefault(index, {}).setdefault(serial, []).append(call)
    return [list(attempts.values()) for attempts in parts.values()]
