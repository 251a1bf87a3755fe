"""How well `copy` finds planted copies, beside a perceptual hash and a plain cosine threshold, and how well it
tells documents on one template apart.

python -m benchmarks.duplicates [--data FOLDER] [--only photos|documents|pairs]

The `pairs` part calls the pixel comparison directly, so it needs no model. It also covers product variants.
"""

import argparse
import io
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image

from harness import documents, packaging
from harness.edits import HELD_OUT, TUNING, edited, encoded, rotate_hue
from harness.processes import DATA, server_process
from likelens import Client
from likelens.images import decode, working_copy
from likelens.images.matching.comparison import Specimen, compare
from likelens.service.embedding.inputs import content_of

SPLITS = {"tuning": TUNING, "held-out": HELD_OUT}
COPIES = 420


def planted(split: str) -> dict[str, bytes]:
    """Half of the photos, and edited copies of some, each under the id `ORIGINAL|changes|number`.

    The halves share no product, so no burst of shots has a part in both.
    """
    half, edits, random = list(SPLITS).index(split), SPLITS[split], Random(f"{split} copies")
    products = sorted((DATA / "grocery/gallery").iterdir())[half::2]
    gallery = [path for product in products for path in sorted(product.iterdir())]
    captions = sorted((DATA / "captions/images").iterdir())[half::2]
    files = {str(path.relative_to(DATA)): path.read_bytes() for path in gallery + captions}
    for number in range(COPIES):
        source = random.choice(captions if number % 4 == 0 else gallery)
        changes = random.sample(list(edits), random.choice([1, 1, 1, 1, 2, 2, 3]))
        with Image.open(source) as image:
            copy = edited(image.convert("RGB"), edits, changes, random)
        files[f"{source.relative_to(DATA)}|{'+'.join(sorted(changes))}|{number}"] = copy
    return files


def perceptual_hash(data: bytes) -> np.ndarray:
    """The usual 64-bit DCT hash, as signs."""
    small = np.asarray(Image.open(io.BytesIO(data)).convert("L").resize((32, 32), Image.Resampling.LANCZOS))
    waves = np.cos(np.pi * np.outer(np.arange(8), np.arange(32) + 0.5) / 32)
    low = (waves @ small @ waves.T).ravel()
    return np.where(low > np.median(low), 1.0, -1.0)


class Trial(NamedTuple):
    ids: list[str]
    originals: np.ndarray  # each file's, by position
    grouped: np.ndarray  # for each pair, whether a `copy` group holds both
    baselines: dict[str, np.ndarray]  # for each pair, a score

    def recall(self, found: np.ndarray, chosen=lambda changes: True) -> float:
        """The share of planted copies that were paired with their original."""
        copies = [at for at, name in enumerate(self.ids) if "|" in name and chosen(name.split("|")[1])]
        return found[copies, self.originals[copies]].mean()

    def precision(self, found: np.ndarray) -> float:
        """The share of reported pairs that stem from one original."""
        first, second = np.nonzero(np.triu(found, 1))
        return (self.originals[first] == self.originals[second]).sum() / max(1, len(first))

    def best_threshold(self, baseline: str) -> float:
        """The one with the highest F1."""
        scores = self.baselines[baseline]

        def f1(threshold: float) -> float:
            precision, recall = self.precision(scores >= threshold), self.recall(scores >= threshold)
            return precision * recall / (precision + recall)

        of_copies = scores[np.arange(len(scores)), self.originals][["|" in name for name in self.ids]]
        return max(np.unique(np.quantile(of_copies, np.linspace(0, 1, 50), method="lower")), key=f1)


def trial(client: Client, split: str) -> Trial:
    files = planted(split)
    ids, at = list(files), {name: position for position, name in enumerate(files)}
    client.index([{"id": name, "image": data} for name, data in files.items()])
    client.delete([item.id for item in client.items() if item.id not in files])
    client.wait_until_idle()
    job = client.wait(client.find_duplicates())
    print(f"{split}: {len(ids)} images, {client.info().precision} vectors, {job.result}", flush=True)
    grouped = np.zeros((len(ids), len(ids)), bool)
    for group in client.duplicates("copy"):
        for first, second in combinations(group.ids, 2):
            grouped[at[first], at[second]] = grouped[at[second], at[first]] = True
            if first.split("|")[0] != second.split("|")[0]:
                print("  wrongly paired:", first, second)
    with tempfile.TemporaryDirectory() as folder:
        client.export(exported := Path(folder) / "items.jsonl")
        stored = {row["id"]: row["vector"] for row in map(json.loads, exported.read_text().splitlines())}
    vectors, hashes = np.array([stored[name] for name in ids]), np.stack([*map(perceptual_hash, files.values())])
    baselines = {"perceptual hash": (hashes @ hashes.T + 64) / 2, "cosine": vectors @ vectors.T}
    return Trial(ids, np.array([at[name.split("|")[0]] for name in ids]), grouped, baselines)


def report_photos(client: Client) -> None:
    trials = {split: trial(client.using(split), split) for split in SPLITS}
    thresholds = {name: trials["tuning"].best_threshold(name) for name in trials["tuning"].baselines}
    print("| split | method | precision | recall |", " | ".join([*TUNING, "combined"]), "|")
    for split, each in trials.items():
        methods = {f"{name} ≥ {least:.3g}": each.baselines[name] >= least for name, least in thresholds.items()}
        for method, found in ({"likelens": each.grouped} | methods).items():
            by_change = [each.recall(found, change.__eq__) for change in TUNING]
            combined = each.recall(found, lambda changes: "+" in changes)
            figures = [each.precision(found), each.recall(found), *by_change, combined]
            print(f"| {split} | {method} |", " | ".join(f"{figure:.3f}" for figure in figures), "|")


def report_documents(client: Client) -> None:
    files, random = documents.documents(documents.HELD_OUT), Random("passed on")
    client.index([{"id": name, "image": data} for name, data in files.items()])
    client.wait_until_idle()
    job = client.wait(client.find_duplicates())
    grouped = {name for group in client.duplicates("copy") for name in group.ids}
    print(f"documents: {len(grouped)} of {len(files)} are in a copy group, {job.result}", *sorted(grouped), flush=True)
    reply = client.check_duplicates([documents.passed_on(data, random) for data in files.values()])
    found, wrong = Counter(), Counter()
    for name, result in zip(files, reply.results, strict=True):
        copies = {match.id for match in result.matches if match.kind == "copy"}
        found[name.split("/")[0]] += name in copies
        wrong[name.split("/")[0]] += bool(copies - {name})
    print("| template | true copies found | taken for a copy of another |")
    for template in documents.HELD_OUT:
        print(f"| {template} | {found[template]} | {wrong[template]} |")
    print(f"| all {len(files)} | {found.total()} | {wrong.total()} |")


def load_specimen(data: bytes) -> Specimen:
    return Specimen(content_of(data), working_copy(decode(data)), None)


def generate_pairs() -> Iterator[tuple[str, Specimen, Specimen]]:
    """Yield a row name and two images. Thresholds were chosen with other seeds, and on the even-numbered packshots."""
    files, random = planted("held-out"), Random("held-out pairs")
    for name, data in files.items():
        if "|" in name:
            yield "copies: edited photos", load_specimen(files[name.split("|")[0]]), load_specimen(data)
    paths = sorted((DATA / "packshots/images").iterdir())
    packshots = [load_specimen(path.read_bytes()) for path in paths]
    for path, original in list(zip(paths, packshots, strict=True))[1::2]:
        with Image.open(path) as file:
            image = file.convert("RGB")
        for change, edits in HELD_OUT.items():
            for edit in edits:
                name = f"copies: packshots, {change} ({edit.__name__})"
                yield name, original, load_specimen(encoded(edit(image, random), quality=90))
        recoloured = rotate_hue(image, random.uniform(36, 324))
        yield "variants: packshots in another colour", original, load_specimen(encoded(recoloured, quality=90))
    for first, second in combinations(packshots, 2):
        yield "variants: all pairs of packshots", first, second
    for _ in range(40):
        carton = packaging.generate_carton(random)
        original = load_specimen(encoded(packaging.render_carton(carton), quality=90))
        for name, vary in packaging.VARIATIONS.items():
            variant = encoded(packaging.render_carton(vary(carton, random)), quality=90)
            yield f"variants: drawn cartons, {name}", original, load_specimen(variant)


def report_pairs() -> None:
    pair_counts, copy_counts = Counter(), Counter()
    for name, first, second in generate_pairs():
        pair_counts[name] += 1
        copy_counts[name] += compare(first, second).is_copy
    print("| pairs | count | classified as `copy` |")
    for name, count in sorted(pair_counts.items()):
        print(f"| {name} | {count} | {copy_counts[name]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Keep the index here, so that the next run embeds nothing.")
    parser.add_argument("--only", choices=["photos", "documents", "pairs"])
    options = parser.parse_args()
    if options.only in (None, "pairs"):
        report_pairs()
    if options.only == "pairs":
        return
    with tempfile.TemporaryDirectory() as scratch, server_process(options.data or Path(scratch) / "data") as server:
        if options.only != "documents":
            report_photos(server.client)
        if options.only != "photos":
            report_documents(server.client.using("documents"))


if __name__ == "__main__":
    main()
