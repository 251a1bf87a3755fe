"""What a person does on the page, and what the browser has to say about it."""

import re
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

PATIENCE_MS = 120_000  # only a failing test waits this long

# For what only Chromium can be made to do, such as taking a folder, and for tests that mostly wait for the server.
in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)

TRANSFER = """(files) => {
    const transfer = new DataTransfer();
    for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
    return transfer;
}"""


class Visitor:
    def __init__(self, page):
        self.page = page
        self.requests = []
        self._errors, self._expected, self._origin = [], [], None
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))
        page.on("pageerror", lambda error: self._errors.append(str(error)))
        page.context.on("request", lambda request: self.requests.append(request))

    def open(self, url, view="", **values):
        self._origin = url
        self.page.goto(f"{url}/#{view}?{urlencode(values, doseq=True)}")

    def expects_refusal(self, reason):
        """Chromium logs every failed request as an error, even one that the page handles."""
        self._expected.append(re.compile(f"Failed to load resource: .*{reason}"))

    def complaints(self):
        errors = [text for text in self._errors if not any(each.match(text) for each in self._expected)]
        urls = (request.url for request in self.requests if not request.url.startswith("blob:"))
        return errors + [url for url in urls if not url.startswith(f"{self._origin}/")]

    @property
    def address(self):
        return parse_qs(urlsplit(self.page.url).fragment.partition("?")[2])

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def cards(self, grid):
        return self.page.get_by_role("list", name=grid).get_by_role("listitem")

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def picks(self, button, files):
        if self.page.context.browser.browser_type.name == "firefox":  # it reports only a page's first file chooser
            self.button(button).locator("+ input").set_input_files(files)
            return
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(files)

    def pastes(self, name, content):
        transfer = self.page.evaluate_handle(TRANSFER, [[name, list(content)]])
        transfer.evaluate("(clipboardData) => dispatchEvent(Object.assign(new Event('paste'), {clipboardData}))")

    def drops(self, *paths):
        """Through the browser's own drag and drop, which alone can carry a folder."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 400, "y": 300, "data": data})

    def tabs_to(self, target):
        expect(target).to_be_visible()
        for _ in range(100):
            if target.evaluate("(element) => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
