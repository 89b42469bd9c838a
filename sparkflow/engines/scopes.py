"""Which outpost serves each scope."""

from __future__ import annotations

from sparkflow.engines.live import LiveOutpost
from sparkflow.engines.outpost import Outpost

OUTPOSTS: dict[str, type[Outpost]] = {"partition": Outpost, "executor": LiveOutpost}
