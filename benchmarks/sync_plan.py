"""The time and peak memory of planning a large feed: against an empty collection, and against last night's items."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import header, row
from harness.processes import COMMAND, ServerProcess, environment, server_process


def build_values(number: int) -> dict[str, object]:
    return {"title": f"Product number {number}", "brand": f"Brand {number % 1000}", "price": number % 500 + 0.99}


def build_url(number: int) -> str:
    return f"https://cdn.shop.example/files/products/{number}.jpg"  # a plan fetches no image


def write_feed(path: Path, numbers: range) -> None:
    with path.open("w") as file:
        file.write("id,url,title,brand,price\n")
        file.writelines(f"sku-{n},{build_url(n)},{','.join(map(str, build_values(n).values()))}\n" for n in numbers)


def measure_plan(name: str, server: ServerProcess, feed: Path) -> None:
    server_info, start = psutil.Process(server.process.pid), time.perf_counter()
    idle_bytes = peak_bytes = server_info.memory_info().rss
    arguments = [COMMAND, "index", feed, "--prune", "--dry-run", "--json", "--url", server.url]
    with feed.with_suffix(".json").open("w+") as output:
        pid = subprocess.Popen(arguments, env=environment(), stdout=output).pid
        while not (result := os.wait4(pid, os.WNOHANG))[0]:
            peak_bytes = max(peak_bytes, server_info.memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        output.seek(0)
        counts = json.load(output)["plans"][0]["counts"]
    row(name, seconds, result[2].ru_maxrss / 2**10, (peak_bytes - idle_bytes) / 2**20, counts["add"], counts["prune"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory, server_process(Path(directory, "data"), model="none") as server:
        feed, client = Path(directory, "feed.csv"), server.client
        client.create("none", "flat")
        write_feed(feed, range(0))
        client.index(feed)
        write_feed(feed, range(row_count))
        header("plan", "seconds", "command's peak MiB", "server's growth, MiB", "to add", "to prune")
        measure_plan("first sync", server, feed)

        # Vectors stand in for the images of a first sync, which would take hours to embed.
        [source] = client.sources()
        shared_fields = {"source": source.name, "manifest": feed.name, "vector": np.ones(4, np.float32)}
        client.index(
            shared_fields | {"id": f"sku-{n}", "original": build_url(n), "metadata": build_values(n)}
            for n in range(row_count)
        )
        client.wait_until_idle()
        write_feed(feed, range(row_count // 100, row_count + row_count // 100))
        measure_plan("1% added and 1% gone", server, feed)


if __name__ == "__main__":
    main()
