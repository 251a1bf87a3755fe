"""What holds in every view."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.visitor import in_chromium
from tests.support import error_of, picture

VIEWS = ("search", "identify", "review", "catalogue", "quality", "duplicates")


def test_the_page_has_a_strict_policy_and_serves_only_its_own_files(server):
    assert "default-src 'none'" in server.http.get("/").headers["content-security-policy"]
    assert server.http.get("/static/main.js").headers["content-type"].startswith("text/javascript")
    for name in ("missing.js", "core", "..%2Fapp.py"):
        assert error_of(server.http.get(f"/static/{name}")) == (404, "not_found")
    assert not [path for path in server.http.get("/openapi.json").json()["paths"] if path == "/" or "static" in path]


def test_an_empty_server_leads_to_adding_images(visitor, page, live):
    for view in ("", "identify", "review", "quality", "duplicates", "no-such-view"):
        visitor.open(live.url, view)
        visitor.sees("No images here yet")
    page.get_by_role("link", name="Add images").click()
    visitor.sees("Drop images or a folder here")
    visitor.pastes("first.png", picture(1))
    visitor.sees("1 item ·")
    assert live.client.info().count == 1


def test_the_key_is_asked_for_and_never_put_in_a_url(visitor, page, serve):
    live = serve(api_key="write-secret", read_only_key="read-sécret")
    live.client.index({"id": "one", "image": picture(1)})
    visitor.expects_refusal("40[13]")
    visitor.open(live.url, "catalogue")

    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    enter("wrong-secret")
    visitor.sees("did not accept that key")
    enter("read-sécret")
    expect(visitor.cards("Items").locator("img")).to_be_visible()
    page.reload()
    visitor.cards("Items").get_by_role("button").click()
    page.get_by_label("Label", exact=True).fill("boot")
    visitor.button("Save").click()
    visitor.sees("This key may only read")
    visitor.button("Use another key").click()
    expect(page.get_by_text("accept")).to_have_count(0)
    enter("write-secrte")
    visitor.sees("did not accept that key")
    visitor.button("Cancel").click()
    visitor.button("Save").click()
    visitor.sees("This key may only read")  # so the one that worked is still there
    visitor.button("Use another key").click()
    enter("write-secret")
    expect(page.get_by_label("API key")).to_have_count(0)
    visitor.button("Save").click()
    expect(visitor.cards("Items")).to_contain_text("boot")

    visitor.button("Forget key").click()
    visitor.sees("This server needs a key")
    assert not [url for url in (page.url, *(each.url for each in visitor.requests)) if "cret" in url]


def test_markup_in_ids_labels_and_metadata_stays_text(visit, visitor, page, client):
    def markup(word):
        return f"""<img class=injected src=x onerror="alert('{word}')"><script>alert(1)</script>"""

    item_id, label, key, value = f"../a b/%2e?x=1#'{markup('id')}", markup("label"), markup("key"), markup("value")
    fields = {"label": label, "metadata": {key: value, "nested": {"list": [value]}}}
    client.index({"id": f"{item_id}{n}", "image": picture(n // 2)} | fields for n in range(4))
    client.index([{"id": "other", "label": markup("other"), "image": picture(n)} for n in (7, 8)])
    client.update(f"{item_id}0", label=markup("other"))

    def shows(*texts):
        for text in texts:
            visitor.sees(text)
        expect(page.locator(".injected, body script")).to_have_count(0)

    visit("catalogue")
    visitor.cards("Items").get_by_role("button").nth(1).click()
    expect(page.get_by_role("dialog").locator("img")).to_be_visible()
    shows(item_id, label, key, value)
    visitor.button("Save").click()
    visitor.sees("The label is saved")
    visitor.cards("Items").get_by_role("button").nth(1).click()
    page.get_by_role("link", name="Find similar").click()
    expect(page.get_by_alt_text("The query")).to_be_visible()
    shows("4 results", label, value)
    visit("quality")
    shows(label)
    visit("duplicates")
    visitor.button("Scan for duplicates").click()
    shows(item_id)

    visitor.expects_refusal("404")
    visit("search", id=markup("missing").replace("'", ""))
    shows(markup("missing").replace("'", ""))


def test_items_without_a_picture_can_be_browsed_and_searched(visit, visitor, page, client):
    client.create("none")
    client.index([{"id": "east", "vector": [1, 0]}, {"id": "north-east", "vector": [1, 1]}])
    visit("search")
    visitor.cards("Sample").first.get_by_role("link").click()
    expect(visitor.cards("Results")).to_have_text(["No preview0.707north-eastNo label"])
    page.get_by_label("Phrase").fill("East")
    visitor.link("Remove the picture").click()
    expect(visitor.cards("Results")).to_have_text(["No previewwords in ideastNo label"])


def test_the_address_names_its_collection_and_an_unknown_one_says_so(visitor, page, live):
    with live.client.using("shoes") as shoes:
        shoes.index(picture(1))
    visitor.open(live.url, "catalogue")
    expect(page).to_have_url(re.compile("collection=shoes"))
    live.client.index([picture(2), picture(3)])  # into `default`, which an address without a collection would show
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("shoes")
    visitor.expects_refusal("404")  # the view that is left may still ask for something, under the new name
    visitor.open(live.url, "search", collection="sheos")
    visitor.sees("There is no collection sheos")
    visitor.link("shoes").click()
    visitor.sees("Search 1 item")


@in_chromium
def test_the_page_works_under_a_path(visitor, page, server, shop):
    def strip_the_path(route):
        path = route.request.url.removeprefix(f"{server.url}/shop/search")
        headers = {"content-type": route.request.headers.get("content-type", "")}
        reply = server.http.request(route.request.method, path, content=route.request.post_data, headers=headers)
        route.fulfill(status=reply.status_code, content_type=reply.headers["content-type"], body=reply.content)

    page.route(f"{server.url}/shop/search/**", strip_the_path)
    visitor.open(f"{server.url}/shop/search", "search", collection=shop.collection)  # any other path is a complaint
    visitor.cards("Sample").first.get_by_role("link").click()
    expect(visitor.cards("Results").first.locator("img")).to_be_visible()
    visitor.link("Catalogue").click()
    expect(visitor.cards("Items").first.locator("img")).to_be_visible()
    page.unroute_all(behavior="wait")


@pytest.mark.parametrize(("browser", "scheme"), [("chromium", "dark"), ("firefox", "light")], indirect=["browser"])
def test_every_view_fits_a_phone(visit, visitor, page, shop, scheme):
    shop.update("shoes/1.png", label="long" * 100)
    shop.identify(picture(1))
    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme=scheme)
    lasts = ("30 results", "Take a photo", "None of these", "price: 0", "Where it goes wrong", "Not scanned yet")
    for view, last in zip(VIEWS, lasts, strict=True):
        visit(view, id="shoes/0.png", more="shoes/2.png", less="shoes/3.png")
        visitor.sees(last)
        if view == "search":
            expect(visitor.cards("Results").first.locator("img")).to_be_in_viewport(ratio=0.9)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    red = page.evaluate(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/))")
    assert (red > 128) == (scheme == "light")
