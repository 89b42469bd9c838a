"""The rules whose state is the value itself."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.state.combiners.base import Combiner, Form, State
from sparkflow.state.combiners.columns import Columns, StateColumns


class PlainCombiner(Combiner):
    """A rule whose state is one column, which is also the result. A subclass defines `merge`.

    Nothing has to be converted on the way in or out, so the column may also be one of Arrow's.
    """

    def state_is_value(self) -> bool:
        return True

    def reads(self, stored: object) -> bool:
        return stored != "mean"  # every other rule with a name saves the values themselves

    def kept_columns(self, dtype: DType, shape: tuple[int, ...]) -> dict[str, Form]:
        return {"value": (dtype, shape)}

    def assigned(self, values: list[Any]) -> State:
        return values

    def lift_column(self, types: StateColumns, outputs: pa.Array, rows: Array) -> Columns:
        return [outputs]

    def finish_column(self, types: StateColumns, state: Columns) -> pa.Array:
        return state[0]
