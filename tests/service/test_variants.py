"""Filters, facets and searches on the variants of a shop's products, from the feed to the reply."""

import csv

import pytest

from likelens import filters
from likelens.filters import AllOf, SameElement
from tests.support import ids, picture

pytestmark = pytest.mark.both_stores

# product, colour, size, SKU, barcode, stock, price
VARIANTS = [
    ("tee", "Red", "S", "TEE-RED-S", "0012345678905", 0, 10),
    ("tee", "Blue", "M", "TEE-BLU-M", "0012345678912", 5, 12),
    ("tee", "Green", "L", "TEE-GRN-L", "0012345678929", 3, 40),
    ("polo", "Yellow", "S", "POLO-S", "0012345678936", 7, 25),
]
HEADERS = {
    "shopify": "Handle,Option1 Value,Option2 Value,Variant SKU,Variant Barcode,Variant Inventory Qty,Variant Price,"
    "Variant Image,Image Src,Title",
    "woocommerce": "Parent,Attribute 1 value(s),Attribute 2 value(s),SKU,GTIN,Stock,Regular price,Images,Type,Name",
    "merchant": "item_group_id,color,size,id,gtin,quantity,price,image_link,additional_image_link,title",
}


def write_feed(directory, shop, variants=VARIANTS):
    rows = [[*variant, f"{variant[1]}.png", f"{variant[0]}.png", "Shirt"] for variant in variants]
    for product in dict.fromkeys(variant[0] for variant in variants) if shop == "woocommerce" else ():
        options = [", ".join(each[index] for each in variants if each[0] == product) for index in (1, 2)]
        rows.append(["", *options, product, "", "", "", f"{product}.png", "variable", "Shirt"])
    for seed, name in enumerate(["Red", "Blue", "Green", "Yellow", "tee", "polo"]):
        (directory / f"{name}.png").write_bytes(picture(seed))
    with (path := directory / f"{shop}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([HEADERS[shop].split(","), *rows])
    return path


def list_labels(client, where):
    return {item.label for item in client.items(where)}


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("variants")) as live:
        yield live


@pytest.fixture(scope="module", params=list(HEADERS))
def shop(request, server, tmp_path_factory):
    """A client, and the names of the fields for colour, size and stock."""
    with server.client.using(request.param) as client:
        assert not client.index(write_feed(tmp_path_factory.mktemp("feed"), request.param)).failed
        columns = HEADERS[request.param].lower().split(",")
        yield client, columns[1], columns[2], columns[5]


def test_conditions_hold_for_one_variant(shop):
    client, colour, size, stock = shop
    assert list_labels(client, {"price": {"$gte": 20, "$lte": 30}}) == {"polo"}
    assert list_labels(client, {size: "S", stock: {"$gt": 0}}) == {"polo"}
    assert list_labels(client, {colour: "Red", size: "M"}) == set()
    assert list_labels(client, {colour: "Blue", size: "M", "title": "Shirt", "price": 12}) == {"tee"}
    assert list_labels(client, {"sku": "TEE-RED-S", stock: {"$gt": 0}}) == set()


def test_facets_count_only_the_variants_that_pass(shop):
    client, _, size, stock = shop
    options = {"filter": {stock: {"$gt": 0}}, "group": True}
    for reply in (client.facets([size], **options), client.search_text("shirt", facets=[size], **options)):
        assert {each.value: each.count for each in reply.facets[size]} == {"S": 1, "M": 1, "L": 1}


@pytest.mark.parametrize("options", [{"group": True}, {"mode": "keyword"}])
def test_a_variant_s_code_finds_its_own_image_first(shop, options):
    for product, colour, _, sku, barcode, *_ in VARIANTS[:3]:
        for code in (sku, barcode):
            assert ids(shop[0].search_text(code, 1, **options)) == [f"{product}/{colour}.png"]
    results = shop[0].search_text("TEE-RED-S", mode="keyword").results
    assert len(results) == 4
    assert {"sku", "variants.sku"} & set(results[0].matched) == {"sku"}


def test_a_group_shows_the_image_of_a_variant_that_passes_the_filter(shop):
    client, colour, _, stock = shop
    for name in ("Red", "Blue", "Green"):
        assert ids(client.search(picture(4), filter={colour: name}, group=True)) == [f"tee/{name}.png"]
    assert ids(client.search(picture(4), 1, filter={"price": {"$gt": 0}}, group=True)) == ["tee/tee.png"]
    assert ids(client.search_text("TEE-RED-S", 1, filter={stock: {"$gt": 0}}, group=True)) == ["tee/Red.png"]


def test_an_edited_value_overrides_the_variants_also_after_a_sync(server, tmp_path):
    with server.client.using("edited") as client:
        client.index(write_feed(tmp_path, "shopify"))
        (tmp_path / "prices.csv").write_text("handle,price\ntee,12\n")
        assert not client.index(tmp_path / "prices.csv").failed
        restocked = [(*variant[:5], 9, variant[6]) if variant[1] == "Red" else variant for variant in VARIANTS]
        client.index(write_feed(tmp_path, "shopify", restocked))
        assert list_labels(client, {"option1 value": "Red", "price": 12, "variant inventory qty": 9}) == {"tee"}
        assert list_labels(client, {"option1 value": "Red", "price": 10}) == set()
        assert list_labels(client, {"option1 value": "Red", "variant inventory qty": 5}) == set()


def test_a_product_with_2048_variants_fits_and_filters_by_variant(server, tmp_path):
    variants = [
        ("tee", ["Red", "Blue"][number % 2], f"{number // 2}", f"T{number:07}", f"{number:013}", number % 2, 10)
        for number in range(2048)
    ]
    with server.client.using("large") as client:
        assert not client.index(write_feed(tmp_path, "shopify", variants)).failed
        assert list_labels(client, {"option1 value": "Blue", "option2 value": "7", "variant inventory qty": 1}) == {
            "tee"
        }
        assert list_labels(client, {"option1 value": "Red", "variant inventory qty": 1}) == set()


def test_an_added_filter_is_not_bound_to_the_user_s_variant():
    user, forced = filters.parse({"size": "S"}), filters.parse({"stock": {"$gt": 0}})
    combined = filters.both(user, forced)
    assert (type(combined), type(user), filters.get_user_scope(combined)) == (AllOf, SameElement, user)
