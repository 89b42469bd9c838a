"""Keys of any type, numbered by a `TagIndex`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys import fast, strings
from sparkflow.arrays.keys.hashing import HASHED
from sparkflow.arrays.keys.index import WORD, TagIndex
from sparkflow.arrays.keys.keys import Column, Keys, KeyType, take
from sparkflow.arrays.keys.store import Store

_HASHED = np.uint64(HASHED)


class KeyIndex:
    """Gives each distinct key an entry number from 1; 0 stands for an absent key.

    A hashed tag is checked against the stored key. Where two keys share one, the later key
    takes the next tag that is free, so a collision costs time and never gives a wrong answer.
    """

    def __init__(self, key_type: KeyType, store: Store) -> None:
        self._parts, self._store = key_type.parts, store
        self._tags = TagIndex(store)
        self._tag_is_key = len(self._parts) == 1 and isinstance(self._parts[0], np.dtype)
        self._pools: dict[int, strings.Pool] = {}
        for place, part in enumerate(self._parts):
            if isinstance(part, type):
                self._pools[place] = strings.Pool(store, f"key{place}", part)
            elif not self._tag_is_key and f"key{place}" not in store.arrays:
                store.allocate(f"key{place}", (1,), part)

    def __len__(self) -> int:
        return len(self._tags)

    def find(self, keys: Keys) -> Array:
        """The entry of each key."""
        entries = self._resolve(keys, keys.tags(), adding=False)
        if keys.nulls is not None:
            entries[keys.nulls] = 0
        return entries

    def add(self, keys: Keys, *, mostly_new: bool = False) -> Array:
        """The entry of each key, added if absent. `mostly_new` is only a hint, for speed."""
        return self._resolve(keys, keys.tags(), adding=True, mostly_new=mostly_new)

    def reserve(self, count: int) -> None:
        """Make room for this many keys in all, but not for the text of strings."""
        self._tags.reserve(count)
        for place in range(len(self._parts)):
            if f"key{place}" in self._store.arrays:
                self._store.reserve(f"key{place}", count + 1)

    def find_one(self, key: int | bytes) -> int:
        """The entry of one integer, or of one string given as bytes."""
        if isinstance(key, int):
            return self._tags.find_one(key & WORD)
        tag = strings.tag_one(key)
        while (entry := self._tags.find_one(tag)) and self._pools[0].item(entry) != key:
            tag = tag + 1 & WORD | HASHED
        return entry

    def _resolve(self, keys: Keys, tags: Array, *, adding: bool, mostly_new: bool = False) -> Array:
        before = len(self)
        entries = self._probe(keys, tags, adding, mostly_new)
        if self._tag_is_key or len(self) - before == len(keys):  # each key has just been stored
            return entries
        rows = self._suspects(keys, tags, entries)
        while len(rows):
            asked = keys if len(rows) == len(keys) else keys.take(rows)
            rows = rows[~self._same(asked, entries.take(rows))]
            if len(rows):
                tags[rows] = (tags[rows] + np.uint64(1)) | _HASHED
                entries[rows] = self._probe(keys.take(rows), tags[rows], adding)
                rows = rows[entries[rows] != 0]
        return entries

    def _suspects(self, keys: Keys, tags: Array, entries: Array) -> Array:
        """The rows that may have found another key's entry."""
        text, *others = keys.columns
        if others or isinstance(text, np.ndarray) or not (kernels := fast.kernels(0)):
            return np.flatnonzero((tags >= _HASHED) & (entries != 0))
        differ = np.empty(len(entries), bool)
        given, own = strings.buffers(text), strings.buffers(self._pools[0].view())
        kernels.strings_differ(*given, *own, entries, differ)
        return np.flatnonzero(differ)

    def _probe(self, keys: Keys, tags: Array, adding: bool, mostly_new: bool = False) -> Array:
        if not adding:
            return self._tags.find(tags)
        first = len(self) + 1
        entries, sources = self._tags.add(tags, mostly_new=mostly_new)
        if len(sources) and not self._tag_is_key:
            new = keys if len(sources) == len(keys) else keys.take(sources)
            for place, column in enumerate(new.columns):
                if isinstance(column, np.ndarray):
                    end = first + len(column)
                    self._store.reserve(f"key{place}", end)[first:end] = column
                else:
                    self._pools[place].append(column)
        return entries

    def _same(self, keys: Keys, entries: Array) -> Array:
        same = np.ones(len(entries), bool)
        for asked, stored in zip(keys.columns, self.columns(entries), strict=True):
            if isinstance(asked, np.ndarray):
                same &= asked == stored
            else:
                same &= pc.equal(asked, stored).to_numpy(zero_copy_only=False)
        return same

    def columns(self, entries: Array) -> list[Column]:
        """The keys of some entries."""
        arrays = self._store.arrays
        if self._tag_is_key:
            part: Any = self._parts[0]
            return [arrays["tags"].take(entries).view(np.int64).astype(part, copy=False)]
        return [
            take(self._pools[p].view() if p in self._pools else arrays[f"key{p}"], entries)
            for p in range(len(self._parts))
        ]

    def used(self) -> dict[str, Array]:
        """The arrays that have spare room, without it."""
        arrays = self._store.arrays
        names = ["tags", *(f"key{place}" for place in range(len(self._parts)))]
        used = {name: arrays[name][: len(self) + 1] for name in names if name in arrays}
        for pool in self._pools.values():
            used.update(pool.used())
        return used
