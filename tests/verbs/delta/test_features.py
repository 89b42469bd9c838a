"""A write keeps a table's rules, or raises and names the one that it would break."""

import os
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.errors import BadTypeError, BadValueError
from tests.verbs.delta import tables
from tests.verbs.write.tally import everything, ids


def _column(protocol, **metadata):
    return lambda out: tables.commit(out, protocol, tables.with_column(out, metadata=metadata))


def _old(writer):
    return {"protocol": {"minReaderVersion": 1, "minWriterVersion": writer}}


def _set_period(out, period):
    tables.opened(out).alter.set_table_properties({period: "interval 1 days"})


BROKEN = {
    "constraint 'small'": lambda out: tables.opened(out).alter.add_constraint({"small": "id < 5"}),
    "generatedColumns": _column(_old(4), **{"delta.generationExpression": "1"}),
    "invariants": _column(_old(2), **{"delta.invariants": '{"expression":{"expression":"id<5"}}'}),
    "identityColumns": _column(_old(6), **{"delta.identity.start": 1}),
    "varchar": _column(_old(2), __CHAR_VARCHAR_TYPE_STRING="varchar(3)"),
    "rowTracking": lambda out: tables.commit(
        out, tables.protocol(["deletionVectors"], ["rowTracking", "domainMetadata"])
    ),
    "setTransactionRetention": lambda out: _set_period(
        out, "delta.setTransactionRetentionDuration"
    ),
    "typeWidening": lambda out: tables.commit(out, tables.protocol(["typeWidening"])),
    "fromTheFuture": lambda out: tables.commit(out, tables.protocol(["fromTheFuture"])),
}


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("feature", BROKEN)
def test_a_feature_that_new_files_may_break_raises(tmp_path, feature, mode):
    deltalake.write_deltalake(tmp_path, ids(1))
    BROKEN[feature](tmp_path)
    before = everything(tmp_path)
    with pytest.raises(sf.SparkflowError, match=feature):
        sf.write(ids(9), tmp_path, mode=mode, format="delta")
    assert everything(tmp_path) == before


def test_a_constraint_that_is_added_during_the_write_raises(tmp_path):
    deltalake.write_deltalake(tmp_path, ids(1))

    def constrain(written):
        BROKEN["constraint 'small'"](tmp_path)

    with pytest.raises(BadValueError, match="checkConstraints"):
        sf.write(ids(9), tmp_path, mode="append", format="delta", check=constrain)
    assert tables.column(tmp_path) == [1] and len(list(tmp_path.glob("*.parquet"))) == 1


def test_what_an_early_release_of_the_package_cannot_write_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(deltalake, "__version__", "1.6.6")
    times = pa.array([[(1, 1)]], pa.map_(pa.int8(), pa.timestamp("us")))
    with pytest.raises(BadTypeError, match="'x' has a map .* needs deltalake 1.7"):
        sf.write(pa.table({"x": times}), tmp_path, format="delta")
    deltalake.write_deltalake(tmp_path, ids(1))
    tables.commit(tmp_path, tables.protocol(["vacuumProtocolCheck"]))
    with pytest.raises(BadValueError, match="vacuumProtocolCheck, which needs deltalake 1.7"):
        sf.write(ids(2), tmp_path, mode="append", format="delta")


def test_an_append_only_table_takes_appends(tmp_path):
    deltalake.write_deltalake(tmp_path, ids(1), configuration={"delta.appendOnly": "true"})
    sf.write(ids(2), tmp_path, mode="append", format="delta")
    with pytest.raises(BadValueError, match="appendOnly"):
        sf.write(ids(3), tmp_path, mode="overwrite", format="delta")
    assert tables.column(tmp_path) == [1, 2]


def test_the_change_feed_shows_a_write(tmp_path):
    deltalake.write_deltalake(
        tmp_path, ids(1), configuration={"delta.enableChangeDataFeed": "true"}
    )
    sf.write(ids(2), tmp_path, mode="overwrite", format="delta")
    changes = pa.table(tables.opened(tmp_path).load_cdf(1).read_all()).to_pylist()
    assert {(row["id"], row["_change_type"]) for row in changes} == {(1, "delete"), (2, "insert")}


def test_rows_that_were_deleted_in_place_stay_deleted(tmp_path):
    deltalake.write_deltalake(tmp_path, ids(1, 2, 3))
    tables.delete_in_place(tmp_path, *tables.actions(tmp_path, "add"), row=1)
    assert sf.write(ids(4), tmp_path, mode="append", format="delta").rows == 3
    assert tables.column(tmp_path) == [1, 3, 4]
    sf.write(ids(5), tmp_path, mode="overwrite", format="delta")
    assert tables.column(tmp_path) == [5]


def test_a_file_without_statistics_is_counted(tmp_path):
    deltalake.write_deltalake(tmp_path, ids(1, 2))
    (add,) = tables.actions(tmp_path, "add")
    tables.commit(tmp_path, {"add": add | {"stats": None}})
    assert sf.write(ids(4), tmp_path, mode="append", format="delta").rows == 3


def test_a_file_that_the_package_would_fail_to_remove_raises(tmp_path):
    """Spark does not escape an accent in the log. The package's own overwrite leaves that file."""
    deltalake.write_deltalake(tmp_path, pa.table({"id": [1], "k": ["é"]}), partition_by="k")
    os.rename(tmp_path / "k=%C3%A9", tmp_path / "k=é")
    log = Path(tmp_path, "_delta_log", f"{0:020}.json")
    log.write_text(log.read_text().replace("%25C3%25A9", "é"))
    rows, options = pa.table({"id": [2], "k": ["é"]}), {"format": "delta", "partition_by": "k"}
    with pytest.raises(BadValueError, match="cannot remove 'k=é/"):
        sf.write(rows, tmp_path, mode="overwrite", **options)
    sf.write(rows, tmp_path, mode="append", **options)
    assert tables.column(tmp_path) == [1, 2]


def _required(name, kind):
    return pa.field(name, kind, nullable=False)


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize(
    ("field", "loose", "good", "bad"),
    [
        (_required("x", "int64"), pa.int64(), [1], [1, None]),
        (_required("x", "float64"), pa.float64(), [float("nan")], [float("nan"), None]),
        (_required("x", pa.list_(pa.int8())), pa.list_(pa.int8()), [[], [None]], [None]),
        (("x", pa.list_(_required("element", "int8"))), pa.list_(pa.int8()), [None], [[1, None]]),
        (
            ("x", pa.struct([_required("a", "int8")])),
            pa.struct([("a", "int8")]),
            [{"a": 1}, None],
            [{"a": None}],
        ),
        (
            ("x", pa.map_(pa.string(), _required("value", "int8"))),
            pa.map_(pa.string(), pa.int8()),
            [[("a", 1)], None],
            [[("a", None)]],
        ),
    ],
)
def test_not_null_is_kept(tmp_path, mode, field, loose, good, bad):
    first = deltalake.DeltaTable.create(tmp_path, pa.schema([field])).schema()
    sf.write(pa.table({"x": pa.array(good, loose)}), tmp_path, mode=mode, format="delta")
    before = everything(tmp_path)
    with pytest.raises(BadValueError, match="'x' has a null where the table's NOT NULL"):
        sf.write(pa.table({"x": pa.array(bad, loose)}), tmp_path, mode=mode, format="delta")
    assert everything(tmp_path) == before
    assert tables.queried(tmp_path).num_rows == len(good)
    assert tables.opened(tmp_path).schema() == first


def test_not_null_is_kept_in_a_partition_column(tmp_path):
    schema = pa.schema([("id", "int64"), _required("k", "string")])
    deltalake.DeltaTable.create(tmp_path, schema, partition_by="k")
    rows = pa.table({"id": [1], "k": [""]})
    with pytest.raises(BadValueError, match="'k' has a null"):
        sf.write(rows, tmp_path, mode="append", format="delta", partition_by="k")


@pytest.mark.parametrize(
    ("values", "partition_by", "error", "message"),
    [
        (pa.array([1], "duration[us]"), None, BadTypeError, "'x' has the type interval"),
        (pa.array([[1]], pa.list_(pa.duration("us"))), None, BadTypeError, "'x' has the type"),
        (pa.array([b"a"]), "x", BadTypeError, "partition column 'x' has bytes"),
        (pa.array([10**7], pa.date32()), "x", BadValueError, "outside the years 1 to 9999"),
    ],
)
def test_what_a_table_cannot_hold_raises(tmp_path, values, partition_by, error, message):
    rows = pa.table({"id": [1], "x": values})
    with pytest.raises(error, match=message):
        sf.write(rows, tmp_path / "out", format="delta", partition_by=partition_by)
    assert not list(tmp_path.iterdir())
