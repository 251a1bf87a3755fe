"""Writes the stored data of a release into one archive, for later releases' tests to open.

Run it in a checkout of that release, with an empty database: python write.py ARCHIVE DATABASE_URL
"""

import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from likelens import Client
from likelens.server.running import running
from likelens.settings import Settings

SHOP = Path("/srv/shop/photos")
FEED = (
    "id,path,label,price,gtin,sale\nsku-1,.feed/1.png,boot,10,4006381333931,8\nsku-2,.feed/2.png,clog,20,73513537,15\n"
)

# Manifests with the same ids. Two share a name and not their columns, and one was synced under two names.
MANIFESTS = {
    "a/products.csv": "id,path,colour\n" + "".join(f"m-{n},../images/{n}.png,red\n" for n in range(3)),
    "b/products.csv": "id,path,stock\n" + "".join(f"m-{n},../images/{n}.png,{n}\n" for n in range(3)),
    **dict.fromkeys(
        ("products_export.csv", "products_export (1).csv"),
        "Handle,Title,Image Src,Cost per item,Status\n"
        + "".join(f"p-{n},Mug {n},images/{n}.png,3.50,{'draft' if n == 3 else 'active'}\n" for n in range(3, 9)),
    ),
}


def draw(path, label, shot):
    blots = np.random.default_rng(label).integers(0, 200, (3, 4, 3)) + np.random.default_rng(shot).integers(
        0, 56, (3, 4, 3)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(blots.astype(np.uint8)).resize((32, 24), Image.Resampling.BICUBIC).save(path)
    os.utime(path, (shot, shot))


def answers(client):
    """What a later release must give too."""
    with client.using("vectors") as vectors:
        near = vectors.search_query([{"id": "7"}], filter={"even": True})
    searches = [client.search_query([{"id": "sku-1"}]), client.search(SHOP / "cats/0.png", group=True), near]
    with client.using("feeds") as feeds:
        feed_items = [dict(item) for item in feeds.items()]
    return {
        "feed_items": feed_items,
        "items": [dict(item) for item in client.items()],
        "spaces": [[space.name, space.count, space.trained, space.serves] for space in client.spaces()],
        "searches": [[[result.id, result.score] for result in reply.results] for reply in searches],
        "identical": [group.ids for group in client.duplicates("identical")],
    }


def use(client):
    client.index([SHOP], label_from_folder=True)
    client.index(SHOP / "feed.csv")
    client.index({"label": "cats", "metadata": {"path": "drop/cats/1.png"}, "image": SHOP / ".feed/3.png"})
    client.wait(client.switch(client.wait(client.finetune(dimension=8)).result["space"]))
    client.update("photos/cats/1.png", label="dogs", metadata={"note": "mine"})
    client.update("photos/cats/2.png", label=None)
    client.update("sku-1", label="sandal", metadata={"price": 9, "sale": None})
    client.index({"id": "photos/cats/3.png", "image": SHOP / ".feed/4.png"})
    client.wait(client.find_duplicates())
    client.dismiss_duplicates(["photos/cats/0.png", "photos/cats/twin.png"])
    client.delete("photos/owls/5.png")
    with client.using("feeds") as feeds:
        for name in MANIFESTS:
            feeds.index(SHOP.with_name("feeds") / name, prune=True)
        feeds.update("m-0", metadata={"colour": "blue"})
        feeds.update("p-4/4.png", metadata={"title": "Edited"})
        feeds.delete("p-5/5.png")
    with client.using("vectors") as vectors:
        vectors.create("none", "ivf")
        rows = np.random.default_rng(0).normal(size=(300, 8))
        vectors.index({"id": f"{n}", "metadata": {"even": n % 2 == 0}, "vector": row} for n, row in enumerate(rows))
        vectors.wait_until_idle()
    client.wait_until_idle()


def main(archive, database_url):
    socket.gethostname = lambda: "shop"
    for label, name in enumerate(("cats", "dogs", "owls", "ants")):
        for shot in range(14):
            draw(SHOP / name / f"{shot}.png", label, 100 * label + shot)
        if label < 2:
            draw(SHOP / name / "twin.png", label, 100 * label)
        draw(SHOP / ".feed" / f"{label + 1}.png", 10 + label, 1000)
    (SHOP / "feed.csv").write_text(FEED)
    for number in range(9):
        draw(SHOP.with_name("feeds") / f"images/{number}.png", 20 + number, 1000)
    for name, text in MANIFESTS.items():
        (path := SHOP.with_name("feeds") / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w:xz") as packed:
        for store, url in (("embedded", None), ("postgres", database_url)):
            settings = Settings(data=Path(folder, store), database_url=url, model="dinov2-small", port=0)
            with running(settings, lasting=False) as server, Client(server.url) as client:
                use(client)
                Path(folder, f"{store}.json").write_text(json.dumps(answers(client)))
                if not url:
                    client.backup(Path(folder, "all.backup"))
                    Path(folder, "weights.safetensors").write_bytes(client.weights("tuned-1"))
                    for suffix in ("jsonl", "npz", "parquet"):
                        client.export(Path(folder, f"export.{suffix}"), space="dinov2-small")
                    client.export(Path(folder, "tuned.npz"))
        dump = subprocess.run(["pg_dump", "--no-owner", database_url], check=True, capture_output=True).stdout
        Path(folder, "postgres.sql").write_bytes(dump)
        for path in (*Path(folder).iterdir(), SHOP, SHOP.with_name("feeds")):
            packed.add(path, path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
