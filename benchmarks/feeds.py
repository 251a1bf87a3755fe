"""A shop's nightly sync: the first, one with nothing new, and one with new prices."""

import argparse
import io
import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from benchmarks.timing import header, row, seconds
from harness.postgres_server import PostgresServer, installation
from harness.processes import DATA, server_process
from harness.shop import FEEDS, Host, Product


def photos(count: int) -> dict[str, bytes]:
    """Real photos, each cropped in its own way, so that no two files are the same."""
    files, originals = {}, sorted((DATA / "grocery/gallery").rglob("*.jpg"))
    for number in range(count):
        turn, place = divmod(number, len(originals))
        image = Image.open(originals[place])
        image.crop((turn, 0, image.width, image.height)).save(file := io.BytesIO(), "JPEG", quality=90)
        files[f"{number}.jpg"] = file.getvalue()
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--model", default="siglip2")
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL as the store")
    options = parser.parse_args()
    with ExitStack() as stack:
        work, host = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Host())
        settings = {"model": options.model, "allow_private_urls": True, "allowed_paths": work}
        if options.postgres:
            settings["database_url"] = stack.enter_context(PostgresServer(installation())).new_database()
        server = stack.enter_context(server_process(work / "data", **settings))
        host.files, client, feed, choice = photos(options.rows), server.client, work / "shopify.csv", random.Random(0)
        shop = [
            Product(f"p-{n}", f"Product number {n}", {f"SKU-{n}": 10}, [f"{host.url}/{n}.jpg"], tags=["new", "sale"])
            for n in range(options.rows)
        ]
        feed.write_bytes(FEEDS[feed.name](shop))
        header("sync", "seconds", "% of the first", "images downloaded")
        first = seconds(lambda: server.command("index", feed, "--prune"))
        row("first, by command", first, 100, host.sent.total())
        client.wait_until_idle()

        def measure(name: str, work: object) -> None:
            host.sent.clear()
            took = seconds(work)
            row(name, took, 100 * took / first, host.sent.total())

        measure("unchanged, by command", lambda: server.command("index", feed, "--prune"))
        measure("unchanged, by client", lambda: client.index(feed, prune=True, progress=False))
        measure("unchanged, as a job", lambda: client.wait(client.index_on_server(manifest=str(feed), prune=True)))
        for product in shop:
            product.prices = dict.fromkeys(product.prices, choice.randrange(11, 99))
        feed.write_bytes(FEEDS[feed.name](shop))
        measure("every price new, by command", lambda: server.command("index", feed, "--prune"))
        (work / "prices.csv").write_text("sku,price\n" + "".join(f"SKU-{n},5\n" for n in range(options.rows)))
        measure("a table of prices by SKU, by command", lambda: server.command("index", work / "prices.csv"))


if __name__ == "__main__":
    main()
