"""A statistic in a checkpoint: its settings, and the entries of its state."""

from __future__ import annotations

from types import UnionType
from typing import get_args

from sparkflow.files.datasets import Saved
from sparkflow.files.manifest import Fields, get
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.handle import Handle
from sparkflow.resources.statistics import stored_form
from sparkflow.resources.statistics.handles import STATISTICS
from sparkflow.resources.statistics.value import StatisticLayout, StatisticValue
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy

KINDS = STATISTICS.keys()


def _layout(spec: Spec) -> StatisticLayout:
    assert isinstance(spec.layout, StatisticLayout)
    return spec.layout


def form(spec: Spec) -> Fields:
    """The fields on which a saved statistic and the one that it restores have to agree."""
    return _layout(spec).rule.settings


def capture(resource: DriverCopy) -> Capture:
    """The statistic as it is now. Hold its lock."""
    rule = _layout(resource.spec).rule
    fields, datasets = stored_form.capture(rule, resource.read(StatisticValue.entries))
    return vars(rule) | fields, datasets


def declare(saved: Saved) -> Handle:
    """A statistic with the saved settings."""
    handle = STATISTICS[saved.fields["kind"]]
    arguments = handle._saved_arguments.items()
    return handle(**{name: get(saved.fields, name, *_types(hint)) for name, hint in arguments})


def _types(hint: type | UnionType) -> tuple[type, ...]:
    return (hint,) if isinstance(hint, type) else get_args(hint)


def read(saved: Saved, spec: Spec) -> StatisticValue:
    """The saved contents, for a statistic that they fit."""
    layout = _layout(spec)
    return StatisticValue(layout, stored_form.read(layout.rule, saved, spec.kind))
