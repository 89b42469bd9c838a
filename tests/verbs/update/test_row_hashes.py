"""Two rows have one hash only if they are equal, and a row keeps its hash in every session."""

import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as sql

from sparkflow.engines.ownership import frame_of
from sparkflow.engines.spark.row_hash import lasting_hashes
from tests.verbs.write.drawn import RELEASE, configured

_ZERO = "double('-0.0')"
UNEQUAL = {
    "double": ["0", _ZERO, "'nan'", "'inf'", "4.9e-324"],
    "float": ["0", _ZERO, "'nan'"],
    "string": ["''", "'a'", "'A'", "'a '", r"'a\0'", "'null'", "'é'", r"'e\u0301'"],
    "binary": ["X''", "X'00'", "X'0000'"],
    "decimal(38, 18)": ["0", "1e-18", "-1e-18", "'18.446744073709551616'"],
    "timestamp": ["'1970-01-01 00:00:00Z'", "'1970-01-01 00:00:00.000001Z'"],
    "array<int>": ["array()", "array(null)", "array(null, 1)", "array(1, null)", "array(-113, 1)"],
    "array<double>": [
        *("array()", "array(null)", "array(null, 1)", "array(1, null)", "array(0, null)"),
        *("array(0)", f"array({_ZERO})", f"array(0, {_ZERO})", f"array({_ZERO}, 0)"),
    ],
    "array<array<float>>": [
        *("array(array(1), array())", "array(array(), array(1))", "array(array(1), null)"),
        *("array(array(0))", f"array(array({_ZERO}))"),
    ],
    "array<string>": ["array('a', 'b')", "array('ab', '')", "array('a, b')", "array('a', null)"],
    "map<int, double>": [
        *("map()", "map(1, null)", "map(1, 0)", f"map(1, {_ZERO})", "map(0, 1)"),
        *("map(1, 2, 3, null)", "map(1, null, 3, 2)"),
    ],
    "struct<a: int, b: int>": ["struct(null, null)", "struct(1, null)", "struct(null, 1)"],
}
NEWER = {
    "string collate utf8_lcase": ["'a'", "'A'"],
    "array<string collate unicode_ci_ai>": ["array('e')", "array('é')"],
    "variant": [
        *("parse_json('null')", "1", "'1'", "array(1)", "date'2024-05-01'", "'2024-05-01'"),
        "timestamp'2024-05-01 00:00:00Z'",
    ],
}


def hashes(frame, *, each_column=False):
    """Of each row, or of each cell, in the order of the rows."""
    sent = frame_of(frame).outgoing(list(range(len(frame.columns))))
    fields = sent.schema.fields
    groups = [[field] for field in fields] if each_column else [fields]
    rows = sent.select(*(half for group in groups for half in lasting_hashes(group))).collect()
    return [list(zip(row[::2], row[1::2], strict=True)) for row in rows]


def table(spark, values):
    """A column of each type, whose values are followed by nulls."""
    rows = [
        ", ".join(f"cast({[*own, *['null'] * 10][n]} as {kind})" for kind, own in values.items())
        for n in range(10)
    ]
    return spark.sql(f"values {', '.join(f'({row})' for row in rows)}")


def test_values_that_nearly_agree_differ_in_both_halves(spark):
    values = UNEQUAL | (NEWER if RELEASE >= (4, 0) else {})
    found = hashes(table(spark, values), each_column=True)
    for (kind, own), column in zip(values.items(), zip(*found, strict=True), strict=True):
        assert len({half for cell in column for half in cell}) == 2 * (len(own) + 1), kind

    name = "spark.sql.ansi.enabled"
    spark.conf.set(name, spark.conf.get(name) != "true")
    try:
        with configured(spark, "Asia/Tokyo"):
            assert hashes(table(spark, values), each_column=True) == found
    finally:
        spark.conf.unset(name)


def test_vectors_and_values_that_change_columns(spark):
    vectors = [Vectors.dense(0.0), Vectors.dense(-0.0), Vectors.sparse(1, {}), None]
    cells = [(None, "a"), ("a", None), ("a", ""), ("", "a")]
    rows = [(vector, *pair) for vector in vectors for pair in cells]
    assert len({row[0] for row in hashes(spark.createDataFrame(rows))}) == len(rows)


def test_what_may_be_null_makes_no_difference(spark):
    cells = "1L", "array(-113, 0)", "array(0d)", "map(1, 2d)", "array(struct(array(1)))"
    strict = spark.range(1).selectExpr(*cells)
    loose = strict.select(*(sql.col(f"`{n}`").cast(kind) for n, kind in strict.dtypes))
    assert strict.schema != loose.schema and hashes(strict) == hashes(loose)


@pytest.mark.classic
def test_no_release_changes_a_hash(spark):
    found = [half for (cell,) in hashes(table(spark, UNEQUAL)) for half in cell]
    assert sum(found) == 21619858047039942287
