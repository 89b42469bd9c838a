"""Saved transforms. The file under golden/ is never written again."""

import errno
import json
import os
import pickle
import subprocess
import venv
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.files.manifest import seal
from tests.features.test_steps import DDL, ODD, STEPS, TRAIN
from tests.files.stores.test_create import failing
from tests.support.clusters import ROOT

GOLDEN = Path(__file__).parent / "golden" / "format1"
RECORD = {"city": "Łódź", "code": 2**62 + 1, "tags": ["a", "?"], "x": None, ODD: 1, "cents": 0.3}
RECORD |= {"v": [9, 1], "xs": [7, None]}
OUTPUTS = {
    "city_id": 1 + zlib.crc32("Łódź".encode()) % 5,
    "code_id": 1,
    "rare": -1,
    "tags": [1, 2],
    "x": None,
    "x filled": pytest.approx(-(7**-0.5)),
    "x.bucket": None,
    f"{ODD}!": 0,
    "cents_bucket": 1,
    "rate": 0.25,
    "by_code": 0.1,
    "v_scaled": pytest.approx([7**0.5, 0]),
    "v_filled": pytest.approx([7**0.5, 0]),
    "xs_scaled": [2, None],
    "xs_filled": [2, 0],
}
SERVE = """
import importlib.util, json, sys
import sparkflow as sf
assert not any(map(importlib.util.find_spec, ["pyspark", "py4j", "pandas"]))
print(json.dumps(sf.features.load(sys.argv[1]).transform(json.load(sys.stdin))))
"""


def test_a_saved_transform_serves_where_there_is_only_numpy_and_pyarrow(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    installed = [Path(module.__file__).parent for module in (np, pa)]
    libraries = [path for folder in installed for path in folder.parent.glob(f"{folder.name}.libs")]
    for folder in *installed, *libraries, ROOT / "sparkflow":
        (packages / folder.name).symlink_to(folder)
    served = subprocess.check_output(
        [tmp_path / "bin/python", "-I", "-c", SERVE, GOLDEN], input=json.dumps(RECORD), text=True
    )
    assert json.loads(served) == RECORD | OUTPUTS


def test_saving_and_loading(local, tmp_path):
    frame = local.frame(DDL, TRAIN)
    with sf.Session():
        fitted = sf.features.fit(STEPS, frame)
    (tmp_path / "features.json.draft").touch()
    fitted.save(tmp_path)
    fitted.save(f"file://{tmp_path}/a/b")
    with pytest.raises(OSError, match="already holds a transform"):
        fitted.save(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["a", "features.json"]
    loaded = map(sf.features.load, [tmp_path, tmp_path / "a/b"])
    for other in *loaded, pickle.loads(pickle.dumps(fitted)):
        assert other.transform(RECORD) == fitted.transform(RECORD) == RECORD | OUTPUTS
        assert other.transform(frame) == fitted.transform(frame)
    with pytest.raises(OSError, match="not a saved transform"):
        sf.features.load(tmp_path / "a")


def test_overwriting_replaces_all_or_nothing(tmp_path, monkeypatch):
    old, new = (sf.features.fit({"id": sf.features.Index("k")}, pa.table({"k": [k]})) for k in "ab")
    old.save(tmp_path, overwrite=True)
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", failing(errno.ENOSPC))
        with pytest.raises(OSError, match="No space"):
            new.save(tmp_path, overwrite=True)
    assert sf.features.load(tmp_path)["id"].tokens == ["a"]
    new.save(tmp_path, overwrite=True)
    assert (sf.features.load(tmp_path)["id"].tokens, os.listdir(tmp_path)) == (
        ["b"],
        ["features.json"],
    )


def test_a_damaged_file_is_refused(tmp_path):
    whole = (GOLDEN / "features.json").read_bytes()
    damaged = [b"", b"[]", b"\xff", whole[:-20], whole.replace(b"Oslo", b"Olso")]
    body = {name: part for name, part in json.loads(whole).items() if name != "crc32"}
    for step in body["steps"]:  # with a checksum that matches
        for name in step.keys() - {"output"}:
            changes = {"other": 1}, [[]]
            damaged += [seal(body | {"steps": [step | {name: change}]}) for change in changes]
    for data in damaged:
        (tmp_path / "features.json").write_bytes(data)
        with pytest.raises(sf.SparkflowError, match=r"features\.json is damaged"):
            sf.features.load(tmp_path)
    (tmp_path / "features.json").write_bytes(seal(body | {"version": 3}))
    with pytest.raises(sf.SparkflowError, match="upgrade sparkflow"):
        sf.features.load(tmp_path)
