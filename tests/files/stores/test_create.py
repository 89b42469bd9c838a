"""`Location.create`, on every kind of store."""

import errno
import fcntl
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug import Response

import sparkflow as sf
from sparkflow.files.stores.locating import locate
from tests.files.stores.conftest import needing_extras
from tests.files.stores.s3 import refusal

BUCKETS = ["bucket", *needing_extras("gcs_in_process", "azure")]
in_buckets = pytest.mark.parametrize("store", BUCKETS, indirect=True)
on_disk = pytest.mark.parametrize("store", ["disk"], indirect=True)
on_hdfs = pytest.mark.parametrize("store", ["hdfs"], indirect=True)
on_s3 = pytest.mark.parametrize("store", ["bucket"], indirect=True)


@pytest.fixture
def folder(store):
    place = locate(store.uri("a"), "the folder")
    place.make_folder()
    return place


def contents(folder):
    return {name: (folder / name).read().to_pybytes() for name in folder.names()}


def puts_x(request):
    named = request.path.endswith("/a/x") or b'"a/x"' in request.get_data()
    return named and request.method in ("PUT", "POST")


def failing(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_only_the_first_call_makes_the_file(folder):
    assert [(folder / "x").create(data) for data in (b"1", b"2", b"1")] == [True, False, False]
    assert contents(folder) == {"x": b"1"}


def test_replacing_gives_the_new_contents_or_raises(folder):
    (folder / "x").replace(b"1")
    if is_refused := folder.given.startswith("hdfs:"):
        with pytest.raises(sf.SparkflowError, match="cannot replace"):
            (folder / "x").replace(b"2")
    else:
        (folder / "x").replace(b"2")
    assert contents(folder) == {"x": b"1" if is_refused else b"2"}


def test_each_name_has_one_winner(folder):
    def race(writer):
        return [(folder / f"{name}").create(b"%d" % writer) for name in range(10)]

    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(race, range(4)))
    winners = [(f"{name}", b"%d" % n) for name in range(10) for n in range(4) if won[n][name]]
    assert winners == sorted(contents(folder).items())


@in_buckets
def test_one_request_makes_the_whole_object(store, folder):
    reader, seen = locate(store.uri("a/x"), "the file"), []

    def watch(request, forward):
        response = forward()
        if request.method in ("PUT", "POST"):
            seen.append(reader.size())
        return response

    store.server.intercept = watch
    assert (folder / "x").create(b"whole")
    assert set(seen) == {None, 5}


@in_buckets
@pytest.mark.parametrize("rival", [False, True])
def test_a_put_whose_answer_is_lost(store, folder, rival):
    attempts = itertools.count()

    def lose(request, forward):
        response = forward()
        return Response(status=503) if puts_x(request) and not next(attempts) else response

    if rival:
        (folder / "x").create(b"the same bytes")
    store.server.intercept = lose
    assert (folder / "x").create(b"the same bytes") is not rival
    assert next(attempts) == 2


@on_s3
def test_a_put_whose_every_answer_is_an_error(store, folder):
    def lose(request, forward):
        response = forward()
        return refusal(400, "Garbled") if puts_x(request) else response

    store.server.intercept = lose
    assert (folder / "x").create(b"1")
    with pytest.raises(sf.SparkflowError, match="cannot write .*/a/x.*Garbled"):
        (folder / "x").create(b"1")


@on_s3
@pytest.mark.parametrize("repeated", [False, True])
def test_a_taken_name_that_is_gone_when_asked_about(store, folder, repeated):
    answers = [refusal(412, "PreconditionFailed"), *[refusal(409, "Conflict")] * repeated]
    store.server.intercept = lambda request, forward: (
        answers.pop if puts_x(request) else forward
    )()
    if repeated:
        with pytest.raises(sf.SparkflowError, match="cannot tell who wrote"):
            (folder / "x").create(b"1")
    else:
        assert not (folder / "x").create(b"1")


@on_s3
def test_it_waits_for_a_rival_put_that_then_fails(store, folder):
    conflicts = [refusal(409, "ConditionalRequestConflict") for _ in range(3)]
    store.server.intercept = lambda request, forward: (
        conflicts.pop() if puts_x(request) and conflicts else forward()
    )
    assert (folder / "x").create(b"1") and not conflicts


@on_s3
@pytest.mark.parametrize("habit", ["ignores", "refuses"])
def test_a_server_without_the_condition(store, folder, habit):
    def careless(request, forward):
        conditional = request.environ.pop("HTTP_IF_NONE_MATCH", None)
        return refusal(501, "NotImplemented") if conditional and habit == "refuses" else forward()

    store.put("a/x", b"first")
    store.server.intercept = careless
    for call in (lambda: (folder / "x").create(b"2"), lambda: sf.Checkpoint().save(folder.text)):
        with pytest.raises(sf.SparkflowError, match=f"server {habit} the .* upgrade the server"):
            call()
    assert store.files() == ["a/x"] and contents(folder) == {"x": b"first"}


@in_buckets
def test_a_missing_library(store, folder, monkeypatch):
    for module in ("botocore.session", "google.cloud.storage", "azure.storage.blob"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sf.SparkflowError, match="pip install (botocore|google-cloud-s|azure-s)"):
        (folder / "x").create(b"1")
    assert folder.names() == []


def test_a_file_system_with_no_safe_way():
    with pytest.raises(sf.SparkflowError, match="only if it is absent; use a local path"):
        locate("mock:///x", "the file").create(b"1")


@on_disk
def test_a_mount_without_locks(folder, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    assert [(folder / "x").create(b"1") for _ in range(2)] == [True, False]


@on_disk
def test_nfs_repeats_a_link_whose_answer_was_lost(folder, monkeypatch):
    link = os.link
    monkeypatch.setattr(os, "link", lambda *names: (link(*names), link(*names)))
    assert [(folder / "x").create(b"1") for _ in range(2)] == [True, False]


@on_disk
@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_a_mount_without_hard_links_takes_only_checkpoints(folder, monkeypatch, number):
    monkeypatch.setattr(os, "link", failing(number))
    with pytest.raises(sf.SparkflowError, match="no hard links.* use a local disk"):
        (folder / "x").create(b"1")
    assert folder.names() == []
    assert sf.load(sf.Checkpoint(v=sf.Variable(7)).save(folder.text))["v"].value == 7


@on_hdfs
def test_a_rename_whose_answer_is_lost(store, folder, monkeypatch):
    move = store.move
    monkeypatch.setattr(store, "move", lambda *names: (move(*names), failing(errno.EIO)()))
    assert [(folder / "x").create(data) for data in (b"1", b"2")] == [True, False]
    assert contents(folder) == {"x": b"1"}
