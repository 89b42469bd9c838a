"""Reading the columns of pandas frames and Arrow tables, and building new ones of each kind."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

from sparkflow.columns import infer
from sparkflow.columns.decode import objects, to_rows
from sparkflow.columns.encode import block_to_arrow
from sparkflow.columns.types import SHAPE, is_number, is_vector, normal, plain_field
from sparkflow.columns.vectors import to_ml_vectors
from sparkflow.values.casting import whole


def is_arrow(frame: Any) -> bool:
    """Whether this is an Arrow table or batch."""
    return isinstance(frame, pa.Table | pa.RecordBatch)


def is_pandas(frame: Any) -> bool:
    """Whether this is a pandas frame. It does not import pandas, which is slow."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.partition(".")[0] == "pandas"
        for kind in type(frame).__mro__
    )


def names(frame: Any) -> list[str]:
    """The names of the columns."""
    return list(frame.schema.names) if is_arrow(frame) else [str(name) for name in frame.columns]


def metadata(frame: Any, position: int) -> Any:
    """A column's metadata, as an Arrow field takes it. pandas keeps shapes in `attrs`."""
    if is_arrow(frame):
        return frame.schema.field(position).metadata
    shape = frame.attrs.get(SHAPE, {}).get(names(frame)[position])
    return None if shape is None else {SHAPE: json.dumps(shape)}


def column(frame: Any, position: int) -> Any:
    """A column as an Arrow array. In a pandas float column NaN is a null, as it is for Spark."""
    name = names(frame)[position]
    what = f"column {name!r}"
    if is_arrow(frame):
        array = whole(frame.column(position))
    else:
        series = frame.iloc[:, position]
        array = _from_objects(series, name) if series.dtype == object else whole(pa.array(series))
    kind = normal(array.type)
    if array.type == kind or (is_number(kind) and not pa.types.is_float16(array.type)):
        return array
    return block_to_arrow(array, kind, what)


def _from_objects(series: Any, name: str) -> Any:
    # Only at the top is NaN pandas' missing value; inside an array it is a number.
    rows = [None if isinstance(row, float) and row != row else row for row in series]
    if not any(hasattr(row, "__len__") and not isinstance(row, str | bytes) for row in rows):
        try:
            array = whole(pa.array(series))
            narrow = pa.types.is_decimal128(array.type)  # Arrow gives just the digits it saw
            return array.cast(pa.decimal128(38, array.type.scale)) if narrow else array
        except (pa.ArrowException, OverflowError):
            pass  # the general path names the values
    return block_to_arrow(rows, infer.rows_type(rows, name), f"column {name!r}")


def with_shapes(frame: Any, shapes: dict[int, tuple[int, ...]]) -> Any:
    """The same frame with shapes for some columns."""
    if not is_arrow(frame):
        shaped = frame.copy()
        declared = {names(frame)[position]: list(shape) for position, shape in shapes.items()}
        shaped.attrs = frame.attrs | {SHAPE: frame.attrs.get(SHAPE, {}) | declared}
        return shaped
    schema = frame.schema
    for position, shape in shapes.items():
        field = schema.field(position)
        added = (field.metadata or {}) | {SHAPE.encode(): json.dumps(shape)}
        schema = schema.set(position, field.with_metadata(added))
    return type(frame).from_arrays(frame.columns, schema=schema)


def build(like: Any, columns: list[Any], rows: int, *, same_rows: bool) -> Any:
    """A frame of the kind of `like`. A column is a position in it, or a field and its values."""
    if not is_arrow(like):
        return _build_pandas(like, columns, rows, same_rows)
    pairs = [
        (like.schema.field(n), like.column(n)) if isinstance(n, int) else (plain_field(n[0]), n[1])
        for n in columns
    ]
    kind = pa.RecordBatch if isinstance(like, pa.RecordBatch) else pa.Table
    if not pairs:
        return kind.from_arrays([pa.nulls(rows)], names=[""]).select([])
    arrays = [whole(values) if kind is pa.RecordBatch else values for _, values in pairs]
    kept = {key: text for key, text in (like.schema.metadata or {}).items() if key != b"pandas"}
    return kind.from_arrays(arrays, schema=pa.schema([field for field, _ in pairs], kept or None))


def _build_pandas(like: Any, columns: list[Any], rows: int, same_rows: bool) -> Any:
    import pandas as pd

    backed = len(like.columns) > 0 and all(isinstance(t, pd.ArrowDtype) for t in like.dtypes)
    series = [
        like.iloc[:, n].reset_index(drop=True)
        if isinstance(n, int)
        else _to_series(n[0], n[1], backed)
        for n in columns
    ]
    built = pd.DataFrame(dict(enumerate(series)), index=pd.RangeIndex(rows))
    built.columns = pd.Index(
        [like.columns[n] if isinstance(n, int) else n[0].name for n in columns]
    )
    if same_rows:
        built.index = like.index
    built.attrs = dict(like.attrs)
    if SHAPE in like.attrs:
        kept = {str(like.columns[n]) for n in columns if isinstance(n, int)}
        built.attrs[SHAPE] = {name: s for name, s in like.attrs[SHAPE].items() if name in kept}
    return built


def _to_series(field: Any, values: Any, arrow_backed: bool) -> Any:
    import pandas as pd

    if arrow_backed:
        return values.to_pandas(types_mapper=pd.ArrowDtype)
    if is_vector(field.type):
        return pd.Series(objects(to_ml_vectors(values)))
    if pa.types.is_nested(field.type):
        cells = (
            row.copy() if hasattr(row, "flags") else row for row in to_rows(values, field.name)
        )
        return pd.Series(objects(list(cells)))
    if values.null_count and is_number(field.type) and not pa.types.is_floating(field.type):
        # pandas' default would make floats of integers.
        nullable = "boolean" if field.type == pa.bool_() else str(field.type).capitalize()
        return values.to_pandas(types_mapper={field.type: pd.api.types.pandas_dtype(nullable)}.get)
    return values.to_pandas()
