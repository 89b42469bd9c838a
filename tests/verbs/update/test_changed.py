"""What an update does with work that was made in another way."""

import os

import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly
from tests.verbs.write import tally
from tests.verbs.write.drawn import configured


@pytest.fixture
def job(spark, tmp_path, trace):
    job = Nightly(spark, tmp_path, trace, "files")
    job.put("a", [1, 2])
    return job


def scaled(job, factor, *, start=0, offset=0, schema="y long", merge="sum", **options):
    """Gives the rows that were computed, the new column, and its total."""
    total, offsets = sf.Variable(start, merge=merge), sf.HashTable([0], [offset], 0)

    def scale(id):
        total.accumulate(y := id * factor + int(offsets[0]))
        return y

    mapped = sf.map_rows(scale, job.frame(), schema=schema)
    written = sf.write(mapped, job.output, {"total": total}, mode="update", **options)
    assert sf.load(job.output)["total"].value == total.value
    return written.computed_rows, tally.column(job.output, "y"), total.value


def test_raise_keep_and_redo(job):
    scaled(job, 10)
    job.put("b", [3])
    before = tally.everything(job.output)
    with pytest.raises(ValueError, match="factor of scale has changed.*'redo'.*'keep'"):
        scaled(job, 100)
    assert tally.everything(job.output) == before
    assert scaled(job, 100, changed="keep") == (1, [10, 20, 300], 330)
    assert scaled(job, 100) == (0, [10, 20, 300], 330)
    assert scaled(job, 100, changed="redo") == (2, [100, 200, 300], 600)
    assert scaled(job, 100, changed="redo") == (0, [100, 200, 300], 600)


def test_the_error_names_what_differs(job):
    scaled(job, 10, version="v1")
    for options, message in [
        ({"version": "v2"}, 'version was "v1", and is "v2"'),
        ({"version": None}, 'version was "v1", and is null'),
        ({"offset": 1}, "the contents of the HashTable in offsets have changed"),
        ({"start": 5}, "'total'.* has changed"),
        ({"schema": "y int", "changed": "keep"}, "schema was .*bigint.*'keep' cannot"),
        ({"merge": "max", "changed": "keep"}, "the state 'total' was .*sum.*max.*'keep' cannot"),
        ({"partition_by": "id", "changed": "keep"}, r"partition_by was \[\], and is \['id'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            scaled(job, 10, **{"version": "v1"} | options)
    assert scaled(job, 10, start=5, changed="keep") == (0, [10, 20], 35)
    assert scaled(job, 10, merge="max", changed="redo") == (2, [10, 20], 20)


def test_a_redo_that_is_refused_leaves_the_old_rows_and_keeps_its_work(job):
    scaled(job, 10)
    with pytest.raises(sf.CheckError):
        scaled(job, 100, changed="redo", check=lambda written: False)
    assert tally.column(job.output, "y") == [10, 20]
    assert scaled(job, 100, changed="redo") == (0, [100, 200], 300)


def test_folders_of_times_are_never_named_in_two_zones(spark, tmp_path):
    def update(rows, zone):
        with configured(spark, zone):
            times = spark.range(rows).selectExpr("id", "timestamp_seconds(0) at")
            mapped = sf.map_rows(lambda id: id, times, schema="same long")
            sf.write(mapped, tmp_path, mode="update", partition_by="at")

    update(1, "UTC")
    with pytest.raises(ValueError, match="time zone was UTC, and is Asia/Tokyo"):
        update(2, "Asia/Tokyo")
    assert sum(name.startswith("at=") for name in os.listdir(tmp_path)) == 1
