"""Naming grocery products from one studio picture or from many photos, and what traffic and feedback add."""

import argparse
import csv
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.catalogues import new_files
from benchmarks.patch_tokens import CACHE
from benchmarks.timing import header, row, seconds
from harness.processes import DATA, server_process
from likelens import Client
from likelens.common.arrays import unit

SPLITS, TRAFFIC = 5, 500


class Photos(NamedTuple):
    vectors: np.ndarray
    labels: np.ndarray

    def where(self, rows: np.ndarray) -> Photos:
        return Photos(self.vectors[rows], self.labels[rows])

    def among(self, labels: np.ndarray, invert: bool = False) -> Photos:
        return self.where(np.isin(self.labels, labels, invert=invert))

    def some(self, count: int, seed: int) -> Photos:
        return self.where(np.random.default_rng(seed).permutation(len(self.labels))[:count])

    def of_each(self, count: int) -> Photos:
        shuffled = self.some(len(self.labels), 0)
        return shuffled.where(
            np.concatenate([np.flatnonzero(shuffled.labels == each)[:count] for each in np.unique(self.labels)])
        )


def joined(*parts: Photos) -> Photos:
    return Photos(*map(np.concatenate, zip(*parts, strict=True)))


def calibration_error(confidences: np.ndarray, are_right: np.ndarray) -> float:
    bins = np.minimum(10 * confidences, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidences - are_right)).sum() / len(bins))


class Bench:
    def __init__(self, client: Client, model: str) -> None:
        self.client, self.model, self.numbers = client, model, itertools.count()

    def photos(self, name: str) -> Photos:
        """In float, embedded once and then kept."""
        if (source := DATA / name).is_dir():
            paths = sorted(source.rglob("*.png"))
            labels = [str(path.parent.relative_to(source)) for path in paths]
        else:
            rows = list(csv.DictReader(source.read_text().splitlines()))
            paths, labels = [source.parent / each["path"] for each in rows], [each["label"] for each in rows]
        if not (kept := CACHE / f"{self.model}-{name.replace('/', '-')}.npy").exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            np.save(kept, np.array(self.client.embed(paths).vectors, np.float32))
        return Photos(np.load(kept), np.array(labels))

    def add(self, client: Client, photos: Photos) -> None:
        pairs = zip(photos.vectors, photos.labels.tolist(), strict=True)
        assert not client.index({"label": label, "vector": each, "space": self.model} for each, label in pairs).failed

    @contextmanager
    def shop(
        self, catalogue: Photos, traffic: Photos | None = None, feedback: Photos | None = None
    ) -> Iterator[Client]:
        with self.client.using(f"shop-{next(self.numbers)}") as client:
            self.add(client, catalogue)
            self.activated = None
            if traffic:
                client.create(keep_queries=True)
                client.search_batch(traffic.vectors, 1)
            for vector, label in zip(*feedback or ((), ()), strict=True):
                client.feedback(client.identify(vector), str(label))
            if traffic or feedback:
                result = client.wait(client.finetune()).result
                client.wait(client.switch(result["space"]))
                client.create(keep_queries=False)
                self.activated = result["report"]["recommended"]
            yield client
            client.drop()

    def report(self, name: str, client: Client, queries: Photos) -> None:
        terms = [{"vector": each, "space": self.model} for each in queries.vectors]
        firsts = [client.identify(term, 1).candidates[0] for term in terms]
        are_right = np.array([each.label for each in firsts]) == queries.labels
        found = [
            reply.results[0].label
            for reply in client.search_batch([each | {"kind": "image"} for each in terms], 1).replies
        ]
        error = calibration_error(np.array([each.confidence for each in firsts]), are_right)
        row(name, are_right.mean(), np.mean(found == queries.labels), error, self.activated)

    def learning(self, studio: Photos, gallery: Photos, queries: Photos, unrelated: Photos | None = None) -> None:
        products = np.random.default_rng(0).permutation(studio.labels)
        left_out, popular = products[: len(products) // 4], products[-6:]
        fewer, known = studio.among(left_out, True), gallery.among(left_out, True)
        lopsided = joined(gallery.among(popular), gallery.among(popular, True).some(30, 0))
        strangers = joined(known.some(2 * TRAFFIC // 3, 0), gallery.among(left_out).some(TRAFFIC // 3, 0))
        cases = {
            "one picture a product": (studio, {}, queries),
            "and 500 photos of traffic": (studio, {"traffic": gallery.some(TRAFFIC, 0)}, queries),
            "and all the gallery as traffic": (studio, {"traffic": gallery}, queries),
            "and lopsided traffic": (studio, {"traffic": lopsided}, queries),
            "and feedback on one photo a product": (studio, {"feedback": gallery.of_each(1)}, queries),
            "and feedback on five": (studio, {"feedback": gallery.of_each(5)}, queries),
            **({"and unrelated traffic": (studio, {"traffic": unrelated}, queries)} if unrelated else {}),
            "three quarters of the products": (fewer, {}, queries.among(left_out, True)),
            "and traffic with a third strangers": (fewer, {"traffic": strangers}, queries.among(left_out, True)),
            "the other quarter, among all": (studio, {}, queries.among(left_out)),
            "many photos a product": (gallery, {}, queries),
        }
        header(self.model, "/identify", "/search", "calibration error", "--activate would switch")
        for name, (catalogue, taught, asked) in cases.items():
            with self.shop(catalogue, **taught) as client:
                self.report(name, client, asked)
        with self.shop(fewer, known.some(TRAFFIC, 0)) as client:
            self.add(client, studio.among(left_out))
            self.report("the other quarter, added after adapting", client, queries.among(left_out))

    def grocery(self) -> list[Photos]:
        return [*map(self.photos, ("packshots/catalogue.csv", "grocery/gallery.csv", "grocery/queries.csv"))]

    def learn(self) -> None:
        scenes = Photos(np.array(self.client.embed(sorted(DATA.glob("scenes/images/*"))).vectors), np.zeros(128))
        self.learning(*self.grocery(), scenes)

    def omniglot(self) -> None:
        drawings = self.photos("omniglot/unseen")
        drawer = np.arange(len(drawings.labels)) % 20
        self.learning(*map(drawings.where, (drawer == 0, (drawer > 0) & (drawer < 13), drawer >= 13)))

    def no_match(self) -> None:
        studio, gallery, queries = self.grocery()
        header(f"{self.model}, a quarter left out", "false matches", "range", "known and named", "range")
        for name, catalogue in (("many photos", gallery), ("one studio picture", studio)):
            rates = []
            for seed in range(SPLITS):
                left_out = np.random.default_rng(seed).permutation(studio.labels)[: len(studio.labels) // 4]
                with self.shop(catalogue.among(left_out, True)) as client:
                    named = np.array([getattr(client.identify(each, 1).match, "label", "") for each in queries.vectors])
                is_stranger = np.isin(queries.labels, left_out)
                rates.append(((named != "")[is_stranger].mean(), (named == queries.labels)[~is_stranger].mean()))
            row(
                name,
                *(
                    cell
                    for each in np.transpose(rates)
                    for cell in (each.mean(), f"{each.min():.3f} to {each.max():.3f}")
                ),
            )

    def time(self) -> None:
        """Real photos calibrate the encoder, and blends of their vectors make up the rest of the labels."""
        studio, gallery, _ = self.grocery()
        random, files = np.random.default_rng(0), sorted(DATA.glob("grocery/queries/*/*"))[::9]
        self.client.index(sorted(DATA.glob("grocery/gallery/*/*"))[::8])
        self.add(self.client, studio)
        header("labels", "/search, ms", "/identify", "ratio", "the first /identify, s")
        for count in (0, 100_000):
            blends = unit(sum(gallery.vectors[random.integers(len(gallery.labels), size=count)] for _ in range(3)))
            self.add(self.client, Photos(blends, np.arange(count).astype(str)))
            self.client.wait_until_idle()
            first = seconds(lambda: self.client.identify(files[0]))
            pairs = zip(*(new_files(files, len(files)) for _ in range(2)), strict=True)
            times = [
                (seconds(partial(self.client.search, a)), seconds(partial(self.client.identify, b))) for a, b in pairs
            ]
            search, identify = 1000 * np.median(times, axis=0)
            row(count + len(studio.labels), search, identify, identify / search, first)

    def suspects(self) -> None:
        gallery, random = self.grocery()[1], np.random.default_rng(0)
        planted, labels = (
            random.choice(len(gallery.labels), len(gallery.labels) // 20, replace=False),
            gallery.labels.copy(),
        )
        labels[planted] = [random.choice(np.setdiff1d(labels, gallery.labels[each])) for each in planted]
        with self.client.using("planted") as client:
            client.index(
                {"id": str(n), "label": str(labels[n]), "vector": each} for n, each in enumerate(gallery.vectors)
            )
            listed = {int(each.id): each.fits for each in client.suspects(2 * len(planted))}
        header("wrong labels planted", "listed", "of them planted", "with the right label")
        row(
            len(planted),
            len(listed),
            len(listed.keys() & set(planted)),
            sum(listed.get(n) == gallery.labels[n] for n in planted),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=["learn", "no_match", "suspects"], help="also: omniglot, time")
    parser.add_argument("--model", default="siglip2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, server_process(Path(work, "data"), model=options.model) as server:
        for name in options.measures:
            getattr(Bench(server.client, options.model), name)()


if __name__ == "__main__":
    main()
