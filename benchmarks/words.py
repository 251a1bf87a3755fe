"""Hybrid searches and facets beside visual searches, through HTTP, on a large catalogue with titles."""

import argparse
import re
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.catalogues import PHRASES, STORES, buckets, in_store, new_phrases
from benchmarks.patch_tokens import CACHE, patch_tokens
from benchmarks.timing import header, median_ms, row, seconds
from harness.processes import server_process
from likelens import Client
from likelens.common.data_folder import DataFolder
from likelens.common.pipelines import batched
from likelens.service.background.housekeeping import PAUSE_SECONDS
from likelens.service.embedding.recipes import untrained_space
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.records import VECTOR_CONTENT, StoredVector, Write, vector_digest

MODEL, BRANDS, IMAGES_A_PRODUCT, QUERIES = "siglip2", 1000, 4, 21
WORDS = [word for word, _ in Counter(re.findall("[a-z]{4,}", " ".join(PHRASES).lower())).most_common()]


def titles(count: int) -> list[str]:
    """Four words, as frequent as Zipf's law has them, and a number that makes the title unique."""
    weights = 1 / np.arange(2, len(WORDS) + 2)
    chosen = np.random.default_rng(2).choice(len(WORDS), (count, 4), p=weights / weights.sum())
    return [f"{' '.join(WORDS[each] for each in words)} {number}" for number, words in enumerate(chosen.tolist())]


def filled(count: int) -> Path:
    """Straight into the store, as ingest is not what is measured."""
    folder = CACHE / f"titles-{count}"
    vectors, names, bucket = patch_tokens(MODEL)[0], titles(count // IMAGES_A_PRODUCT), buckets(count).tolist()
    with closing(EmbeddedStore(DataFolder(folder))) as store:
        collection = store.tables.catalog.create("default", "auto", untrained_space(MODEL))
        space = collection.image_space
        for numbers in batched(range(collection.count, count), 2000):
            writes = []
            for number, vector in zip(numbers, np.array(vectors[numbers]), strict=True):
                product = number // IMAGES_A_PRODUCT
                values = {"title": names[product], "sku": f"AB-{product}", "price": bucket[product] / 100}
                changes = {
                    "label": f"p{product}",
                    "metadata": values | {"brand": f"maker{'abcdefghij'[product % 10]}{product % BRANDS // 10}"},
                }
                content = VECTOR_CONTENT + vector_digest(space.name, vector.tobytes())
                writes.append(Write(str(number), content, changes, {space.key: StoredVector(vector, None)}))
            store.tables.items.upsert(collection, writes)
    with server_process(folder) as server:
        server.client.wait_until_idle()
    return folder


def measure(client: Client, count: int) -> None:
    choice = np.random.default_rng(3)
    products, names = choice.choice(count // IMAGES_A_PRODUCT, QUERIES).tolist(), titles(count // IMAGES_A_PRODUCT)
    kinds = {
        "an exact title": [names[each] for each in products],
        "a SKU": [f"AB-{each}" for each in products],
        "a common word": WORDS[:QUERIES],
        "a less common word": WORDS[21 : 21 + QUERIES],
        "a rarer word": WORDS[100 : 100 + QUERIES],
        "two words": [" ".join(names[each].split()[:2]) for each in products],
        "a title's word and a look": [f"shiny {WORDS[30 + each]}" for each in range(QUERIES)],
        "a sentence": PHRASES[:QUERIES],
    }
    for phrase in new_phrases(300):  # the index is tuned again after the first few hundred queries
        client.search_text(phrase)
    time.sleep(PAUSE_SECONDS + 1)
    client.wait_until_idle()
    header("phrase", "visual, ms", "hybrid", "ratio", "keyword", "asked again: visual", "hybrid", "ratio")
    for kind, phrases in kinds.items():
        # A mark at the end makes a phrase new to the encoder's cache, and leaves its words as they are.
        new, again = (
            [
                median_ms(partial(client.search_text, mode=mode), [each + mark for each in phrases])
                for mode, mark in zip(("visual", "hybrid", "keyword"), marks, strict=False)
            ]
            for marks in (".!?", "..")
        )
        row(kind, *new[:2], new[1] / new[0], new[2], *again, again[1] / again[0])

    visual = median_ms(partial(client.search_text, mode="visual"), [f"{each}?!" for each in PHRASES[:QUERIES]])
    header("request", "ms", "of a visual search by phrase")
    row("a visual search by phrase", visual, 1)
    for share, group in ((1, False), (50, False), (50, True)):
        ms = median_ms(lambda n: client.facets("brand", {"price": {"$lt": share + n / 100}}, group=group), range(9))  # noqa: B023
        row(f"a facet of {BRANDS} values, {share}% pass" + ", by product" * group, ms, ms / visual)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--store", choices=STORES, default=STORES[0])
    parser.add_argument("--prepare", action="store_true", help="only fill the data folder, which later runs reuse")
    options = parser.parse_args()
    print(f"Filled and indexed in {seconds(lambda: filled(options.count)):.0f} s")
    if not options.prepare:
        with in_store(options.store, CACHE / f"titles-{options.count}") as start, start() as server:
            server.client.wait_until_idle()
            measure(server.client, options.count)


if __name__ == "__main__":
    main()
