"""A mixed load of searches, writes, deletes and bad files: no 500, and flat memory."""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import header, row
from harness.processes import DATA, resident_mb, server_process
from likelens import Client, LikelensError

IDS = 1500
WORDS = ["red", "green", "ripe", "small", "apple", "melon", "milk", "carton", "juice", "shelf"]


def load(client: Client, photos: list[bytes], seed: int, until: float, pause: float) -> Counter[str]:
    choice, outcomes = random.Random(seed), Counter[str]()

    def photo() -> bytes:
        return choice.choice(photos) + choice.randbytes(8)

    def some_id() -> str:
        return str(choice.randrange(IDS))

    actions = {
        "image search": lambda: client.search(
            photo(), filter=choice.choice([None, {"price": {"$lt": choice.random()}}])
        ),
        "text search": lambda: client.search_text(" ".join(choice.sample(WORDS, 3)), group=True),
        "search by item": lambda: client.search_query([{"id": some_id()}]),
        "write": lambda: client.index(
            {"id": some_id(), "label": choice.choice(WORDS), "metadata": {"price": choice.random()}, "image": photo()}
            for _ in range(4)
        ),
        "delete": lambda: client.delete(some_id()),
        "thumbnail": lambda: client.image(some_id(), 128),
        "bad upload": lambda: client.index([b"", photo()[:2000], choice.randbytes(5000)]),
        "bad query": lambda: client.search(photo()[: choice.randrange(3000)]),
    }
    while time.monotonic() < until:
        try:
            choice.choice(list(actions.values()))()
            outcomes["200"] += 1
        except LikelensError as error:
            outcomes[str(error.status)] += 1
        time.sleep(pause)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument(
        "--pause", type=float, default=0, help="seconds that each of the four clients rests between requests"
    )
    arguments = parser.parse_args()
    photos = [path.read_bytes() for path in sorted(DATA.glob("grocery/gallery/*/*"))[::4]]
    with (
        tempfile.TemporaryDirectory() as scratch,
        server_process(Path(scratch, "data")) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        server.client.create(index="ivf")
        server.client.index({"id": str(number), "image": photo} for number, photo in enumerate(photos[::2]))
        server.client.wait_until_idle()
        until, memory = time.monotonic() + 60 * arguments.minutes, []
        loads = [pool.submit(load, server.client, photos, seed, until, arguments.pause) for seed in range(4)]
        while time.monotonic() < until:
            memory.append(resident_mb(server.process.pid))
            time.sleep(1)
        print("Replies by status:", dict(sum((each.result() for each in loads), Counter[str]())))
        print("Jobs:", dict(Counter(f"{job.kind} {job.state}" for job in server.client.jobs())))
    header("tenth of the run", *map(str, range(1, 11)))
    row("median MB", *map(np.median, np.array_split(memory, 10)))


if __name__ == "__main__":
    main()
