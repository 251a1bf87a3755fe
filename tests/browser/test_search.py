import base64
import io
import re
from urllib.parse import unquote, urlsplit

from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.browser.test_boxes import side_by_side
from tests.browser.visitor import in_chromium, write_files
from tests.support import picture


def shows_first(visitor, results):
    """The grid begins with these results."""
    links = visitor.cards("Results").get_by_role("link", name="Find images similar")
    for position, result in enumerate(results[:5]):
        expect(links.nth(position)).to_have_accessible_name(f"Find images similar to {result['id']}")
        expect(links.nth(position).locator(".score")).to_have_text(f"{result['score']:.3f}")


def test_the_first_screen_offers_pictures_and_phrases(visit, visitor, page, answer):
    visit("search")
    expect(visitor.cards("Sample").first.locator("img")).to_be_visible()
    visitor.cards("Sample").first.get_by_role("link").click()
    expect(page.get_by_alt_text("The query")).to_be_visible()
    shows_first(visitor, answer({"id": visitor.address["id"][0]}))
    page.go_back()
    page.get_by_role("link", name="pump", exact=True).click()
    shows_first(visitor, answer({"text": "pump"}))


def test_the_address_keeps_a_phrase_with_its_options(visit, visitor, page, answer):
    visit("search")
    page.get_by_label("Phrase").fill("red & blue?")
    visitor.button("Search").click()
    visitor.sees("30 results")
    visitor.button("Load more").click()
    visitor.sees("40 results")
    expect(visitor.button("Load more")).to_be_hidden()

    page.get_by_label("Filter").fill("price<20, label!=boot")
    page.keyboard.press("Enter")
    visitor.sees("15 results")
    page.get_by_label("One per label").check()
    visitor.sees("3 results")
    page.reload()
    expect(page.get_by_label("Phrase")).to_have_value("red & blue?")
    where = {"price": {"$lt": 20}, "label": {"$ne": "boot"}}
    [best, *_] = found = answer({"text": "red & blue?"}, filter=where, group=True)
    shows_first(visitor, found)
    expect(visitor.cards("Results").first).to_contain_text(f"{best['label']}price: {best['metadata']['price']}")


@in_chromium
def test_a_picture_can_be_picked_dropped_or_pasted(visit, visitor, shop, tmp_path):
    write_files(tmp_path, {"picked.png": picture(3), "dropped.png": picture(4)})
    visit("search")
    first = visitor.cards("Results").first
    visitor.picks("Pick a picture", tmp_path / "picked.png")
    expect(first).to_have_text("1.000sandalprice: 3")
    visitor.drops(tmp_path / "dropped.png")
    expect(first).to_have_text("1.000bootprice: 4")
    visitor.pastes("pasted.png", picture(5))
    expect(first).to_have_text("1.000clogprice: 5")


def test_a_crop_box_finds_the_part_that_it_covers(visit, visitor, page, shop):
    visit("search")
    expect(page.get_by_label("Phrase")).to_be_visible()
    visitor.pastes("pair.png", side_by_side(8, 9))
    cropper = page.get_by_role("application")
    expect(cropper).to_be_visible()
    box, first = cropper.bounding_box(), visitor.cards("Results").first

    def drag(start, end):
        for (x, y), press in ((start, page.mouse.down), (end, page.mouse.up)):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            press()

    drag((0.5, 0.02), (1.1, 1.1))
    expect(first).to_contain_text(re.compile("price: 9$"))
    drag((0.75, 0.5), (0, 0.5))
    expect(first).to_contain_text(re.compile("price: 8$"))
    page.get_by_role("link", name="Use the whole picture").click()
    visitor.sees("Drag a box")
    assert "crop" not in visitor.address


def test_a_picture_is_shown_as_upright_as_it_is_searched(visit, visitor, page, shop, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    visit("search")
    for name in ("turned.webp", "turned.tiff"):
        Image.open(io.BytesIO(picture(8))).transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
        visitor.picks("Pick a picture", tmp_path / name)
        expect(page.get_by_alt_text("The query")).to_have_js_property("naturalWidth", 96)
        visitor.link("Remove the picture").click()
        visitor.sees("Find it by how it looks")


def test_the_keyboard_crops_a_stored_picture(visit, visitor, page, answer):
    visit("search", id="shoes/1.png")
    visitor.tabs_to(page.get_by_role("application"))
    for key in ("ArrowRight", "ArrowRight", "Shift+ArrowUp"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile("crop=0.24%2C0.2%2C0.84%2C0.76"))
    shows_first(visitor, answer({"id": "shoes/1.png", "crop": [0.24, 0.2, 0.84, 0.76]}))


def test_more_and_less_like_this_steer_the_search(visit, visitor, page, answer):
    start = {"id": "shoes/1.png"}
    visit("search", **start)
    more = {"id": answer(start)[2]["id"]}
    page.get_by_role("link", name="More like this").nth(2).click()
    shows_first(visitor, found := answer(start, more))
    less = {"id": found[0]["id"], "weight": -0.7}
    page.get_by_role("link", name="Less like this").first.click()
    shows_first(visitor, answer(start, more, less))
    page.get_by_role("group", name="Less like").get_by_role("link").click()
    shows_first(visitor, found)
    page.get_by_label("Re-rank").check()
    shows_first(visitor, answer(start, more, rerank=True))


def test_every_step_searches_for_all_that_the_controls_show(visit, visitor, page, answer):
    examples = [{"id": "shoes/1.png"}, {"id": "shoes/2.png"}, {"id": "shoes/3.png", "weight": -0.7}]
    visit("search", id="shoes/1.png", more="shoes/2.png", less="shoes/3.png")
    page.get_by_label("Phrase").fill("yellow")
    page.get_by_label("Filter").fill("price<30")
    visitor.button("Search").click()
    terms = [{"text": "yellow"}, *examples]
    shows_first(visitor, answer(*terms, filter={"price": {"$lt": 30}}))
    with page.expect_response("**/search/query*"):
        visitor.button("Search").click()
    assert visitor.address.keys() == {"collection", "text", "id", "more", "less", "filter"}

    page.get_by_label("Filter").fill("price<7")
    expect(visitor.button("Apply")).to_be_visible()
    page.get_by_label("One per label").check()
    visitor.sees("3 results")
    page.get_by_label("Phrase").fill("green")
    visitor.link("More like this").first.click()
    expect(page).to_have_url(re.compile("text=green.*more=.*more=.*filter=price%3C7"))
    page.go_back()
    expect(page.get_by_label("Phrase")).to_have_value("yellow")
    visitor.link("Start over").click()
    expect(page.get_by_label("Phrase")).to_have_value("")
    assert visitor.address.keys() == {"collection"}


def test_a_picture_that_a_reload_lost_is_asked_for_again(visit, visitor, page, shop, tmp_path):
    file = write_files(tmp_path, {"query.png": picture(3)}) / "query.png"
    visit("search", filter="sandal")
    visitor.picks("Pick a picture", file)
    visitor.sees("10 results")
    page.reload()
    visitor.sees("The picture of this search is gone")
    visitor.picks("Pick it again", file)
    expect(visitor.cards("Results").first).to_have_text("1.000sandalprice: 3")


def test_a_picture_by_itself_is_sent_as_it_is_with_every_option(visit, visitor, page, shop, answer, tmp_path):
    shop.index({"id": f"shoes/{n}.png", "metadata": {"size, EU": f"{n % 3}"}} for n in range(40))
    visit("search", filter="price<30", group=1)
    visitor.picks("Pick a picture", write_files(tmp_path, {"query.png": picture(3)}) / "query.png")
    visitor.sees("4 results")
    page.evaluate("location.hash += '&crop=0,0,0.5,1'")
    term = {"image_base64": base64.b64encode(picture(3)).decode(), "crop": [0, 0, 0.5, 1]}
    shows_first(visitor, answer(term, filter={"price": {"$lt": 30}}, group=True))
    assert any(re.search(r"/search\?.*crop=", request.url) for request in visitor.requests)


def test_after_an_edit_no_result_is_skipped_and_back_returns_to_the_place(visit, visitor, page, shop):
    visit("search", text="shoe", filter="label!=gone")
    visitor.cards("Results").first.get_by_role("button").click()
    page.get_by_label("Label", exact=True).fill("gone")
    page.keyboard.press("Enter")
    expect(visitor.cards("Results").first).to_contain_text("gone")
    visitor.button("Load more").click()
    visitor.sees("40 results")

    last = visitor.cards("Results").last.get_by_role("link").first
    last.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    last.dispatch_event("click")
    visitor.sees("Similar to")
    page.go_back()
    visitor.sees("39 results")
    expect(page.locator("html")).to_have_js_property("scrollTop", top)
    assert top > 500


def test_cards_show_the_price_the_words_found_and_the_original(visit, visitor, page, client):
    values = {"description": "long " * 50, "brand": "Acme", "title": "Blue mug", "price": [1249.5, 1399]}
    client.index({"id": "mug", "image": picture(1), "metadata": values, "original": "https://shop.example/mug.png"})
    client.index({"id": "script", "image": picture(2), "original": "javascript:alert(1)"})
    page.set_viewport_size({"width": 360, "height": 740})
    visit("search", text="acme")
    visitor.sees("2 results")
    expect(page.get_by_title("Open the original")).to_have_attribute("href", "https://shop.example/mug.png")
    assert page.get_by_text("price: 1249.5–1399").evaluate("(price) => price.scrollWidth <= price.clientWidth")
    page.get_by_label("Sought in").select_option("keyword")
    expect(visitor.cards("Results")).to_contain_text(["words in brand"])
    visitor.sees("1 result ·")


def test_thumbnails_load_best_first_and_again_after_a_failure(visit, visitor, page, answer):
    visitor.expects_refusal("ERR_FAILED")
    page.route("**/images/**", lambda route: route.abort(), times=1)
    visit("search", text="boot")
    expect(visitor.cards("Results").first.locator("img")).to_be_visible()
    asked = [unquote(urlsplit(each.url).path) for each in visitor.requests if "/images/" in each.url]
    best = [f"/images/{each['id']}" for each in answer({"text": "boot"})]
    assert set(asked[:3]) <= set(best[:6])
    assert asked.count(asked[0]) > 1


def test_a_search_needs_no_mouse(visit, visitor, page, answer):
    visit("search")
    expect(page.get_by_label("Phrase")).to_be_visible()
    page.keyboard.type("/boot\n")
    shows_first(visitor, found := answer({"text": "boot"}))
    visitor.tabs_to(page.get_by_role("link", name="Find images similar").first)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    shows_first(visitor, answer({"id": found[1]["id"]}))
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Find images similar").first).to_be_focused()


def test_failures_say_what_to_do(visit, visitor, page, shop):
    visitor.expects_refusal("(422|ERR_FAILED)")
    visit("search", text="boot", filter="price>1000")
    page.get_by_role("link", name="Remove the filter").click()
    visitor.sees("30 results")
    visit("search", text="boot", filter="{price")
    visitor.sees("The filter is not valid JSON")

    visit("search")
    visitor.pastes("notes.png", b"not a picture")
    expect(page.get_by_role("alert")).to_contain_text("That did not work")
    visitor.sees("No preview")

    page.route("**/search/query*", lambda route: route.abort(), times=1)
    visit("search", text="boot")
    visitor.sees("The server does not answer")
    visitor.button("Search").click()
    visitor.sees("30 results")
