import base64
import threading
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from likelens.common.pipelines import batched
from tests.browser.visitor import in_chromium, write_files
from tests.support import picture


@in_chromium
@pytest.mark.parametrize("how", ["drop", "pick"])
def test_a_folder_is_indexed_with_its_labels_and_failures(visit, visitor, page, client, tmp_path, how):
    files = {f"{label}/{n}.png": picture(100 * len(label) + n) for label in ("boot", "sandal") for n in range(10)}
    files |= {"boot/IMG_0042": picture(7, format="JPEG"), "boot/photo.jpg_large": picture(8, format="JPEG")}
    others = {"boot/broken.jpg": b"no picture", "notes.txt": b"text", ".cache/0.png": picture(1)}
    folder = write_files(tmp_path / "shoes", files | others)
    visit("catalogue")
    page.get_by_label("Label each by its folder").check()
    if how == "drop":
        visitor.drops(folder)
    else:
        visitor.picks("Pick a folder", folder)
    visitor.sees("Done")
    visitor.sees("22 added · 1 failed · 2 left out")
    expect(visitor.cards("Files that were left out").filter(has_text="notes.txt")).to_contain_text("not an image")
    expect(visitor.cards("Files that failed")).to_contain_text(["shoes/boot/broken.jpg"])
    expect(visitor.cards("Items").first.locator("img")).to_be_visible()
    stored = {item.metadata["path"]: item.label for item in client.items()}
    assert stored == {f"shoes/{name}": name.partition("/")[0] for name in files}


def test_files_of_one_name_stay_apart(visit, visitor, client, tmp_path):
    visit("catalogue")
    for seed, seen in ((1, "1 item ·"), (2, "2 items ·"), (2, "1 already there")):
        visitor.picks("Pick files", write_files(tmp_path / str(seed), {"photo.png": picture(seed)}) / "photo.png")
        visitor.sees(seen)
    assert [item.metadata for item in client.items()] == [{"filename": "photo.png"}] * 2


def test_an_upload_counts_as_it_goes_and_outlives_a_file_that_is_removed(
    visit, visitor, page, server, shop, tmp_path, monkeypatch
):
    files = write_files(tmp_path, {f"{n:02}.png": picture(100 + n) for n in range(56)})
    index, turns = server.service.ingest.index, threading.Semaphore(1)
    monkeypatch.setattr(server.service.ingest, "index", lambda *given: turns.acquire(timeout=120) and index(*given))
    visit("catalogue", filter="label!=boot")
    visitor.picks("Pick files", sorted(files.glob("*.png")))
    visitor.sees("56 items ·")
    visitor.sees("46 items pass the filter")
    (files / "50.png").unlink()  # of the fourth batch, which has not been read yet
    page.get_by_label("Filter").fill("price<")
    turns.release(3)
    visitor.sees("55 added · 1 failed")
    expect(visitor.cards("Files that failed")).to_contain_text(["50.png It cannot be read"])
    visitor.sees("85 items pass the filter")
    expect(page.get_by_label("Filter")).to_have_value("price<")


def test_back_returns_to_the_place_in_a_long_list(visit, visitor, page, client):
    client.create("none")
    client.index({"id": f"item {n}", "vector": [1, n]} for n in range(700))
    visit("catalogue")
    for last in ("item 499", "item 699"):
        expect(visitor.cards("Items").first).to_be_visible()
        expect(page.get_by_text("Loading more")).to_have_count(0)
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        visitor.sees(last)
    page.get_by_text("item 699").click()
    visitor.link("Find similar").click()
    visitor.sees("30 results")
    page.go_back()
    expect(page.get_by_text("item 699")).to_be_in_viewport()


def test_the_keyboard_edits_a_label_and_deletes_an_item(visit, visitor, page, shop):
    visit("catalogue", filter="clog")
    cards = visitor.cards("Items").get_by_role("button")
    expect(cards).to_have_count(10)
    visitor.tabs_to(cards.first)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    visitor.tabs_to(page.get_by_label("Label", exact=True))
    page.keyboard.type("slipper\n")
    expect(cards.nth(1)).to_have_text("slipperprice: 5")
    expect(cards.nth(1)).to_be_focused()
    assert shop.get("shoes/5.png").label == "slipper"

    page.keyboard.press("Enter")
    visitor.tabs_to(visitor.button("Delete"))
    page.keyboard.press("Enter")
    question = page.get_by_role("dialog", name="Delete this item?")
    expect(question).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)  # until then, the button ignores a press
    expect(question).to_have_count(0)
    assert shop.info().count == 40
    page.keyboard.press("Enter")
    visitor.tabs_to(question.get_by_role("button", name="Delete"))
    page.keyboard.press("Enter")
    expect(cards).to_have_count(9)
    expect(cards.nth(1)).to_be_focused()
    assert [item.id for item in shop.items({"price": 5})] == []


def test_collections_are_created_picked_and_deleted(visit, visitor, page, shop):
    name = f"spring-2.0_{shop.collection.removeprefix('shop')}"
    visit("catalogue")
    visitor.button("New collection").click()
    page.get_by_label("Name").fill(name)
    visitor.button("Create").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    page.get_by_role("link", name="Search").click()
    visitor.sees("No images here yet")
    page.get_by_label("Collection").select_option(shop.collection)
    visitor.sees("Search 40 items")

    page.get_by_role("link", name="Catalogue").click()
    visitor.expects_refusal("404")  # its thumbnails may still be on the way
    visitor.button("Delete collection").click()
    visitor.button("Delete").click()
    expect(page.get_by_role("option", name=f"{shop.collection} ·")).to_have_count(0)
    names = [collection.name for collection in shop.collections()]
    assert name in names
    assert shop.collection not in names


@in_chromium
def test_of_100_000_items_only_those_in_view_are_loaded(visit, visitor, page, server, client):
    image = base64.b64encode(picture(0, (8, 8))).decode()  # one image under many ids is embedded once
    client.create(index="flat")
    for batch in batched(range(100_000), 10_000):
        # Vectors are stored far quicker, so they make up the part that is not scrolled to.
        items = [{"id": str(n)} | ({"image_base64": image} if n < 2000 else {"vector": [1] * 48}) for n in batch]
        server.http.post(f"/index?collection={client.collection}", json={"items": items}).raise_for_status()

    def fetched():
        paths = (urlsplit(request.url).path for request in visitor.requests)
        return {int(unquote(path.removeprefix("/images/"))) for path in paths if path.startswith("/images/")}

    visit("catalogue")
    visitor.sees("100,000 items")
    cards = visitor.cards("Items")
    expect(cards.nth(11).locator("img")).to_be_visible()
    assert set(range(12)) <= fetched() <= set(range(30))

    for last in range(499, 2000, 500):
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(cards.filter(has=page.get_by_text(str(last), exact=True)).locator("img")).to_be_visible()
        expect(page.get_by_text("Loading more")).to_have_count(0)
    assert len(fetched()) < 250
    assert cards.count() <= 60
    assert page.locator("*").count() < 700

    page.evaluate("scrollTo(0, 0)")
    expect(cards.first).to_have_text("0No label")


@in_chromium
def test_a_second_drop_applies_only_what_changed_in_the_folder(visit, visitor, page, client, tmp_path):
    seeds = {"cats/both.png": 1, "dogs/both.png": 1, "cats/edited.png": 2, "cats/deleted.png": 3, "cats/moved.png": 4}
    folder = write_files(tmp_path / "pets", {name: picture(seed) for name, seed in seeds.items()})

    def dropped(summary):
        visitor.drops(folder)
        visitor.sees("Done")
        visitor.sees(summary)
        return {item.metadata["path"].removeprefix("pets/"): item for item in client.items()}

    visit("catalogue")
    page.get_by_label("Label each by its folder").check()
    items = dropped("5 added")
    assert {name: item.label for name, item in items.items()} == {name: name[:4] for name in seeds}
    visitor.button("Dismiss").click()
    visitor.expects_refusal("404")  # a thumbnail may still be on the way
    client.update(items["cats/edited.png"].id, label="owls")
    client.delete(items["cats/deleted.png"].id)
    (folder / "cats/edited.png").rename(folder / "cats/renamed.png")
    (folder / "cats/deleted.png").rename(folder / "cats/still deleted.png")
    (folder / "cats/moved.png").rename(folder / "dogs/moved.png")

    labels = {name: item.label for name, item in dropped("2 updated · 2 already there · 1 skipped").items()}
    assert labels == {"cats/both.png": "cats", "dogs/both.png": "dogs"} | {
        "cats/renamed.png": "owls",
        "dogs/moved.png": "dogs",
    }
    visitor.button("Add the skipped again").click()
    visitor.sees("1 added")
    assert client.info().count == 5


@in_chromium
def test_drops_keep_typed_labels_and_identical_files_and_failures_outlast_a_reload(
    visit, visitor, page, client, tmp_path
):
    first = write_files(tmp_path / "cats", {"a.png": picture(1), "b.png": picture(2), "b.png~": picture(2)})
    second = write_files(tmp_path / "dogs", {"a.png": picture(1), "broken.jpg": b"junk"})
    visit("catalogue")
    visitor.sees("Drop images or a folder here")
    visitor.drops(first)
    visitor.sees("2 added · 1 left out")
    visitor.drops(second)
    visitor.sees("1 added · 1 failed")
    client.update(next(client.items({"path": "cats/a.png"})).id, label="typed")
    page.reload()
    expect(visitor.cards("Files that failed")).to_contain_text(["dogs/broken.jpg"])
    page.get_by_label("Label each by its folder").check()
    visitor.drops(first)
    visitor.sees("1 updated · 1 already there")
    labels = {item.metadata["path"]: item.label for item in client.items()}
    assert labels == {"cats/a.png": "typed", "cats/b.png": "cats", "dogs/a.png": None}
