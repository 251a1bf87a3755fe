"""Exports a collection of vectors in each format, and indexes each file into an empty store."""

import argparse
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.patch_tokens import CACHE
from benchmarks.timing import header, row, seconds
from harness.processes import COMMAND, ServerProcess, environment, server_process

FORMATS = ["parquet", "npz", "jsonl"]


def items(count: int, dimension: int) -> Iterator[dict]:
    random = np.random.default_rng(0)
    for number in range(count):
        values = {"id": f"item-{number}", "label": f"product-{number // 4}", "metadata": {"price": number % 500}}
        yield values | {"vector": random.standard_normal(dimension, np.float32)}


def timed(server: ServerProcess, *arguments: object) -> tuple[float, float, float]:
    """A command's seconds, and the most memory in MiB that it and the server had meanwhile."""
    words = [COMMAND, *map(str, arguments), "--url", server.url]
    with psutil.Popen(words, env=environment(), stdout=subprocess.DEVNULL) as command:
        processes, peaks, ended = (command, psutil.Process(server.process.pid)), [0, 0], threading.Event()

        def watch() -> None:
            while not ended.wait(0.1) and command.is_running():
                peaks[:] = [max(peak, each.memory_info().rss) for peak, each in zip(peaks, processes, strict=True)]

        threading.Thread(target=watch, daemon=True).start()
        took = seconds(command.wait)
        ended.set()
    assert command.returncode == 0
    return took, peaks[0] / 2**20, peaks[1] / 2**20


def filled(count: int, dimension: int) -> Path:
    """A data folder, which is kept for later runs."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with server_process(folder := CACHE / f"random-{count}-{dimension}", model="none") as server:
        if server.client.create(index="flat").count != count:
            server.client.index(items(count, dimension), progress=False)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--dimension", type=int, default=768)
    parser.add_argument("--export", nargs="*", choices=FORMATS, default=FORMATS)
    parser.add_argument("--index", nargs="*", choices=FORMATS, default=FORMATS, help="of those that are exported")
    arguments = parser.parse_args()
    source = filled(arguments.items, arguments.dimension)
    steps = [f"{step}, {unit}" for step in ("export", "index") for unit in ("s", "command MiB", "server MiB")]
    header(f"{arguments.items:,} vectors of {arguments.dimension}", "file MiB", *steps)
    for ending in arguments.export:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            file = Path(folder, f"all.{ending}")
            with server_process(source, model="none") as server:
                server.client.search(np.ones(arguments.dimension))  # loads the index, as a server in use has
                server.client.wait_until_idle(progress=False)
                figures = [*timed(server, "export", file)]
            if ending in arguments.index:
                with server_process(Path(folder, "data"), model="none") as server:
                    figures += timed(server, "index", file)
                    assert server.client.info().count == arguments.items
                    server.kill()  # a stop would wait for a step of the index's build
            row(ending, file.stat().st_size / 2**20, *figures)


if __name__ == "__main__":
    main()
