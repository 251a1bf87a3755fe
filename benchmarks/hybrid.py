"""What words gain for titles, and what they cost descriptive phrases."""

import csv
import itertools
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy import CAPTIONED, PHRASES
from benchmarks.timing import header, row
from harness.processes import DATA, server_process
from likelens import Client
from likelens.sources.manifests import Manifest

MODES = ("visual", "hybrid")


def found_first(client: Client, wanted: list[tuple[str, str]], mode: str) -> float:
    return float(
        np.mean([client.search_text(phrase, 1, mode=mode).results[0].label == label for phrase, label in wanted])
    )


def main() -> None:
    catalogue = DATA / "packshots/catalogue.csv"
    products = list(csv.DictReader(catalogue.read_text().splitlines()))
    of_shops = [each.metadata for feed in sorted(DATA.glob("feeds/*.csv")) for each in Manifest(feed).rows()]
    with tempfile.TemporaryDirectory() as work, server_process(Path(work, "data")) as server:
        header("the right one is first", *MODES)
        server.client.index(catalogue)
        for column in ("title", "shop_title"):
            wanted = [(each[column], each["label"]) for each in products if each[column]]
            row(f"{len(wanted)} packshots, by {column}", *(found_first(server.client, wanted, mode) for mode in MODES))
        wanted = [(phrase, str(number // 5)) for number, phrase in enumerate(PHRASES)]
        with server.client.using("captions") as client:
            for name, values in (("no metadata", [{}]), ("Shopify's sample products as metadata", of_shops)):
                pictures = enumerate(zip(CAPTIONED, itertools.cycle(values)))
                client.index({"label": str(n), "image": path, "metadata": each} for n, (path, each) in pictures)
                row(f"captions, with {name}", *(found_first(client, wanted, mode) for mode in MODES))


if __name__ == "__main__":
    main()
