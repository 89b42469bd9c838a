"""Tokens, garbage, limits, TLS, settings, and servers that are gone."""

import logging
import pickle
import signal
import subprocess
import sys
import time
import traceback

import numpy as np
import pyarrow as pa
import pytest
import trustme
from pyarrow import flight

import sparkflow as sf
from sparkflow.arrays.keys.keys import Keys
from sparkflow.commit.scopes.server import messages
from sparkflow.commit.scopes.server.client import Client
from sparkflow.commit.scopes.server.service import Server
from sparkflow.commit.scopes.server.settings import PREFIX, Settings, Token
from sparkflow.errors import ServerError
from sparkflow.resources.handle import driver_copy_of
from tests.commit.scopes.server.servers import finish, is_listening
from tests.support.clusters import ROOT, wait_until


@pytest.fixture
def total():
    return sf.Variable(10, scope="global")


def send_raw(address, head, headers):
    with flight.connect(str(address)) as connection:
        options = flight.FlightCallOptions(30, headers=headers)
        writer, reader = connection.do_exchange(flight.FlightDescriptor.for_command(b""), options)
        with writer:
            if isinstance(head, bytes):
                writer.write_metadata(head)
            else:
                writer.begin(head.schema)
                writer.write_with_metadata(head, framed("[]"))
            return reader.read_chunk()


def framed(text, arrays=b""):
    return len(text).to_bytes(8, "little") + text.encode() + bytes(-len(text) % 8) + arrays


def test_two_servers_on_one_host_keep_apart(servers, total):
    other = sf.Variable(20, scope="global")
    first, second = servers.start(total), servers.start(other)
    servers.task(total, first).assign_add(1)
    servers.task(other, second).assign_add(2)
    assert (total.value, other.value) == (11, 22)
    with pytest.raises(ServerError, match="refused this task's token"):
        servers.task(other, second, token=first.address.token).assign_add(1)
    with pytest.raises(ServerError, match=f"{first.address.port}.*{PREFIX}port"):
        servers.start(port=first.address.port)


@pytest.mark.parametrize("headers", [[], [Token().header()], [(b"authorization", b"")]])
def test_a_wrong_token_is_refused_before_anything_is_read(servers, total, monkeypatch, headers):
    server, reads = servers.start(total), []
    request = [driver_copy_of(total).spec.id, "client", 1, [["assign", 0]], None]
    head = messages.Message(request, 2**20, "").head
    with monkeypatch.context() as patch:
        patch.setattr(messages.Stream, "receive", reads.append)
        with pytest.raises(flight.FlightUnauthenticatedError):
            send_raw(server.address, head, headers)
    assert (reads, servers.task(total, server).value) == ([], 10)
    send_raw(server.address, head, [server.address.token.header()])
    assert total.value == 0


@pytest.mark.parametrize(
    "garbage",
    [
        b"\xff" * 100,
        pickle.dumps(["a", "b", 1, [], None]),
        framed("[1,2]"),
        framed("[" * 5000),
        framed('{"array":["|O",1]}', bytes(8)),
        framed('{"array":["<f8",2]}', bytes(8)),
        framed('{"array":["<f8",-1]}', bytes(8)),
        framed('{"array":["<f8",1000000000000]}'),
        framed('{"str":[{"array":["<i8",2]},{"array":["|u1",1]}]}', np.array([0, 99, 0]).tobytes()),
        pa.record_batch({"text": ["a"]}),
    ],
    ids=range(10),
)
def test_garbage_is_refused_and_the_server_goes_on(servers, total, garbage):
    server = servers.start(total)
    with pytest.raises(flight.FlightServerError, match="malformed"):
        send_raw(server.address, garbage, [server.address.token.header()])
    assert servers.task(total, server).value == 10


@pytest.mark.parametrize(
    "write",
    [
        ["reset"],
        ["__init__"],
        [],
        ["insert", [1], [[1]]],
        ["insert", Keys([np.array([2.5])], (1,)), [np.array([1])]],
        ["insert", Keys([np.array([1, 2])], (2,)), [np.array([1, 2, 3])]],
        ["insert", Keys([np.array([2])], (1,)), []],
        ["accumulate", Keys([np.array([1])], (1,)), np.array([0.5])],
    ],
)
def test_only_a_handles_own_requests_are_served(servers, write):
    table = sf.MutableHashTable(np.int64, np.int64, 0, scope="global")
    table.insert(1, 1)
    client = Client(servers.start(table).address, driver_copy_of(table).spec.id, "a table")
    servers.callback(client.close)
    assert client.exchange("client", 1, [write], None)[0][0] == "ServerError"
    assert client.exchange("client", 1, [], ["freeze"])[1][0] == "ServerError"
    assert table.to_dict() == {1: 1}


def test_messages_are_limited_at_both_ends(servers):
    w = sf.Variable(np.zeros(10_000), scope="global", staleness=1000)
    server = servers.start(w, message_bytes=2**14)
    task = servers.task(w, server)
    for use in (lambda: task.assign_add(np.ones(10_000)), lambda: task.value):
        with pytest.raises(ValueError, match=f"{PREFIX}maxMessageSize is 16,384"):
            use()
    with pytest.raises(ServerError, match="a message is over"):
        servers.task(w, server, message_bytes=2**17).assign_add(np.ones(10_000))
    assert not w.value.any()
    for row in range(500):  # together they are past the limit, so they do not all wait
        task.scatter_add([row], 1)
    finish(task)
    assert w.value.sum() == 500


def test_a_stopped_server_gives_a_bounded_wait_and_fails_the_task(servers, total, caplog):
    caplog.set_level(logging.DEBUG)
    server = servers.start(total)
    task = servers.task(total, server, timeout=0.4)
    task.assign_add(1)
    server.stop()  # while the task has a stream open
    assert not is_listening(server.address)
    started = time.monotonic()
    with pytest.raises(ServerError, match=f"{PREFIX}host.*{PREFIX}timeout") as raised:
        task.assign_add(1)
    assert 0.1 < time.monotonic() - started < 5
    assert f"127.0.0.1:{server.address.port}" in str(raised.value)
    with pytest.raises(ServerError):
        finish(task)
    assert total.value == 11

    trace = traceback.TracebackException.from_exception(raised.value, capture_locals=True)
    shown = [*trace.format(), caplog.text, str(server.address), repr(vars(server.address))]
    secret = server.address.token.header()[1].split()[1].decode()
    assert str(server.address) in caplog.text and secret not in "".join(shown)


def test_a_dropped_resource_is_not_served(servers, total):
    server = servers.start(total)
    server.drop(driver_copy_of(total).spec.id)
    with pytest.raises(sf.NotInitializedError, match="freed"):
        servers.task(total, server).assign_add(1)


def test_a_server_stops_when_it_is_no_longer_wanted():
    wanted = [True]
    server = Server(Settings(), lambda: bool(wanted))
    assert is_listening(server.address)
    wanted.clear()
    wait_until(lambda: not is_listening(server.address), "the server to stop", 10)


DRIVER = """
import sys, threading
import sparkflow as sf
assert "pyarrow.flight" not in sys.modules
from tests.commit.scopes.server.servers import Servers
servers, total = Servers(), sf.Variable(0, scope="global")
server = servers.start(total)
servers.task(total, server, timeout=1).assign_add(1)
try:
    print(total.value, flush=True)
    while True:  # an endless wait would miss a signal that comes just before it
        threading.Event().wait(0.05)
except KeyboardInterrupt:
    sys.exit(3)
"""


def test_ctrl_c_ends_a_driver_whose_server_is_in_use(servers):
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command, pipe = [sys.executable, "-c", restore + DRIVER], subprocess.PIPE
    driver = servers.enter_context(subprocess.Popen(command, stdout=pipe, stderr=pipe, cwd=ROOT))
    servers.callback(driver.kill)
    assert driver.stdout.readline() == b"1\n"
    driver.send_signal(signal.SIGINT)
    assert (driver.communicate(timeout=30)[1], driver.returncode) == (b"", 3)


def test_tls(servers, total, tmp_path):
    authority, both = trustme.CA(), str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
    authority.cert_pem.write_to_path(both, append=True)
    server = servers.start(total, certificate=both, key=both)
    assert b"PRIVATE" not in server.address.roots
    servers.task(total, server).assign_add(1)
    for roots in (None, trustme.CA().cert_pem.bytes()):
        with pytest.raises(ServerError, match="did not answer"):
            servers.task(total, server, roots=roots, timeout=0.1).assign_add(1)
    assert total.value == 11
    with pytest.raises(ValueError, match="absent.pem.*cannot be used"):
        servers.start(certificate=both, key=str(tmp_path / "absent.pem"))


def read_settings(**own):
    spark = {"spark.driver.host": "driver.example", "spark.driver.bindAddress": "0.0.0.0"}
    return Settings.read((spark | {PREFIX + name: text for name, text in own.items()}).get)


def test_settings_follow_the_drivers_unless_set():
    assert read_settings() == Settings("driver.example", "0.0.0.0", 0, 60, 2**28)
    own = read_settings(host="::1", port="7", timeout="2min", maxMessageSize="1GB")
    assert own == Settings("::1", "::1", 7, 120, 2**30)
    assert read_settings(host="a", bindAddress="b").bind_address == "b"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("port", "65536"),
        ("port", "-1"),
        ("timeout", "0s"),
        ("timeout", "soon"),
        ("maxMessageSize", "2g"),
        ("tls.key", "key.pem"),
    ],
)
def test_a_bad_setting_is_named(name, text):
    with pytest.raises(sf.SparkflowError, match=PREFIX + name):
        read_settings(**{name: text})
