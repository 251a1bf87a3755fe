"""What each costly request does to the server's memory, and to a search and a write on another collection."""

import argparse
import resource
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil

from benchmarks.timing import header, row, seconds
from harness import heavy
from harness.postgres_server import PostgresServer, installation
from harness.processes import ServerProcess, resident_mb, server_process

CAP_BYTES = 2 * 2**30


def outcome(url: str, request: heavy.Heavy) -> str:
    address = f"{url}{request.path}?collection={request.collection}"
    reply = httpx.post(address, content=request.body, timeout=None, trust_env=False)
    return f"{reply.status_code} {'' if reply.is_success else reply.json()['error']['code']}"


def beside(server: ServerProcess, name: str, work: object) -> None:
    start, before, most, slowest = time.perf_counter(), resident_mb(server.process.pid), 0.0, [0.0, 0.0]
    with ThreadPoolExecutor(2) as pool, server.client.using("other") as other:
        running = pool.submit(work)

        def watch_memory() -> None:
            nonlocal most
            while not running.done():
                most = max(most, resident_mb(server.process.pid) - before)
                time.sleep(0.01)

        pool.submit(watch_memory)
        while not running.done():
            item = {"id": "one", "vector": heavy.VECTOR, "metadata": {"at": time.time()}}
            took = seconds(lambda: other.search(heavy.VECTOR)), seconds(lambda item=item: other.index(item))
            slowest = list(map(max, slowest, took, strict=True))
            time.sleep(0.02)
    row(name, running.result(), time.perf_counter() - start, *slowest, round(most))


def stalled(url: str, count: int) -> str:
    address = httpx.URL(url)
    with ExitStack() as stack:
        connections = [
            stack.enter_context(socket.create_connection((address.host, address.port))) for _ in range(count)
        ]
        for number, connection in enumerate(connections):
            path = ("/index", "/search")[number % 2]
            connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{".encode())
        return ", ".join({connection.recv(12)[9:].decode() for connection in connections})


def slowly() -> Iterator[bytes]:
    for part in (b'{"items":', b" ", b" ", b"[]}"):
        yield part
        time.sleep(10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL as the store")
    options = parser.parse_args()
    with ExitStack() as stack:
        data, settings = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data"), {"model": "none"}
        if options.postgres:
            settings["database_url"] = stack.enter_context(PostgresServer(installation())).new_database()
        server = stack.enter_context(server_process(data, **settings))
        heavy.fill(server.client, options.items, large_count=2000)
        psutil.Process(server.process.pid).rlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        header("request", "answer", "seconds", "slowest other search, s", "slowest other write, s", "growth, MB")
        for scale in (1, 10):
            for name, request in heavy.requests(scale).items():
                beside(server, f"{name}, × {scale}", lambda request=request: outcome(server.url, request))
        beside(server, "2,560 stalled uploads", lambda: stalled(server.url, 2560))
        beside(server, "a slow upload", lambda: outcome(server.url, heavy.Heavy("/index", "other", slowly())))


if __name__ == "__main__":
    main()
