"""What a table was declared with, and the checks of what goes into it and comes out."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkflow.arrays.arithmetic import Array
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.keys import Column, Keys, KeyType
from sparkflow.arrays.keys.ragged import Ragged
from sparkflow.errors import BadValueError, with_values
from sparkflow.state.combiners.base import Combiner, Form
from sparkflow.state.optimizers import PREFIX, Optimizer
from sparkflow.state.protocols import Description, Scalar
from sparkflow.state.table.fields import Field
from sparkflow.state.table.initializers import Normal, Uniform


@dataclass(frozen=True, eq=False)
class TableSchema:
    """A table's key type, value columns and rule. Only a static table has several columns."""

    key_type: KeyType
    fields: tuple[Field, ...]
    rule: Combiner
    what: str = field(compare=False)
    initializer: Normal | Uniform | None = None
    optimizer: Optimizer | None = None

    def describe(self) -> Description:
        return {
            "key type": str(self.key_type),
            "value type": ", ".join(map(str, self.fields)),
            "merge rule": self.rule,
        }

    @property
    def named(self) -> bool:
        """Whether the values are a dict of columns."""
        return self.fields[0].name is not None

    @cached_property
    def plain(self) -> bool:
        """Whether a key and a value are each one Python scalar, and every miss is the same."""
        scalar = not self.named and not self.fields[0].shape
        return self.key_type.form == "single" and scalar and not self.initializer

    @cached_property
    def holds_values(self) -> bool:
        """Whether the cells of a whole table are the answers to lookups, as they are."""
        return self.rule.state_is_value()

    @cached_property
    def stamped(self) -> bool:
        """Whether changes carry stamps, so that the latest write to a key replaces the others."""
        return self.rule.needs_order()

    @cached_property
    def plain_default(self) -> Scalar:
        """The default of a plain table, as a Python scalar."""
        default: Array | Scalar = self.fields[0].default
        return default.item() if isinstance(default, np.ndarray) else default

    def extras(self, *, changes: bool) -> dict[str, Form]:
        """The columns beside the rule's state, starting with the optimizer's state.

        In `changes` they merge by adding. There "trained" counts the copies whose optimizer's
        states were added up, and the rule's own columns follow.
        """
        forms: dict[str, Form] = {}
        if self.optimizer:
            dtype = np.dtype(np.float64 if changes else self.fields[0].part)
            state = self.optimizer._forms(dtype, self.fields[0].shape)
            forms = {PREFIX + part: form for part, form in state.items()}
        if changes and forms:
            forms["trained"] = np.dtype(np.int64), ()
        return forms | self.rule.change_columns() if changes else forms

    def initial(self, keys: Keys) -> Array:
        """The initializer's values for some keys."""
        assert self.initializer is not None
        values = self.initializer._values(keys.columns, self.fields[0].shape)
        return exact(values, np.dtype(self.fields[0].part), f"an initial value of {self.what}")

    def require_optimizer(self) -> Optimizer:
        """Its optimizer, which it has to have."""
        if self.optimizer is None:
            raise BadValueError(
                f"{self.what} has no optimizer to apply a gradient; declare a MutableHashTable or "
                "a ShardedTable with optimizer=sf.optim.SGD(0.1), say"
            )
        return self.optimizer

    def require_finite(self, gradients: Array) -> None:
        """Raise if a gradient cannot be applied."""
        if not np.isfinite(gradients).all():
            raise BadValueError(f"the gradient for {self.what} has a NaN or an infinity")

    def parse_values(self, values: Any, keys: Keys, *, wide: bool = False) -> list[Column]:
        """Check the values for a batch of keys: a dict of columns, where there are several."""
        parsed = []
        for column in self.fields:
            given = values if column.name is None else values[column.name]
            part = column.part
            dtype = self.rule.working_dtype(part) if wide and isinstance(part, np.dtype) else None
            what = f"the value{'' if column.name is None else f' {column.name!r}'} for {self.what}"
            parsed.append(column.parse(given, keys.shape, dtype, what))
        return parsed

    @cached_property
    def _not_addable(self) -> str:
        return f"{self.what} holds {self.fields[0]} values, which cannot be added"

    def parse_addends(self, values: ArrayLike, keys: Keys) -> Column:
        """Check the values that are to be accumulated."""
        part = self.fields[0].part
        if isinstance(part, type) or part.kind == "b":
            self.rule.check_non_numbers(self._not_addable)
        return self.parse_values(values, keys, wide=True)[0]

    def present(
        self, values: list[Column], found: Array, keys: Keys, default: Any, rows: Ragged | None
    ) -> Any:
        """A lookup's answer, in `rows` for ragged keys. `default` stands in for the table's own."""
        if self.named and default is not None:
            names = [column.name for column in self.fields]
            if not isinstance(default, dict) or not set(default) <= set(names):
                raise with_values(
                    BadValueError(f"default is {default!r}; expected a dict of {names}")
                )
        if self.initializer and default is None:
            new = np.flatnonzero(~found if keys.nulls is None else ~found & ~keys.nulls)
            np.asarray(values[0])[new], found[new] = self.initial(keys.take(new)), True
        answers = {}
        for column, held in zip(self.fields, values, strict=True):
            given = default if column.name is None or default is None else default.get(column.name)
            miss, what = column.default, f"the default for {self.what}"
            if given is not None:
                given = rows.align(given, column.shape, what) if rows else given
                miss = column.parse_misses(given, keys.shape, what)
            answer = column.present(held, found, keys.shape, miss)
            text = column.part if isinstance(column.part, type) else None
            answers[column.name] = rows.nest(answer, text) if rows else answer
        return answers.get(None, answers)
