"""What is stored for each type, and what is refused."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types as T

from sparkflow.arrays.columns.types import VECTOR, to_arrow
from sparkflow.engines.spark.parquet.matching import Calendars, Footer
from sparkflow.errors import BadTypeError, BadValueError, CastError
from sparkflow.files.parquet.writer import empty_file
from tests.files.parquet.outputs import Output, format_of
from tests.support.engines import ArrowEngine
from tests.verbs.test_types import tables

INT = T.IntegerType()


def struct(*names):
    return T.StructType([T.StructField(name, INT) for name in names])


def doubts(output, file, columns):
    """Why `sf.read_parquet` would leave columns to the JVM, under Spark's strictest settings."""
    opened = output.open(file)
    strict = Calendars(corrected=False, shifts_int96=True)
    footer = Footer(opened.metadata, opened.schema_arrow, strict, lambda _: False, ordered=True)
    return [doubt for column in columns if (doubt := footer.doubt(column))]


@settings(max_examples=25)
@given(drawn=tables(regular=False, width=3), block=st.integers(1, 9))
def test_any_slices_of_any_types_come_back(tmp_path_factory, drawn, block):
    output, table = Output(tmp_path_factory.mktemp("out")), ArrowEngine().frame(*drawn)
    files = output.write(table, block=block)
    assert [file.rows for file in files] == ([len(table)] if len(table) else [])
    for file in files:
        found = output.read([file]).cast(table.schema)  # pyarrow 18 has no durations in a map
        assert repr(found.to_pylist()) == repr(table.to_pylist())
        assert file.bytes == (output.root / file.name).stat().st_size
        assert not doubts(output, file, table.schema)


def test_the_footer_has_the_schema_without_the_partition_columns(output):
    columns = [("p", INT), ("a b", T.YearMonthIntervalType(0, 0), False, {"é": [1.5]})]
    format = pickle.loads(pickle.dumps(format_of(columns, [0])))
    numbers = pa.array([12], pa.int32())
    (file,) = output.write(pa.table({"x": numbers, "y": numbers}), format=format)
    notes = output.open(file).metadata.metadata
    stored = json.loads(notes[b"org.apache.spark.sql.parquet.row.metadata"])
    assert stored["fields"] == [T.StructField(*columns[1]).jsonValue()]
    dataset = format.dataset([file])
    assert [field["name"] for field in dataset.schema["fields"]] == ["p", "a b"]
    assert (dataset.partition_by, dataset.rows, file.folder) == (("p",), 1, "p=12")


def test_an_empty_file_has_every_column(output):
    file = empty_file(format_of([("p", INT), ("v", VectorUDT())], [0]), output.places)
    assert (file.folder, file.rows, pq.read_table(output.root).column_names) == ("", 0, ["p", "v"])


@pytest.mark.parametrize("under_null", [None, 1])
def test_a_null_vector_keeps_the_fields_that_are_never_null(output, under_null):
    parts = [[1, under_null, 0], [None, None, 3], [None, [7], [1]], [[0.5], [1.0], [2.0]]]
    children = [pa.array(part, field.type) for part, field in zip(parts, VECTOR, strict=True)]
    mask = pa.array([False, True, False])
    column = pa.StructArray.from_arrays(children, fields=list(VECTOR), mask=mask)
    files = output.write(pa.table({"v": column}), block=2)
    assert output.read(files)["v"].to_pylist() == column.to_pylist()
    assert not doubts(output, files[0], [pa.field("v", to_arrow(VectorUDT()))])


def test_a_null_where_a_user_defined_type_has_none_raises(output):
    loose = pa.struct([field.with_nullable(True) for field in VECTOR])
    with pytest.raises(CastError, match="column 'v' has a null in 'type'"):
        output.write(pa.table({"v": pa.array([{"values": [1.0]}], loose)}))


def test_elements_under_a_null_list_are_left_out(output):
    mask = pa.array([False, True, False])
    column = pa.ListArray.from_arrays([0, 1, 3, 4], [1, 2, 3, 4], mask=mask)
    assert output.read(output.write(pa.table({"x": column})))["x"].to_pylist() == [[1], None, [4]]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (pa.array([2000, None], pa.timestamp("ns")), pa.array([2, None], pa.timestamp("us"))),
        (pa.array([7], pa.timestamp("us", "Asia/Tokyo")), pa.array([7], pa.timestamp("us", "UTC"))),
        (pa.array([-3000], pa.duration("ns")), pa.array([-3], pa.duration("us"))),
        (pa.array([["a"]], pa.large_list(pa.large_string())), pa.array([["a"]])),
        (pa.array([255], pa.uint8()), pa.array([255], pa.int16())),
        (pa.array([2**63 - 1], pa.uint64()), pa.array([2**63 - 1])),
        (pa.array([None, None]), pa.array([None, None])),
        (pa.array([[None], [], None]), pa.array([[None], [], None])),
    ],
)
def test_a_column_in_process_gets_sparks_type(output, given, stored):
    files = output.write(pa.table({"x": given}))
    assert output.read(files)["x"].combine_chunks() == stored


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1001], pa.timestamp("ns")), "nanoseconds"),
        (pa.array([-1], pa.timestamp("ns", "Asia/Tokyo")), "nanoseconds"),
        (pa.array([[1]], pa.list_(pa.duration("ns"))), "nanoseconds"),
        (pa.array([2**63], pa.uint64()), "uint64 that does not fit"),
    ],
)
def test_a_value_is_never_rounded(output, column, message):
    with pytest.raises(CastError, match=f"column 'x' has .*{message}"):
        output.write(pa.table({"x": column}))


@pytest.mark.parametrize(
    ("columns", "by", "error", "message"),
    [
        ([("x", T.ArrayType(struct()))], [], BadTypeError, "'x'.*a struct needs a field"),
        ([("x", T.DecimalType(50, 2))], [], BadTypeError, "precision <= 38"),
        ([("x", T.DecimalType(5, -2))], [], BadTypeError, "0 <= scale"),
        ([("x", T.MapType(T.NullType(), INT))], [], BadTypeError, "keys of a map"),
        ([("x", INT), ("X", INT)], [1], BadValueError, "both 'x' and 'X'"),
        ([("x", T.MapType(INT, struct("a", "A")))], [], BadValueError, "column 'x' has both"),
        ([("x", INT), ("y", INT)], [1, 1], BadValueError, "partition_by has both"),
        ([("x", INT)], [0], BadValueError, "none that is not in partition_by"),
        ([], [], BadValueError, "needs a column"),
    ],
)
def test_what_cannot_be_stored_raises_on_the_driver(columns, by, error, message):
    with pytest.raises(error, match=message):
        format_of(columns, by)


def test_the_session_decides_on_case_and_on_void():
    columns = [("x", struct("a", "A")), ("X", T.NullType())]
    assert format_of(columns, case_sensitive=True, release="4.1.0").data.schema.names == ["x", "X"]
    with pytest.raises(BadTypeError, match=r"'X' has the type void.*from release 4\.1"):
        format_of(columns, case_sensitive=True, release="4.0.1")


@pytest.mark.parametrize(
    ("name", "stored"),
    [("uncompressed", "UNCOMPRESSED"), ("ZSTD", "ZSTD"), ("gzip", "GZIP"), ("lz4_raw", "LZ4")],
)
def test_compression_has_sparks_names(output, name, stored):
    table = pa.table({"x": [1, 2]})
    (file,) = output.write(table, format=format_of(table.schema, compression=name))
    assert output.groups(file)[0].column(0).compression.removesuffix("_RAW") == stored
    assert not doubts(output, file, table.schema)


@pytest.mark.parametrize(("name", "error"), [("brotli", BadValueError), (None, BadTypeError)])
def test_a_compression_that_spark_lacks_raises(name, error):
    with pytest.raises(error, match="one of 'snappy'"):
        format_of([("x", INT)], compression=name)


def test_only_columns_that_repeat_get_a_dictionary(output):
    unique = np.arange(20_000)
    few = unique % 100
    lists = pa.ListArray.from_arrays(np.arange(20_001), few)
    maps = pa.MapArray.from_arrays(np.arange(20_001), few, unique)
    both = pa.StructArray.from_arrays([few, unique], ["few", "unique"])
    table = pa.table({"few": few, "unique": unique, "l": lists, "m": maps, "s.t": both})
    (group,) = output.groups(*output.write(table, block=1000))
    chunks = map(group.column, range(group.num_columns))
    coded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    assert coded == {"few", "l.list.element", "m.key_value.key", "s.t.few"}


def test_no_greatest_value_hides_a_nan(output, small):
    x, y = np.arange(5000.0), np.arange(5000.0)
    x[2500] = y[4999] = np.nan
    hidden = pa.array(x, from_pandas=True)  # NaN under a null
    table = pa.table({"n": np.arange(5000), "s": pa.StructArray.from_arrays([x], ["x"]), "y": y})
    files = output.write(table.append_column("h", hidden), block=100)
    groups = [group for file in files for group in output.groups(file)]
    assert len(files) == 2 and output.read(files)["n"] == table["n"]
    assert [groups[0].column(n).statistics.min for n in range(4)] == [0] * 4
    for group in groups:
        rows = group.column(0).statistics
        assert not (rows.min <= 2500 <= rows.max and group.column(1).is_stats_set)
        assert not (rows.max == 4999 and group.column(2).is_stats_set)
    (group,) = output.groups(*output.write(pa.table({"h": hidden[2400:2600]})))
    assert (group.column(0).statistics.max, group.column(0).statistics.null_count) == (2599, 1)


def test_a_long_string_leaves_no_false_bound(output):
    (file,) = output.write(pa.table({"x": ["a", "z" * 5000]}))
    assert len(pq.read_table(output.root / file.name, filters=[("x", ">", "b")])) == 1
