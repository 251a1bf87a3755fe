"""Searches with and without regions, through HTTP, in a large collection that is pieced together from real tokens."""

import argparse
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.catalogues import PHRASES
from benchmarks.parts import PHOTOS, jpeg
from benchmarks.patch_tokens import TOKENS_A_PHOTO, patch_tokens
from benchmarks.timing import each_timed, header, row
from harness.processes import DATA, server_process
from likelens.common.arrays import unit
from likelens.common.data_folder import DataFolder
from likelens.common.pipelines import batched
from likelens.encoding.regions import CONTEXT
from likelens.images.parts.segments import REGIONS
from likelens.service.embedding.recipes import untrained_space
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.records import VECTOR_CONTENT, StoredVector, Write, vector_digest

MODEL, QUERIES, REAL, TOKENS_A_REGION, PHOTOS_A_PICTURE = "siglip2", 60, 300, 3, 3


def fill(folder: Path, count: int) -> None:
    """Each picture takes its regions from three photos, and each region is a few tokens of one of them."""
    tokens, each_photo, random = patch_tokens(MODEL)[0], TOKENS_A_PHOTO[MODEL], np.random.default_rng(0)
    boxes = np.tile(np.float32([0, 0, 0.5, 0.5]), (REGIONS, 1))
    with closing(EmbeddedStore(DataFolder(folder))) as store:
        catalog = store.tables.catalog
        for name in ("off", "on"):
            catalog.create(name, "auto", untrained_space(MODEL))
        catalog.set_regions("on", True)
        for numbers in batched(range(count), 1000):
            photos = random.integers(len(tokens) // each_photo, size=(len(numbers), PHOTOS_A_PICTURE))
            starts = photos.repeat(REGIONS // PHOTOS_A_PICTURE, 1) * each_photo
            starts += random.integers(each_photo - TOKENS_A_REGION, size=starts.shape)
            parts = unit(sum(tokens[starts + step] for step in range(TOKENS_A_REGION)))
            wholes = unit(parts.sum(1))
            for collection in catalog.all():
                space, writes = collection.image_space, []
                for number, whole, own in zip(numbers, wholes, parts, strict=True):
                    vectors = {space.key: StoredVector(whole, None)}
                    if space.regions:
                        vectors[space.regions.key] = StoredVector(unit(own + CONTEXT * whole), None, boxes)
                    content = VECTOR_CONTENT + vector_digest(space.name, whole.tobytes())
                    writes.append(Write(str(number), content, {"metadata": {"n": number % 10}}, vectors))
                store.tables.items.upsert(collection, writes)


def main(folder: Path, count: int) -> None:
    if not folder.exists():
        fill(folder, count)
    random = np.random.default_rng(1)
    corners = random.uniform(0, 0.7, (QUERIES, 2))
    cut_outs = [jpeg(Image.open(path), (*at, *at + 0.3)) for path, at in zip(PHOTOS, corners, strict=False)]
    with server_process(folder) as server, server.client.using("off") as off, server.client.using("on") as on:
        for client in (off, on):  # real pictures, so that the encoder is the one that users get
            client.index(sorted(DATA.glob("grocery/gallery/*/*"))[:: 2640 // REAL])
            client.search_text("ready", filter={"n": 0})
            client.search(cut_outs[0])
            client.wait_until_idle()
        header(f"{count:,} pictures", "ms without", "ms with regions", "ratio", "recall@10")
        for name, method, queries, options in (
            ("a new phrase", "search_text", PHRASES[::7][:QUERIES], {"mode": "visual"}),
            ("a cut-out", "search", cut_outs[1:], {}),
            ("a phrase, filtered to a tenth", "search_text", PHRASES[1::7][:QUERIES], {"filter": {"n": 3}}),
        ):
            # Each side gets its own spelling or bytes, so that neither finds the other's vector in the cache.
            other = [each + (" ." if isinstance(each, str) else b"\0") for each in queries]
            _, without = each_timed(partial(getattr(off, method), **options), other)
            replies, taken = each_timed(partial(getattr(on, method), **options), queries)
            recalls = []
            for query, reply in list(zip(queries, replies, strict=True))[::3]:
                best = getattr(on, method)(query, exact=True, **options).results
                recalls.append(len({each.id for each in best} & {each.id for each in reply.results}) / len(best))
            row(name, np.median(without), np.median(taken), np.median(taken) / np.median(without), np.mean(recalls))
        print(
            "Index files:",
            *(f"{path.stat().st_size / count:.0f}" for path in folder.glob("*/space-*")),
            "bytes a picture",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--data", type=Path, help="A folder that keeps the collections for the next run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data or Path(scratch, "data"), arguments.count)
