"""What an update stores of the work behind an output. docs/formats.md defines it."""

from __future__ import annotations

import functools
import hashlib
import json
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass

from sparkflow.files.manifest import Fields, count, get, list_of
from sparkflow.files.outputs import names
from sparkflow.files.outputs.data_file import DataFile

HASH_BYTES = 16  # of one input row


@dataclass(frozen=True)
class Recipe:
    """How rows are made of the input. Each part goes by the name that a message gives it."""

    form: Mapping[str, str]  # in words. Pieces that differ in these cannot share an output
    code: Mapping[str, str]  # digests

    @functools.cached_property
    def id(self) -> str:
        """The same for equal recipes."""
        return hashlib.sha256(json.dumps(self.fields(), sort_keys=True).encode()).hexdigest()[:16]

    def fields(self) -> Fields:
        """As it is stored."""
        return {"form": dict(self.form), "code": dict(self.code)}

    @classmethod
    def from_fields(cls, fields: Fields) -> Recipe:
        """The recipe that is stored so."""
        parts = get(fields, "form", dict), get(fields, "code", dict)
        return cls(*({name: get(part, name, str) for name in part} for part in parts))


@dataclass(frozen=True)
class SavedPiece:
    """The rows and the changes that the calls on some input made. It counts whole or not at all."""

    number: int  # of the only commit that can be the first to list it
    id: str
    recipe: Recipe
    rows: int  # of the input
    failed_rows: int
    failure: str | None  # if every call failed, the type of the first error
    files: tuple[DataFile, ...]
    quarantined: tuple[DataFile, ...]
    sources: tuple[Fields, ...]  # the parts of input files, if its input is known by those
    hashes: int | None  # else the CRC-32 of the file with the hashes of its input's rows
    changes: tuple[int, str] | None  # the size and the SHA-256 of the file with its changes

    def name(self, ending: str) -> str:
        """What one of its files in the hidden folder is called."""
        return names.piece_name(self.number, self.id, ending)

    @property
    def kept(self) -> dict[str, int]:
        """The sizes of its files that stay in the hidden folder after the commit."""
        sizes = {} if self.hashes is None else {self.name(names.HASHES): self.rows * HASH_BYTES}
        return sizes | ({self.name(names.CHANGES): self.changes[0]} if self.changes else {})

    def fields(self) -> Fields:
        """As it is stored."""
        return {
            "number": self.number,
            "id": self.id,
            "recipe": self.recipe.id,
            "rows": self.rows,
            "failed_rows": self.failed_rows,
            "failure": self.failure,
            "files": list(map(_file_fields, self.files)),
            "quarantined": list(map(_file_fields, self.quarantined)),
            "sources": list(self.sources),
            "hashes": self.hashes,
            "changes": self.changes and {"bytes": self.changes[0], "sha256": self.changes[1]},
        }

    @classmethod
    def from_fields(cls, fields: Fields, recipes: Mapping[str, Recipe]) -> SavedPiece:
        """The piece that is stored so, with one of some recipes."""
        number, id = count(fields, "number", least=1), get(fields, "id", str)
        if not names.RUN.fullmatch(id):
            raise ValueError(f"the id {reprlib.repr(id)} is not 16 hex digits")
        if (recipe := recipes.get(get(fields, "recipe", str))) is None:
            raise ValueError(f"it lacks the recipe of the piece {id}")
        changes = get(fields, "changes", dict, type(None))
        return cls(
            number,
            id,
            recipe,
            count(fields, "rows"),
            count(fields, "failed_rows"),
            get(fields, "failure", str, type(None)),
            tuple(_file(each, number, id) for each in get(fields, "files", list)),
            tuple(_file(each, number, id) for each in get(fields, "quarantined", list)),
            tuple(list_of(fields, "sources", dict)),
            get(fields, "hashes", int, type(None)),
            None if changes is None else (count(changes, "bytes"), get(changes, "sha256", str)),
        )


def _file_fields(file: DataFile) -> Fields:
    return {"path": file.path, "rows": file.rows, "bytes": file.bytes, "crc32": file.crc32}


def _file(fields: Fields, number: int, id: str) -> DataFile:
    folder, _, name = (path := get(fields, "path", str)).rpartition("/")
    if not names.is_data(path) or (names.number_of(name), names.run_of(name)) != (number, id):
        raise ValueError(f"it lists {path[:200]!r}, which is no file of the piece {id}")
    sizes = count(fields, "rows"), count(fields, "bytes")
    return DataFile(folder, name, *sizes, count(fields, "crc32"))


@dataclass(frozen=True)
class Ledger:
    """The pieces of one commit. Its `recipe` is that of the update which made the commit."""

    recipe: Recipe
    pieces: tuple[SavedPiece, ...]

    def fields(self) -> Fields:
        """As it is stored."""
        recipes = {each.id: each for each in (self.recipe, *(p.recipe for p in self.pieces))}
        return {
            "recipe": self.recipe.id,
            "recipes": [each.fields() for each in recipes.values()],
            "pieces": [piece.fields() for piece in self.pieces],
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Ledger:
        """The ledger that is stored so."""
        recipes = {each.id: each for each in map(Recipe.from_fields, get(fields, "recipes", list))}
        if (recipe := recipes.get(get(fields, "recipe", str))) is None:
            raise ValueError("it lacks its own recipe")
        listed = get(fields, "pieces", list)
        pieces = tuple(SavedPiece.from_fields(each, recipes) for each in listed)
        if len({piece.id for piece in pieces}) < len(pieces):
            raise ValueError("it lists a piece twice")
        return cls(recipe, pieces)
