"""The records of the pieces that tasks have saved, and that no commit lists yet."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from sparkflow.errors import DamagedError
from sparkflow.files import manifest
from sparkflow.files.datasets import REQUESTS, in_order
from sparkflow.files.outputs import names
from sparkflow.files.outputs.pieces import Recipe, SavedPiece
from sparkflow.files.stores.locating import DRAFT, Location

FORMAT, VERSION = "sparkflow-piece", 1


def write(folder: Location, piece: SavedPiece) -> None:
    """Say that a piece's files are whole. The record appears whole too, or not at all."""
    body = {"format": FORMAT, "version": VERSION, "recipe": piece.recipe.fields()}
    place = folder / piece.name(names.RECORD)
    with (draft := place.plus(DRAFT)).writing() as file:
        file.write(manifest.seal(body | {"piece": piece.fields()}))
    draft.move(place)
    folder.sync()


def among(found: Iterable[str], number: int) -> list[str]:
    """Those of some names that are the records of pieces for a commit."""
    records = (name for name in found if name.endswith(names.RECORD))
    return sorted(name for name in records if names.number_of(name) == number)


def read(folder: Location, records: Iterable[str]) -> Iterable[SavedPiece | DamagedError]:
    """The piece in each record, or what is wrong with it."""
    recipes: dict[str, Recipe] = {}  # so that many pieces share a few
    return in_order((functools.partial(_read, folder, n, recipes) for n in records), REQUESTS)


def _read(folder: Location, name: str, recipes: dict[str, Recipe]) -> SavedPiece | DamagedError:
    data = (place := folder / name).read().to_pybytes()
    try:
        body = manifest.parse(place, data, FORMAT, VERSION)
        with manifest.blaming(place):
            manifest.require_sealed(data)
            recipe = Recipe.from_fields(manifest.get(body, "recipe", dict))
            own = {recipe.id: recipes.setdefault(recipe.id, recipe)}
            piece = SavedPiece.from_fields(manifest.get(body, "piece", dict), own)
            if piece.name(names.RECORD) != name:
                raise ValueError("it is the record of another piece")
    except DamagedError as error:
        return error
    return piece
