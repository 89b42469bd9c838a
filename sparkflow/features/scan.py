"""The one pass. Steps ask for resources, one map fills them all, and one `reduce` merges them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import pyarrow as pa

from sparkflow.engines.frame import Frame
from sparkflow.features.columns import Column, floats
from sparkflow.features.elementwise import Elementwise
from sparkflow.resources.handle import Handle
from sparkflow.resources.mergeable import Mergeable
from sparkflow.resources.statistics.base import Statistic
from sparkflow.resources.statistics.handles import Moments, Quantiles
from sparkflow.verbs.map import map_blocks
from sparkflow.verbs.reduce import reduce

H = TypeVar("H", bound=Handle)

RANK_ERROR = 0.001
_BLOCK_CELLS = 2**21  # each write has a fixed cost, which is half the time of 10,000 rows


class Scan:
    """The resources that the steps need. Steps that need the same one share it."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._resources: dict[Hashable, Any] = {}
        self._writes: list[tuple[Callable[..., None], list[Column]]] = []

    def need(
        self,
        make: Callable[[], H],
        write: Callable[..., None],
        *columns: Column,
        tag: Hashable = None,
        **settings: object,
    ) -> H:
        """A resource that `write(resource, *blocks)` fills from the blocks of some columns.

        Of the steps with the same `tag`, the first one's `settings` are also given to `write`.
        """
        key = write, columns, tag
        if key not in self._resources:
            self._resources[key] = make()
            fill = functools.partial(write, self._resources[key], **settings)
            self._writes.append((fill, list(columns)))
        resource: H = self._resources[key]
        return resource

    def moments(self, column: Column) -> Moments:
        """The moments of a column of numbers."""
        return self.need(Moments, _add_numbers, column)

    def quantiles(self, column: Column) -> Quantiles:
        """The quantiles of a column of numbers."""
        return self.need(lambda: Quantiles(error=RANK_ERROR), _add_numbers, column, tag=RANK_ERROR)

    def elementwise(self, rule: Statistic, column: Column, what: str) -> Mergeable[Elementwise]:
        """A statistic for each element of a column of vectors."""
        create = functools.partial(Elementwise, rule, what)
        return self.need(
            lambda: Mergeable(create, Elementwise.merge), _add_vectors, column, tag=rule
        )

    def run(self) -> None:
        """Fill the resources."""
        writes = self._writes

        def fit_features(**blocks: pa.Array) -> None:
            for write, columns in writes:
                write(*(column.taken(blocks[column.name]) for column in columns))

        types = {column.name: column.type for _, columns in writes for column in columns}
        flat = not any(map(pa.types.is_nested, types.values()))  # so a block's size is known
        mapped = map_blocks(
            fit_features,
            self.frame.source,
            feed_dict={name: name for name in types},
            schema="",
            trim=True,
            block_size=max(_BLOCK_CELLS // max(len(types), 16), 10_000) if flat else None,
        )
        reduce(list(self._resources.values()), mapped)


def _add_numbers(statistic: Moments | Quantiles, block: pa.Array) -> None:
    statistic.accumulate(floats(block))


def _add_vectors(statistic: Mergeable[Elementwise], block: pa.Array) -> None:
    statistic.local.accumulate(block)
