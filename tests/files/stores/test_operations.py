"""The other operations of a `Location` mean the same on every store."""

import pickle
import time

import pytest

import sparkflow as sf
from sparkflow.files.stores.locating import DRAFT, Kind, locate


def test_what_is_missing(store):
    place = locate(store.uri("a/b"), "the place")
    assert (place.names(), place.neighbours(), place.times(), place.size()) == ([], [], {}, None)
    place.delete()
    place.delete_if_empty()


def test_the_life_of_a_folder(store):
    folder = locate(store.uri("a/b"), "the folder")
    assert [folder.claim(), folder.claim()] == [True, False]
    with (folder / "x").writing() as file:
        file.write(b"12345")
    folder.delete_if_empty()
    assert (folder.names(), folder.neighbours(), folder.size()) == (["x"], ["b"], None)
    assert folder.times() == {"x": pytest.approx(time.time(), abs=300)}
    copy = pickle.loads(pickle.dumps(folder / "x"))
    assert (copy.size(), copy.read(1, 2).to_pybytes(), copy.names()) == (5, b"23", [])
    copy.delete()
    folder.delete_if_empty()
    assert folder.neighbours() == []


def staged(store):
    folder = locate(store.uri("a"), "the folder")
    (folder / "_in").make_folder()
    with (folder / "_in/x").writing() as file:
        file.write(b"12345")
    return folder, folder / "_in/x", folder / "k=a%2F b/j=é+/y"


def test_a_move_can_be_repeated(store):
    folder, source, target = staged(store)
    assert [source.move(target), source.move(target), source.move(folder / "z")] == [1, 1, 0]
    assert (source.size(), target.read().to_pybytes()) == (None, b"12345")
    for _ in range(2):
        (folder / "_in/mark").mark()
    (folder / "k=a%2F b/j=é+").drop_folder()
    assert folder.entries() == dict.fromkeys(["_in", "k=a%2F b"], Kind.FOLDER)
    files = {path: kind for path, kind in folder.walk("_in") if kind is not Kind.FOLDER}
    assert files == {"k=a%2F b/j=é+/y": 5}


@pytest.mark.once
def test_azure_keeps_the_source_until_a_copy_has_succeeded(azure):
    _, source, target = staged(azure)
    azure.copies = ["pending"]

    def fail_later(request, forward):
        response, name = forward(), target.path.removeprefix("c/")
        if response.headers.get("x-ms-copy-status") == "pending" and request.method == "HEAD":
            azure.objects[name][0]["x-ms-copy-status"] = "failed"
        return response

    azure.intercept = fail_later
    assert source.move(target)
    assert (source.size(), target.read().to_pybytes()) == (None, b"12345")


def test_a_stream_that_is_dropped_leaves_no_object(bucket):
    def interrupted():
        with locate(bucket.uri("x"), "the file").writing() as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert bucket.files() == []


@pytest.mark.parametrize("operation", ["names", "neighbours", "size", "times", "delete", "claim"])
def test_an_hdfs_outage_is_not_absence(hdfs, operation):
    hdfs.down = True
    with pytest.raises(sf.SparkflowError, match="cannot .*8020/a/b.*HDFS call failed"):
        getattr(locate(hdfs.uri("a/b"), "the place"), operation)()


def test_the_draft_of_a_killed_writer_on_hdfs_is_deleted_as_a_file_is(hdfs):
    folder, name = locate(hdfs.uri("a"), "the folder"), f"x.0123456789abcdef{DRAFT}"
    with (folder / name / "x").writing():
        pass
    assert list(folder.times()) == [name]
    (folder / name).delete()
    assert folder.names() == []


@pytest.mark.parametrize(("option", "seconds"), [("", 60), ("&retry_limit_seconds=5", 5)])
def test_gcs_does_not_retry_for_a_quarter_of_an_hour(gcs, option, seconds):
    place = locate(gcs.uri("a") + option, "the place")
    assert place.client.settings["retry_time_limit"].total_seconds() == seconds
    assert place.text == gcs.uri("a") + option
