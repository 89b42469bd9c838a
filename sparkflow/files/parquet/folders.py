"""Hive folders, such as `day=1/kind=a%2Fb`, and which of them each row belongs in."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StructField

from sparkflow.arrays.arithmetic import Array
from sparkflow.errors import BadTypeError, BadValueError, with_values
from sparkflow.files.parquet import texts

_NULL = "__HIVE_DEFAULT_PARTITION__"
_ESCAPES = {code: f"%{code:02X}" for code in (*range(1, 32), *b"\"#%'*/:=?\\\x7f{[]^")}
_SKIPPED_END = "._COPYING_"  # Spark takes such a folder for a copy that Hadoop has not finished
_NAME_BYTES = 255


@dataclass(frozen=True)
class Level:
    """One partition column, which makes one level of folders."""

    name: str
    spell: texts.Speller

    @classmethod
    def of(cls, column: StructField, stored: pa.DataType, zone: str, ansi: bool) -> Level:
        """Raises if the column cannot name folders that every reader finds."""
        name, spell = column.name, texts.speller(column.dataType, stored, zone, ansi)
        if spell is None:
            raise BadTypeError(
                f"the partition column {name!r} has the type {column.dataType.simpleString()}, "
                "which cannot name a folder; expected a number, a bool, a date or time, an "
                "interval, bytes, or a string with no collation. Cast it, or choose another column"
            )
        if name.startswith(("_", ".")):
            raise BadValueError(
                f"the partition column {name!r} starts with {name[0]!r}, so readers would take "
                "its folders for hidden ones and skip their rows; rename the column"
            )
        if not name or "\0" in name or len(name.translate(_ESCAPES).encode()) + 2 > _NAME_BYTES:
            raise BadValueError(
                f"the partition column {reprlib.repr(name)} cannot name a folder, which takes 1 to "
                f"{_NAME_BYTES} bytes with its value, and no NUL; rename the column"
            )
        return cls(name, spell)

    def folder(self, value: Any) -> str:
        """The name of the folder for one of `texts.raw`. It raises unless a disk can have it."""
        try:
            text = "" if value is None else self.spell(value)
        except UnicodeDecodeError:  # Spark would replace those bytes, and so lose them
            _refuse(self.name, value, "it is not UTF-8")
        if "\0" in text:
            _refuse(self.name, text, "it holds a NUL")
        folder = f"{self.name.translate(_ESCAPES)}={text.translate(_ESCAPES) or _NULL}"
        if folder.endswith(_SKIPPED_END):
            folder = f"{folder[:-1]}%5F"
        if len(folder.encode()) > _NAME_BYTES:
            _refuse(self.name, text or None, "the escaped name would be past 255 bytes")
        return folder


def _refuse(name: str, value: object, why: str) -> NoReturn:
    raise with_values(
        BadValueError(
            f"the value {reprlib.repr(value)} of the partition column {name!r} cannot name a "
            f"folder, because {why}; partition by a hash of it, or by a part"
        )
    ) from None


class Folders:
    """The folders that one task has met, numbered in that order."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self._numbers: dict[str, int] = {}
        self.paths: list[str] = []

    def numbers(self, columns: Sequence[pa.Array]) -> Array:
        """The number of each row's folder, in the narrowest type, which sorts fastest."""
        path, *deeper = map(_distinct, self._levels, columns)
        for level in deeper:
            path = _nested(path, level)
        found = list(map(self._number, path[0]))
        return np.array(found, np.min_scalar_type(len(self.paths)))[path[1]]

    def _number(self, path: str) -> int:
        if path not in self._numbers:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
        return self._numbers[path]


_Coded = tuple[list[str], Array]  # some folders, and each row's place among them


def _distinct(level: Level, column: pa.Array) -> _Coded:
    coded = texts.raw(column).dictionary_encode(null_encoding="encode")
    return list(map(level.folder, coded.dictionary.to_pylist())), coded.indices.to_numpy()


def _nested(outer: _Coded, inner: _Coded) -> _Coded:
    width = len(inner[0])
    coded = pa.array(outer[1].astype(np.int64) * width + inner[1]).dictionary_encode()
    pairs = coded.dictionary.to_pylist()
    paths = [f"{outer[0][pair // width]}/{inner[0][pair % width]}" for pair in pairs]
    return paths, coded.indices.to_numpy()
