"""`session.stats()["calls"]`."""

import collections
import contextlib
import http.client
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pyspark import TaskContext

import sparkflow as sf
from tests.verbs.calls.kinds import mapped, of_each_kind, spent
from tests.verbs.update.jobs import on_both_engines


class Handler(BaseHTTPRequestHandler):
    """Every fifth id is refused once, and one always."""

    def do_GET(self):
        id = int(self.path[1:])
        with self.server.lock:
            self.server.requests[id] += 1
            is_busy = id % 5 == 0 and self.server.requests[id] == 1
        time.sleep(0.002)
        self.send_response(404 if id == 7 else 503 if is_busy else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.lock = collections.Counter(), threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.contract
@on_both_engines
@pytest.mark.parametrize(
    ("kind", "failure", "action"),
    [("plain", "killed", "write"), ("async", "raises", "update"), ("threads", "raises", "collect")],
)
def test_it_equals_the_services_count_and_state_has_each_good_row_once(
    engine, session, service, trace, tmp_path, kind, failure, action
):
    port, total = service.server_address[1], sf.Variable(0, merge="sum")

    def ask(id):
        total.assign_add(id)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", f"/{id}")
            status = connection.getresponse().status
        if id == 22 and trace.first():
            if failure == "killed":
                os._exit(1)
            raise MemoryError
        if id == 22:
            trace.add(TaskContext.get().attemptNumber())
        if status != 200:
            raise (LookupError if status == 404 else ConnectionError)(status)
        return id

    options = {"retries": 2, "retry_on": ConnectionError, "on_error": "column"}
    result = mapped(kind, ask, engine.range(60, partitions=2), **options)
    if action == "collect":
        assert len(result.collect()) == 60
        state = sf.reduce(total, result)
    else:
        mode = "update" if action == "update" else "error"
        state = sf.write(result, tmp_path / "out", {"total": total}, mode=mode).state["total"]
    assert trace.numbers() == [1]
    assert state == sum(range(60)) - 7
    calls, rows, retries, _ = spent(session)
    assert calls == service.requests.total() == rows + retries
    assert rows >= 60 + 23


@of_each_kind
def test_each_figure(local, session, trace, kind):
    def ask(id):
        time.sleep(0.01 * (id == 1))
        if id == 3 or (id % 10 == 0 and trace.first(str(id))):
            raise ConnectionError
        return id

    mapped(kind, ask, local.range(1000), retries=2, on_error="column")
    assert spent(session) == (1102, 1000, 102, 103)
    assert session.stats()["calls"][-1]["seconds"] >= 0.01


@of_each_kind
def test_a_map_that_raises_has_spent_its_calls(local, session, trace, kind):
    with pytest.raises(ZeroDivisionError):
        mapped(kind, lambda id: trace.add(id) or 1 // (id - 300), local.range(1000))
    assert spent(session) == (len(trace.lines()), len(trace.lines()), 0, 1)


def test_halves_and_the_trial_are_calls_too(local, session):
    def ask(id):
        return {"y": [1 // number for number in id.tolist()]}

    sf.map_blocks(ask, local.range(16), schema="y long", on_error="column")
    assert spent(session) == (4 + 4, 16, 0, 3)
    sf.map_rows(lambda id: {"y": id}, local.range(100))
    assert spent(session) == (116, 116, 0, 0)


def test_it_has_the_latest_maps_in_order(local):
    with sf.Session(local=True) as session:
        for rows in range(1, 104):
            sf.map_rows(lambda id: id, local.range(rows), schema="y long")
        stats = session.stats()
    assert [row["calls"] for row in stats["calls"]] == list(range(4, 104))
    assert list(stats["calls"][0]) == ["of", "calls", "rows", "retries", "failures", "seconds"]
    assert stats["calls"][0]["of"] == "the function '<lambda>'"
    assert "Calls:" in repr(stats)
