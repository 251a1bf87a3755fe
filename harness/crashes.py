"""Kills a server again and again under load, and checks that it keeps every promise that it made."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness.photo_crashes import Photos
from harness.processes import server_process
from harness.tiny_clip import save_tiny_clip
from likelens import Client, LikelensError

KINDS = ["ivf", "hnsw", "ivfpq", "flat"]
IDS_A_WRITER = 1500
# A switch outlasts a short round, so some rounds wait for one. Kills then also follow a switch's end closely.
LONG_ROUND_EVERY = 10


def vector_of(version: int) -> np.ndarray:
    return np.random.default_rng(version).normal(size=24)


class Writer:
    """Owns a range of ids, and knows which versions each may have. None stands for absent."""

    def __init__(self, name: str) -> None:
        self.random = random.Random(name)
        self.possible: dict[str, set[int | None]] = {f"{name}/{n}": {None} for n in range(IDS_A_WRITER)}
        self.acknowledged = Counter[str]()

    def write_until_killed(self, client: Client) -> None:
        while True:
            deleting = self.random.random() < 0.3
            chosen = self.random.sample(list(self.possible), self.random.randint(1, 60))
            versions = {key: None if deleting else self.random.getrandbits(40) for key in chosen}
            for key, version in versions.items():
                self.possible[key].add(version)
            if deleting:
                client.delete(chosen)
            else:
                items = [
                    {"id": key, "metadata": {"version": each}, "vector": vector_of(each)}
                    for key, each in versions.items()
                ]
                assert not client.index(items).failed
            self.possible |= {key: {version} for key, version in versions.items()}
            self.acknowledged["deletes" if deleting else "upserts"] += len(chosen)


def verify(client: Client, writers: list[Writer]) -> None:
    stored = {item.id: item.metadata["version"] for item in client.items()}
    for writer in writers:
        for key, versions in writer.possible.items():
            assert stored.get(key) in versions, f"{key} is {stored.get(key)}, and should be one of {versions}"
            writer.possible[key] = {stored.get(key)}
    query = vector_of(0) / np.linalg.norm(vector_of(0))
    found = client.search(query, 10_000).results
    assert sorted(result.id for result in found) == sorted(stored), "the index and the database disagree"
    for result in found[::20]:
        vector = vector_of(stored[result.id])
        assert abs(result.score - vector @ query / np.linalg.norm(vector)) < 1e-5, f"{result.id} has a stale vector"


def search_until_killed(client: Client) -> None:
    while True:
        client.search(vector_of(random.getrandbits(20)), filter={"version": {"$gt": 2**39}})


def crash_rounds(work: Path, rounds: int) -> Counter[str]:
    models = [str(save_tiny_clip(work / f"model-{seed}", seed)) for seed in (1, 2)]
    photos, settings = Photos(work, tuple(models)), {"model": "none", "models": work / "models", "allowed_paths": work}
    writers, choice, seen = [Writer("a"), Writer("b")], random.Random(0), Counter[str]()
    for number in range(rounds + 1):
        with (
            server_process(work / "data", **settings) as server,
            server.client.using("photos") as of_photos,
            ThreadPoolExecutor(6) as pool,
        ):
            client = server.client
            client.create()
            verify(client, writers)
            photos.verify(of_photos)
            assert not any(work.glob("data/passing-copies/*")), "a killed backup left its copy"
            if number == rounds:
                break
            loads = [pool.submit(writer.write_until_killed, client) for writer in writers]
            loads.append(pool.submit(search_until_killed, client))
            for load in (photos.sync_until_killed, photos.switch_until_killed, photos.back_up_until_killed):
                loads.append(pool.submit(load, of_photos))
            time.sleep(0.2)
            client.create(index=KINDS[number // 2 % len(KINDS)])
            if number % LONG_ROUND_EVERY == LONG_ROUND_EVERY - 1:
                assert photos.switched.wait(120), "a switch does not end under load"
            time.sleep(choice.uniform(0, 0.8))
            seen["kills during a job"] += any(job.active for job in client.jobs())
            server.kill()
            for load in loads:
                error = load.exception()
                assert isinstance(error, LikelensError), error
                assert error.code == "unreachable", error
    return sum((writer.acknowledged for writer in writers), seen + photos.done)
