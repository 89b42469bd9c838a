"""Making and reading Delta tables without sparkflow."""

import base64
import json
import string
import struct
from pathlib import Path
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

import sparkflow as sf
from tests.files.stores.s3 import KEY, SECRET
from tests.verbs.write import tally

_B85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"


def opened(path, version=None):
    """The package's table, on a disk or behind a URI of the tests' S3 server."""
    base, _, query = str(path).partition("?")
    if not query:
        return deltalake.DeltaTable(base, version)
    options = {
        "aws_endpoint_url": f"http://{query.rpartition('=')[2]}",
        "aws_access_key_id": KEY,
        "aws_secret_access_key": SECRET,
        "aws_region": "us-east-1",
        "aws_allow_http": "true",
    }
    return deltalake.DeltaTable(f"s3://{base.partition('@')[2]}", version, options)


def queried(path, query="SELECT * FROM t", version=None):
    """What the package's own engine gives."""
    found = deltalake.QueryBuilder().register("t", opened(path, version)).execute(query)
    return pa.table(found.read_all())


def rows(path):
    """The engine keeps Python's lock while it reads, so a server in this process cannot answer."""
    if "?" not in str(path):
        return queried(path).to_pylist()
    system, root = fs.FileSystem.from_uri(path.replace(" ", "%20"))
    return [
        row | add.get("partition", {})
        for add in pa.table(opened(path).get_add_actions()).to_pylist()
        for row in pq.ParquetFile(f"{root}/{unquote(add['path'])}", filesystem=system)
        .read()
        .to_pylist()
    ]


def column(path):
    return sorted(row["id"] for row in rows(path))


def append(path, *numbers):
    """As another program would add rows to a table that `write` made."""
    new = tally.ids(*numbers)
    deltalake.write_deltalake(opened(path), new.append_column("twice", new["id"]), mode="append")


def vacuum(path):
    """The most eager one there is."""
    return opened(path).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def write(state, frame, path, **options):
    return tally.write(state, frame, path, format="delta", **options)


def assert_holds(path, numbers, *states):
    """The table has these ids, and its stored tally and some others are theirs."""
    assert column(path) == sorted(numbers)
    for state in (sf.load(path), *states):
        assert tally.values(state) == tally.expected(numbers)


def actions(path, kind):
    """Those of one kind in all the commits of a table on a disk."""
    commits = sorted(Path(path, "_delta_log").glob("*.json"))
    lines = (json.loads(line) for file in commits for line in file.read_text().splitlines())
    return [line[kind] for line in lines if kind in line]


def commit(path, *made):
    """Add a version by hand, with what the package cannot write."""
    log = Path(path, "_delta_log")
    number = max(int(file.stem) for file in log.glob("*.json")) + 1
    (log / f"{number:020}.json").write_text("\n".join(map(json.dumps, made)))


def protocol(readers=(), writers=()):
    features = {"readerFeatures": [*readers], "writerFeatures": [*readers, *writers]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def with_column(path, **parts):
    """The table's metadata, with other parts in its first column."""
    metadata = actions(path, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0] |= parts
    return {"metaData": metadata | {"schemaString": json.dumps(schema)}}


def delete_in_place(path, add, row):
    """Give a file a deletion vector with one row, as the Delta protocol lays it out."""
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, row)
    text = base64.b85encode(bitmap, pad=True).decode().translate(str.maketrans(_B85, _Z85))
    vector = {
        "storageType": "i",
        "pathOrInlineDv": text,
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    commit(path, protocol(["deletionVectors"]))
    removed = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(path, {"remove": removed}, {"add": add | {"deletionVector": vector}})
