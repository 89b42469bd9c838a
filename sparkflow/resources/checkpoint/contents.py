"""What a task can read from a resource of each kind, as data to take a digest of.

Outputs store those digests, so this gives what users see or checkpoints hold, and no inner form.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sparkflow.arrays.keys.keys import Column
from sparkflow.resources.checkpoint.codecs import codec_of
from sparkflow.resources.sharded import layers
from sparkflow.resources.sharded.value import ShardedValue
from sparkflow.resources.statistics.value import StatisticValue
from sparkflow.resources.tables import stored_form
from sparkflow.state.copies.access import Spec
from sparkflow.state.objects import ObjectLayout
from sparkflow.state.protocols import Layout
from sparkflow.state.table.value import TableLayout, TableValue
from sparkflow.state.variable.value import VariableValue
from sparkflow.tasks.functions.digests import inert
from sparkflow.tasks.functions.digests.data import rows_digest


def declaration(spec: Spec) -> list[Any]:
    """Its types and settings, without its name or its merge function."""
    layout = spec.layout
    if isinstance(layout, ObjectLayout):
        return [spec.kind, layout.create]
    fields = {"kind": spec.kind, "scope": spec.scope, "merge": layout.rule.stored}
    if isinstance(layout, TableLayout):
        fields |= stored_form.spell_settings(layout)
    elif optimizer := getattr(layout, "optimizer", None):
        fields["optimizer"] = optimizer.describe()
    return sorted((fields | codec_of(spec.kind).form(spec)).items())


def contents(layout: Layout, frozen: dict[str, Any]) -> Any:
    """A frozen value. That of a table is the same in whatever order its keys were inserted."""
    if isinstance(layout, ObjectLayout):
        return inert.read(frozen["pickle"])
    value = layout.thaw(frozen)
    if isinstance(value, TableValue):
        return rows_digest(_rows(value))
    if isinstance(value, StatisticValue):
        rows = value.layout.rule.to_saved(value.entries()).rows
        return [rows.column(name) for name in value.layout.rule.saved_columns]
    assert isinstance(value, VariableValue)
    return value.snapshot()


def _rows(table: TableValue) -> Iterator[list[Column]]:
    if not isinstance(table, ShardedValue):
        keys, values = table.export()
        yield [*keys, *values]
        return
    stored = table.stored
    stored.require_version()
    for shard in stored.version.shards:
        for rows in layers.contents(stored.folder, stored.layout, shard.layers):
            keys, values = stored.presented(rows)
            yield [*keys, *values]
