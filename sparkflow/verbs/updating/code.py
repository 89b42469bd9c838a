"""The named digests by which an update tells whether its rows would be made in the same way."""

from __future__ import annotations

from collections.abc import Mapping

from sparkflow.state.copies.driver import DriverCopy
from sparkflow.verbs.origins import Replay


def code_of(replays: list[Replay], state: Mapping[str, DriverCopy]) -> dict[str, str]:
    """The digests of a chain of maps, first map first, by the names that an error gives them."""
    parts = {}
    for number, replay in enumerate(replays, 1):
        parts[f"the function of map {number}"] = replay.code
        parts[f"a value of map {number}"] = replay.settings
    return parts
