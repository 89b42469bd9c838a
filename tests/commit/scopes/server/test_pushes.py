"""What tasks push and pull, over real connections."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.commit.scopes.server.messages import Stream, from_error, to_error
from sparkflow.commit.scopes.server.task import PrivateCopy
from sparkflow.resources.handle import driver_copy_of
from sparkflow.state.copies.outputs import after_writes
from sparkflow.tasks.functions.masking import masked
from tests import LONG
from tests.commit.scopes.server.servers import finish
from tests.support.clusters import ROOT

PUSHER = """
import pickle, sys
from sparkflow.commit.scopes.server.task import RemoteCopy
from sparkflow.state.variable.value import VariableValue
spec, address, count = pickle.load(sys.stdin.buffer)
copy = RemoteCopy(spec, address)
print(flush=True)
sys.stdin.read()
for _ in range(count):
    copy.write(VariableValue.assign_add, 1)
copy.finish(count)
copy.close()
"""


@pytest.fixture
def sent(monkeypatch):
    """The size of every message, in either direction."""
    sizes, send = [], Stream.send

    def counting(stream, message):
        sizes.append(len(message.head) + sum(map(len, message.large)))
        send(stream, message)

    monkeypatch.setattr(Stream, "send", counting)
    return sizes


def test_eight_processes_push_at_once(servers):
    pushes = 10_000 if LONG else 300
    total = sf.Variable(0, scope="global")
    job = pickle.dumps((driver_copy_of(total).spec, servers.start(total).address, pushes))
    command, pipe, clients = [sys.executable, "-c", PUSHER], subprocess.PIPE, []
    for _ in range(8):
        client = servers.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT))
        servers.callback(client.kill)
        client.stdin.write(job)
        client.stdin.flush()
        clients.append(client)
    assert [client.stdout.readline() for client in clients] == [b"\n"] * 8
    for client in clients:  # all start together
        client.stdin.close()
    assert [client.wait() for client in clients] == [0] * 8
    assert total.value == 8 * pushes
    assert driver_copy_of(total).version == 8 * pushes  # each was a write of its own


def test_threads_share_a_task_and_tasks_share_a_server(servers):
    total = sf.Variable(0, scope="global", staleness=2)
    server = servers.start(total)
    tasks = [servers.task(total, server) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda task: [task.assign_add(1) for _ in range(100)], tasks * 2))
    for task in tasks:
        finish(task)
    assert total.value == 600


@pytest.mark.parametrize("silently", [False, True])
def test_a_lost_acknowledgement_does_not_count_twice(servers, monkeypatch, silently):
    total = sf.Variable(0, scope="global")
    task = servers.remote(total, timeout=1.2 if silently else 60)
    send, test, acknowledged = Stream.send, threading.current_thread(), []

    def lossy(stream, message):
        if threading.current_thread() is not test:
            acknowledged.append(int(total.value))
            if len(acknowledged) == 50:
                if silently:
                    return
                raise ConnectionResetError
        send(stream, message)

    monkeypatch.setattr(Stream, "send", lossy)
    for _ in range(100):
        task.assign_add(1)
    assert total.value == 100
    assert acknowledged == [*range(1, 51), *range(50, 101)]


def test_staleness_is_how_many_writes_wait(servers):
    total = sf.Variable(0, scope="global", staleness=2)
    task, seen = servers.remote(total), []
    for _ in range(7):
        task.assign_add(1)
        seen.append(int(total.value))
    finish(task)
    assert (seen, total.value) == ([0, 0, 3, 3, 3, 6, 6], 7)
    with pytest.raises(sf.SparkflowError, match="has ended"):
        task.assign_add(1)


def test_a_stale_task_reads_its_own_writes_and_then_pulls(servers, sent):
    w = sf.Variable(0.0, scope="global", staleness=2, optimizer=sf.optim.Adagrad(1))
    w.apply_gradient(3)
    task = servers.remote(w)
    assert task.value == pytest.approx(-1)
    w.assign_add(100)
    task.apply_gradient(4)
    assert task.value == pytest.approx(-1 - 4 / 5)
    task.apply_gradient(12)
    assert task.value == task.value == pytest.approx(-1 - 4 / 5 - 12 / 13)
    assert len(sent) == 2  # the first pull
    task.apply_gradient(0)
    assert task.value == w.value == pytest.approx(99 - 4 / 5 - 12 / 13)
    w.assign(7)
    assert task.value == 7  # with no write waiting, a read is never stale


def test_waiting_writes_keep_their_values_when_the_caller_reuses_arrays(servers):
    table = sf.MutableHashTable(np.int64, np.int64, 0, scope="global", staleness=9)
    vector = sf.Variable([0, 0], scope="global", staleness=9)
    tasks, scratch = [servers.remote(table), servers.remote(vector)], np.array([1, 2])
    for _ in range(2):
        tasks[0].accumulate(scratch, scratch)
        tasks[1].assign_add(scratch)
        scratch += 1
    assert tasks[0].to_dict() == {1: 1, 2: 4, 3: 3}
    assert tasks[1].value.tolist() == [3, 5]


def test_only_the_rows_and_keys_that_are_touched_move(servers, sent):
    w = sf.Variable(np.zeros((50_000, 4)), scope="global", optimizer=sf.optim.Adam(0.5))
    table = sf.MutableHashTable(np.int64, float, np.zeros(4), scope="global")
    table.insert(np.arange(50_000), np.ones(4))
    rows, keys = servers.remote(w), servers.remote(table)
    rows.apply_gradient(np.ones((2, 4)), indices=[7, 49_999])
    rows.scatter_add([7], 2)
    keys.accumulate([7, 7], np.ones((2, 4)))
    np.testing.assert_allclose(rows.take([7, 8, 49_999])[:, 0], [1.5, 0, -0.5])
    assert keys.lookup([7, -1])[:, 0].tolist() == [3, 0]
    assert max(sent) < 512
    for _ in range(2):
        np.testing.assert_array_equal(rows.value, w.value)
    assert [size // 10**5 for size in sent[-4:]] == [0, 16, 0, 0]  # no moments, and only once


@pytest.mark.parametrize("staleness", [0, 3])
@pytest.mark.parametrize(
    ("key_dtype", "keys"),
    [
        (str, ["", "é", "a long key " * 4000]),
        (bytes, [b"a\x00", b"", b"\xff"]),
        (np.uint64, [0, 2**64 - 1, 5]),
        ((str, np.int32), [("a", 1), ("a", -2), ("", 1)]),
    ],
    ids=["str", "bytes", "uint64", "tuple"],
)
@pytest.mark.parametrize("values", [[1.5, np.inf, 0.0], ["x", "", "é"], [b"x", b"", b"\xff"]])
def test_a_global_table_acts_as_a_dict(servers, key_dtype, keys, values, staleness):
    table = sf.MutableHashTable(
        key_dtype, type(values[0]), None, scope="global", staleness=staleness
    )
    task = servers.remote(table)
    assert task.to_dict() == {}
    task.insert(keys, values)
    task.remove(keys[0])
    task.insert([], [])
    assert [task.lookup(key) for key in keys] == [None, *values[1:]]
    assert task.lookup([*keys, None]).tolist() == [None, *values[1:], None]
    assert task.contains(keys).tolist() == [False, True, True]
    expected = dict(zip(keys[1:], values[1:], strict=True))
    assert (len(task), task.freeze().to_dict(), table.to_dict()) == (2, expected, expected)


def test_rules_apply_on_the_server(servers):
    mean = servers.remote(sf.Variable(0.0, merge="mean", scope="global"))
    most = servers.remote(sf.MutableDenseHashTable(int, int, -1, [0, 0], merge=max, scope="global"))
    for values in ([1, 2, 3], [10], []):
        mean.accumulate(values)
        most.accumulate([[1, 2]] * len(values), values)
    assert (mean.value, most.to_dict(), most.num_buckets) == (4, {(1, 2): 10}, 8)


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1"])
def test_arrays_of_any_type_and_layout_arrive(servers, dtype, size):
    w = sf.Variable(np.zeros((2, size)), dtype=dtype, scope="global")
    task, change = servers.remote(w), (np.arange(2 * size) % 7).astype(dtype).reshape(size, 2).T
    task.assign(1)
    task.assign_add(change)
    np.testing.assert_array_equal(task.value, change + 1)
    assert task.value.dtype == w.dtype and not task.value.flags.writeable


@pytest.mark.parametrize("staleness", [0, 5])
@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda w: w.assign_add(0.5), TypeError),
        (lambda w: w.assign([1, 2, 3]), ValueError),
        (lambda w: w.assign(2**70), OverflowError),
        (lambda w: w.accumulate([[1]]), ValueError),
        (lambda w: w.scatter_add([2], 1), IndexError),
        (lambda w: w.apply_gradient(1), ValueError),
        (lambda w: w.reset(), ValueError),
    ],
)
def test_a_bad_write_raises_at_its_own_line(servers, staleness, write, error):
    w = sf.Variable([0, 0], scope="global", staleness=staleness)
    task = servers.remote(w)
    task.assign_add(1)
    with pytest.raises(error) as raised:
        write(task)
    finish(task)
    assert isinstance(raised.value, sf.SparkflowError) and w.value.tolist() == [1, 1]


def test_a_float32_overflow_changes_nothing():
    w = sf.Variable([1, 3e38], dtype=np.float32)
    with pytest.raises(OverflowError):
        w.assign_add(w.value)
    assert w.value[0] == 1


def test_a_refused_write_that_had_waited_fails_the_task_even_if_caught(servers):
    total = sf.Variable(100, dtype=np.int8, scope="global", staleness=1)
    task = servers.remote(total)
    task.assign_add(100)
    with pytest.raises(OverflowError, match="had waited"):
        task.assign_add(1)
    with pytest.raises(OverflowError):
        finish(task)
    assert total.value == 101


def test_a_task_that_is_cut_off_still_pushes(servers):
    total = sf.Variable(0, scope="global", staleness=100)
    task = servers.remote(total)
    task.assign_add(5)
    task._access.close()
    assert total.value == 5


@pytest.mark.parametrize(("size", "seen"), [(2, 1), (10_000, 0)])
def test_a_trial_pushes_nothing(servers, size, seen):
    w = sf.Variable(np.zeros(size), scope="global")
    table = sf.MutableHashTable(str, int, 0, scope="global")
    table.insert(list(map(str, range(size))), 0)
    rows, keys = (servers.remote(r, PrivateCopy, message_bytes=2**15) for r in (w, table))
    rows.scatter_add([1], 1)
    keys.accumulate("1", 1)
    assert (rows.take(1), keys.lookup("1")) == (seen, seen)
    finish(rows)
    finish(keys)
    assert (w.value.any(), table.lookup("1")) == (False, 0)


@pytest.mark.parametrize("rows", [1, 10_000])
def test_no_row_leaves_a_task_before_its_writes(servers, rows):
    total = sf.Variable(0, scope="global", staleness=2)
    task = servers.remote(total)

    def batches():
        for _ in range(4):
            task.assign_add(1)
            yield pa.record_batch({"x": range(rows)})

    seen = [int(total.value) for _ in after_writes(batches(), lambda: [task._access])]
    assert seen == ([3, 3, 3, 4] if rows == 1 else [1, 2, 3, 4])


def test_a_merge_functions_error_is_masked_in_sparks_logs():
    error = to_error(*from_error(KeyError("a secret cell")))
    assert "a secret cell" in str(error) and "secret" not in masked(error)
