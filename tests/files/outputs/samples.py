"""Small writes in process, and what they leave."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import sparkflow as sf
from sparkflow.files import manifest
from sparkflow.files.stores.locating import locate


def write(path, numbers, mode="append", *, state=True, **options):
    """A row for each number, in a folder for its remainder by 3. Negative ones fail."""
    total = sf.Variable(0, merge="sum")

    def add(x):
        if x < 0:
            raise ValueError("it is negative")
        if state:
            total.accumulate(x)
        return {"k": x % 3}

    rows = pa.table({"x": pa.array(numbers, pa.int64())})
    mapped = sf.map_rows(add, rows, schema="k long", on_error="column")
    options = {"partition_by": "k", "columns": ["x", "k"]} | options
    return sf.write(mapped, path, {"total": total} if state else None, mode=mode, **options)


def numbers(path):
    """Those in all the files that a reader's pattern would find, even in the hidden folder."""
    place = locate(path, "the path")
    found = [name for name, _ in place.walk("") if name.endswith(".parquet")]
    tables = (pq.read_table(pa.BufferReader((place / name).read())) for name in found)
    return sorted(number for table in tables for number in table["x"].to_pylist())


def total(path):
    return int(sf.load(path)["total"].value)


def tree(folder):
    """Each file with its bytes, and each folder."""
    found = Path(folder).rglob("*")
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in found}


def staged(*folders):
    return [each.name for folder in folders for each in Path(folder).glob("_sparkflow/_runs/*")]


def put(path, data=b"text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def put_rows(path, numbers, name="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({name: numbers}), path)


def last_manifest(folder):
    return max(Path(folder).glob("_sparkflow/_versions/*.json"))


def reseal(folder, edit):
    """Change the last manifest, and give it the right checksum."""
    body = json.loads(last_manifest(folder).read_bytes())
    del body["crc32"]
    edit(body)
    last_manifest(folder).write_bytes(manifest.seal(body))


class Killed(BaseException):
    """Stands for the end of the process."""


def cut_short(monkeypatch, action, moves=1):
    """Do a write that ends after its commit, when some of its files have been moved."""
    kind, left = type(locate("/a", "a path")), [moves]
    move = kind.move

    def limited(self, target):
        if left[0] <= 0:
            raise Killed
        left[0] -= 1
        return move(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "move", limited)
        try:
            action()
        except Killed:
            return
    raise AssertionError("the write had fewer files to move")
