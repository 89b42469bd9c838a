"""The stored format: a sample that every release has to open, and manifests that are damaged."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparkflow as sf
from sparkflow.files.batch_ids import NO_QUERY
from sparkflow.files.outputs.finding import find
from sparkflow.files.stores.locating import locate
from tests.files.outputs import golden_job
from tests.files.outputs.samples import (
    cut_short,
    last_manifest,
    numbers,
    put_rows,
    reseal,
    tree,
    write,
)

GOLDEN = Path(__file__).parent / "golden"


def test_the_sample_loads_and_is_not_changed_by_that():
    before, state = tree(GOLDEN), sf.load(GOLDEN / "rows")
    assert state["letters"].value == 117
    assert state["counts"][["ant", "bee", "/word", "cat"]].tolist() == [2, 2, 1, 0]
    assert [state["lengths"].value[name] for name in ("count", "max")] == [5, 5]
    batches = find(locate(GOLDEN / "rows", "the path")).contents.batches
    assert [batches.has(NO_QUERY, id) for id in (7, "second", 8)] == [True, True, False]
    assert tree(GOLDEN) == before


def test_an_append_goes_on_from_the_sample(tmp_path):
    folder = shutil.copytree(GOLDEN, tmp_path / "copy")
    written = golden_job.append(folder, ["ant", "", "cat"], 8)
    assert (written.rows, written.failed_rows, written.state["letters"]) == (7, 3, 123)
    assert sf.load(folder / "rows")["counts"][["ant", "cat"]].tolist() == [3, 1]
    rows = pq.read_table(folder / "rows").to_pydict()
    assert sorted(rows["word"]) == ["/word", "ant", "ant", "ant", "bee", "bee", "cat"]
    assert rows["initial"] == [word[0] for word in rows["word"]]
    assert pq.read_table(folder / "bad")["word"].to_pylist() == [""] * 3


def test_a_manifest_that_another_program_has_saved_raises(out):
    write(out, [1])
    write(out, [2])
    place = last_manifest(out)
    data = place.read_bytes()
    for changed in (
        b"",
        data[:-20],
        data.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + data,
        data.decode().encode("utf-16"),
        json.dumps(json.loads(data)).encode(),
        data.replace(b'"rows": 1', b'"rows": 2'),
    ):
        place.write_bytes(changed)
        for action in (lambda: sf.load(out), lambda: write(out, [3], "overwrite")):
            with pytest.raises(sf.SparkflowError, match="000000000002.json is damaged"):
                action()
    assert numbers(out) == [1, 2]


def test_a_newer_format_says_to_upgrade(out):
    write(out, [1])
    reseal(out, lambda body: body.update(version=3))
    with pytest.raises(sf.SparkflowError, match="upgrade sparkflow"):
        write(out, [2], "overwrite")


@pytest.mark.parametrize(
    "path",
    ["../a.parquet", "k=1/../../a.parquet", "{top}/a.parquet", "_sparkflow/a.parquet", "\ud800.pq"],
    ids=["above", "through a folder", "absolute", "hidden", "no text"],
)
def test_no_name_in_a_manifest_leads_out(tmp_path, out, monkeypatch, path):
    put_rows(tmp_path / "a.parquet", [9])
    size, path = (tmp_path / "a.parquet").stat().st_size, path.format(top=tmp_path)
    cut_short(monkeypatch, lambda: write(out, [1, 2]))
    good = last_manifest(out).read_bytes()
    for edit in (
        lambda body: body["removed"].update({path: size}),
        lambda body: body["contents"]["data"].update(paths=["k=1/a.parquet", path]),
        lambda body: body.update(run=path),
    ):
        last_manifest(out).write_bytes(good)
        reseal(out, edit)
        before = tree(tmp_path)
        with pytest.raises(sf.SparkflowError, match="is damaged"):
            write(out, [3], "overwrite")
        assert tree(tmp_path) == before


def test_a_commit_is_not_finished_through_a_link(tmp_path, out, monkeypatch):
    cut_short(monkeypatch, lambda: write(out, [1]), moves=0)
    (out / "k=1").rename(tmp_path / "elsewhere")
    (out / "k=1").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(sf.SparkflowError, match="is a link"):
        write(out, [2])
    assert tree(tmp_path / "elsewhere") == {}


def places(part, path=()):
    """The way to each value in some JSON, except inside a resource's own fields."""
    items = part.items() if isinstance(part, dict) else enumerate(part[:1])
    for key, value in items:
        yield (*path, key)
        if isinstance(value, dict | list) and path[-1:] not in [("state",), ("starts",)]:
            yield from places(value, (*path, key))


def test_a_field_of_the_wrong_kind_gives_a_clear_error(tmp_path):
    write(tmp_path / "start/out", [1, -1], quarantine=tmp_path / "start/bad", batch_id=1)
    body, raised = json.loads(last_manifest(tmp_path / "start/out").read_bytes()), 0
    for count, (*way, key) in enumerate(list(places(body))[1:]):
        top = shutil.copytree(tmp_path / "start", tmp_path / str(count))

        def edit(part, way=way, key=key):
            for step in way:
                part = part[step]
            part[key] = [1.5]

        reseal(top / "out", edit)
        try:
            written = write(top / "out", [2], quarantine=top / "bad")
        except sf.SparkflowError:
            raised += 1
        else:
            assert (written.rows, written.state["total"]) == (2, 3)
    assert raised > 40
