"""The folder of a sharded table: kills, other writers, damage, vacuum and the stored format."""

import datetime
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.arrays.keys import xxhash
from sparkflow.resources.sharded import commit, placement
from tests import LONG
from tests.resources.sharded import samples
from tests.resources.sharded.conftest import NOW, counting, files
from tests.resources.sharded.victim import KEYS
from tests.support.clusters import ROOT

GOLDEN = Path(__file__).parent / "golden"
KILLS = 50 if LONG else 8


def drivers(path, mode, count):
    command = [sys.executable, "-m", "tests.resources.sharded.victim", str(path), mode, str(count)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.once
def test_a_killed_driver_leaves_the_old_version_or_the_new(path, counts):
    steps = []
    with drivers(path, "kill", KILLS) as killer:
        while killer.stdout.readline():
            table = sf.ShardedTable.open(path)
            assert table[np.arange(KEYS)].tolist() == [table.version - 1] * KEYS
            assert len(table) == KEYS * (table.version > 1)
            steps.append(table.version)
            killer.stdin.write(b"\n")
            killer.stdin.flush()
    assert killer.returncode == 0 and len(steps) == KILLS and steps[0] == 1 < steps[-1]
    counts.accumulate(0, 1)
    counts.vacuum(grace=NOW)
    assert files(path, "staging") == [] and len(files(path, "versions")) == 1


@pytest.mark.once
def test_writers_that_race_lose_nothing(path, counts):
    with drivers(path, "race", 3) as racing:
        while racing.poll() is None:
            counts.vacuum()
            time.sleep(0.02)
    assert racing.returncode == 0
    assert (counts.version, counts[np.arange(KEYS)].tolist()) == (10, [9] * KEYS)


def test_a_writer_does_not_take_a_number_that_vacuum_has_freed(path, counts, monkeypatch):
    other, shards = sf.ShardedTable.open(path), commit.Writer.shards

    def overtaken(*arguments):
        monkeypatch.undo()
        made = shards(*arguments)
        other.accumulate(1, 10)
        other.accumulate(1, 10)
        other.vacuum(grace=NOW)
        return made

    monkeypatch.setattr(commit.Writer, "shards", overtaken)
    counts.accumulate(1, 1)
    assert (other.version, other[1]) == (4, 21)


def test_vacuum_leaves_the_files_of_a_commit_that_is_under_way(path, counts, monkeypatch):
    other, shards = sf.ShardedTable.open(path), commit.Writer.shards
    monkeypatch.setattr(
        commit.Writer, "shards", lambda *a: (shards(*a), other.vacuum(grace=NOW))[0]
    )
    counts.insert(1, 1)
    assert (other.version, other[1]) == (2, 1)


HARMS = {
    "missing": os.unlink,
    "cut short": lambda file: os.truncate(file, file.stat().st_size - 9),
    "altered": lambda file: file.write_bytes(file.read_bytes().replace(b"\x07\0\0", b"\x08\0\0")),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_damaged_shard_raises_with_its_name(path, counts, harm):
    counts.insert(np.arange(9), 7)
    harm(shard := path / "data" / files(path)[0])
    table = sf.ShardedTable.open(path)
    for use in (table.lookup, table.contains, lambda keys: table.accumulate(keys, 1)):
        with pytest.raises(ValueError, match=shard.name):
            use(np.arange(9))
    assert table.version == 2


def test_a_damaged_newer_or_replaced_manifest_raises(path, counts):
    manifest = path / "versions" / files(path, "versions")[0]
    text = manifest.read_text()
    for old, new, words in [
        ('"keys": 0', '"keys": 1', "altered"),
        ('"version": 2', '"version": 3', "newer"),
    ]:
        manifest.write_text(text.replace(old, new))
        with pytest.raises(ValueError, match=f"{manifest.name}.*{words}"):
            sf.ShardedTable.open(path)
    shutil.rmtree(path)
    sf.ShardedTable(path, int, int, 0, merge="sum")
    with pytest.raises(OSError, match="replaced by another table"):
        counts.insert(1, 1)


def test_vacuum_deletes_only_what_is_its_own_and_not_needed(path, counts):
    foreign = [path / folder / "0123456789abcdef-notes.arrow" for folder in ("", "data", "staging")]
    for file in foreign:
        file.touch()
    counts.insert(1, 1)
    waiting, stale = counting(counts, [1]), pickle.loads(pickle.dumps(counts))
    for value in (2, 3, 4):
        counts.insert(1, value)
    counts.vacuum(keep=2, grace=NOW)
    assert [int(name[:-5]) for name in files(path, "versions")] == [2, 4, 5]
    assert sf.reduce(counts, waiting)[1] == 5
    orphan = path / "data" / (latest_manifest(path)["table"] + "-" + "0" * 32 + ".arrow")
    orphan.touch()
    for manifest in (path / "versions").iterdir():
        os.utime(manifest, (0, 0))
    counts.vacuum()
    assert len(files(path, "versions")) == 1 and len(files(path)) == 3 and orphan.exists()
    os.utime(orphan, (0, 0))
    counts.vacuum()
    assert not orphan.exists() and all(file.exists() for file in foreign) and counts[1] == 5
    with pytest.raises(OSError, match="version 2 of .* was vacuumed"):
        stale[1]
    for options in ({"keep": 0}, {"grace": 3}, {"grace": -datetime.timedelta(1)}):
        with pytest.raises(sf.SparkflowError, match=next(iter(options))):
            counts.vacuum(**options)


def latest_manifest(path):
    return json.loads((path / "versions" / files(path, "versions")[-1]).read_bytes())


def test_a_checkpoint_holds_a_copy(path, counts, tmp_path):
    step = sf.Variable(3)
    sf.reduce(counts, counting(counts, np.arange(50)), batch_id=8)
    counts.remove(0)
    saved = sf.Checkpoint(counts=counts, step=step).save(tmp_path / "saved")
    shutil.rmtree(path)
    table = sf.ShardedTable(tmp_path / "new", int, int, 0, merge="sum", shards=2)
    table.insert(99, 1)
    step.assign(0)
    sf.Checkpoint(counts=table, step=step).restore(saved)
    sf.reduce(table, counting(table, np.arange(50)), batch_id=8)
    assert (table.version, len(table), int(step.value)) == (3, 49, 3)
    assert table[[0, 1, 49, 99]].tolist() == [0, 1, 1, 0]
    with pytest.raises(ValueError, match=r"sf.Checkpoint\(counts=table\).restore"):
        sf.load(saved)
    step.assign(0)
    HARMS["altered"](max(Path(saved).glob("*.arrow"), key=lambda file: file.stat().st_size))
    with pytest.raises(ValueError, match="altered"):
        sf.Checkpoint(counts=table, step=step).restore(saved)
    assert (table.version, int(step.value)) == (3, 0)
    both = sf.Checkpoint(a=table, b=sf.ShardedTable(path, int, int, 0))
    with pytest.raises(ValueError, match="only one sharded table"):
        both.restore(both.save(tmp_path / "both"))


@pytest.mark.parametrize("golden", [GOLDEN, GOLDEN / "format-2"], ids=["format 1", "format 2"])
@pytest.mark.parametrize("name", samples.TABLES)
def test_the_golden_tables_open_and_take_writes(golden, name, tmp_path):
    old = sf.ShardedTable.open(shutil.copytree(golden / name, tmp_path / "old"))
    make, keys, write = samples.TABLES[name]
    new = make(tmp_path / "new")
    restored = make(tmp_path / "restored")
    restored.reset()
    sf.Checkpoint(**{name: restored}).restore(GOLDEN / "checkpoint-1", partial=True)
    expected = json.loads((GOLDEN / "values.json").read_text())[name]
    for table in (old, new, restored):
        assert table.lookup(keys).tolist() == expected[0]
        write(table)
        assert table.lookup(keys).tolist() == expected[1]


@pytest.mark.parametrize("path", [GOLDEN / "words", GOLDEN / "format-2" / "words"])
def test_pyarrow_alone_reads_the_golden_table(path):
    found = {}
    shards = latest_manifest(path)["shards"]

    def read(file):
        data = (path / "data" / file["name"]).read_bytes()
        assert f"{zlib.crc32(data):08x}" == file["crc32"]
        return pa.ipc.open_file(data).read_all().to_pydict()

    assert any(layer["removed"] for shard in shards for layer in shard["layers"])
    for number, shard in enumerate(shards):
        for layer in shard["layers"]:
            rows = read(layer["rows"])
            found |= zip(rows["key_0"], rows["value_0"], strict=True)
            for key in read(layer["removed"])["key_0"] if layer["removed"] else ():
                del found[key]
            assert {placement.shard_of_one(k.encode(), len(shards)) for k in rows["key_0"]} <= {
                number
            }
    assert found == {word: n for n, word in enumerate(samples.WORDS) if n > 1} | {
        samples.WORDS[5]: -5
    }


def test_the_hash_is_xxh64():
    published = {b"": 0xEF46DB3751D8E999, b"a": 0xD24EC4F1A98C6E5B, b"abc": 0x44BC2CF5AD770999}
    published[b"Nobody inspects the spammish repetition"] = 0xFBCEA83C8A378BF1
    column = pa.array(list(published), pa.large_binary())
    assert xxhash.of_columns([column], seed=0).tolist() == list(published.values())
    texts, numbers = [bytes(range(7, 7 + n)) for n in range(70)], [0, -1, 2**63 - 1, -(2**63)]
    for keys, column in [(texts, pa.array(texts, pa.large_binary())), (numbers, np.array(numbers))]:
        assert xxhash.of_columns([column]).tolist() == list(map(xxhash.of_one, keys))
