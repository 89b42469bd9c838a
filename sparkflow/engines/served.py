"""The driver's side of global scope: one parameter server per engine, while sessions use it."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from sparkflow import context
from sparkflow.engines.outpost import Outpost
from sparkflow.phase.hosted import Hosted
from sparkflow.phase.remote import RemoteBinding
from sparkflow.resources.home import Home
from sparkflow.server.ledger import Ledger
from sparkflow.server.settings import Address, Settings

if TYPE_CHECKING:
    from sparkflow.engines.base import Engine
    from sparkflow.server.service import Server

_lock = threading.RLock()
_stations: dict[Engine, _Station] = {}


def server_settings(engine: Any) -> Settings | None:
    """An engine's settings as they are now; None where tasks run in this process."""
    spark = getattr(engine, "spark", None)
    return None if spark is None else Settings.read(lambda name: spark.conf.get(name, None))


class _Station:
    """A server, and the open sessions in which a verb has used it."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        from sparkflow.server.service import Server  # Flight is slow to import

        self.server: Server = Server(settings, lambda: engine.alive)
        self.sessions: set[Any] = set()
        self._engine = engine

    def leave(self, session: Any) -> None:
        with _lock:
            self.sessions.discard(session)
            if not self.sessions:
                self.stop()

    def stop(self) -> None:
        if _stations.get(self._engine) is self:
            del _stations[self._engine]
        self.server.stop()


def _serve(engine: Engine, home: Home) -> Address | None:
    """Put a resource on the engine's server, which starts if it has to."""
    with _lock:
        for station in [held for held in _stations.values() if not held.server.running]:
            station.stop()  # its application has ended, and the next may want its port
        if engine not in _stations:
            if (settings := server_settings(engine)) is None:
                return None
            _stations[engine] = _Station(engine, settings)
        station = _stations[engine]
        station.sessions.add(context.runtime.on_close(station.leave))
        station.server.host(home.spec.id, Hosted(home))
        return station.server.address


class ServedOutpost(Outpost):
    """Ships no contents, only the way to them.

    The server keeps the resource alive, because a plan that Python no longer knows of may push.
    """

    def __init__(self, engine: Engine, home: Home) -> None:
        super().__init__(engine, home)
        self._resource = home.spec.id

    def binding(self, home: Home) -> RemoteBinding:
        return RemoteBinding(self.spec, _serve(self.engine, home) or Ledger(Hosted(home), 0))

    def free(self) -> None:
        super().free()
        if (station := _stations.get(self.engine)) is not None:
            station.server.drop(self._resource)
