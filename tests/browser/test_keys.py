"""Keys on the server's own page, and a search key in a shop's page."""

import httpx
from playwright.sync_api import expect

from harness.processes import server_process
from tests.browser.test_other_sites import site
from tests.browser.visitor import in_chromium
from tests.support import picture
from tests.test_docs import Shell, examples

GUIDE = "docs/guides/storefront.md"


@in_chromium
def test_the_storefront_guide_gives_a_search_box_on_another_origin(browser, tmp_path, tiny_clip):
    shell, [(_, rows)], [(_, html)] = Shell(tmp_path, tiny_clip), examples(GUIDE, ["csv"]), examples(GUIDE, ["html"])
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/products.csv").write_text(rows)
    with (
        site(lambda *_: httpx.Response(200, html=html)) as shop,
        server_process(tmp_path / "data", "--allowed-origins", shop, model=tiny_clip, api_key="admin") as server,
        browser.new_context() as context,
    ):
        loaded, key = shell.follow(GUIDE)
        assert "Private fields of shop: cost per item" in loaded
        html = html.replace("https://search.example.com", server.url).replace("lk_YOUR_SEARCH_KEY", key.strip())
        page = context.new_page()
        page.goto(shop)
        page.get_by_role("searchbox").fill("Conference Pear")
        with page.expect_response(lambda response: response.request.method == "POST") as search:
            page.get_by_role("button").click()
        expect(page.get_by_role("listitem")).to_have_text(["Conference Pear, 0.55", "Gala Apple, 0.4"])
        for image in page.locator("img").all():
            expect(image).to_have_js_property("naturalWidth", 96)
        assert not [text for text in ("cost", "Orchard", "Plum", str(tmp_path)) if text in search.value.text()]


def test_a_key_is_created_and_revoked_on_the_page(visitor, page, serve):
    live = serve(api_key="admin")
    live.client.index({"id": f"{seed}", "metadata": {"n": seed, "cost": 1}, "image": picture(seed)} for seed in (1, 2))
    visitor.expects_refusal("401")
    visitor.open(live.url, "keys")
    page.get_by_label("API key").fill("admin")
    page.keyboard.press("Enter")

    visitor.button("Create a key").click()
    page.get_by_label("Name").fill("<b>storefront</b>")
    page.get_by_label("Filter that every item must pass").fill('{"n": ')
    visitor.button("Create").click()
    visitor.sees("The filter must be JSON")
    page.get_by_label("Filter that every item must pass").fill('{"n": 1}')
    page.get_by_label("Requests a minute").fill("600")
    visitor.button("Create").click()
    headers = {"X-API-Key": page.get_by_label("New key").input_value()}
    visitor.button("Done").click()
    expect(visitor.cards("Stored keys")).to_contain_text(["<b>storefront</b>"])
    visitor.sees("600 requests a minute")

    page.get_by_label("Private fields").fill("cost")
    visitor.button("Save").click()
    visitor.sees("The settings are saved")
    results = live.http.post("/search", content=picture(2), headers=headers).json()["results"]
    assert [(result["id"], result["metadata"]) for result in results] == [("1", {"n": 1})]

    visitor.button("Revoke <b>storefront</b>").click()
    visitor.button("Revoke").click()
    visitor.sees("0 keys")
    assert live.http.post("/search", content=picture(2), headers=headers).status_code == 401
