import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from likelens.service.search.objects import ObjectFinder
from tests.support import picture


def edges(part, whole):
    """Where one element lies in another, in fractions."""
    inner, outer = part.bounding_box(), whole.bounding_box()
    across = [(inner["x"] + end - outer["x"]) / outer["width"] for end in (0, inner["width"])]
    down = [(inner["y"] + end - outer["y"]) / outer["height"] for end in (0, inner["height"])]
    return pytest.approx([across[0], down[0], across[1], down[1]], abs=0.01)


def side_by_side(*seeds):
    row, file = Image.new("RGB", (96 * len(seeds), 64)), io.BytesIO()
    for place, seed in enumerate(seeds):
        row.paste(Image.open(io.BytesIO(picture(seed))), (96 * place, 0))
    row.save(file, "PNG")
    return file.getvalue()


def test_each_thing_in_a_picture_has_its_box_and_its_results(visit, visitor, page, shop, monkeypatch):
    halves = [(0, 0, 0.5, 1), (0.5, 0, 1, 1)]
    monkeypatch.setattr(ObjectFinder, "boxes", lambda *_: halves)  # the tiny model would find things by chance
    shop.index({"id": "pair", "image": side_by_side(8, 9)})
    visit("search", id="pair")
    visitor.link("Find each thing in it").click()
    visitor.sees("2 things found")
    for place, half in enumerate(halves):
        expect(visitor.cards(f"Thing {place + 1}").first).to_contain_text(f"price: {8 + place}")
        assert edges(page.locator(".things .outline").nth(place), page.get_by_alt_text("The query")) == half
    expect(visitor.link("Find images similar to pair")).to_have_count(0)

    visitor.link("Search for thing 2").click()
    expect(visitor.cards("Results").first).to_contain_text("price: 9")
    assert visitor.address["crop"] == ["0.5,0,1,1"]
    expect(page.locator(".things .outline")).to_have_count(0)


def test_a_result_outlines_the_part_that_matched(visit, visitor, page, client):
    visit("catalogue")
    visitor.button("New collection").click()
    page.get_by_label("Name").fill(client.collection)
    page.get_by_label("Search pictures by their parts too").check()
    visitor.button("Create").click()
    visitor.sees("with regions")
    client.index({"id": f"{n}", "image": side_by_side(n, n + 20)} for n in range(8))
    results = client.search_text("a pear").results
    place, result = next((place, each) for place, each in enumerate(results) if each.box != (0, 0, 1, 1))
    visit("search", text="a pear")
    card = visitor.cards("Results").nth(place)
    expect(card.locator("img")).to_be_visible()
    assert edges(card.get_by_label("The part that matched"), card.locator("img")) == result.box
    size = card.locator("img").bounding_box()
    assert size["width"] / size["height"] == pytest.approx(3, abs=0.05)
