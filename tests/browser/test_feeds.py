import pytest
from playwright.sync_api import expect

from harness.shop import Host, Product, shopify
from tests.browser.visitor import in_chromium, write_files
from tests.support import picture


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("feeds") / "data", allow_private_urls=True) as live:
        yield live


@pytest.fixture
def host():
    with Host() as host:
        host.files = {f"{n}.png": picture(n) for n in range(3)}
        yield host


def test_a_shops_feed_is_previewed_imported_and_pruned(visit, visitor, page, client, host):
    mug = Product("mug", "Blue mug", {"M1": 9.5}, [f"{host.url}/0.png", f"{host.url}/1.png"])
    cup = Product("cup", "Cup", {"C1": 4}, [f"{host.url}/2.png", f"{host.url}/gone.png"])

    def reads(*products):
        host.files["shop.csv"] = shopify(products)
        visitor.button("Import a feed").click()
        page.get_by_label("Or its URL").fill(f"{host.url}/shop.csv")
        visitor.button("Read").click()
        visitor.sees("a Shopify feed with")

    visit("catalogue")
    reads(mug, cup)
    expect(page.get_by_role("row").filter(has_text="variant price")).to_have_text("variant pricepricenumber9.5")
    assert client.collection not in [each.name for each in client.collections()]
    visitor.button("Import").click()
    visitor.sees("3 added · 1 failed")
    expect(visitor.cards("Rows that failed")).to_contain_text(["cup/gone.png"])
    expect(visitor.cards("Items")).to_contain_text(["Blue mugprice: 9.5", "Blue mug", "Cup"])

    visitor.expects_refusal("404")  # a thumbnail may still be on the way
    reads(mug)
    page.get_by_label("Delete what this feed listed before").check()
    expect(visitor.cards("Items to delete")).to_have_text(["cup/2.png"])
    visitor.button("Import").click()
    visitor.sees("2 already there · 1 deleted")
    expect(visitor.cards("Items")).to_have_count(2)


def test_the_columns_of_any_other_table_are_chosen(visit, visitor, page, client, host, tmp_path):
    table = f"Artikel;Foto;Preis\nKrüge;{host.url}/0.png;9,50\n".encode("cp1252")
    visitor.expects_refusal("422")
    visit("catalogue")
    visitor.button("Import a feed").click()
    visitor.picks("Pick a file", write_files(tmp_path, {"liste.csv": table}) / "liste.csv")
    visitor.sees("not UTF-8 text")
    page.get_by_label("Encoding").fill("cp1252")
    page.keyboard.press("Enter")
    visitor.sees("Choose the column that has each image's URL")
    for caption, header in (("Image URL", "foto"), ("Label", "artikel"), ("Price", "preis")):
        page.get_by_role("combobox", name=caption).select_option(header)
    expect(page.get_by_role("row").filter(has_text="preis")).to_have_text("preispricenumber9.5")
    visitor.button("Import").click()
    expect(visitor.cards("Items")).to_have_text(["Krügeprice: 9.5"])


@in_chromium
def test_an_import_shows_its_plan_remembers_its_columns_and_keeps_its_failures(
    visit, visitor, page, client, host, tmp_path
):
    rows = [f"{n};{host.url}/{n}.png;Mug {n}\n" for n in range(4)]

    def pick_feed(name, rows):
        visitor.button("Import a feed").click()
        visitor.picks(
            "Pick a file", write_files(tmp_path, {name: "".join(["id;Foto;Artikel\n", *rows]).encode()}) / name
        )

    visit("catalogue")
    pick_feed("liste.csv", rows)
    for caption, header in (("Image URL", "foto"), ("Label", "artikel")):
        page.get_by_role("combobox", name=caption).select_option(header)
    expect(page.get_by_role("row").filter(has_text="artikel")).to_contain_text("artikellabel")
    visitor.sees("4 to add")
    visitor.button("Import").click()
    visitor.sees("3 added · 1 failed")
    page.reload()
    expect(visitor.cards("Rows that failed")).to_contain_text(["3"])
    visitor.button("Dismiss").click()
    page.reload()
    expect(visitor.cards("Items")).to_have_count(3)
    expect(visitor.cards("Rows that failed")).to_have_count(0)

    visitor.expects_refusal("404")  # a thumbnail may still be on the way
    client.delete("0")
    pick_feed("liste (1).csv", [rows[0], rows[1][:-3]])
    expect(page.get_by_role("combobox", name="Label")).to_have_value("artikel")
    visitor.sees("looks incomplete: it ends in line 3")
    expect(visitor.button("Import")).to_be_disabled()
    for caption in ("Delete what this feed listed", "Bring back the items", "Import even if"):
        page.get_by_label(caption).check()
    visitor.sees("1 to add · 1 to update · 1 to delete")
    expect(visitor.cards("Items to delete")).to_have_text(["2"])
    expect(visitor.button("Import")).to_be_enabled()
    visitor.button("Import").click()
    visitor.sees("1 added · 1 updated · 1 deleted")
    assert {item.id: item.label for item in client.items()} == {"0": "Mug 0", "1": "Mug"}
