"""What tables and vocabularies share: asking by key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.ragged import Ragged
from sparkflow.errors import CastError
from sparkflow.resources.handle import Handle
from sparkflow.resources.tables import shortcuts
from sparkflow.state.copies.access import Access
from sparkflow.state.protocols import KeysLike
from sparkflow.state.table.buffers import key_check
from sparkflow.state.table.value import TableLayout, TableValue

UNKNOWN: Final = object()
_SHORTCUTS = ("lookup", "accumulate")


class Keyed(Handle, abstract=True):
    """A resource with a `lookup`, which brackets call."""

    lookup: Callable[..., Any]

    # Python would otherwise iterate by looking up 0, 1, 2, ..., and a lookup never runs out.
    __iter__ = __reversed__ = None

    def __getitem__(self, keys: KeysLike) -> Any:
        return self.lookup(keys)

    def __contains__(self, key: KeysLike) -> bool:
        found = self._contains(key)
        if not isinstance(found, bool) and found.size != 1:
            raise CastError(f"`in` tests one token or key of {self._layout.what}, not a batch")
        return bool(found)

    def __len__(self) -> int:
        return int(self._reader().read(TableValue.size))

    @property
    def _layout(self) -> TableLayout:
        return self._access.spec.layout  # type: ignore[return-value]

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name not in _SHORTCUTS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        own = type(self).__module__.startswith("sparkflow.")
        if own and self._layout.plain and not self._access.routed:
            # The general methods are those of a twin, so that no cycle keeps a snapshot mapped.
            twin = object.__new__(type(self))
            vars(twin).update(state)
            vars(self).update(twin._shortcuts())

    def _shortcuts(self) -> shortcuts.Shortcuts:
        """Quicker methods for a task's handle, by name, which fall back on this one's."""
        raise NotImplementedError

    def _lookup_one(self, access: Access, key: int | str | bytes) -> Any:
        """The value of one key, None for a miss, or `UNKNOWN` if it takes the batch path."""
        layout = self._layout
        if layout.plain and key_check(layout.key_type)(key):
            return access.recall(key, TableValue.get_one, key)
        return UNKNOWN

    def _contains(self, keys: KeysLike) -> bool | Array:
        access, layout = self._reader(), self._layout
        if type(keys) is int or type(keys) is str or type(keys) is bytes:
            value = self._lookup_one(access, keys)
            if value is not UNKNOWN:
                return value is not None
        batch = layout.key_type.parse(keys, layout.what)
        found = access.read(TableValue.contains, batch)
        return found.reshape(batch.shape) if batch.shape else bool(found[0])

    def _flatten(self, keys: KeysLike) -> tuple[Ragged, KeysLike]:
        layout = self._layout
        return Ragged.flatten(keys, layout.key_type.axes, f"the batch of keys for {layout.what}")
