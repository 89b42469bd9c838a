"""`partition_by` makes the folders that Spark's own writer does."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.arrays.columns.frames import quoted
from tests.support.engines import CONNECT
from tests.verbs.write import drawn
from tests.verbs.write.drawn import assert_same, configured, seeded, write_both

ZONES = ["America/Los_Angeles", "Australia/Lord_Howe", "JST", "GMT-3:30"]


def folders(path):
    """The ids in each folder."""
    found = {}
    for file in path.rglob("*.parquet"):
        ids = pq.ParquetFile(file).read()["id"].to_pylist()
        found.setdefault(str(file.parent.relative_to(path)), set()).update(ids)
    return {id: folder.split("/") for folder, ids in found.items() for id in ids}


def short(chance):
    """A float of few digits. Before Java 19, `toString` gave some of the others needless ones."""
    some = f"{chance.randint(-999, 999)}e{chance.randint(-9, 4)}"
    return f"'{chance.choice([some] * 5 + ['NaN', '-0.0', '0', '-Infinity', '1e7', '0.001'])}'"


def check_every_key(spark, chance, folder, thirds=(1, 2, 3)):
    columns = list((drawn.KEYS | {"float": short, "double": short}).items())
    chance.shuffle(columns)
    with configured(spark, chance.choice(ZONES)):
        df = drawn.frame(spark, chance, columns, rows=8)
        for start in thirds:  # all at once would make a path too long for macOS
            keys = df.columns[start::3]
            ours, theirs = write_both(
                df.select("id", *map(quoted, keys)), folder / str(start), keys
            )
            assert folders(ours) == folders(theirs)
            assert assert_same(spark, ours, theirs) == 8


@pytest.mark.classic
@seeded
def test_every_type_of_key(spark, tmp_path_factory, chance):
    check_every_key(spark, chance, tmp_path_factory.mktemp("keys"))


@CONNECT
def test_some_types_of_key_on_connect(connect, tmp_path):
    check_every_key(connect, random.Random(0), tmp_path, thirds=[1])


@pytest.mark.classic
def test_every_character_is_escaped_as_spark_does(spark, tmp_path):
    texts = [bytes(range(start, start + 32)).decode().strip("\0") for start in range(0, 128, 32)]
    texts += ["", None, ".", "..", "../../out", "/", "_sparkflow", "é\u0085😀"]
    df = spark.createDataFrame(list(enumerate(texts)), "id long, `a/../b=%` string").coalesce(1)
    ours, theirs = write_both(df, tmp_path, df.columns[1:])
    assert folders(ours) == folders(theirs)
    assert {path.name for path in tmp_path.iterdir()} == {"ours", "theirs"}
    assert assert_same(spark, ours, theirs) == len(texts)
    assert drawn.seen(sf.read_parquet(spark, ours)) == drawn.seen(spark.read.parquet(str(theirs)))


def test_a_value_whose_folder_spark_would_skip_is_read(spark, tmp_path):
    sf.write(pa.table({"id": [1], "p": ["a._COPYING_"]}), tmp_path, partition_by="p")
    assert list(map(tuple, spark.read.parquet(str(tmp_path)).collect())) == [(1, "a._COPYING_")]


def test_a_value_that_no_folder_can_have_leaves_the_old_output(engine, tmp_path):
    sf.write(pa.table({"id": [1], "p": ["a"]}), tmp_path, partition_by="p")
    df = engine.frame("id long, p string", [(2, "b"), (3, "x" * 300)])
    with pytest.raises(ValueError, match="partition column 'p'.*past 255 bytes"):
        sf.write(df, tmp_path, mode="overwrite", partition_by="p")
    assert folders(tmp_path) == {1: ["p=a"]}
