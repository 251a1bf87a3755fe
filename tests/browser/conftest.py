"""Real browsers against a real server. Any console error, and any request to another host, fails the test."""

import functools
import itertools

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.browser import PROGRAMS, launch, program
from likelens import Client
from tests.browser.visitor import PATIENCE_MS, Visitor
from tests.support import picture

NUMBERS = itertools.count()


@pytest.fixture(scope="package")
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def launched(playwright):
    return functools.cache(functools.partial(launch, playwright))


@pytest.fixture(params=PROGRAMS)
def browser(request, launched):
    if not program(request.param):
        pytest.skip(f"no {request.param} on PATH: install it to run the browser tests")
    return launched(request.param)


@pytest.fixture(scope="package")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("page") / "data") as live:
        yield live


@pytest.fixture
def client(server):
    """Of a collection that is this test's alone."""
    with Client(server.url, collection=f"shop-{next(NUMBERS)}", retries=0) as client:
        yield client


@pytest.fixture
def shop(client):
    """Forty pictures under four labels."""
    client.index(
        {"id": f"shoes/{n}.png", "label": ("boot", "clog", "pump", "sandal")[n % 4], "metadata": {"price": n}}
        | {"image": picture(n)}
        for n in range(40)
    )
    return client


@pytest.fixture
def visitor(browser, serve):
    """It asks for `serve` so that a test's own servers outlast its page."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as context:
        visitor = Visitor(context.new_page())
        yield visitor
        assert visitor.complaints() == []


@pytest.fixture
def page(visitor):
    return visitor.page


@pytest.fixture
def visit(visitor, server, client):
    """Opens a view of the test's collection."""
    return lambda view, **values: visitor.open(server.url, view, collection=client.collection, **values)


@pytest.fixture
def answer(server, shop):
    """What the server itself gives for some terms."""

    def ask(*terms, **options):
        reply = server.http.post(f"/search/query?collection={shop.collection}", json={"terms": terms, **options})
        return reply.raise_for_status().json()["results"]

    return ask
