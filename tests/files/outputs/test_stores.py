"""An output on each kind of file system."""

import errno

import pytest

import sparkflow as sf
from sparkflow.files.stores.locating import locate
from tests.files.outputs.samples import cut_short, numbers, total, write
from tests.files.stores.s3 import SECRET, refusal


def test_the_life_of_an_output(store, monkeypatch):
    out, bad = store.uri("a/out"), store.uri("a/bad")
    write(out, [1, -1], "error", quarantine=bad)
    cut_short(monkeypatch, lambda: write(out, [2, 3, -2], "overwrite", quarantine=bad), moves=2)
    written = write(out, [5], quarantine=bad)
    assert (numbers(out), total(out), numbers(bad)) == ([2, 3, 5], 10, [-2])
    assert written.rows == len(written.files) == 3
    place = locate(out, "the path")
    assert (place / "_sparkflow/_runs").names() == []
    assert "k=1" not in place.names() or place.store.startswith("py::hdfs")


@pytest.mark.once
def test_a_role_that_has_only_its_folder_and_a_quarantine_on_another_store(bucket, bad):
    out, refused = bucket.uri("a/out"), bucket.allow_only("a/out/")
    with pytest.raises(sf.SparkflowError, match="refused"):
        write(out, [1, -1], quarantine=bad, check=lambda written: False)
    bucket.server.intercept, policy = None, bucket.server.intercept
    assert bucket.keys() == [] and not bad.exists()
    bucket.server.intercept = policy
    write(out, [1, -1], quarantine=bad)
    written = write(out, [2, -2], quarantine=bad)
    assert (numbers(out), numbers(bad), refused) == ([1, 2], [-2, -1], [])
    stored = b"".join(file.read_bytes() for file in bad.rglob("*.json"))
    assert SECRET not in f"{written.files} {stored}" and bucket.name.encode() in stored


def test_a_move_that_fails_is_finished_by_the_next_write(bucket):
    def no_copies(request, forward):
        return refusal(403, "AccessDenied") if "x-amz-copy-source" in request.headers else forward()

    out, bucket.server.intercept = bucket.uri("out"), no_copies
    with pytest.raises(sf.SparkflowError, match="stands.*the next sf.write there") as raised:
        write(out, [1], batch_id=7)
    assert SECRET not in f"{raised.value} {raised.value.__cause__}"
    bucket.server.intercept = None
    assert write(out, [1], batch_id=7).skipped and numbers(out) == [1]


def test_a_store_that_cannot_commit_raises_before_any_work(out, monkeypatch):
    def no_links(source, target):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr("os.link", no_links)
    with pytest.raises(sf.SparkflowError, match="no hard links"):
        write(out, [1], check=lambda written: pytest.fail("the job ran"))
    assert not out.exists()
