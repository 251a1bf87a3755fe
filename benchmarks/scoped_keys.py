"""A search key with a forced filter and hidden fields, against a write key that states the same filter."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np

from benchmarks.timing import header, row, seconds
from harness.processes import server_process
from likelens.common.arrays import unit

CLUSTER_COUNT, VOCABULARY_SIZE, BLOCK_SIZE = 2000, 5000, 10_000
FILTERS = {"90%": {"status": {"$ne": "draft"}}, "1%": {"tenant": 7}}
VISIBLE_FIELDS = ["title", "price"]


def draw_vectors(random: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    centres = np.random.default_rng(0).standard_normal((CLUSTER_COUNT, dimension), np.float32)
    noise = random.standard_normal((count, dimension), np.float32)
    return unit(centres[random.integers(CLUSTER_COUNT, size=count)] + 0.5 * noise)


def generate_items(count: int, dimension: int) -> Iterator[dict]:
    """The words of titles follow Zipf's law. The hidden field `notes` has text, which keyword search must skip."""
    random, weights = np.random.default_rng(1), 1 / np.arange(10, VOCABULARY_SIZE + 10)
    for start in range(0, count, BLOCK_SIZE):
        size = min(BLOCK_SIZE, count - start)
        words = random.choice(VOCABULARY_SIZE, (size, 2), p=weights / weights.sum()).tolist()
        numbers = random.integers(100, size=(size, 3)).tolist()
        for index, vector in enumerate(draw_vectors(random, size, dimension)):
            (first, second), (price, tenant, state) = words[index], numbers[index]
            metadata = {"title": f"w{first} w{second}", "price": price, "tenant": tenant, "notes": f"note{price}"}
            metadata["status"] = "draft" if state < 10 else "active"
            yield {
                "id": str(start + index),
                "label": f"p{(start + index) // 4}",
                "metadata": metadata,
                "vector": vector,
            }


def generate_searches(count: int, dimension: int) -> dict[str, list[dict]]:
    terms = [[{"vector": each.tolist()}] for each in draw_vectors(np.random.default_rng(2), count, dimension)]
    return {
        "vector": [{"terms": each} for each in terms],
        "vector, grouped, with a facet": [{"terms": each, "group": True, "facets": ["price"]} for each in terms],
        "common word": [{"terms": [{"text": f"w{index % 10}"}]} for index in range(count)],
        "rare word": [{"terms": [{"text": f"w{1000 + index}"}]} for index in range(count)],
    }


def time_searches(http: httpx.Client, keys: list[str], bodies: list[list[dict]]) -> tuple[np.ndarray, float]:
    """Each key's median milliseconds, and the share of equal rankings. The keys take turns at going first."""
    times, equal_count = np.zeros((len(bodies), 2)), 0
    for index, pair in enumerate(bodies):
        replies: list[httpx.Response] = []
        for side in (index % 2, 1 - index % 2):
            request = http.build_request("POST", "/search/query", json=pair[side], headers={"X-API-Key": keys[side]})
            times[index, side] = 1000 * seconds(lambda: replies.append(http.send(request)))  # noqa: B023
        first, second = ([each["id"] for each in reply.raise_for_status().json()["results"]] for reply in replies)
        equal_count += first == second
    return np.median(times, axis=0), equal_count / len(bodies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--dimension", type=int, default=128, help="of the vectors, if there is no model")
    parser.add_argument("--model", default="none", help="with a text tower, the words are searched in hybrid mode")
    parser.add_argument("--queries", type=int, default=150, help="with 200 or more, the server would retune its index")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        server_process(Path(scratch, "data"), model=arguments.model, api_key="admin", log_level="warning") as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http,
    ):
        client = server.client
        dimension = client.create().spaces[0].dimension or arguments.dimension
        items = generate_items(arguments.count, dimension)
        fill_seconds = seconds(lambda: (client.index(items), client.wait_until_idle()))
        print(
            f"Stored {client.info().count:,} items in {fill_seconds:.0f} s; the index is {client.info().index_in_use}"
        )
        header("search", "filter passes", "filter stated, ms", "scoped key, ms", "ratio", "equal results")
        for share, where in FILTERS.items():
            key = client.create_key("search", filter=where, fields=VISIBLE_FIELDS, rate_limit=10**6)
            searches = generate_searches(arguments.queries, dimension)
            # This waits for the server's fit for the new key, which would otherwise run beside the timed searches.
            [term] = searches["vector"][0]["terms"]
            while http.post("/identify", json=term, headers={"X-API-Key": key.key}).status_code == 503:
                pass
            for name, bodies in searches.items():
                pairs = [[body | {"filter": where}, body] for body in bodies]
                time_searches(http, ["admin", key.key], pairs[:10])  # loads the columns
                (stated_ms, scoped_ms), equal_share = time_searches(http, ["admin", key.key], pairs)
                row(name, share, stated_ms, scoped_ms, scoped_ms / stated_ms, equal_share)
            client.revoke_key(key.id)


if __name__ == "__main__":
    main()
