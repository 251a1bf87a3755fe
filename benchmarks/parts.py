"""Finding several products in one query, and small objects in stored pictures, through a server."""

import argparse
import csv
import io
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import each_timed, header, row, seconds
from harness.processes import DATA, server_process
from harness.scenes import Scene, as_shelf, on_background, overlap
from likelens import Client

SCENES, TILT = 100, 3
PHOTOS = sorted(DATA.glob("scenes/images/*"))
HELD_OUT = np.arange(len(PHOTOS)) % 2 == 1  # settings were chosen on the others
SMALL, CUT_OUT_AREAS = 0.05, (0.01, 0.08)
QUARTERS = [(left, top, left + 0.6, top + 0.6) for left in (0, 0.4) for top in (0, 0.4)]


def rows_of(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((DATA / name).read_text().splitlines()))


def jpeg(image: Image.Image, box: tuple[float, ...] = (0, 0, 1, 1)) -> bytes:
    pixels = np.rint(np.multiply(box, image.size * 2)).tolist()
    image.convert("RGB").crop(pixels).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def area(box: tuple[float, ...]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def composed() -> dict[str, list[tuple[Scene, list[str]]]]:
    queries, random, kinds = rows_of("grocery/queries.csv"), np.random.default_rng(0), defaultdict(list)
    for number in range(SCENES):
        chosen = random.choice(queries, random.integers(2, 7), replace=False)
        photos, labels = [DATA / "grocery" / each["path"] for each in chosen], [each["label"] for each in chosen]
        if number % 2:
            kinds["side by side"].append((scene := as_shelf(photos, random), labels))
        else:
            background = random.choice(np.array(PHOTOS)[HELD_OUT])
            kinds["on backgrounds"].append((scene := on_background(photos, background, random), labels))
        if number < SCENES // 2:  # no edge then runs along a row of pixels, as in a photo taken by hand
            kinds["tilted"].append((scene._replace(image=scene.image.rotate(TILT, Image.Resampling.BICUBIC)), labels))
    for each in queries[:: len(queries) // SCENES * 2]:
        alone = Scene(Image.open(DATA / "grocery" / each["path"]), np.array([[0, 0, 1, 1]]))
        kinds["one product"].append((alone, [each["label"]]))
    return kinds


def measure_objects(client: Client, name: str, scenes: list[tuple[Scene, list[str]]]) -> None:
    """An object is spurious unless it is the first whose box lies on a photo."""
    files = [jpeg(scene.image) + os.urandom(8) for scene, _ in scenes]  # or a second turn would find them in the cache
    exact, named, spurious, found, ratios = [], 0, 0, 0, []
    for file, (scene, labels) in zip(files, scenes, strict=True):
        [_], [plain] = each_timed(lambda file: client.search(file, 1), [file])
        [reply], [took] = each_timed(lambda file: client.search_objects(file, 1), [file])
        ratios.append(took / plain)
        cropped = client.search_batch([jpeg(scene.image, tuple(box)) for box in scene.boxes], 1).replies
        exact += [each.results[0].label == label for each, label in zip(cropped, labels, strict=True)]
        taken = set()
        for thing in reply.objects:
            place = int(np.argmax([overlap(thing.box, box) for box in scene.boxes]))
            box = scene.boxes[place]
            inside = area((*np.maximum(thing.box, box)[:2], *np.minimum(thing.box, box)[2:])) / area(thing.box)
            is_on_it = overlap(thing.box, box) >= 0.3 or (overlap(thing.box, box) > 0 and inside >= 0.7)
            if is_on_it and place not in taken:
                taken.add(place)
                named += thing.results[0].label == labels[place]
            else:
                spurious += 1
        found += len(reply.objects)
    row(name, np.mean(exact), named / len(exact), spurious / max(found, 1), found / len(scenes), np.median(ratios))


def objects(work: Path, model: str) -> None:
    kinds = composed()
    header("scenes", "exact crops", "named", "spurious", "objects a scene", "times a search")
    with server_process(work / "data", model=model) as server:
        client = server.client
        client.index(DATA / "grocery/gallery.csv")
        client.wait_until_idle()
        for kind, scenes in kinds.items():
            measure_objects(client, f"gallery, {kind}", scenes)
        both = kinds["on backgrounds"][: SCENES // 4] + kinds["side by side"][: SCENES // 4]
        client.wait(client.finetune(activate=True))
        client.wait_until_idle()
        measure_objects(client, "fine-tuned gallery, both", both)
        with client.using("studio") as studio:
            studio.index(DATA / "packshots/catalogue.csv")
            studio.wait_until_idle()
            measure_objects(studio, "studio pictures, both", both)
            measure_objects(studio, "studio pictures, one product", kinds["one product"])


def average_precision(is_right: np.ndarray) -> float:
    return float((is_right.cumsum() / np.arange(1, len(is_right) + 1))[is_right].mean())


def measure_regions(client: Client, name: str, has_text: bool) -> None:
    """Items are labelled with their photo's number. A name needs two photos."""
    boxes, places = rows_of("scenes/boxes.csv"), {f"images/{path.name}": place for place, path in enumerate(PHOTOS)}
    largest: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(PHOTOS)))
    cut_outs, sources = [], []
    for each in boxes:
        box, place = tuple(float(each[side]) for side in ("left", "top", "right", "bottom")), places[each["file"]]
        largest[each["object"]][place] = max(largest[each["object"]][place], area(box))
        if CUT_OUT_AREAS[0] <= area(box) <= CUT_OUT_AREAS[1]:
            cut_outs.append(jpeg(Image.open(PHOTOS[place]), box))
            sources.append(place)
    precisions = defaultdict(list)
    for thing, areas in largest.items() if has_text else ():
        ranking = np.array(
            [int(each.label) for each in client.search_text(thing, 200, mode="visual", group=True).results]
        )
        for part, among in (("all", np.ones(len(PHOTOS), bool)), ("held out", HELD_OUT)):
            for size, counted in (("any", among), ("small", among & (areas <= SMALL))):
                if (is_right := areas[ranking[counted[ranking]]] > 0).sum() >= 2:
                    precisions[part, size].append(average_precision(is_right))
    is_found = np.array([int(each.results[0].label) for each in client.search_batch(cut_outs, 1).replies]) == sources
    cells = []
    for part, found in (("all", is_found), ("held out", is_found[HELD_OUT[sources]])):
        cells += [*(np.mean(precisions[part, size]) if has_text else None for size in ("any", "small")), found.mean()]
    row(name, *cells)


def regions(work: Path, model: str) -> None:
    header("vectors", *(f"{part}: {figure}" for part in ("all", "held out") for figure in ("mAP", "small", "cut-outs")))
    with server_process(work / "data", model=model) as server:
        client, has_text = server.client, "siglip" in model
        client.index({"image": path, "label": str(place)} for place, path in enumerate(PHOTOS))
        measure_regions(client, "whole pictures", has_text)
        client.create(regions=True)
        client.wait_until_idle()
        measure_regions(client, "with regions", has_text)
        client.create(regions=False)
        for box in QUARTERS:
            client.index({"image": jpeg(Image.open(path), box), "label": str(at)} for at, path in enumerate(PHOTOS))
        measure_regions(client, "with four real crops", has_text)


def costs(work: Path, model: str) -> None:
    """The two collections take turns, after a first part on which each has calibrated."""
    gallery, queries = rows_of("grocery/gallery.csv"), DATA / "grocery/queries.csv"
    entries = [{"image": DATA / "grocery" / each["path"], "label": each["label"]} for each in gallery]
    header("regions", "photos a second", "kB an image", "Recall@1", "fine-tuned")
    with server_process(work / "off", model=model) as off, server_process(work / "on", model=model) as on:
        on.client.create(regions=True)
        taken = defaultdict(list)
        for part in range(6):
            for server in (off, on):
                taken[server.url].append(seconds(lambda: server.client.index(entries[part::6])))  # noqa: B023
                server.client.wait_until_idle()
        for name, server in (("off", off), ("on", on)):
            client, size = server.client, (work / name / "likelens.db").stat().st_size / len(entries) / 1000
            recalls = []
            for _ in range(2):
                found = client.search_batch([DATA / "grocery" / each["path"] for each in rows_of(queries)], 1).replies
                recalls.append(
                    np.mean([a.results[0].label == b["label"] for a, b in zip(found, rows_of(queries), strict=True)])
                )
                if len(recalls) == 1:
                    client.wait(client.finetune(activate=True))
            row(name, len(entries) / 6 / np.median(taken[server.url][1:]), size, *recalls)
        print("Each part's speed with regions, as a share:", np.divide(taken[off.url], taken[on.url]).round(2))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (objects, regions, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--model", default="siglip2")
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), arguments.model)
