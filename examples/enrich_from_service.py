"""Enrich rows from a flaky HTTP service within its rate limit, and print what that cost.

It starts the service itself, on loopback. Run it again, or with more --rows, and it asks only for
the customers that it does not have yet.
"""

from __future__ import annotations

import argparse
import asyncio
import collections
import contextlib
import json
import sys
import threading
import time
import urllib.parse
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from common import spark_session
from pyspark import TaskContext
from pyspark.sql import SparkSession

import sparkflow as sf

PORT = "spark.enrich.port"


class UnknownCustomerError(Exception):
    """The service answered 404."""


class WrongKeyError(Exception):
    """The service answered 401."""


class BusyError(Exception):
    """The service answered 429 or 503, so another try may work."""


class Service(ThreadingHTTPServer):
    """Gives a customer's credit at /KEY/NUMBER, and refuses requests over `limit` in a second.

    Some other requests fail once, and some every time.
    """

    request_queue_size = 256

    def __init__(self, limit: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests: collections.Counter[int] = collections.Counter()
        self.refused, self._lock = 0, threading.Lock()
        self._latest = collections.deque([-1.0] * limit, maxlen=limit)  # times of accepted ones

    def accepts(self, customer: int) -> bool:
        with self._lock:
            self.requests[customer] += 1
            if is_over := (now := time.monotonic()) < self._latest[0] + 1:
                self.refused += 1
            else:
                self._latest.append(now)
            return not is_over


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        _, key, number = self.path.split("/")
        customer = int(number)
        status, body = 200, json.dumps({"credit": customer % 100})
        if not self.server.accepts(customer):
            status = 429
        elif key != "sesame":
            status = 401
        elif customer % 50 == 7:
            status = 404
        elif customer % 100 == 13:
            body = "<html>down for maintenance"
        elif customer % 250 == 21:
            time.sleep(60)
        elif customer % 10 == 0 and self.server.requests[customer] == 1:
            status = 503
        time.sleep(0.02)
        with contextlib.suppress(ConnectionError):  # the client has stopped waiting
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *arguments: object) -> None:
        pass


@contextlib.contextmanager
def serving(limit: int) -> Iterator[Service]:
    with Service(limit) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()


async def get(path: str) -> bytes:
    """A real job would use httpx or aiohttp, with the client in an @sf.cached loader."""
    # The port differs in each run. If the function captured it, an update would see a change.
    port = int(TaskContext.get().getLocalProperty(PORT))
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    if (status := int(head.split()[1])) != 200:
        kind = {401: WrongKeyError, 404: UnknownCustomerError}.get(status, BusyError)
        raise kind(f"the service answered {status}")
    return body


def enrich(spark: SparkSession, arguments: argparse.Namespace, output: Path):
    good, credit = sf.Variable(0, merge="sum"), sf.Variable(0, merge="sum")
    errors = sf.MutableHashTable(str, int, 0, merge="sum")
    key = urllib.parse.quote(arguments.key, safe="")

    async def look_up(customer: int) -> int:
        good.assign_add(1)  # dropped if the call goes on to fail
        amount = json.loads(await get(f"/{key}/{customer}"))["credit"]
        credit.assign_add(amount)
        return amount

    def count_error(error: dict | None) -> None:
        if error is not None:
            errors.accumulate(error["type"], 1)

    enriched = sf.map_rows(
        look_up,
        spark.range(arguments.rows, numPartitions=2).toDF("customer"),
        schema="credit long",
        concurrency=32,
        timeout=arguments.timeout,
        rate=arguments.rate,
        retries=2,
        retry_on=(BusyError, TimeoutError),
        on_error="column",
        max_errors=0.2,
    )
    # A failed call leaves no write behind, so the errors are counted by a second map.
    return sf.write(
        sf.map_rows(count_error, enriched),
        output / "good",
        {"good": good, "credit": credit, "errors": errors},
        mode="update",
        gone="drop",
        quarantine=output / "bad",
    )


def report(written, spent: dict, service: Service) -> None:
    """State is what succeeded, in all the runs. The calls are what this run has spent."""
    totals, errors = written.state, written.state["errors"].to_dict()
    print("Succeeded")
    print(f"{totals['good']:7,}  good rows, with {totals['credit']:,} of credit")
    for kind in sorted(errors):
        print(f"{errors[kind]:7,}  bad rows with {kind}")
    print("Spent in this run")
    seconds = f"{spent['seconds']:.1f} s between them"
    print(f"{spent['calls']:7,}  calls for {spent['rows']:,} rows, which took {seconds}")
    print(f"{spent['retries']:7,}  of them retries")
    print(f"{spent['failures']:7,}  of them failed")
    print(f"{service.requests.total():7,}  requests came, {service.refused:,} over the limit")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="how many customers to look up")
    parser.add_argument("--limit", type=int, default=250, help="the service's calls per second")
    parser.add_argument("--rate", type=float, default=200, help="the job's calls per second")
    parser.add_argument("--key", default="sesame", help="the service refuses any other")
    parser.add_argument("--timeout", type=float, default=1.0, help="seconds for each request")
    parser.add_argument("--output", type=Path, default=Path("out/enrich_from_service"))
    arguments = parser.parse_args(argv)
    if min(arguments.rows, arguments.limit) < 1:
        parser.error("--rows and --limit have to be 1 or more")

    output = arguments.output.resolve()
    with (
        spark_session("enrich_from_service") as spark,
        sf.Session(spark) as session,
        serving(arguments.limit) as service,
    ):
        spark.conf.set(PORT, service.server_address[1])
        written = enrich(spark, arguments, output)
        *_, spent, _ = session.stats()["calls"]  # the last map only counted errors
        report(written, spent, service)
    print(f"The rows are in {output}, under good and bad")


if __name__ == "__main__":
    try:
        main()
    except sf.SparkflowError as error:
        sys.exit(f"error: {error}")
