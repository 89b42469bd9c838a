"""Calling a function row by row, and gathering its results by output."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any

import numpy as np

from sparkflow.arrays.columns.results import BATCH_BYTES, SMALL, TEXT, detached, size_of


class Gathered:
    """One output's values. Each is taken at once, since the next call may fill the same buffer."""

    __slots__ = ("classes", "name", "small", "text", "values")

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: list[Any] = []
        self.classes: set[type] = set()
        # Classes seen already, whose values cannot change, so `Gatherer` appends them itself.
        self.small: type | None = None
        self.text: type | None = None

    def add(self, value: Any) -> int:
        """Keep any value, and give its size if that may be large."""
        kind = type(value)
        if kind in TEXT:
            self.text, size = kind, len(value)
        elif kind in SMALL:
            size = 0
            if value is not None:
                self.small = kind
        elif kind is np.ndarray and value.dtype.kind in "biuf":
            value, size = value.copy(), value.nbytes
        elif kind is list and SMALL.issuperset(map(type, value)):
            value, size = value.copy(), 8 * len(value)
        elif kind is dict and SMALL.issuperset(map(type, value.values())):
            value, size = value.copy(), 32 * len(value)
        else:
            value = detached(value)
            kind, size = type(value), size_of(value)
        self.values.append(value)
        self.classes.add(kind)
        return size


class Gatherer:
    """The results of many calls, by output. Without outputs it still counts them.

    `split` gives each output's value for any result. It is not needed for a scalar or an array
    where `bare` results are allowed, nor for a dict of exactly the outputs where `plain_dicts`
    says that such a dict names them.
    """

    def __init__(
        self, names: list[str], split: Callable[[Any], list[Any]], bare: bool, plain_dicts: bool
    ) -> None:
        self.outputs = [Gathered(name) for name in names or [""]]
        self.size = 0
        self._split, self._bare = split, bare
        self._width = len(names) if plain_dicts and names else -1
        # Classes of bare results that were seen already.
        self._small: type | None = None if names else NoneType
        self._text: type | None = None

    def truncate(self, count: int) -> None:
        """Keep only the first results."""
        for output in self.outputs:
            del output.values[count:]

    def run(self, function: Callable[..., Any], rows: Iterator[Any], *, unpack: bool) -> bool:
        """Call the function until the rows end, or its results fill a batch, which gives True.

        A row is one argument, or with `unpack` a tuple of them. This loop is most of the cost of
        a cheap function, so the usual results make no further call.
        """
        outputs, bare, width = self.outputs, self._bare, self._width
        first, others = outputs[0], outputs[1:]
        name, append = first.name, first.values.append
        size, small, text = self.size, self._small, self._text
        type_of, length, plain_dict = type, len, dict  # local names are found sooner
        try:
            for row in rows:
                result = function(*row) if unpack else function(row)
                if type_of(result) is small:
                    append(result)
                    continue
                kind = type_of(result)
                if kind is plain_dict and length(result) == width:
                    try:
                        if type_of(value := result[name]) is first.small:
                            append(value)
                            if not others:
                                continue
                        elif type_of(value) is first.text:
                            append(value)
                            size += length(value)
                        else:
                            size += first.add(value)
                        for output in others:
                            if type_of(value := result[output.name]) is output.small:
                                output.values.append(value)
                            else:
                                size += output.add(value)
                    except KeyError:
                        self._split(result)  # refuses the name that the dict has in its place
                        raise
                elif kind is text:
                    append(result)
                    size += length(result)
                elif result is None:
                    for output in outputs:
                        output.values.append(None)
                        output.classes.add(NoneType)
                elif bare and (kind is list or kind is np.ndarray):
                    size += first.add(result)
                else:
                    for output, value in zip(outputs, self._split(result) or [None], strict=True):
                        size += output.add(value)
                    small, text = (
                        (kind, text) if kind in SMALL else (small, kind if kind in TEXT else text)
                    )
                if size > BATCH_BYTES:
                    return True
        finally:
            self.size, self._small, self._text = size, small, text
        return False
