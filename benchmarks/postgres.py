"""The same catalogue on both stores: recall, filtered searches, and the time of an image search over HTTP."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.patch_tokens import DEFAULT_MODEL, TOKENS_A_PHOTO, patch_tokens
from benchmarks.timing import header, row
from harness.postgres_server import PostgresServer, installation
from harness.processes import COMMAND, DATA, environment, server_process
from likelens import Client

K, TIE = 10, 1e-6
# Each filter, and the same test on the items' numbers.
FILTERS: dict[str, tuple[dict | None, Callable[[np.ndarray], np.ndarray]]] = {
    "50%": ({"price": {"$lt": 500}}, lambda number: price(number) < 500),
    "10%": ({"brand": "brand-3"}, lambda number: number % 10 == 3),
    "1%, a range": ({"price": {"$lt": 10}}, lambda number: price(number) < 10),
    "0.1%, equal": ({"price": 7}, lambda number: price(number) == 7),
    "one label": ({"label": "photo-5"}, lambda number: number // TOKENS_A_PHOTO[DEFAULT_MODEL] == 5),
    # Last, as this many queries set off a retune, which no reported row may gain from.
    "none": (None, lambda number: number >= 0),
}


def price(number):
    return number * 7919 // 13 % 1000


def items(vectors: np.ndarray, first: int = 0) -> Iterator[dict]:
    for number, vector in enumerate(vectors, first):
        metadata = {"brand": f"brand-{number % 10}", "price": price(number)}
        label = f"photo-{number // TOKENS_A_PHOTO[DEFAULT_MODEL]}"
        yield {"id": f"{number}", "label": label, "metadata": metadata, "vector": vector}


@contextmanager
def stopwatch(what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - start:.1f} s", flush=True)


@contextmanager
def both_stores(folder: Path, url: str) -> Iterator[dict[str, Client]]:
    with (
        server_process(folder / "embedded") as embedded,
        server_process(folder / "replica", "--database-url", url) as replica,
    ):
        yield {"embedded": embedded.client, "postgres": replica.client}


def fill(folder: Path, url: str, vectors: np.ndarray) -> None:
    """PostgreSQL gets its copy as a user's would: from a backup."""
    with server_process(folder / "embedded") as server:
        server.client.create("dinov2-small", "flat")
        assert not server.client.index(items(vectors)).failed
        server.client.backup(folder / "backup")
    with stopwatch("restore into postgres"):
        subprocess.run(
            [COMMAND, "restore", folder / "backup"], env=environment(database_url=url, data=folder), check=True
        )
    with both_stores(folder, url) as clients:
        for store, client in clients.items():
            with stopwatch(f"{store}: build and tune the index"):
                client.create(index="auto")
                client.wait_until_idle()
            print(f"{store}: {client.info().index_in_use}, {client.info().index_bytes / 2**20:.0f} MiB")


def vector_searches(clients: dict[str, Client], vectors: np.ndarray, queries: np.ndarray) -> None:
    header("filter", "store", "queries", "recall@10", "filled k", "median ms in the server")
    for name, (where, passes) in FILTERS.items():
        asked = queries[:: 10 if where else 1]
        passing = vectors[passes(np.arange(len(vectors)))]
        bars = np.concatenate([np.partition(part @ passing.T, -K)[:, -K] for part in np.array_split(asked, 10)]) - TIE
        for store, client in clients.items():
            replies = [client.search(query, K, filter=where) for query in asked]
            found = [sum(hit.score >= bar for hit in reply.results) for reply, bar in zip(replies, bars, strict=True)]
            filled, took = sum(len(reply.results) == K for reply in replies), [reply.took_ms for reply in replies]
            row(name, store, len(asked), np.mean(found) / K, filled, np.median(took))
            client.create()  # sets off the tuning on users' own queries now, rather than during the image searches
            client.wait_until_idle()


def image_searches(clients: dict[str, Client], count: int = 200) -> None:
    """The stores take turns, so that both meet the same noise."""
    photos = [path.read_bytes() for path in sorted(DATA.glob("grocery/queries/*/*"))[::3][: count + 10]]
    seconds: dict[str, list[float]] = {store: [] for store in clients}
    for photo in photos:
        for store, client in clients.items():
            start = time.perf_counter()
            client.search(photo, K)
            seconds[store].append(time.perf_counter() - start)
    figures = {store: 1000 * np.percentile(each[10:], [50, 95]) for store, each in seconds.items()}
    for store, (median, slow) in figures.items():
        print(f"image search, {store}, {clients[store].info().precision}: {median:.1f} ms, p95 {slow:.1f} ms")
    print(f"ratio of medians over {len(photos)} photos: {figures['postgres'][0] / figures['embedded'][0]:.2f}")


def writes(clients: dict[str, Client], vectors: np.ndarray, first: int) -> None:
    for store, client in clients.items():
        with stopwatch(f"{store}: add {len(vectors)} vectors to the index"):
            added = client.index(items(vectors, first)).ids
        client.delete(added)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=200_000)
    count = parser.parse_args().items
    programs = installation()
    if not programs:
        raise SystemExit("No PostgreSQL with pgvector was found. See docs/contributing.md.")
    tokens, queries = patch_tokens()
    vectors = np.array(tokens[:count])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(PostgresServer(programs, "shared_buffers = 2GB")).new_database()
        fill(folder, url, vectors)
        clients = stack.enter_context(both_stores(folder, url))
        vector_searches(clients, vectors, queries)
        image_searches(clients)
        writes(clients, tokens[-1000:], count)


if __name__ == "__main__":
    main()
