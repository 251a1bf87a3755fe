"""Each feature through HTTP, the client, the command line and the page; on each store, small and large."""

import argparse
import os
import re
import shutil
import tempfile
from pathlib import Path

import httpx
import numpy as np
from playwright.sync_api import Browser, sync_playwright

from benchmarks.catalogues import STORES, in_store, photos_folder
from benchmarks.features import items, searches, sources
from benchmarks.features.learning import learning
from benchmarks.features.ways import PHOTO, Feature, Ways
from benchmarks.patch_tokens import CACHE
from benchmarks.timing import header, row, seconds
from harness.browser import launch
from harness.s3_server import BUCKET, S3Server, s3_server
from harness.shop import Host
from likelens import Client

INTERFACES = ("http", "client", "command", "page")


def median_ms(feature: Feature, interface: str, client: Client) -> float | None:
    if not (use := getattr(feature, interface)):
        return None
    times = []
    for _ in range(min(5, feature.repeats) if interface in ("command", "page") else feature.repeats):
        prepared = feature.prepare()
        if interface == "page":
            feature.open_page()
        client.wait_until_idle()
        times.append(seconds(lambda prepared=prepared: use(prepared)))
    return 1000 * float(np.median(times))


def features(ways: Ways, host: Host, s3: S3Server, watched: Path) -> dict[str, Feature]:
    """What changes the collection most comes last."""
    reading = searches.plain(ways) | searches.on_photos(ways) | items.all_at_once(ways)
    writing = items.one_by_one(ways) | sources.feeds(ways, host) | sources.places(ways, s3, watched)
    return reading | writing | searches.with_regions(ways) | learning(ways)


def measure(store: str, count: int, browser: Browser, s3: S3Server, only: str) -> None:
    allowed = {"allow_private_urls": True, "allowed_paths": f"s3://{BUCKET}"}
    with (
        in_store(store, photos_folder(count, "siglip2")) as start,
        tempfile.TemporaryDirectory(dir=CACHE) as work,
        tempfile.TemporaryDirectory(dir=CACHE) as watched,
        start("--index", str(Path(shutil.copy(PHOTO, watched)).parent), "--watch", **allowed) as server,
        httpx.Client(base_url=server.url, timeout=None, trust_env=False) as http,
        browser.new_context(bypass_csp=True) as context,
        Host() as host,
    ):
        context.set_default_timeout(300_000)
        page = context.new_page()
        header(f"{store}, {count:,} items; ms", *INTERFACES)
        for name, feature in features(Ways(server, http, page, Path(work)), host, s3, Path(watched)).items():
            if re.search(only, name):
                row(name, *(median_ms(feature, interface, server.client) for interface in INTERFACES))
                page.goto("about:blank")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--items", nargs="+", type=int, default=[880, 50_000])
    parser.add_argument("--only", default="", help="a pattern for the features' names")
    arguments = parser.parse_args()
    with sync_playwright() as playwright, s3_server() as s3:
        os.environ.update(s3.environment)
        browser = launch(playwright)
        for store in arguments.stores:
            for count in arguments.items:
                measure(store, count, browser, s3, arguments.only)


if __name__ == "__main__":
    main()
