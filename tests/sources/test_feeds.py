"""Shops' files, in the forms that their makers describe."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.shop import FEEDS, Product
from likelens.errors import InvalidInput
from likelens.sources.manifests import Manifest
from likelens.sources.remote import UrlSource


def read(content, name="feed.csv", **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Manifest(Path(folder, name), **options).rows())


def one_or_all(values):
    distinct = list(dict.fromkeys(values))
    return distinct if distinct[1:] else distinct[0]


@given(st.sampled_from(list(FEEDS)), st.integers(0, 10**6))
def test_each_distinct_image_is_a_row_with_its_product_s_values(name, seed):
    choice = random.Random(seed)
    pool = [f"https://cdn.test/{each}" for each in ("a.jpg", "b/a.jpg", "c.png?v=1", "i.php?id=1", "i.php?id=2")]
    products = [
        Product(
            f"p-{number}",
            choice.choice(["1984", 'Mug, "large"', "Café & <Co>"]),
            {f"{number}{sku}": choice.choice([5, 19.99, 1250]) for sku in range(choice.randint(1, 3))},
            choice.choices(pool, k=choice.randint(1, 4)),
            tags=choice.sample(["sale", "new in", "2024"], choice.randint(0, 2)),
        )
        for number in range(1, choice.randint(2, 6))
    ]
    rows = {(row.label, row.url): row for row in read(FEEDS[name](products), name)}
    assert rows.keys() == {(each.handle, image) for each in products for image in each.images}
    assert len({row.id for row in rows.values()}) == len(rows)
    for each in products:
        for values in (rows[each.handle, image].metadata for image in each.images):
            assert (values["title"], values["brand"]) == (each.title, each.brand)
            assert values["price"] == one_or_all(each.prices.values())
            assert values["sku"] == one_or_all([each.handle] * (name == "woo.csv") + list(each.prices))
            assert values.get("tags", []) == ([] if "merchant" in name else each.tags)


def test_shopify_s_own_samples(data):
    rows = list(Manifest(data / "feeds/shopify-home-and-garden.csv").rows())
    assert not any(row.problem for row in rows)
    assert all({"title", "brand", "price", "tags"} <= row.metadata.keys() for row in rows)
    pots = [row.metadata for row in rows if row.label == "clay-plant-pot"]
    assert [(each["price"], each["tags"], each["image position"]) for each in pots] == [
        ([9.99, 15.99], ["Pot", "Plants"], place) for place in (1, 2)
    ]


def test_shopify_s_newer_headers_variant_images_and_guarded_codes():
    first, second = read(
        "Title;URL handle;Description;SKU;Barcode;Price;Product image URL;Image alt text;Variant image URL\n"
        f"Mug;mug;{'x' * 200_000};'007;'4006381333931;4,50;https://c.test/a.jpg?v=1;Front;https://c.test/b%20c.jpg\n"
        "Gift card;card;;;;10;;;\n"
    )
    assert (first.id, second.id) == ("mug/a.jpg", "mug/b c.jpg")
    assert first.metadata.pop("image alt text") == "Front"
    expected = {"title": "Mug", "description": "x" * 10_000, "sku": "007", "barcode": "4006381333931", "price": 4.5}
    assert first.metadata == second.metadata == expected


def test_woocommerce_s_sales_escapes_and_products_without_a_sku():
    rows = read(
        'ID,Type,SKU,Name,Description,"Date sale price ends","Sale price","Regular price",Tags,Images,Parent\n'
        '9,variation,,"Cap - Red",,"2020-01-01 0:00:00",1,20,,https://c.test/red.jpg,id:8\n'
        '8,variable,,Cap,One\\nTwo,,,,"hats\\, caps, new","https://c.test/w_9,h_9/cap.jpg, https://c.test/red.jpg",\n'
        '10,variation,,"Cap - Blue",Other,,15,25,,,id:8\n'
    )
    assert [(row.id, row.url) for row in rows] == [
        ("id:8/cap.jpg", "https://c.test/w_9,h_9/cap.jpg"),
        ("id:8/red.jpg", "https://c.test/red.jpg"),
    ]
    values = rows[0].metadata
    assert (values["title"], values["description"], values["tags"]) == ("Cap", "One\nTwo", ["hats, caps", "new"])
    assert (values["price"], values["regular price"], values["id"]) == ([20, 15], [20, 25], "8")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "feed.txt",
            "ID|Title|Link|Image link|Additional image link|Additional image link|Price\n"
            "A1|Mug|https://s.test/mug|https://s.test/1.jpg|https://s.test/2.jpg|https://s.test/3.jpg|1,234.50 GBP\n",
        ),
        (
            "feed.xml",
            '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:g="http://base.google.com/ns/1.0"><title>Shop</title>'
            '<entry><id>tag:1</id><g:id>A1</g:id><title><![CDATA[Mug]]></title><link href="https://s.test/mug"/>'
            "<g:image_link> https://s.test/1.jpg </g:image_link><g:price>1234.50 GBP</g:price>"
            "<g:additional_image_link>https://s.test/2.jpg</g:additional_image_link>"
            "<g:additional_image_link>https://s.test/3.jpg</g:additional_image_link></entry></feed>",
        ),
    ],
)
def test_merchant_s_forms(name, content):
    values = {"sku": "A1", "title": "Mug", "link": "https://s.test/mug", "price": 1234.5, "currency": "GBP"}
    assert [(row.id, row.label, row.metadata) for row in read(content, name)] == [
        (f"A1/{number}.jpg", "A1", values) for number in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("sale_price", "period", "price", "regular_price"),
    [
        ("15.00 USD", "", 15, 20),
        ("15.00 USD", "2020-02-24T13:00-0800/2999-02-28T15:30-0800", 15, 20),
        ("15.00 USD", "2020-02-24T13:00Z/2020-02-29T15:30Z", 20, 20),
        ("15.00 USD", "2998-01-01/2999-01-01", 20, 20),
        ("15.00 USD", "2020-01-01 / 9999-12-31", 15, 20),
        ("15.00 USD", "next week", 20, 20),
        ("0.00 USD", "", 20, None),
        ("", "", 20, None),
    ],
)
def test_a_merchant_sale_price_applies_within_its_period(sale_price, period, price, regular_price):
    header = "id,image_link,price,sale_price,sale_price_effective_date"
    [row] = read(f"{header}\nA1,https://s.test/1.jpg,20.00 USD,{sale_price},{period}\n")
    assert (row.metadata["price"], row.metadata.get("regular price")) == (price, regular_price)


def test_shopify_variants_hold_only_the_values_that_differ():
    red, blue, back = read(
        "Handle,Title,Option1 Name,Option1 Value,Variant Grams,Variant Compare At Price,Image Src,Variant Image\n"
        "tee,Tee,Colour,Red,100,30,red.jpg,red.jpg\n"
        "tee,,,Blue,100,,blue.jpg,\n"
        "tee,,,,,,back.jpg,\n"
    )
    red_variant, blue_variant = {"option1 value": "Red", "variant compare at price": 30}, {"option1 value": "Blue"}
    assert red.metadata["variants"] == [red_variant | {"pictured": True}, blue_variant]
    assert blue.metadata["variants"] == back.metadata["variants"] == [red_variant | {"pictured": False}, blue_variant]


def test_a_woocommerce_variation_inherits_what_it_leaves_empty():
    [row] = read(
        "SKU,Name,Regular price,Images,Parent,Stock,Attribute 1 value(s),Attribute 2 value(s)\n"
        'cap,Cap,,cap.jpg,,7,"Red, Blue, Green","S, M"\n'
        "cap-r,Cap - Red,20,,cap,0,Red,S\n"
        "cap-b,Cap - Blue,20,,cap,parent,Blue,\n"
    )
    assert row.metadata["variants"] == [
        {"sku": "cap-r", "stock": 0, "attribute 1 value(s)": ["Red"], "attribute 2 value(s)": ["S"]},
        {"sku": "cap-b", "stock": 7, "attribute 1 value(s)": ["Blue"], "attribute 2 value(s)": ["S", "M"]},
        {"attribute 1 value(s)": ["Green"]},
    ]


def test_an_image_column_outranks_the_page_s_url_and_any_column_can_be_chosen():
    [row] = read("id,url,image_url\nA1,https://s.test/mug,https://s.test/mug.jpg\n")
    assert (row.id, row.url, row.metadata) == ("A1", "https://s.test/mug.jpg", {"url": "https://s.test/mug"})
    chosen = {"url": "FOTO", "id": "Nr", "sku": "Nr", "price": "Preis"}
    table = "Export\n\nNr;path;Foto;Preis;price\nA7;home/mugs;https://s.test/a.jpg;4,50;9\n"
    lines = '{"Nr": "A7", "path": "home/mugs", "Foto": "https://s.test/a.jpg", "Preis": 4.5, "price": 9}'
    for [row] in (read(table, columns=chosen), read(lines, "a.jsonl", columns=chosen)):
        assert (row.id, row.url) == ("A7", "https://s.test/a.jpg")
        assert row.metadata == {"sku": "A7", "price": 4.5, "path": "home/mugs", "other price": 9}


def test_a_feed_from_a_url_never_names_a_local_file():
    rows = read(
        "path\n/etc/a.jpg\nimg/b.jpg\nfile:///etc/c.jpg\n",
        resolve_image=UrlSource("https://s.test/shop/feed.csv").resolve_image,
    )
    assert [(row.path, row.url) for row in rows] == [
        (None, url) for url in ("https://s.test/etc/a.jpg", "https://s.test/shop/img/b.jpg", "file:///etc/c.jpg")
    ]


def test_a_product_with_a_broken_row_fails_alone():
    broken, whole = read("Handle,Variant Barcode,Image Src\na,1,a.jpg\na,4.00638E+12,\nb,2,b.jpg\n")
    assert ("Line 3: a spreadsheet has rounded" in broken.problem, whole.id) == (True, "b/b.jpg")


@pytest.mark.parametrize(
    ("name", "content", "columns", "cause"),
    [
        ("a.csv", "Handle,Image Src,Variant Price\na,a.jpg,1\nb,b.j", {}, "middle of a row"),
        ("a.xml", "<rss><channel><item><id>1</id></item>", {}, "not a whole Google Merchant feed"),
        ("a.xml", "<urlset></urlset>", {}, "starts with <urlset>"),
        ("a.csv", "id,photo\n1,a.jpg\n", {"url": "picture"}, "no column is named 'picture'"),
        ("a.csv", "name,photo\n1,a.jpg\n", {}, "--column url=HEADER"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(name, content, columns, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content, name, columns=columns)
