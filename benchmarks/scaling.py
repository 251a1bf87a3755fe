"""How the time of work on a whole collection grows, from a tenth of the items to all of them."""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.catalogues import STORES, in_store, tokens_folder
from benchmarks.patch_tokens import CACHE, patch_tokens
from benchmarks.timing import header, row, seconds


def copy_and_flush(file: Path) -> None:
    with shutil.copyfile(file, file.with_name("copy")).open("rb") as copy:
        os.fsync(copy.fileno())


def measure(store: str, count: int) -> dict[str, float]:
    query = patch_tokens()[1][0]
    with (
        in_store(store, tokens_folder(count)) as start,
        start() as server,
        tempfile.TemporaryDirectory(dir=CACHE) as scratch,
    ):
        client = server.client
        client.search(query)
        times = {"start-up, to the first search": time.perf_counter() - server.started}
        steps = {
            "listing every item": lambda: sum(1 for _ in client.items()),
            "listing the half that pass a filter": lambda: sum(1 for _ in client.items({"bucket": {"$lt": 5000}})),
            "evaluation": client.evaluate,
            "backup": lambda: client.backup(Path(scratch, "backup")),
            "for scale, a plain copy of that file": lambda: copy_and_flush(Path(scratch, "backup")),
            "fine-tuning, with filling the new space": lambda: client.wait(client.finetune()),
            "switch, with building its index": lambda: client.wait(client.switch("tuned-1")),
            "filtered delete of a tenth": lambda: client.delete(filter={"bucket": {"$lt": 1000}}),
        }
        for name, step in steps.items():
            client.wait_until_idle()
            times[name] = seconds(step)
            print(f"{count:,} items, {name}: {times[name]:.2f} s", flush=True)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--store", choices=STORES, default="embedded")
    arguments = parser.parse_args()
    small, large = (measure(arguments.store, count) for count in (arguments.count // 10, arguments.count))
    header(f"{arguments.store}, seconds", f"{arguments.count // 10:,} items", f"{arguments.count:,} items", "ratio")
    for name in small:
        row(name, small[name], large[name], large[name] / small[name])


if __name__ == "__main__":
    main()
