"""Where Spark's own reader may lose rows that pass a `where` on floats, and the workers would not.

It skips row groups and pages by statistics, which most writers make without NaN, and by
dictionaries, in which -0.0 is not 0.0. So it can only lose those two values.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sparkflow.engines.spark.parquet.conditions import Condition
from sparkflow.engines.spark.parquet.matching import Footer

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


def may_lose_rows(condition: Condition, footer: Footer, file: ParquetFile) -> bool:
    """Whether Spark might skip such a value. A row group is read if its footer leaves that open."""

    def passes(*values: float) -> bool:
        return bool(condition.passes(pa.array(values, pa.float64())).true_count)

    name, takes_nan = condition.field.name, passes(math.nan)
    takes_zero = 0 in condition.values and passes(-0.0)
    for group in range(file.num_row_groups) if name in file.schema_arrow.names else ():
        ends = [float(end) for end in footer.bounds(name, group) or (math.nan,)]
        has_bounds, is_paged = not any(map(math.isnan, ends)), footer.has_foreign_index(name, group)
        if has_bounds and not is_paged and passes(*filter(None, ends)):
            continue
        loses_nan = takes_nan and (has_bounds or is_paged)
        if not (loses_nan or takes_zero):
            continue
        for batch in file.iter_batches(2**16, [group], [name], use_threads=False):
            values = batch.column(name).drop_null().to_numpy()
            if loses_nan and np.isnan(values).any():
                return True
            if takes_zero and np.signbit(values[values == 0]).any():
                return True
    return False
