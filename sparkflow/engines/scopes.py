"""Which outpost serves each scope."""

from __future__ import annotations

from sparkflow.engines.live import LiveOutpost
from sparkflow.engines.outpost import Outpost
from sparkflow.engines.served import ServedOutpost

OUTPOSTS: dict[str, type[Outpost]] = {
    "partition": Outpost,
    "executor": LiveOutpost,
    "global": ServedOutpost,
}
