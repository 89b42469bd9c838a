"""One resource as a manifest's entry, in a checkpoint or in the output of `sf.write`."""

from __future__ import annotations

import json
from typing import Any

from sparkflow.errors import CastError
from sparkflow.files.datasets import Saved
from sparkflow.resources.checkpoint import objects, variables
from sparkflow.resources.checkpoint.codecs import codec_of, common_fields
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy, in_order
from sparkflow.state.copies.steps import holding
from sparkflow.state.objects import ObjectLayout
from sparkflow.state.protocols import Layout, Value


def codec(kind: str) -> Any:
    """The codec of any kind, with or without pickle."""
    return objects if kind == "Mergeable" else codec_of(kind)


def is_pickled(spec: Spec) -> bool:
    """Whether reading what a resource has stored can run any code."""
    return codec(spec.kind) is objects


def storing_layout(spec: Spec) -> Layout:
    """The layout by which a resource's changes are stored in a saved piece, and read from one.

    A mergeable's own cannot do that, since its object may hold resources of every other kind.
    """
    if isinstance(layout := spec.layout, ObjectLayout):
        return objects.StoringLayout(layout.create, layout.rule, layout.what)
    return layout


def capture_all(resources: dict[str, DriverCopy]) -> dict[str, Capture]:
    """Some resources by keyword, all as of one moment."""
    ordered = in_order(resources.values())
    captures = holding(
        [resource.merging for resource in ordered] + [resource.lock for resource in ordered],
        lambda: {keyword: _capture(resource) for keyword, resource in resources.items()},
    )
    for keyword, resource in resources.items():
        if resource.spec.kind == "Mergeable":
            fields, datasets = captures[keyword]
            more_fields, more_datasets = objects.functions(resource.spec)
            captures[keyword] = fields | more_fields, datasets | more_datasets
    return captures


def _capture(resource: DriverCopy) -> Capture:
    spec, own_codec = resource.spec, codec(resource.spec.kind)
    resource.finish_step()
    fields = common_fields(spec) | resource.batches.fields() | own_codec.form(spec)
    own, datasets = own_codec.capture(resource)
    return fields | own, datasets


def require_fit(saved: Saved, resource: DriverCopy, partial: bool) -> None:
    """Raise unless a resource can hold what was saved."""
    spec = resource.spec
    for name, ours in {"kind": spec.kind, **codec(spec.kind).form(spec)}.items():
        if (theirs := saved.fields.get(name)) != ours:
            raise CastError(
                f"{saved} was saved with {name} {json.dumps(theirs)}, but {spec.what} has "
                f"{json.dumps(ours)}; declare it as it was saved, or use sf.load"
            )
    rule = spec.layout.rule
    if not rule.reads(saved.fields.get("merge")):
        raise CastError(
            f"{saved} was saved with merge={saved.fields.get('merge')!r}, but {spec.what} has "
            f"merge={rule.argument!r}; a mean is a total and a weight, which only a mean holds"
        )
    if not partial:
        variables.require_optimizer(saved, spec)


def read(saved: Saved, resource: DriverCopy) -> Value:
    """The saved contents, for a resource that they fit."""
    with saved.blaming():
        value: Value = codec(resource.spec.kind).read(saved, resource.spec)
    return value
