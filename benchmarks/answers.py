"""What crop, rerank and verify are worth on labelled photos, through a real server.

python -m benchmarks.answers [crop] [rerank] [time] [pairs] [--vectors FOLDER]
"""

import argparse
import io
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from harness.processes import DATA, server_process
from likelens import Client
from likelens.quality import retrieval_scores

FOLDERS = {"gallery": "grocery/gallery", "queries": "grocery/queries", "unseen": "omniglot/unseen"}
MODELS = ("siglip2", "dinov2-small")
TILES = [(0, 0, 0.5, 0.5), (0.5, 0, 1, 0.5), (0, 0.5, 0.5, 1), (0.5, 0.5, 1, 1)]
TILE_SIDE = 348  # that of most grocery photos
SPLITS = 5


class Photos(NamedTuple):
    vectors: np.ndarray
    labels: np.ndarray

    def where(self, mask: np.ndarray) -> Photos:
        return Photos(self.vectors[mask], self.labels[mask])


def files(part: str) -> list[Path]:
    return sorted((DATA / FOLDERS[part]).glob("*/*"))


class Bench:
    def __init__(self, client: Client, saved: Path) -> None:
        self._client, self._saved = client, saved

    def photos(self, model: str, part: str) -> Photos:
        path = self._saved / f"{model}-{part}.npz"
        if not path.exists():
            with self.collection(model) as client:
                vectors = np.array(client.embed(files(part)).vectors, np.float32)
            np.savez(path, vectors=vectors, labels=[file.parent.name for file in files(part)])
        with np.load(path) as saved:
            return Photos(saved["vectors"], saved["labels"])

    @contextmanager
    def collection(self, model: str, photos: Photos | None = None) -> Iterator[Client]:
        with self._client.using("bench") as client:
            client.create(model=model)
            if photos:
                rows = enumerate(zip(*photos, strict=True))
                client.index({"id": str(n), "label": str(label), "vector": vector} for n, (vector, label) in rows)
            yield client
            client.drop()

    def crop(self) -> None:
        paths = np.random.default_rng(0).permutation(np.array(files("queries"))).tolist()
        paths = paths[: len(paths) // 4 * 4]
        collages = [collage(paths[start : start + 4]) for start in range(0, len(paths), 4)]
        with self.collection("siglip2", self.photos("siglip2", "gallery")) as client:
            alone = client.search_batch(paths, 1).replies
            tiles = client.search_batch(({"image": each, "crop": tile} for each in collages for tile in TILES), 1)
        for name, replies in (("alone", alone), ("cropped from a collage", tiles.replies)):
            right = [reply.results[0].label == path.parent.name for reply, path in zip(replies, paths, strict=True)]
            print(f"crop, siglip2, {len(paths)} photos {name}: Recall@1 {np.mean(right):.3f}")

    def rerank(self) -> None:
        for model in MODELS:
            queries = self.photos(model, "queries")
            self._rerank(f"grocery, {model}", self.photos(model, "gallery"), queries.vectors, queries.labels, 0)
        unseen = self.photos("dinov2-small", "unseen")
        items = [{"id": str(n)} for n in range(len(unseen.labels))]
        self._rerank("omniglot, dinov2-small", unseen, items, unseen.labels, 1)

    def _rerank(self, name: str, stored: Photos, queries: object, labels: np.ndarray, left_out: int) -> None:
        counts = Counter(stored.labels)
        relevant = np.array([counts[label] - left_out for label in labels])
        with self.collection("none", stored) as client:
            for rerank in (False, True):
                replies = client.search_batch(queries, int(relevant.max()), rerank=rerank).replies
                found = (np.array([result.label for result in reply.results]) for reply in replies)
                scores = retrieval_scores([row == label for row, label in zip(found, labels, strict=True)], relevant)
                print(f"{name}, {rerank=}: Recall@1 {scores.recall_at_1:.3f}, MAP@R {scores.map_at_r:.3f}")

    def time(self) -> None:
        for model in MODELS:
            seconds: dict[bool, list[float]] = {False: [], True: []}
            with self.collection(model, self.photos(model, "gallery")) as client:
                for path in files("queries")[::20]:
                    for rerank, taken in seconds.items():
                        start = time.perf_counter()
                        client.search(path, rerank=rerank)
                        taken.append(time.perf_counter() - start)
            plain, reranked = (1000 * np.median(taken) for taken in seconds.values())
            print(f"time, {model}: {plain:.1f} ms plain, {reranked:.1f} ms reranked, {reranked / plain:.2f} times")

    def pairs(self) -> None:
        for model in MODELS:
            gallery, queries = self.photos(model, "gallery"), self.photos(model, "queries")
            products = np.unique(gallery.labels)
            rows = [
                self._pairs(gallery, queries, np.random.default_rng(seed).permutation(products)[: len(products) // 4])
                for seed in range(SPLITS)
            ]
            for name in rows[0]:
                values = [row[name] for row in rows]
                print(f"pairs, {model}, {name}: {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")

    def _pairs(self, gallery: Photos, queries: Photos, left_out: np.ndarray) -> dict[str, float]:
        stranger, stored = np.isin(queries.labels, left_out), gallery.where(~np.isin(gallery.labels, left_out))
        with self.collection("none", stored) as client:
            accepted = queries.vectors @ stored.vectors.T >= client.fit_thresholds(0.05).pair.threshold
        same = queries.labels[:, None] == stored.labels
        return {"false matches": accepted[stranger].mean(), "misses": 1 - accepted[same].mean()}


def collage(paths: list[Path]) -> bytes:
    whole, file = Image.new("RGB", (2 * TILE_SIDE, 2 * TILE_SIDE)), io.BytesIO()
    for path, (left, top, _, _) in zip(paths, TILES, strict=True):
        with Image.open(path) as photo:
            whole.paste(photo.resize((TILE_SIDE, TILE_SIDE)), (int(left * whole.width), int(top * whole.height)))
    whole.save(file, "JPEG", quality=95)
    return file.getvalue()


def main() -> None:
    measures = {"crop": Bench.crop, "rerank": Bench.rerank, "time": Bench.time, "pairs": Bench.pairs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(measures), help=", ".join(measures))
    parser.add_argument("--vectors", type=Path, help="A folder in which vectors are kept between runs.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, server_process(Path(folder, "data"), precision="float") as server:
        for name in arguments.measures:
            measures[name](Bench(server.client, arguments.vectors or Path(folder)))


if __name__ == "__main__":
    main()
