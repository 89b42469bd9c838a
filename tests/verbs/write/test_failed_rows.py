"""Rows that have an error: their count, the quarantine, and a write in which all of them fail."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from tests.verbs.write.tally import (
    assert_holds,
    column,
    counted,
    everything,
    ids,
    in_process,
    tally,
    write,
)


@pytest.mark.contract
def test_the_quarantine_takes_all_the_columns_of_the_failed_rows(engine, tmp_path):
    state, out, bad = tally(), tmp_path / "out", tmp_path / "bad"
    mapped = counted(state, engine.range(6, 2), bad=[1, 4], on_error="column")
    written = sf.write(mapped, out, state, columns=["twice", "id"], quarantine=bad)
    assert (written.rows, written.failed_rows, written.computed_rows) == (4, 2, 6)
    assert_holds(out, [0, 2, 3, 5], state)
    assert pq.read_table(out).schema.names == ["twice", "id"]
    rows = pq.read_table(bad).sort_by("id").to_pylist()
    assert [(row["id"], row["twice"], row["error"]["type"]) for row in rows] == [
        (1, None, "KeyError"),
        (4, None, "KeyError"),
    ]


@in_process
@pytest.mark.parametrize("quarantined", [False, True])
def test_the_count_is_of_the_whole_output(make, tmp_path, quarantined):
    state, out = tally(), tmp_path / "out"
    bad = tmp_path / "bad" if quarantined else None
    steps = [
        ("append", [0, 1], []),
        ("append", [2, 13], [13]),
        ("append", [3], [13]),
        ("append", [4, 14], [13, 14]),
        ("overwrite", [5, 15], [15]),
        ("overwrite", [6], []),
    ]
    for mode, numbers, failed in steps:
        mapped = counted(state, make({"id": numbers}), bad=range(10, 20), on_error="column")
        written = sf.write(mapped, out, state, mode=mode, quarantine=bad)
        assert (written.failed_rows, written.rows) == (len(failed), len(column(out)))
        assert [number for number in column(bad or out) if number >= 10] == failed
        assert pq.read_table(out).schema.field("twice").type == pa.int64()


def test_failed_rows_count_when_columns_leaves_the_error_out(engine, tmp_path):
    mapped = counted(state := tally(), engine.range(3, 1), bad=[1], on_error="column")
    written = sf.write(mapped, tmp_path, state, columns="id")
    assert (written.rows, written.failed_rows) == (3, 1)


def test_a_row_with_either_of_two_errors_is_quarantined_once(engine, tmp_path):
    first = sf.map_rows(
        lambda id: 1 // (id not in (1, 2)), engine.range(5, 2), schema="a long", on_error="column"
    )
    second = sf.map_rows(
        lambda id: 1 // (id not in (2, 3)),
        first,
        schema="b long",
        on_error="column",
        error_column="later",
    )
    written = sf.write(second, tmp_path / "out", quarantine=tmp_path / "bad")
    assert (written.rows, written.failed_rows) == (2, 3)
    assert (column(tmp_path / "out"), column(tmp_path / "bad")) == ([0, 4], [1, 2, 3])


def test_the_counts_with_a_generator_and_trim(engine, tmp_path):
    def repeat(id):
        if id == 2:
            raise KeyError(id)
        for _ in range(id):
            yield id

    many = sf.map_rows(repeat, engine.range(5, 2), schema="n long", trim=True, on_error="column")
    mapped = sf.map_rows(lambda n: n, many, schema="again long")
    written = sf.write(mapped, tmp_path / "out", quarantine=tmp_path / "bad")
    assert (written.rows, written.failed_rows, written.computed_rows) == (8, 1, 5)
    assert column(tmp_path / "out", "again") == [1, 3, 3, 3, 4, 4, 4, 4]


def test_nothing_is_published_if_every_row_failed(engine, tmp_path):
    write(state := tally(), ids(7), out := tmp_path / "out")
    before = everything(tmp_path)
    mapped = counted(state, engine.range(3, 2), bad=range(3), on_error="column")
    with pytest.raises(sf.SparkflowError, match=r"every row failed \(3 in all.*KeyError"):
        sf.write(mapped, out, state, mode="overwrite", quarantine=tmp_path / "bad")
    assert everything(tmp_path) == before
    assert_holds(out, [7], state)


@in_process
def test_every_row_failed_and_none_is_quarantined(make, tmp_path):
    mapped = counted(state := tally(), make({"id": [1, 2]}), bad=[1, 2], on_error="column")
    with pytest.raises(sf.SparkflowError, match="every row failed"):
        sf.write(mapped, tmp_path, state, columns="id", check=lambda written: True)
    assert not everything(tmp_path)


def test_a_call_that_yields_nothing_has_not_failed(engine, tmp_path):
    def search(id):
        if 1 // id > 5:
            yield id

    mapped = sf.map_rows(search, engine.range(4, 1), schema="n long", on_error="column")
    written = sf.write(mapped, tmp_path)
    assert (written.rows, written.failed_rows, written.computed_rows) == (1, 1, 4)


def test_every_row_failed_that_an_earlier_map_let_through(tmp_path):
    def odd(id):
        yield from [id] * (id % 2)

    some = sf.map_rows(odd, ids(1, 2, 3), schema="n long")
    mapped = sf.map_rows(lambda n: n // 0, some, schema="y long", on_error="column")
    with pytest.raises(sf.SparkflowError, match="every row failed"):
        sf.write(mapped, tmp_path)


def test_quarantined_rows_can_be_mapped_again(engine, tmp_path):
    mapped = counted(tally(), ids(1, 2, 3), bad=[2, 3], on_error="column")
    sf.write(mapped, tmp_path / "out", quarantine=(bad := tmp_path / "bad"))
    if hasattr(engine, "spark"):
        rows = sf.read_parquet(engine.spark, str(bad))
    else:
        rows = pq.read_table(bad).to_pandas() if engine.name == "pandas" else pq.read_table(bad)
    written = write(state := tally(), rows, tmp_path / "again")
    assert written.rows == 2
    assert_holds(tmp_path / "again", [2, 3], state)


def test_a_derived_frame_of_failed_rows_is_written_only_if_it_chose_them(spark, tmp_path):
    failed = counted(tally(), spark.range(0, 2, 1, 1), bad=[0, 1], on_error="column")
    with pytest.raises(sf.CheckError, match="every row failed"):
        sf.write(failed.select("id", "error").where("id >= 0"), tmp_path)
    assert sf.write(failed.where("error is not null"), tmp_path).failed_rows == 2


def test_a_path_with_no_commit_is_not_found(tmp_path):
    with pytest.raises(sf.CheckError):
        sf.write(pa.table({"id": [1]}), tmp_path, check=lambda written: False)
    with pytest.raises(FileNotFoundError, match="not a checkpoint or an output"):
        sf.load(tmp_path)


def test_failed_rows_can_be_chosen_and_tried_again(spark, tmp_path):
    failed = counted(tally(), spark.range(0, 3, 1, 1), bad=[1], on_error="column").where("id = 1")
    again = counted(state := tally(), failed, on_error="column", error_column="later")
    sf.write(again, tmp_path, state)
    assert_holds(tmp_path, [1], state)


def test_an_error_column_with_no_errors_keeps_its_type_in_a_derived_frame(tmp_path):
    mapped = counted(tally(), ids(1, 2).to_pandas(), on_error="column")
    sf.write(mapped[mapped["id"] > 1], tmp_path)
    assert pa.types.is_struct(pq.read_table(tmp_path).schema.field("error").type)


def test_an_error_column_that_was_replaced_in_place_holds_no_errors(tmp_path):
    mapped = counted(tally(), ids(1, 2).to_pandas(), bad=[2], on_error="column")
    mapped["error"] = ["no", "yes"]
    assert sf.write(mapped, tmp_path).failed_rows == 0
    assert column(tmp_path, "error") == ["no", "yes"]
