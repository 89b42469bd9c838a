"""Every argument that counts something takes whole numbers, NumPy's too, and nothing else."""

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf

FRAME = pa.table({"x": [1, 2, 3], "v": [[1, 2]] * 3})


def nothing(x):
    pass


def counts():
    return sf.HashTable(["a", "b", "c"], [3, 2, 1], 0)


def text_file(folder):
    (folder / "words.csv").write_text("a,1,x\nb,2,y\nc,3,z\nd,4,w\n")
    return folder / "words.csv"


def reduce_batch(n):
    total = sf.Variable(0, merge="sum")
    sf.reduce(total, sf.map_rows(lambda x: total.accumulate(x), FRAME, schema=""), batch_id=n)


CALLS = {
    "block_size": lambda n, _: sf.map_blocks(nothing, FRAME, block_size=n),
    "map_blocks' retries": lambda n, _: sf.map_blocks(nothing, FRAME, retries=n),
    "map_rows' retries": lambda n, _: sf.map_rows(nothing, FRAME, retries=n),
    "concurrency": lambda n, _: sf.map_rows(nothing, FRAME, concurrency=n),
    "batch_id": lambda n, _: reduce_batch(n),
    "append_shape's shape": lambda n, _: sf.append_shape(FRAME, "v", [n]),
    "a variable's staleness": lambda n, _: sf.Variable(0, scope="global", staleness=n),
    "a table's staleness": lambda n, _: sf.MutableHashTable(
        int, int, 0, scope="global", staleness=n
    ),
    "a dense table's staleness": lambda n, _: sf.MutableDenseHashTable(
        int, int, 0, scope="global", staleness=n
    ),
    "initial_num_buckets": lambda n, _: sf.MutableDenseHashTable(
        int, int, 0, initial_num_buckets=n
    ),
    "shards": lambda n, path: sf.ShardedTable(path / "t", int, int, 0, shards=n),
    "from_df's shards": lambda n, path: sf.ShardedTable.from_df(
        path / "t", FRAME, "x", "x", 0, shards=n
    ),
    "keep": lambda n, path: sf.ShardedTable(path / "t", int, int, 0).vacuum(keep=n),
    "max_to_keep": lambda n, path: sf.CheckpointManager(sf.Checkpoint(t=counts()), path, n),
    "maxsize": lambda n, _: sf.cached(maxsize=n)(nothing),
    "num_oov_buckets": lambda n, _: sf.Vocabulary(["a"], num_oov_buckets=n),
    "from_counts' top_k": lambda n, _: sf.Vocabulary.from_counts(counts(), top_k=n),
    "a vocabulary's skip_lines": lambda n, path: sf.Vocabulary.from_file(
        text_file(path), column=0, skip_lines=n
    ),
    "a table's skip_lines": lambda n, path: sf.HashTable.from_file(
        text_file(path), 0, key=0, value=1, skip_lines=n
    ),
    "TopK's k": lambda n, _: sf.TopK(n),
    "capacity": lambda n, _: sf.TopK(1, n),
    "Moments' shape": lambda n, _: sf.Moments((n,)),
    "Moments' bare shape": lambda n, _: sf.Moments(n),
    "Normal's seed": lambda n, _: sf.initializers.Normal(1, seed=n),
    "Uniform's seed": lambda n, _: sf.initializers.Uniform(0, 1, seed=n),
    "Index's top_k": lambda n, _: sf.features.Index("x", top_k=n),
    "Index's min_count": lambda n, _: sf.features.Index("x", min_count=n),
    "Index's num_oov_buckets": lambda n, _: sf.features.Index("x", num_oov_buckets=n),
    "buckets": lambda n, _: sf.features.Bucketize("x", n),
}


@pytest.mark.parametrize("argument", CALLS)
def test_one_check_of_whole_numbers(argument, tmp_path_factory):
    call = CALLS[argument]
    for wrong in (True, np.True_, 1.5, 2.0, "2"):
        with pytest.raises(sf.SparkflowError, match="whole number") as caught:
            call(wrong, tmp_path_factory.mktemp("count"))
        assert isinstance(caught.value, TypeError) and isinstance(caught.value, ValueError)
    for right in (2, np.int64(2), np.uint8(2)):
        call(right, tmp_path_factory.mktemp("count"))
