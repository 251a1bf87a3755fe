"""Searching and identifying."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from benchmarks.catalogues import new_phrases
from benchmarks.features.ways import NARROW, PHOTO, PHOTOS, RESULTS, Feature, Ways, parts
from harness.processes import DATA
from harness.scenes import as_shelf

CAMERA_PHOTO = DATA / "camera/photo5.jpg"


def plain(ways: Ways) -> dict[str, Feature]:
    client, run, send = ways.client, ways.run, ways.send

    def by_image(path: Path, *words: str, address: str | None = None, **options: Any) -> Feature:
        in_url = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in options.items()}
        return Feature(
            lambda file: send("POST", "/search", content=file.read_bytes(), params=in_url),
            lambda file: client.search(file, **options),
            lambda file: run("search", file, *words),
            None if address is None else lambda file: ways.pick(file, RESULTS),
            lambda: ways.open(f"search?{address or ''}", "input[type=file]"),
            lambda: ways.copies([path])[0],
        )

    return {
        "search by image": by_image(PHOTO, address=""),
        "by a camera photo": by_image(CAMERA_PHOTO, address=""),
        "with a range that 1% pass": by_image(
            PHOTO, "--filter", json.dumps(NARROW), address="filter=bucket<100", filter=NARROW
        ),
        "grouped and reranked": by_image(
            PHOTO, "--group", "--rerank", address="group=1&rerank=1", group=True, rerank=True
        ),
        "with `min_score=auto`": by_image(PHOTO, "--min-score", "auto", min_score="auto"),
        "search by phrase": Feature(
            lambda phrase: send("POST", "/search/text", json={"text": phrase}),
            client.search_text,
            lambda phrase: run("search", "--text", phrase),
            lambda phrase: ways.show(f"search?text={quote(phrase)}", RESULTS),
            lambda: ways.open("search", "input[type=file]"),
            lambda: new_phrases(1)[0],
        ),
        "a batch of 32 images": Feature(
            lambda batch: send("POST", "/search/batch", files=parts(batch)),
            client.search_batch,
            lambda batch: run("search", "--each", *batch),
            prepare=lambda: ways.copies(PHOTOS[:32]),
            repeats=3,
        ),
    }


def on_photos(ways: Ways) -> dict[str, Feature]:
    client, run, send = ways.client, ways.run, ways.send
    shelf, label = ways.work / "shelf.jpg", client.get("photo-0").label
    as_shelf(sorted(DATA.glob("grocery/queries/*/*"))[::210], np.random.default_rng(0)).image.save(shelf)

    def find_things(file: Path) -> None:
        """The page first searches with the whole photo."""
        ways.pick(file, RESULTS)
        ways.page.get_by_text("Find each thing in it").click()
        ways.wait_for("ul[aria-label='Thing 1'] li")

    return {
        "objects in a photo": Feature(
            lambda file: send("POST", "/search/objects", content=file.read_bytes()),
            client.search_objects,
            lambda file: run("search", file, "--objects"),
            find_things,
            lambda: ways.open("search", "input[type=file]"),
            prepare=lambda: ways.copies([shelf])[0],
            repeats=3,
        ),
        "identify": Feature(
            lambda file: send("POST", "/identify", content=file.read_bytes()),
            client.identify,
            lambda file: run("identify", file),
            lambda file: ways.pick(file, "[aria-label=Candidates] li"),
            lambda: ways.open("identify", "input[type=file]"),
            prepare=lambda: ways.copies([PHOTO])[0],
        ),
        "feedback on a photo": Feature(
            lambda file: send("POST", "/feedback", files={"file": file.read_bytes()}, data={"label": label}),
            lambda file: client.feedback(file, label),
            lambda file: run("feedback", file, "--label", label),
            prepare=lambda: ways.copies([PHOTO])[0],
        ),
        "OpenAI's embedding of a phrase": Feature(
            lambda phrase: send("POST", "/v1/embeddings", json={"model": "siglip2", "input": phrase}),
            None,
            None,
            prepare=lambda: new_phrases(1)[0],
        ),
    }


def with_regions(ways: Ways) -> dict[str, Feature]:
    def turned_on(feature: Feature) -> Feature:
        def prepare() -> object:
            if not ways.client.info().regions:
                ways.client.create(regions=True)
            return feature.prepare()

        return replace(feature, prepare=prepare)

    searches = plain(ways)
    return {f"{name}, with regions": turned_on(searches[name]) for name in ("search by image", "search by phrase")}
