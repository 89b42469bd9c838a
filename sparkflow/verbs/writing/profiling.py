"""The profiles that a write reports, and the one that it stores."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from sparkflow.errors import BadValueError, DamagedError
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.stores.locating import Location
from sparkflow.profiles import outputs
from sparkflow.profiles.gathering import Plan
from sparkflow.profiles.profile import Profile
from sparkflow.profiles.summaries import Summaries
from sparkflow.resources.checkpoint.outputs import StoredState
from sparkflow.state.protocols import Capture


@dataclass(frozen=True)
class Profiles:
    """All are None in a write without `profile=True`."""

    whole: Summaries | None = None  # of the output, as the write leaves it
    added: Summaries | None = None  # of the rows that it adds
    earlier: Summaries | None = None  # of the output before it, if that had a profile

    @classmethod
    def at(cls, place: Location, base: Commit, plan: Plan | None, *, appends: bool) -> Profiles:
        """Those of a write that has added nothing yet. It raises if an append cannot go on."""
        there, earlier = base.contents, None
        if appends and there and there.data.rows and (plan is None) != (there.profile is None):
            has, remedy = ("no", "leave out") if plan else ("a", "pass")
            raise BadValueError(
                f"{place} has {has} profile, and a profile describes all of an output's rows; "
                f"{remedy} profile=True, or use mode='overwrite'"
            )
        if plan is None:
            return cls()
        with contextlib.nullcontext() if appends else contextlib.suppress(DamagedError):
            earlier = outputs.stored(StoredState(place, base))
        nothing = plan.nothing()
        kept = earlier if appends and earlier and earlier.rows else nothing
        return cls(nothing.merged(kept), nothing, earlier)

    def adding(self, added: Summaries | None, whole: Summaries | None) -> Profiles:
        """After some work. An update knows the `whole` already."""
        if self.whole is None or not (added or whole):
            return self
        if whole is None and added is not None:
            whole = self.whole.merged(added) if self.whole.rows else added
        return Profiles(whole, added or self.added, self.earlier)

    def captured(self) -> dict[str, Capture]:
        """The profile to store, if there is one."""
        return {} if self.whole is None else {"profile": outputs.captured(self.whole)}

    def shown(self) -> tuple[Profile | None, ...]:
        """As the user gets them."""
        each = self.whole, self.added, self.earlier
        return tuple(None if summaries is None else Profile(summaries) for summaries in each)
