"""Bad options for costly calls raise on the driver, before any call."""

import math

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf

FRAME = pa.table({"id": [1]})
KEPT, RETRIED = {"on_error": "column"}, {"retries": 1}


async def later(error):
    return True


@pytest.mark.parametrize("verb", [sf.map_rows, sf.map_blocks])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"rate": rate}, "positive number of calls per second")
            for rate in (0, -1, True, "5/s", math.nan, math.inf, 1e-320, 10**400)
        ),
        ({"max_errors": 3}, "needs on_error='column'"),
        *(
            (KEPT | {"max_errors": limit}, "whole number of rows, such as 10, or a share")
            for limit in (-1, -0.1, 1.0, 2.5, True, "5%", math.nan)
        ),
        ({"retry_on": KeyError}, "pass retries="),
        *(
            (RETRIED | {"retry_on": kinds}, "expected exception classes")
            for kinds in (
                (),
                "KeyError",
                KeyError(),
                int,
                KeyboardInterrupt,
                [KeyError, 429],
                list[KeyError],
                lambda: True,
                later,
            )
        ),
    ],
)
def test_a_bad_option(verb, options, message):
    calls = []
    with pytest.raises(sf.SparkflowError, match=message):
        verb(lambda id: calls.append(id), FRAME, schema="y long", **options)
    assert not calls


def test_compiled_code_has_no_rate():
    with pytest.raises(sf.SparkflowError, match="leave out rate= or compile=True"):
        sf.map_rows(lambda id: id, FRAME, schema="y long", rate=5, compile=True)


def test_retry_on_holds_no_resource():
    seen = sf.Variable(0, merge="sum")
    with pytest.raises(sf.SparkflowError, match="retry_on= holds"):
        sf.map_rows(lambda id: None, FRAME, retries=1, retry_on=lambda error: seen.assign_add(1))


def test_numpys_numbers_will_do():
    options = {"rate": np.float32(50), "max_errors": np.int64(0)}
    assert sf.map_rows(lambda id: id, FRAME, schema="y long", **KEPT, **options)["y"][0].as_py()
