"""Indexes the same photos from a local folder, through `likelens.open`, through AsyncClient and from S3."""

import argparse
import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import likelens
from benchmarks.timing import header, row, seconds
from harness.processes import DATA, MODELS, server_process
from harness.s3_server import BUCKET, s3_server


async def index_awaited(url: str, collection: str, folder: Path) -> None:
    async with likelens.AsyncClient(url, collection=collection) as client:
        await client.index(folder, progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=240)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    photos = sorted(DATA.glob("grocery/gallery/*/*"))[::5][: arguments.photos]
    # In float, since calibrating int8 would take the cores at moments of its own choosing.
    with (
        tempfile.TemporaryDirectory() as name,
        s3_server() as s3,
        server_process(Path(name, "served"), precision="float") as server,
        likelens.open(Path(name, "opened"), models=MODELS, precision="float") as opened,
    ):
        os.environ.update(s3.environment)
        (folder := Path(name, "photos")).mkdir()
        for number, photo in enumerate(photos):
            shutil.copy(photo, folder / f"{number}.jpg")
            s3.client.upload_file(str(photo), BUCKET, f"photos/{number}.jpg")
        for client in (server.client, opened):
            client.index(photos[:32], progress=False)  # its collection keeps the model loaded
            client.wait_until_idle(progress=False)
        ways = {
            "a local folder, through Client": (server.client, lambda client: client.index(folder, progress=False)),
            "likelens.open": (opened, lambda client: client.index(folder, progress=False)),
            "AsyncClient": (server.client, lambda client: asyncio.run(index_awaited(server.url, "timed", folder))),
            "S3": (server.client, lambda client: client.index(f"s3://{BUCKET}/photos", progress=False)),
        }
        rates = {way: [] for way in ways}
        for _ in range(arguments.rounds):
            for way, (owner, index) in ways.items():
                with owner.using("timed") as client:
                    client.create()
                    rates[way].append(len(photos) / seconds(lambda index=index, client=client: index(client)))
                    client.wait_until_idle(progress=False)
                    assert client.drop() == len(photos)
    header(f"{len(photos)} photos", "a second, median", "least", "most", "share of the first")
    for way, each in rates.items():
        row(way, np.median(each), min(each), max(each), np.median(each) / np.median(next(iter(rates.values()))))


if __name__ == "__main__":
    main()
