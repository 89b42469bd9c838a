"""Following what a session's requests do with the maps that fill state."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from sparkflow.commit.actions import TALLIED, ActionLog, Run, last_attempts, strangers
from sparkflow.commit.cluster import Cluster
from sparkflow.commit.phase import Phase
from sparkflow.commit.receipts import Receipt
from sparkflow.commit.traces import Following
from sparkflow.engines.connect.tracing import RequestTrace
from sparkflow.engines.connect.trailers import Trailer
from sparkflow.engines.private.requests import Request, Use

_log = logging.getLogger("sparkflow")


@dataclass(eq=False)
class Observed:
    """A map's observation. `phase` is the last in its chain, and `ids` those that it reports."""

    phase: Phase
    ids: tuple[int, ...]
    begun: bool = False  # whether a request has had it

    def logs(self) -> list[tuple[Phase, ActionLog]]:
        """Those phases, the last first."""
        chain = (phase for phase in self.phase.chain() if phase.id in self.ids)
        return [(phase, phase.log) for phase in chain if isinstance(phase.log, ActionLog)]


@dataclass
class _Own(threading.local):
    doing: list[str] = field(default_factory=list)


class Watcher:
    """One session's. Threads may share it.

    An action's receipts count by themselves if its plan reads the whole map. Before any other
    action that may keep rows, the input is counted and hashed, since that action may change it.
    That is done before every such action unless the server is `prompt`: an earlier release waits
    only a moment for an action's metrics, and then answers without them.
    """

    def __init__(self, *, prompt: bool) -> None:
        self._prompt = prompt
        self.observed: dict[str, Observed] = {}  # by name, while a client's plan has it
        self.kept: dict[str, Observed] = {}  # those that the server has, in a view, say
        self.checkpoints: dict[str, list[str]] = {}  # the names behind each
        self._own = _Own()
        self.following = Following[RequestTrace]()

    def trace(self, cluster: Cluster) -> RequestTrace:
        """See `Cluster.trace`."""
        return self.following.start(RequestTrace(cluster, prompt=self._prompt))

    def get(self, name: str) -> Observed | None:
        """The observation of this name, unless it is another client's."""
        return self.observed.get(name) or self.kept.get(name)

    @contextlib.contextmanager
    def own(self, doing: str) -> Iterator[None]:
        """Surrounds a "scan" of an input or a "run" of a map, whose rows nobody keeps."""
        self._own.doing.append(doing)
        try:
            yield
        finally:
            self._own.doing.pop()

    @contextlib.contextmanager
    def __call__(self, request: Request) -> Iterator[None]:
        doing = self._own.doing[-1] if self._own.doing else None
        used = {name: found for name in request.uses if (found := self.get(name))}
        first = {name for name, found in used.items() if not found.begun}
        # A prompt server would need no look at these inputs, so a proven run overrules the look.
        plain = all(use is Use.ALL and name in first for name, use in request.uses.items())
        spare: list[ActionLog] = []
        trace = None if doing else self.following.active  # a write, which never changes its input
        plan = request.explain() if trace is not None and used else ""
        for name, found in used.items():
            use, found.begun = request.uses[name], True
            # After another request a cache may report that one's receipts again.
            provable = use is Use.ALL and name in first and self._prompt
            if not (doing or trace or use is Use.PEEK or provable):
                for phase, log in found.logs():
                    if not log.knows_input:
                        log.saw_input(phase.content())
                        spare += [log] if plain else []
        yield
        for name, found in used.items():
            if request.uses[name] is Use.KEEP:
                self.kept[name] = found
        if request.relation is not None:
            self.checkpoints[request.relation] = list(used)
        for name, found in (used if doing else self.kept | used).items():
            use = request.uses.get(name, Use.OTHER)
            try:
                self._deliver(request, name, found, use, doing, spare, first=name in first)
                if trace is not None and name in used:
                    for phase, _ in found.logs():
                        trace.observed(request, name, phase, plan)
            except Exception:  # raising here would fail an action that has done its work
                _log.exception("an action's receipts could not be read")
                for _, log in found.logs():
                    log.add_run(Run([]))

    def _deliver(
        self,
        request: Request,
        name: str,
        found: Observed,
        use: Use,
        doing: str | None,
        spare: list[ActionLog],
        *,
        first: bool,
    ) -> None:
        sent, rows, *tally = request.metrics.get(name) or ("", None)
        if rows is None and use is Use.ALL and self._prompt:
            return  # Spark planned the map away, so the action kept none of its rows
        if sent is None:
            content = tally[0], tally[1] % TALLIED
            found.logs()[0][1].add_silence("an action's receipts were over their budget", content)
        trailers = list(map(Trailer.of, (sent or "").split()))
        # The optimizer may put in a limit of its own, which stops a task short of its trailer.
        told = use is Use.ALL and sent is not None and rows is not None
        cut = told and rows != sum(trailer.sent for trailer in trailers)
        fresh = all(trailer.operation == request.operation for trailer in trailers)
        asked_all = told and fresh and not cut and doing != "scan"
        retries = sum({trailer.task: trailer.retries for trailer in trailers}.values())
        for phase, log in found.logs() if sent is not None else found.logs()[:1]:
            calls = last_attempts(r for t in trailers for r in t.receipts if r.phase == phase.id)
            for call in calls:
                phase.cluster.note(call)
            proven = asked_all and (_is_unbroken(calls, retries) if calls else first)
            if proven and log in spare:
                spare.remove(log)
                log.forget_input()
            peek = bool(doing) or use is Use.PEEK or cut
            log.add_run(Run(calls, asked_all and (first or bool(calls)), proven, peek))


def _is_unbroken(calls: list[Receipt], retries: int) -> bool:
    """Whether retries, and the empty partitions between, are all the tasks among these."""
    places = {call.task[0] for call in calls if call.task}
    empty = max(places) - min(places) + 1 - len(places)
    return len({call.stage for call in calls}) == 1 and strangers(calls) <= retries + empty
