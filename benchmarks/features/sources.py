"""Feeds, buckets, watched folders and files of vectors."""

import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from urllib.parse import quote

import numpy as np

from benchmarks.catalogues import new_files
from benchmarks.features.ways import PHOTO, RESULTS, Feature, Ways
from harness.processes import DATA
from harness.s3_server import BUCKET, S3Server
from harness.shop import Host, Product, shopify

PRODUCTS, IN_A_BUCKET, VECTORS = 200, 96, 1000
STORED = sorted(DATA.glob("grocery/gallery/*/*"))[::3]


def feeds(ways: Ways, host: Host) -> dict[str, Feature]:
    """The collection has their pictures already, so the encoder's time does not hide the rest."""
    client, run, numbers = ways.client, ways.run, count()
    host.files |= {f"{number}.jpg": path.read_bytes() for number, path in enumerate(STORED[:PRODUCTS])}

    def new_feed() -> str:
        shop = next(numbers)
        host.files[f"shop-{shop}.csv"] = shopify(
            [
                Product(f"{shop}-{n}", f"Jar number {n}", {f"{shop}-{n}": n}, [f"{host.url}/{n}.jpg"], f"Maker {n % 9}")
                for n in range(PRODUCTS)
            ]
        )
        return f"{host.url}/shop-{shop}.csv"

    def read_on_the_page(feed: str) -> None:
        ways.click("Import a feed")
        ways.page.get_by_label("Or its URL").fill(feed)
        ways.click("Read")
        ways.wait_for("table[aria-label=Columns]")

    def import_on_the_page(feed: str) -> None:
        read_on_the_page(feed)
        ways.click("Import")
        ways.wait_for(".upload strong|Imported")

    def open_catalogue() -> None:
        ways.open("catalogue", "ul[aria-label=Items] li")

    importing = Feature(
        lambda feed: ways.job("/jobs/index", json={"manifest": feed}),
        client.index,
        lambda feed: run("index", feed),
        import_on_the_page,
        open_catalogue,
        new_feed,
        repeats=1,
    )
    first = new_feed()

    def synced() -> str:
        client.index(first)
        return first

    return {
        "preview a feed": Feature(
            lambda _: ways.send("POST", "/preview/manifest", json={"manifest": first}),
            lambda _: client.preview(first),
            lambda _: run("preview", first),
            lambda _: read_on_the_page(first),
            open_catalogue,
        ),
        f"import a feed of {PRODUCTS}": importing,
        "sync that feed again": replace(importing, prepare=synced),
        "search a feed's titles, with facets": Feature(
            lambda title: ways.send("POST", "/search/text", json={"text": title, "facets": ["brand"]}),
            lambda title: client.search_text(title, facets=["brand"]),
            lambda title: run("search", "--text", title, "--facet", "brand"),
            lambda title: ways.show(f"search?text={quote(title)}", RESULTS),
            lambda: ways.open("search", "input[type=file]"),
            lambda: f"Jar number {next(numbers)}",
        ),
    }


def places(ways: Ways, s3: S3Server, watched: Path) -> dict[str, Feature]:
    client, run, numbers = ways.client, ways.run, count()

    def new_prefix() -> str:
        prefix = next(numbers)
        for number, file in enumerate(new_files(STORED, IN_A_BUCKET)):
            s3.client.put_object(Bucket=BUCKET, Key=f"{ways.work.name}-{prefix}/{number}.jpg", Body=file)
        return f"s3://{BUCKET}/{ways.work.name}-{prefix}"

    def copy_and_wait(name: str) -> None:
        (watched / name).write_bytes(*new_files([PHOTO], 1))
        while not client.page(filter={"id": f"{watched.name}/{name}"}).items:
            time.sleep(0.05)

    def new_vectors() -> Path:
        import pyarrow as pa
        import pyarrow.parquet as pq

        file, prefix = ways.work / "vectors.parquet", next(numbers)
        like = np.array(client.get("photo-0", vector=True).vector)
        vectors = (like + np.random.default_rng(prefix).normal(0, 0.03, (VECTORS, len(like)))).astype(np.float32)
        pq.write_table(pa.table({"id": [f"row-{prefix}-{n}" for n in range(VECTORS)], "vector": list(vectors)}), file)
        return file

    return {
        f"index {IN_A_BUCKET} photos from S3": Feature(
            lambda prefix: ways.job("/jobs/index", json={"folder": prefix}),
            client.index,
            lambda prefix: run("index", prefix),
            prepare=new_prefix,
            repeats=1,
        ),
        "a watched folder's new file shows": Feature(
            copy_and_wait, None, None, prepare=lambda: f"new-{next(numbers)}.jpg", repeats=3
        ),
        f"import {VECTORS:,} vectors from Parquet": Feature(
            None, client.index, lambda file: run("index", file), prepare=new_vectors, repeats=1
        ),
    }
