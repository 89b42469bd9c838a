"""`ShardedTable`."""

from __future__ import annotations

import datetime
import functools
import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NoReturn, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from sparkflow.arrays.arithmetic import whole_number
from sparkflow.arrays.keys.keys import KeyType
from sparkflow.engines import ownership
from sparkflow.engines.frame import Source
from sparkflow.errors import BadTypeError, BadValueError, WriteError
from sparkflow.files.manifest import Fields, blaming, get
from sparkflow.files.publishing import Publisher
from sparkflow.files.stores.locating import locate
from sparkflow.files.stores.uris import PathOrUri
from sparkflow.resources.handle import OwnedCopy, driver_copy_of
from sparkflow.resources.sharded import frames
from sparkflow.resources.sharded.driver import ShardedCopy
from sparkflow.resources.sharded.folder import Shard, TableFolder, Version
from sparkflow.resources.sharded.placement import MAX_SHARDS
from sparkflow.resources.sharded.value import ShardedLayout, version_number
from sparkflow.resources.tables import stored_form
from sparkflow.resources.tables.mutable import MutableHashTable, mutable_layout
from sparkflow.resources.tables.static import check_duplicates
from sparkflow.state import context
from sparkflow.state.combiners.rules import TABLE_RULES, parse
from sparkflow.state.combiners.tracing import Merge
from sparkflow.state.copies.access import Spec
from sparkflow.state.copies.driver import DriverCopy
from sparkflow.state.display import Cell
from sparkflow.state.optimizers import Optimizer
from sparkflow.state.protocols import KeyDType
from sparkflow.state.table.initializers import Normal, Uniform
from sparkflow.state.table.value import TableLayout

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

AnyFrame = TypeVar("AnyFrame", bound=Source)
_SHARDS = 8


class _OwnedShards(OwnedCopy, ShardedCopy):
    """Outside a verb it pickles as a reference to its latest version, which can be read."""


class ShardedTable(MutableHashTable):
    """A table that lives in a folder, in shards, so that no process has to hold all of it.

    The driver and all the executors have to reach `path`, which is local or a URI that
    `pyarrow.fs` opens. In a task it is a partition-scope `MutableHashTable`. `sf.reduce` commits a
    new version, all or nothing, and so does each write on the driver. It starts with `shards`
    shards, which split as it grows. If a table is there already this raises, unless `exist_ok`
    is set and the declarations match.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as path:
    ...     counts = sf.ShardedTable(path, str, int, 0, merge="sum")
    ...     mapped = sf.map_blocks(lambda w: counts.accumulate(w, 1), pa.table({"w": list("aba")}))
    ...     sf.reduce(counts, mapped).version, sf.ShardedTable.open(path)["a"]
    (2, 2)
    """

    _usage_titles: ClassVar[dict[str, str]] = {"sharded": "Sharded tables"}

    def __init__(
        self,
        path: PathOrUri,
        key_dtype: KeyDType,
        value_dtype: DTypeLike,
        default_value: ArrayLike | None,
        *,
        merge: str | Merge | None = None,
        shards: int | None = None,
        initializer: Normal | Uniform | None = None,
        optimizer: Optimizer | None = None,
        exist_ok: bool = False,
    ) -> None:
        folder, keys = _new_folder(path), KeyType.declare(key_dtype)
        layout = mutable_layout(
            keys, value_dtype, default_value, merge, _what(folder), initializer, optimizer
        )
        version = _first_version(folder, layout, shards)
        found = folder.find()
        if made := not found and _create(folder, version, lambda prefix: version):
            self._attach(folder, layout, made)
            return
        if not exist_ok:
            raise _taken(folder)
        found = found or folder.latest()
        for name in {**found.declaration, **version.declaration}:
            theirs, ours = found.declaration.get(name), version.declaration.get(name)
            if name == "optimizer" and theirs and ours and theirs.get("kind") == ours["kind"]:
                continue  # its state fits any settings
            if theirs != ours:
                raise BadValueError(
                    f"{layout.what} exists with {name} {json.dumps(theirs)}, and is now declared "
                    f"with {json.dumps(ours)}; use another path, or sf.ShardedTable.open"
                )
        self._attach(folder, layout, found)

    @classmethod
    def open(cls, path: PathOrUri, *, merge: str | Merge | None = None) -> ShardedTable:
        """The table in a folder. A merge function is not stored, so give it again to write."""
        folder = _new_folder(path)
        version, what = folder.latest(), _what(folder)
        fields = version.declaration
        with blaming(folder.log.manifest(version.number)):
            stored, keys = get(fields, "merge", str, type(None)), stored_form.read_key_type(fields)
            (field,) = stored_form.read_fields(fields)
            rule = _missing_function if stored == "function" else stored
            embedding = stored_form.read_initializer(fields), stored_form.read_optimizer(fields)
            layout = mutable_layout(keys, field.part, field.default, rule, what, *embedding)
        given = layout.rule if merge is None else parse(merge, TABLE_RULES)
        if given.stored != stored:
            raise BadValueError(f"{what} has merge={stored!r}, not {merge!r}; leave out merge=")
        table = cls.__new__(cls)
        table._attach(folder, replace(layout, fields=(field,), rule=given), version)
        return table

    @classmethod
    def from_df(
        cls,
        path: PathOrUri,
        df: Source,
        key: str | Sequence[str],
        value: str,
        default_value: ArrayLike | None,
        *,
        merge: str | Merge | None = None,
        duplicates: str = "raise",
        shards: int | None = None,
    ) -> ShardedTable:
        """A new table from columns of a frame. Eager, and the rows never visit the driver.

        A list as `key` makes composite keys. `duplicates` says what two different values for one
        key mean: `"raise"`, or keep the `"first"` or the `"last"` in the frame's order. After an
        error there is no table.
        """
        check_duplicates(duplicates)
        folder, frame = _new_folder(path), ownership.frame_of(df)
        columns = frames.key_columns(frame, key, "from_df")
        if not isinstance(value, str):
            raise BadTypeError(f"value={value!r}; a ShardedTable has one value column, so name it")
        columns.append(frame.find(value, "from_df"))
        keys, field = frames.types_of(frame, columns, isinstance(key, str), default_value)
        layout = mutable_layout(keys, field.part, field.default, merge, _what(folder))
        layout = replace(layout, fields=(field,))
        version = _first_version(folder, layout, shards)
        fill = functools.partial(frames.filled, folder, layout, version, frame, columns, duplicates)
        if folder.find() or (made := _create(folder, version, fill)) is None:
            raise _taken(folder)
        table = cls.__new__(cls)
        table._attach(folder, layout, made)
        return table

    def _attach(self, folder: TableFolder, layout: TableLayout, version: Version) -> None:
        parts = layout.key_type, layout.fields, layout.rule, layout.what
        sharded = ShardedLayout(*parts, layout.initializer, layout.optimizer)
        options = {"initializer": layout.initializer, "optimizer": layout.optimizer}
        spec = Spec("ShardedTable", None, layout.what, sharded, options=options)
        self._declare(_OwnedShards(spec, replace(folder, table=version.table), version))

    def _on_driver(self) -> ShardedCopy:
        if context.current_task() is not None:
            raise BadValueError(f"a task can only read and write the keys of {self._layout.what}")
        resource = driver_copy_of(self)
        assert isinstance(resource, ShardedCopy)
        return resource

    @property
    def version(self) -> int:
        """The number of the latest version, from 1. In a task, that of the version it reads."""
        return self._reader().read(version_number)

    def to_df(self, spark: SparkSession) -> DataFrame:
        """The present version as a lazy DataFrame of `key` and `value`, a partition to a shard.

        A composite key gives `key_0`, `key_1` and so on.
        """
        resource = self._on_driver()
        resource.warn_unreduced()
        return frames.contents(resource, spark)

    def colocate(self, df: AnyFrame, key: str | Sequence[str]) -> AnyFrame:
        """The rows of `df`, partitioned so that a task that looks up `key` needs only one shard.

        Lazy on Spark, where it is a shuffle. A list as `key` names the parts of a composite key.
        """
        frame, count = ownership.frame_of(df), len(self._on_driver().latest().shards)
        columns = frames.key_columns(frame, key, "colocate")
        return frames.colocated(self._layout, count, frame, columns)  # type: ignore[return-value]

    def vacuum(self, keep: int = 1, grace: datetime.timedelta = datetime.timedelta(days=1)) -> None:
        """Delete the files that the last `keep` versions do not need.

        A version stays for `grace` after it was superseded, because other processes may be reading
        it, and for as long as this process's frames read it. Changes that wait for `reduce` in
        another process stay for `grace` too. Other processes may commit meanwhile.
        """
        if not isinstance(grace, datetime.timedelta):
            raise BadTypeError(f"grace={grace!r}; expected a datetime.timedelta")
        if grace < datetime.timedelta(0):
            raise BadValueError(f"grace={grace!r}; expected no time or more")
        self._on_driver().vacuum(whole_number("keep", keep, least=1), grace.total_seconds())

    def _summary(self) -> dict[str, Cell]:
        summary, access = super()._summary(), self._access
        if isinstance(access, ShardedCopy) and access.alive:
            del summary["bytes"]
            summary |= {name.replace("_", " "): cell for name, cell in access.figures().items()}
        return summary

    def _first_contents(self, resource: DriverCopy) -> None:
        return None  # they are in files, which may be far away

    def _title(self) -> str:
        return self._layout.what


def _new_folder(path: PathOrUri) -> TableFolder:
    return TableFolder(locate(path, "the table's path", absolute=True), secrets.token_hex(8))


def _what(folder: TableFolder) -> str:
    return f"ShardedTable {str(folder.place)!r}"


def _taken(folder: TableFolder) -> BadValueError:
    return BadValueError(
        f"there is a sharded table in {folder.place} already; use sf.ShardedTable.open, declare "
        "it with exist_ok=True, or choose another path"
    )


def _first_version(folder: TableFolder, layout: TableLayout, shards: int | None) -> Version:
    """An empty table, as the base of its first commit."""
    count = _SHARDS if shards is None else whole_number("shards", shards, least=1)
    if count > MAX_SHARDS:
        raise BadValueError(f"shards={shards!r}; expected from 1 to {MAX_SHARDS:,}")
    declared: Fields = stored_form.spell_types(layout) | stored_form.spell_settings(layout)
    return Version(folder.table, declared | {"merge": layout.rule.stored}, (Shard(),) * count)


def _create(folder: TableFolder, empty: Version, fill: Callable[[str], Version]) -> Version | None:
    """The first version as it was committed, or None if another process was quicker."""
    if context.on_worker() or context.current_task() is not None:
        raise WriteError(f"a task cannot create {_what(folder)}; declare it on the driver")
    return Publisher(folder).attempt(replace(empty, empties=folder.log.empty_start()), fill)


def _missing_function(a: ArrayLike, b: ArrayLike) -> NoReturn:
    raise BadValueError(
        "this sharded table merges by a function, which is not stored; give it again, with "
        "sf.ShardedTable.open(path, merge=function)"
    )
