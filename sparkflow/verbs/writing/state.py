"""The resources that a write stores with its rows."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from sparkflow.commit.durable import DurableCopy
from sparkflow.commit.phase import Phase
from sparkflow.commit.pieces import Changes
from sparkflow.engines.frame import Source
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.files.outputs.folder import Commit
from sparkflow.files.stores.locating import Location
from sparkflow.resources.checkpoint import entries, objects, outputs
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.checkpoint.outputs import StoredState
from sparkflow.resources.handle import (
    Handle,
    OwnedCopy,
    driver_copy_of,
    handle_for,
    require_distinct,
)
from sparkflow.state.copies.driver import START, DriverCopy, in_order, replace_all
from sparkflow.state.copies.steps import Action, holding
from sparkflow.state.protocols import Value
from sparkflow.tasks.functions.faults import guarded
from sparkflow.verbs.lineage import phases_for, require_none_cut_off

T = TypeVar("T")
Values = dict[str, Value]  # by keyword; they never change


class State:
    """The `state=` of one write, and the `phases` of a frame that hold it.

    Only `keep` changes the resources.
    """

    def __init__(self, given: Mapping[str, Handle] | None, df: Source, place: Location) -> None:
        given = {} if given is None else given
        if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
            raise BadTypeError(
                f"state is {given!r}; expected a dict of resources by keyword, such as "
                "{'counts': counts}"
            )
        self._handles, self._df, self.place = dict(given), df, place
        self.resources = {keyword: driver_copy_of(handle) for keyword, handle in given.items()}
        require_distinct(self.resources)
        for resource in (held := list(self.resources.values())):
            _require_storable(resource)
        self._phases = phases_for(held, df, upstream=True, verb="write") if held else {}
        self.phases = {
            phase
            for resource, own in self._phases.items()
            for phase in own
            if resource in phase.resources
        }
        self.require_replaceable()
        self.require_none_cut_off()

    def require_none_cut_off(self) -> None:
        """Raise if the frame may come from a map that wrote to a resource, and does not show it."""
        require_none_cut_off(self._phases, self._df, verb="write")

    def refusals(self, phase: Phase) -> dict[str, str]:
        """By id, why a map whose calls may be skipped must not write to each of its resources."""
        others = set(phase.resources).difference(self.resources.values())
        return {
            each.spec.id: f"{phase.task.step.what} writes to {each.spec.what}, which is not in "
            "state. Work that the output has is skipped with no call, so those writes would be "
            "missed; put it in state, or call sf.reduce on it before the write"
            for each in others
            if each.spec.scope == "partition" and phase.is_waiting(each)
        }

    def holding(self, work: Callable[[], T]) -> T:
        """Do some work, during which no other thread's `reduce` or write changes the resources."""
        return holding([each.merging for each in in_order(self.resources.values())], work)

    def require_replaceable(self) -> None:
        """Raise if a resource holds anything but its starting value, or a state of this output."""
        own = START.output, outputs.name_of(self.place)
        for keyword, resource in self.resources.items():
            with resource.lock:
                resource.current()
                source = resource.source
            if source is None or source.output not in own:
                held = (
                    "changes from elsewhere" if source is None else f"the state of {source.output}"
                )
                raise BadValueError(
                    f"{resource.spec.what}, which is {keyword!r} in state, holds {held}. A write "
                    f"leaves in it only the state of {self.place}, so that would be lost; pass "
                    "another resource, or call reset() on this one before the map"
                )

    def require_fit(self, base: Commit, allow_pickle: bool) -> None:
        """Raise unless an append can go on from the state of a commit."""
        saved = StoredState(self.place, base).values
        if base.contents is not None and saved.keys() != self.resources.keys():
            raise BadValueError(
                f"{self.place} has the state {sorted(saved)}, and this append has "
                f"{sorted(self.resources)}. The state describes all of an output's rows, so pass "
                "the same keywords, or use mode='overwrite'"
            )
        for keyword, each in saved.items():
            entries.require_fit(each, resource := self.resources[keyword], partial=False)
            rule, theirs = resource.spec.layout.rule, each.fields.get("merge")
            if theirs != rule.stored:
                raise BadValueError(
                    f"{self.place} has {keyword!r} with merge={theirs!r}, but "
                    f"{resource.spec.what} has merge={rule.stored!r}. One rule has to cover all of "
                    "an output's rows, so declare the same, or use mode='overwrite'"
                )
            objects.require_consent(each, allow_pickle)

    def starts(self) -> Values:
        """The values that the resources were declared with."""
        return {
            key: each.initial for key, each in self.resources.items() if each.initial is not None
        }

    def stored(self, base: Commit) -> Values:
        """The values in a commit. They are read only for a resource that does not hold them."""
        stored, values = StoredState(self.place, base), Values()
        for keyword, saved in stored.values.items():
            resource = self.resources[keyword]
            with resource.lock:
                resource.current()
                held = resource.lend() if resource.source == stored.source else None
            if held is None:
                saved.require_files()
            values[keyword] = entries.read(saved, resource) if held is None else held
        return values

    def require_intact(self, base: Commit) -> None:
        """Raise unless `sf.load` could read the files of a commit."""
        StoredState(self.place, base).require_intact()

    def merged(self, values: Values, changes: list[Changes]) -> Values:
        """Some values with the changes of several maps, in order."""
        merged = {}
        for keyword, value in values.items():
            spec = self.resources[keyword].spec
            parts = [some[spec.id] for some in changes if spec.id in some]
            merged[keyword], _ = value.successor(parts, lambda: True)
            for part in parts:
                for step in spec.layout.steps(part):
                    guarded(merged[keyword].absorb, step)
        return merged

    def _drafts(self, values: Values) -> dict[str, DriverCopy]:
        """Resources like these that hold other values, and copy one before they change it."""
        drafts: dict[str, DriverCopy] = {}
        for keyword, value in values.items():
            spec = replace(self.resources[keyword].spec, id=uuid.uuid4().hex)
            drafts[keyword] = OwnedCopy(spec, value)
            drafts[keyword].initial = self.resources[keyword].initial
            drafts[keyword].lend()
        return drafts

    def captured(self, values: Values) -> dict[str, Capture]:
        """Some values, ready to be stored."""
        return entries.capture_all(self._drafts(values))

    def captured_starts(self) -> dict[str, Capture]:
        """The starting values that have to be stored."""
        starts = self.starts().items()
        return self.captured({k: v for k, v in starts if outputs.has_start(self.resources[k])})

    def previewed(self, values: Values) -> dict[str, Any]:
        """What `results` would give, were these values kept."""
        return {key: handle_for(each)._reduced() for key, each in self._drafts(values).items()}

    def results(self) -> dict[str, Any]:
        """What `sf.reduce` gives for each resource."""
        return {keyword: handle._reduced() for keyword, handle in self._handles.items()}

    def keep(self, values: Values, commit: Commit) -> None:
        """Put the values of a commit in the resources, which then have their phases' writes."""
        assert commit.contents is not None
        source, batches = StoredState(self.place, commit).source, commit.contents.batches

        def then(resource: DriverCopy) -> Iterator[Action]:
            yield functools.partial(resource.came_from, source, lent=True)
            for phase in self._phases[resource]:
                yield functools.partial(phase.stored_in, resource)

        contents = {self.resources[keyword]: (value, batches) for keyword, value in values.items()}
        replace_all(dict(contents), then=then)


def _require_storable(resource: DriverCopy) -> None:
    spec, rule = resource.spec, resource.spec.layout.rule
    apart = "leave it out of state, and call sf.reduce on it after the write"
    if isinstance(resource, DurableCopy):
        fault = f"commits by itself, as every {resource.noun} does; {apart}"
    elif spec.scope != "partition":
        fault = f"has scope={spec.scope!r}, where a task that runs again counts again; {apart}"
    elif not spec.mutable:
        fault = "never changes; leave it out of state, since a function may read any resource"
    elif not spec.has_rule:
        fault = "has no merge rule; declare it with merge='sum', say, or leave it out of state"
    elif rule.depends_on_partitions():
        fault = f"has merge={rule.argument!r}, whose result depends on the partitions; {apart}"
    else:
        entries.codec(spec.kind).form(spec)  # which raises for what no manifest can describe
        return
    raise BadValueError(f"{spec.what} cannot be stored with the rows, because it {fault}")
