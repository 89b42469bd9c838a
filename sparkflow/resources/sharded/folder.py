"""A sharded table's folder, and the manifests of its versions. docs/formats.md defines them."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from sparkflow.arrays.keys.keys import Column
from sparkflow.errors import DamagedError, StorageError
from sparkflow.files import datasets, manifest
from sparkflow.files.batch_ids import Batches
from sparkflow.files.datasets import Dataset, Form
from sparkflow.files.log import Entry, Log
from sparkflow.files.manifest import Fields, File, count, get
from sparkflow.files.stores.locating import Location
from sparkflow.files.versions import DATA_FILE, Listing, VersionedFolder, new_prefix
from sparkflow.resources.sharded.placement import MAX_SHARDS

FORMAT, FORMAT_VERSION = "sparkflow-sharded-table", 2
_NO_BATCHES = Batches()


@dataclass(frozen=True)
class Layer:
    """Rows that replace those of the layers below, and keys that those no longer have."""

    rows: File
    removed: File | None = None

    @property
    def files(self) -> list[File]:
        """One or two."""
        return [self.rows, self.removed] if self.removed else [self.rows]

    def __len__(self) -> int:
        return sum(file.rows for file in self.files)


@dataclass(frozen=True)
class Shard:
    """How many keys a shard has, and its layers from the oldest."""

    keys: int = 0
    layers: tuple[Layer, ...] = ()


@dataclass(frozen=True)
class Version(Listing):
    """One manifest."""

    table: str
    declaration: Fields
    shards: tuple[Shard, ...]
    batches: Batches = _NO_BATCHES

    @property
    def keys(self) -> int:
        """How many keys the table has."""
        return sum(shard.keys for shard in self.shards)

    @property
    def bytes(self) -> int:
        """The size of its files."""
        return sum(file.bytes for file in self.files())

    def files(self) -> Iterator[File]:
        """All that it lists."""
        return (file for shard in self.shards for layer in shard.layers for file in layer.files)

    def fields(self) -> Fields:
        """What its manifest says of the table."""
        shards = list(map(asdict, self.shards))
        own = {"table": self.table, "declaration": self.declaration}
        return own | self.batches.fields() | {"shards": shards}


def _version(entry: Entry, body: Fields) -> Version:
    shards = tuple(map(_shard, get(body, "shards", list)))
    if not 0 < len(shards) <= MAX_SHARDS:
        raise ValueError(f"it has {len(shards)} shards")
    if not re.fullmatch("[0-9a-f]{16}", table := get(body, "table", str)):
        raise ValueError("its table's id is not 16 hex digits")
    declaration = get(body, "declaration", dict)
    return Version(table, declaration, shards, Batches.from_fields(body), **vars(entry))


def _shard(fields: Fields) -> Shard:
    layers = []
    for layer in get(fields, "layers", list):
        removed = get(layer, "removed", dict, type(None))
        rows = manifest.file_from(get(layer, "rows", dict))
        layers.append(Layer(rows, None if removed is None else manifest.file_from(removed)))
    return Shard(count(fields, "keys"), tuple(layers))


@dataclass(frozen=True)
class TableFolder(VersionedFolder[Version]):
    """The folder of one table, whose id starts the name of each data file and staged run."""

    place: Location
    table: str

    @property
    def log(self) -> Log[Version]:
        """The manifests, which may be another table's."""
        return Log(self.place / "versions", FORMAT, FORMAT_VERSION, _version)

    @property
    def data(self) -> Location:
        """Where the layers are."""
        return self.place / "data"

    @property
    def staging(self) -> Location:
        """Where tasks leave their changes for `reduce`."""
        return self.place / "staging"

    @property
    def reduced(self) -> Location:
        """Where the driver marks the maps whose changes are no longer wanted."""
        return self.place / "reduced"

    @property
    def queue(self) -> Location:
        """Where writers that have collided wait their turn."""
        return self.place / "queue"

    def find(self, known: Version | None = None) -> Version | None:
        """The newest version, if there is a table. The `known` one is not read again."""
        version = self.log.latest(known)
        if version is None and self.log.empty_start():
            self._require_uncommitted(Version("", {}, (), empties=1), known)
        elif version is not None and version.empties and version is not known:
            self._require_uncommitted(version, known)
        return version

    def latest(self, known: Version | None = None) -> Version:
        """The newest version."""
        if (version := self.find(known)) is None:
            raise StorageError(f"there is no sharded table in {self.place}")
        return version

    def _require_uncommitted(self, version: Version, known: Version | None) -> None:
        """Raise unless the empty manifests after a version can be those of interrupted commits.

        Only a writer of format 1 left any, and only through a URI, where it made no lock file.
        Any other was whole once, and the version before it would lack a commit.
        """
        names, last = self.data.names(), version.following - 1
        numbers = {int(match[2] or 0) for match in map(DATA_FILE.fullmatch, names) if match}
        if known is not None:
            numbers.add(known.number)
        if (
            (version.commits and not self.place.is_remote)
            or (self.place / "lock").size() is not None
            or not numbers.isdisjoint(range(version.number + 1, last + 1))
            or not {file.name for file in version.files()}.issubset(names)
        ):
            raise DamagedError(
                f"{self.log.manifest(last)} is damaged: it is empty, though it was committed; put "
                "it back from a copy, or delete it to give up that commit"
            )

    def prepare(self, base: Version) -> str:
        if not base.keys:  # a copy of an empty table may lack its empty folders
            for place in (self.log.place, self.data, self.staging):
                place.make_folder()
        return self.new_prefix(base.following)

    def new_prefix(self, number: int) -> str:
        """A start for the file names of one try at a version, or of one map that reads it."""
        return new_prefix(self.table, number)

    def made_for(self, name: str) -> int | None:
        return made_for(self.table, name)

    def unknown(self) -> StorageError:
        return StorageError(
            f"a commit to the sharded table in {self.place} was held up while many other writers "
            "committed and vacuum deleted their versions, so it is not known whether it is there; "
            "look at the table before you write it again, and give vacuum a longer grace"
        )

    def write_file(self, prefix: str, forms: dict[str, Form], columns: list[Column]) -> File:
        """Store columns under a name of their own."""
        place, rows = self.data / f"{prefix}-{secrets.token_hex(16)}.arrow", len(columns[0])
        return Dataset(forms, rows, 0, lambda start, stop: columns).write(place, 0, rows)

    def read_file(self, file: File, forms: dict[str, Form]) -> list[list[Column]]:
        """The columns of each batch in a data file."""
        place = self.data / file.name
        if place.size() is None:
            raise DamagedError(
                f"{place} is missing: it was deleted, or the version that lists it was vacuumed"
            )
        return datasets.read_file(place, file, forms, "its version's manifest")


def made_for(table: str, name: str) -> int | None:
    """The number of the only version that can be the first to list a table's data file.

    It is 0 for a file of format 1, whose name does not say, and None for what is not the table's.
    """
    match = DATA_FILE.fullmatch(name)
    return int(match[2] or 0) if match and match[1] == table else None
