"""A sharded table in a checkpoint: a copy of its rows, made by the driver a shard at a time.

Of one that a `Mergeable` holds, only its path and its version are stored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from sparkflow.arrays.keys.keys import Column
from sparkflow.errors import BadValueError
from sparkflow.files.batch_ids import Batches
from sparkflow.files.datasets import Dataset, Saved
from sparkflow.files.log import Entry
from sparkflow.files.manifest import Fields, count, get
from sparkflow.files.spelling import read_sharing
from sparkflow.files.stores.locating import locate
from sparkflow.resources.checkpoint import tables
from sparkflow.resources.checkpoint.folders import Capture
from sparkflow.resources.sharded import layers, vacuum
from sparkflow.resources.sharded.driver import ShardedCopy
from sparkflow.resources.sharded.folder import TableFolder
from sparkflow.resources.sharded.runs import Staged, in_runs, joined
from sparkflow.resources.sharded.staging import staging
from sparkflow.resources.sharded.value import ShardedLayout, ShardedValue
from sparkflow.resources.tables import stored_form
from sparkflow.resources.tables.stored_form import columns_of, forms_of, spell_settings
from sparkflow.state.combiners.rules import TABLE_RULES, parse
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy

form = tables.form


def capture(resource: DriverCopy) -> Capture:
    """The latest version. Hold its lock."""
    assert isinstance(resource, ShardedCopy)
    folder, layout, version = resource.folder, resource.layout, resource.latest()

    def cut(start: int, stop: int) -> list[Column]:
        shards = version.shards[start:stop]
        parts = [rows for shard in shards for rows in layers.contents(folder, layout, shard.layers)]
        return columns_of(joined(parts) if parts else layout.create().rows())

    vacuum.spare_for(version, cut)
    fields = spell_settings(layout) | version.batches.fields()
    dataset = Dataset(forms_of(layout), len(version.shards), version.bytes, cut)
    return fields, {"rows": dataset}


def refuse_load(saved: Saved) -> NoReturn:
    """Raise, because `load` has no folder to make the table in."""
    raise BadValueError(
        f"{saved} is a sharded table, which needs a folder of its own; declare an sf.ShardedTable, "
        f"and fill it with sf.Checkpoint({saved.keyword}=table).restore(path, partial=True)"
    )


def restore(saved: Saved, resource: ShardedCopy, done: Callable[[], None]) -> None:
    """Commit the saved rows as a new version. `done` is called once it is there."""
    folder, staged = resource.folder, Staged(duplicates="raise")
    with staging(folder, resource.latest()) as prefix, saved.blaming():
        for rows in in_runs(tables.saved_rows(saved, resource.layout)):
            staged.write(folder, prefix, rows)
        resource.restore(staged, Batches.from_fields(saved.fields), done)


def refer(resource: DriverCopy) -> tuple[Fields, str]:
    """The fields and the path by which `follow` finds the version that a handle reads."""
    value = resource.current()
    assert isinstance(value, ShardedValue)
    version = value.stored.version
    place = {"number": version.number, "head": version.head.decode()}
    fields = form(resource.spec) | spell_settings(value.layout)
    return fields | {"version": place | version.fields()}, value.stored.folder.place.text


def follow(saved: Saved, path: str) -> tuple[Spec, dict[str, Any]]:
    """The declaration and the frozen value of a table that was referred to. It reads no file."""
    fields, body = saved.fields, get(saved.fields, "version", dict)
    folder = TableFolder(locate(path, "the table's path"), get(body, "table", str))
    place = Entry(number=count(body, "number"), head=get(body, "head", str).encode())
    layout = ShardedLayout(
        stored_form.read_key_type(fields),
        stored_form.read_fields(fields),
        parse(read_sharing(fields)["merge"], TABLE_RULES),
        str(saved),
        stored_form.read_initializer(fields),
        stored_form.read_optimizer(fields),
    )
    options = {"initializer": layout.initializer, "optimizer": layout.optimizer}
    spec = Spec("ShardedTable", None, layout.what, layout, options=options)
    return spec, {"folder": folder, "version": folder.log.decode(place, body)}
