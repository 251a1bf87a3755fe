"""The four ways to reach one server."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from playwright.sync_api import Page

from benchmarks.catalogues import new_files, new_folder
from harness.processes import DATA, ServerProcess

PHOTOS = sorted(DATA.glob("captions/images/*"))
PHOTO = PHOTOS[7]
NARROW = {"bucket": {"$lt": 100}}
RESULTS = "ul[aria-label=Results] li"
Use = Callable[[], object]


@dataclass
class Feature:
    """Each way is given what `prepare` made. Neither that nor `open_page` is timed."""

    http: Callable[[Any], object] | None
    client: Callable[[Any], object] | None
    command: Callable[[Any], object] | None
    page: Callable[[Any], object] | None = None
    open_page: Use = lambda: None
    prepare: Use = lambda: None
    repeats: int = 9


class Ways:
    def __init__(self, server: ServerProcess, http: httpx.Client, page: Page, work: Path) -> None:
        self.client, self.run, self.http, self.page, self.work = server.client, server.command, http, page, work

    def job(self, path: str, **options: Any) -> None:
        self.client.wait(self.client.job(self.send("POST", path, **options).json()["id"]))

    def click(self, caption: str) -> None:
        self.page.get_by_role("button", name=caption, exact=True).first.click()

    def copies(self, paths: list[Path]) -> list[Path]:
        return sorted(new_folder(self.work, new_files(paths, len(paths))).iterdir())

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self.http.request(method, path, **options).raise_for_status()

    def open(self, address: str, selector: str) -> None:
        self.page.goto("about:blank")
        self.page.goto(f"{self.http.base_url}/#{address}")
        self.page.wait_for_selector(selector, state="attached")
        self.page.wait_for_load_state("networkidle")

    def show(self, address: str, selector: str) -> None:
        self.page.evaluate("(address) => location.hash = address", address)
        self.wait_for(selector)

    def pick(self, files: Path | list[Path], selector: str, kind: str = "") -> None:
        self.page.locator(f"input[type=file]{kind}").first.set_input_files(files)
        self.wait_for(selector)

    def wait_for(self, selector: str) -> None:
        """Frame by frame: Playwright's own waiting looks less and less often."""
        selector, _, text = selector.partition("|")
        found = "([css, text]) => document.querySelector(css)?.textContent.startsWith(text)"
        self.page.wait_for_function(found, arg=[selector, text], polling="raf")


def parts(paths: list[Path]) -> list[tuple[str, tuple[str, bytes]]]:
    return [("files", (path.name, path.read_bytes())) for path in paths]
