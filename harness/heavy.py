"""Requests that are within the stated limits and yet costly, or invalid in a costly way."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from likelens import Client

DIMENSION = 16
VECTOR = [1.0] * DIMENSION


class Heavy(NamedTuple):
    path: str
    collection: str
    body: Iterator[bytes]


def fill(client: Client, count: int, large_count: int) -> None:
    """`many` has plain items, `large` has items with 65 kB of metadata, and `other` is for bystanders."""
    random = np.random.default_rng(0)
    for name, size, metadata in (
        ("many", count, {"n": 1}),
        ("large", large_count, {"text": "x" * 65_000}),
        ("other", 9, {}),
    ):
        with client.using(name) as each:
            each.create("none")
            each.index(
                {"id": f"{n}", "vector": random.normal(size=DIMENSION), "metadata": metadata} for n in range(size)
            )
            each.wait_until_idle()


def _repeated(start: str, part: bytes, end: str, megabytes: float) -> Iterator[bytes]:
    yield start.encode()
    block = part * (2**16 // len(part))
    yield from (block for _ in range(round(16 * megabytes)))
    yield end.encode()


def _unknown_keys(start: str, end: str, megabytes: float, nested: bool = False) -> Iterator[bytes]:
    yield start.encode()
    for first in range(0, round(megabytes * 100_000), 5000):
        yield "".join(f'"{n:x}":{"{}" if nested else 0},' for n in range(first, first + 5000)).encode()
    yield f'"last":0{end}'.encode()


def _batch(count: int, **options: object) -> Iterator[bytes]:
    yield json.dumps({"queries": [{"terms": [{"id": f"{n % 100}"}]} for n in range(count)], **options}).encode()


def requests(scale: float) -> dict[str, Heavy]:
    ids = {"id": {"$in": [f"{n}" for n in range(min(100_000, round(100_000 * scale)))]}}
    fields = {"$or": [{f"new_{scale}_{n}".replace(".", "_"): 1} for n in range(256)]}
    found = {
        "1,000 queries for large items": Heavy("/search/batch", "large", _batch(1000, k=100)),
        "10,000 large items": Heavy("/search/query", "large", iter([b'{"terms":[{"id":"0"}],"k":10000}'])),
        "a shared filter of ids": Heavy("/search/batch", "many", _batch(min(1000, round(100 * scale)), filter=ids)),
        "a filter on 256 new fields": Heavy(
            "/search/batch", "many", _batch(min(1000, round(100 * scale)), filter=fields)
        ),
    }
    for path, name in (("/search/query", "terms"), ("/search/batch", "queries"), ("/index", "items")):
        start, vector = f'{{"{name}":[', '{"terms":[{"vector":[' if name == "queries" else '{"vector":['
        bodies = {
            "unknown keys": _unknown_keys("{", "}", 5 * scale),
            "unknown keys with objects": _unknown_keys(start + "{", "}]}", 5 * scale, nested=True),
            "a long vector": _repeated(start + vector, b"0.1,", "0]}]}" + "]}" * (name == "queries"), 47 * scale),
            "empty lists": _repeated(start, b"[0],", "[0]]}", min(500, 95 * scale)),
            "empty objects": _repeated(start, b"{},", "{}]}", min(500, 95 * scale)),
        }
        found |= {f"{kind}, to {path}": Heavy(path, "many", body) for kind, body in bodies.items()}
    return found
