"""Global scope, on the driver: what tasks may ask of a resource."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from sparkflow.errors import ServerError
from sparkflow.resources.buffers import key_check
from sparkflow.resources.home import Home
from sparkflow.values import strings
from sparkflow.values.keys import Keys, Part
from sparkflow.values.optimizers import PREFIX
from sparkflow.values.table import TableLayout

_READS = ("take", "get", "get_one", "contains", "size", "num_buckets", "export")


class Hosted:
    """The server's `Target` for a resource: the driver's own copy, so the driver sees each push."""

    def __init__(self, home: Home) -> None:
        self._home, self._layout = home, home.spec.layout

    def write(self, method: str, *args: Any) -> None:
        self._check(method in self._layout.writes, method, args)
        self._home.write(method, *args)

    def read(self, method: str, *args: Any) -> Any:
        if method == "whole":
            return self._whole(*args)
        self._check(method in _READS, method, args)
        return self._home.read(method, *args)

    def _whole(self, known: int | None, with_optimizer: bool, most: int | None) -> Any:
        """The version and frozen value; None if that version is `known`, or over `most` bytes."""
        home = self._home
        with home.lock:
            frozen = home.current().freeze()
            if home.version == known or (most and sum(a.nbytes for a in frozen.values()) > most):
                return None
            wanted = [name for name in frozen if with_optimizer or not name.startswith(PREFIX)]
            return [home.version, {name: frozen[name].copy() for name in wanted}]

    def _check(self, allowed: bool, method: str, args: tuple[Any, ...]) -> None:
        """A variable checks its own arguments, but a table trusts that a handle parsed them."""
        layout = self._layout
        if not allowed or (isinstance(layout, TableLayout) and not _parsed(layout, method, args)):
            raise ServerError(f"a request for {self._home.spec.what} is malformed")


def _parsed(layout: TableLayout, method: str, args: tuple[Any, ...]) -> bool:
    if method == "get_one":
        return layout.plain and key_check(layout.key_type)(*args)
    if not args:
        return True
    keys, parts = args[0], layout.key_type.parts
    if not isinstance(keys, Keys) or len(keys.columns) != len(parts):
        return False
    rows: tuple[int, ...] = (len(keys),)
    field = layout.fields[0]
    wanted = [(column, part, rows) for column, part in zip(keys.columns, parts, strict=True)]
    if keys.nulls is not None:
        wanted.append((keys.nulls, np.dtype(bool), rows))
    if method == "insert":
        wanted += [(column, field.part, rows + field.shape) for column in args[1]]
    elif method == "accumulate":
        part = field.part if isinstance(field.part, type) else layout.rule.working_dtype(field.part)
        wanted.append((args[1], part, rows + field.shape))
    complete = len(args) <= 2 and (method != "insert" or len(args[1]) == 1)
    return complete and all(_is_column(*item) for item in wanted)


def _is_column(column: Any, part: Part, shape: tuple[int, ...]) -> bool:
    if isinstance(part, type):
        kind = strings.arrow_type(part)
        return isinstance(column, pa.Array) and column.type == kind and (len(column),) == shape
    return isinstance(column, np.ndarray) and column.dtype == part and column.shape == shape
