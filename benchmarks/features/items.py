"""Single items, and what reads them all."""

import json
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.catalogues import new_files, new_folder
from benchmarks.features.ways import NARROW, Feature, Ways, parts
from harness.processes import DATA


def one_by_one(ways: Ways) -> dict[str, Feature]:
    client, run, send = ways.client, ways.run, ways.send
    numbers, stored = count(), sorted(DATA.glob("grocery/queries/*/*"))

    def photos_to_index() -> Path:
        return new_folder(ways.work, new_files(stored, 96))

    def item_to_delete() -> str:
        vector = client.get("photo-0", vector=True).vector
        return client.index({"id": f"doomed-{next(numbers)}", "vector": vector}).ids[0]

    return {
        "index 96 photos": Feature(
            lambda folder: send("POST", "/index", files=parts(sorted(folder.iterdir()))),
            client.index,
            lambda folder: run("index", folder),
            lambda folder: ways.pick(sorted(folder.iterdir()), ".upload strong|Done", "[multiple]"),
            lambda: ways.open("catalogue", "ul[aria-label=Items] li"),
            photos_to_index,
            repeats=1,
        ),
        "list a filtered page": Feature(
            lambda _: send("GET", "/items", params={"filter": json.dumps(NARROW)}),
            lambda _: client.page(filter=NARROW),
            lambda _: run("items", "--filter", json.dumps(NARROW)),
            lambda _: ways.show("catalogue?filter=bucket<100", "ul[aria-label=Items] li"),
            lambda: ways.open("search", "input[type=file]"),
        ),
        "count labels": Feature(
            lambda _: send("POST", "/facets", json={"fields": ["label"]}),
            lambda _: client.facets("label"),
            lambda _: run("facets", "label"),
        ),
        "change a label": Feature(
            lambda label: send("PATCH", "/items/photo-1", json={"label": label}),
            lambda label: client.update("photo-1", label=label),
            lambda label: run("update", "photo-1", "--label", label),
            prepare=lambda: f"label-{next(numbers)}",
        ),
        "delete an item": Feature(
            lambda item: send("DELETE", f"/items/{item}"),
            client.delete,
            lambda item: run("delete", item),
            prepare=item_to_delete,
        ),
    }


def all_at_once(ways: Ways) -> dict[str, Feature]:
    client, run, send = ways.client, ways.run, ways.send

    def scan() -> None:
        ways.job("/jobs/duplicates")
        send("GET", "/duplicates")

    def scan_on_the_page(_: None) -> None:
        with ways.page.expect_response(lambda reply: "/duplicates?" in reply.url and "/jobs" not in reply.url):
            ways.click("Scan for duplicates")

    def download(path: str) -> None:
        with ways.http.stream("GET", path) as reply, tempfile.TemporaryFile(dir=ways.work) as file:
            file.writelines(reply.raise_for_status().iter_bytes())

    def saving(name: str) -> Feature:
        target = ways.work / "saved"
        return Feature(
            lambda _: download(f"/{name}"),
            lambda _: getattr(client, name)(target),
            lambda _: run(name, target),
            repeats=1,
        )

    return {
        "evaluate": Feature(
            lambda _: send("GET", "/metrics/recall"),
            lambda _: client.evaluate(),
            lambda _: run("eval"),
            lambda _: ways.show("quality", "[role=meter]"),
            lambda: ways.open("search", "input[type=file]"),
            repeats=1,
        ),
        "find duplicates": Feature(
            lambda _: scan(),
            lambda _: (client.wait(client.find_duplicates()), client.duplicate_page()),
            lambda _: run("duplicates"),
            scan_on_the_page,
            lambda: ways.open("duplicates", "main button"),
            repeats=1,
        ),
        "list wrong labels": Feature(
            lambda _: send("GET", "/labels/suspects"),
            lambda _: client.suspects(),
            lambda _: run("suspects"),
            lambda _: ways.show("review", "[aria-label='2. Labels'] .stack > :is(ul, p.muted)"),
            lambda: ways.open("search", "input[type=file]"),
            repeats=1,
        ),
        "export": saving("export"),
        "export as Parquet": Feature(
            None,
            lambda _: client.export(ways.work / "all.parquet"),
            lambda _: run("export", ways.work / "all.parquet"),
            repeats=1,
        ),
        "back up": saving("backup"),
    }
