"""Nightly syncs of a shop on loopback."""

import io
import json

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from harness.shop import FEEDS, Host, Product, shopify
from likelens.errors import Conflict, InvalidInput
from tests.support import ids, picture, run, run_json

pytestmark = pytest.mark.both_stores


@pytest.fixture
def host():
    with Host() as shop:
        shop.files = {f"{number}.png": picture(number) for number in range(30)}
        yield shop


@pytest.fixture
def client(serve, tmp_path):
    return serve(allow_private_urls=True, allowed_paths=[tmp_path]).client


def products(host, count):
    return [
        Product(f"p{n}", f"Thing {n}", {f"SKU-{n}": 10 + n}, [f"{host.url}/{2 * n + side}.png?v=1" for side in (0, 1)])
        for n in range(count)
    ]


@pytest.mark.parametrize(("name", "way"), [*zip(FEEDS, ("client", "job", "command", "client"), strict=True)])
def test_a_sync_follows_prices_images_and_listings_and_downloads_only_what_changed(serve, host, name, way):
    live, shop = serve(allow_private_urls=True), products(host, 6)
    client, url = live.client, f"{host.url}/{name}?token=hush"
    host.validator = "Last-Modified" if way == "job" else "ETag"

    def sync():
        host.files[name] = FEEDS[name](shop)
        host.sent.clear()
        if way == "job":
            counts = client.wait(client.index_on_server(manifest=url, prune=True)).result
        else:
            counts = (
                dict(client.index(url, prune=True))
                if way == "client"
                else run_json("index", url, "--prune", url=live.url)
            )
        assert not counts["failed"]
        assert host.sent.pop(name) == 1
        return [counts[each] for each in ("indexed", "updated", "unchanged", "skipped", "pruned")], dict(host.sent)

    assert sync() == ([12, 0, 0, 0, 0], {f"{number}.png": 1 for number in range(12)})
    assert sync() == ([0, 0, 12, 0, 0], {})
    client.update("p0/0.png", metadata={"title": "Edited"})
    client.delete("p4/8.png")
    shop[0].prices["SKU-9"] = 5
    host.files["2.png"], host.files["8.png"] = picture(102), picture(108)
    shop[2].images[0] = f"{host.url}/4.png?v=2"
    shop[3].images[1] = f"{host.url}/20.png"
    delisted = shop.pop()
    assert sync() == ([2, 2, 5, 1, 3], {"2.png": 1, "4.png": 1, "20.png": 1})
    assert sync() == ([0, 0, 9, 1, 0], {})
    edited = client.get("p0/0.png")
    assert (edited.label, edited.metadata["title"], edited.metadata["price"]) == ("p0", "Edited", [10, 5])
    assert client.search(picture(102), 1).results[0].original == f"{host.url}/2.png?v=1"
    assert client.get("p2/4.png").original == f"{host.url}/4.png?v=2"
    assert sorted(ids(client.search_text("sku-9", 2))) == ["p0/0.png", "p0/1.png"]
    shop.append(delisted)
    assert sync() == ([2, 0, 9, 1, 0], {"10.png": 1, "11.png": 1})
    [source] = client.sources()
    assert (source.location, source.count) == (host.url, 11)


def test_a_host_that_cannot_be_asked_is_downloaded_from_but_nothing_is_embedded_again(serve, host, tmp_path):
    live, feed, host.validator = serve(allow_private_urls=True), tmp_path / "list.txt", ""
    feed.write_text(f"{host.url}/1.png\n")
    assert [live.client.index(feed).indexed for _ in range(2)] == [1, 0]
    host.validator = "ETag"
    assert [live.client.index(feed).unchanged for _ in range(2)] == [1, 1]
    assert (host.sent["1.png"], live.embedded) == (3, 1)


def test_an_empty_cut_or_unreadable_feed_prunes_nothing_unless_forced(client, host, tmp_path):
    feed, header = tmp_path / "a.csv", "id,url,price\n"
    rows = [f"{n},{host.url}/{n}.png,5\n" for n in range(12)]
    feed.write_text(header + "".join(rows))
    client.index(feed)
    for text in ("", "".join(rows[:7]), "".join(rows[:10]) + rows[10][:-3], "".join(rows[:11]) + "x,y,z,too many\n"):
        feed.write_text(header + text)
        with pytest.raises(Conflict, match="looks incomplete"):
            client.index(feed, prune=True)
        assert client.info().count == 12
    feed.write_text(header + "".join(rows[:2]))
    assert client.prune(feed, force=True) == 10


def test_pruning_leaves_what_another_source_has_and_what_merely_failed(client, host, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    for name in "abc":
        (folder / f"{name}.png").write_bytes(picture(ord(name)))
    first, second, urls = folder / "1.csv", folder / "2.csv", [f"{host.url}/{n}.png" for n in range(4)]
    first.write_text("\n".join(["path", "a.png", *urls]))
    second.write_text(f"path\n{urls[0]}\n")
    client.index([folder, first, second, {"id": "mine", "image": picture(99)}])
    del host.files["1.png"]
    first.write_text("\n".join(["path", *urls[1:3]]))
    reply = client.index(first, prune=True)
    assert (len(reply.failed), reply.pruned) == (1, 1)
    second.write_text("path\nb.png\n")
    assert client.index(second, prune=True).pruned == 1
    expected = [*(str(folder / f"{name}.png") for name in "abc"), *urls[1:3], None]
    assert sorted(str(item.original) for item in client.items()) == sorted(map(str, expected))


def test_values_alone_update_items_products_and_skus_and_outlast_an_unchanged_feed(serve, host, tmp_path):
    live, shop = serve(allow_private_urls=True), products(host, 4)
    client, feed, prices = live.client, tmp_path / "feed.csv", tmp_path / "prices.csv"
    shop[3].prices["SKU-L"] = 20
    feed.write_bytes(shopify(shop))
    client.index(feed)
    prices.write_text("Prices\nid;price;stock\np0/0.png;1,50;\np1;;7\nSKU-2;3;0\nSKU-L;4;\nnever;5;\np0/1.png;10,00;\n")
    reply = client.index(prices)
    assert reply.outcomes == ["updated", "updated", "updated", None, None, "unchanged"]
    assert [each.error.code for each in reply.failed] == ["item_not_found"] * 2
    assert (
        live.http.post("/index", json={"items": [{"id": "p3/6.png", "metadata": {"stock": 1}}]}).json()["updated"] == 1
    )
    client.index(feed)
    values = {item.id: (item.metadata["price"], item.metadata.get("stock")) for item in client.items()}
    assert [values[key] for key in sorted(values)] == [
        *((1.5, None), (10, None), (11, 7), (11, 7), (3, 0), (3, 0), ([13, 20], 1), ([13, 20], None))
    ]
    with pytest.raises(InvalidInput, match="no column of images"):
        client.prune(prices)


def test_no_credential_is_shown_and_pages_and_feeds_are_told_from_images(serve, host):
    live = serve(allow_private_urls=True)
    client, secret = live.client, host.url.replace("//", "//me:hush@")
    host.files |= {"feed": b"Bild\n1.png?v=7&sig=hush\npage\n", "page": b"<!DOCTYPE html><html>Mug</html>"}
    assert "add --feed" in run("index", f"{host.url}/feed", url=live.url).stderr
    reply = run_json("index", f"{secret}/feed?key=hush", "--column", "url=Bild", url=live.url)
    assert "web page" in reply["failed"][0]["error"]["message"]
    assert [item.original for item in client.items()] == [f"{host.url}/1.png?v=7"]
    shown = [reply, run_json("sources", url=live.url), *(live.http.get(each).text for each in ("/items", "/export"))]
    assert "hush" not in json.dumps(shown)
    with pytest.raises(InvalidInput, match="gives a web page"):
        client.index(f"{host.url}/page", feed=True)


def test_a_photo_s_own_words_become_metadata_and_its_place_only_when_asked_for(client, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    exif, image = Image.Exif(), Image.open(io.BytesIO(picture(1)))
    exif.update({Base.Make: "NIKON CORPORATION", Base.Model: "NIKON D70", Base.ImageDescription: "SONY DSC   "})
    place = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33, 51, 36),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: (151, 12, 0),
    }
    exif.get_ifd(IFD.GPSInfo).update(place)
    xmp = (
        '<dc:description><rdf:Alt><rdf:li xml:lang="x-default">Café &amp; harbour</rdf:li></rdf:Alt></dc:description>'
        "<dc:subject><rdf:Bag><rdf:li>Sydney</rdf:li><rdf:li>boats</rdf:li></rdf:Bag></dc:subject>"
    )
    image.save(folder / "a.jpg", exif=exif, xmp=xmp.encode())
    image.save(folder / "b.png", exif=exif)
    (folder / "captions.csv").write_text("path,caption\nb.png,Mine\n")
    told = {"camera": "NIKON D70", "caption": "Café & harbour", "keywords": ["Sydney", "boats"]}
    client.index([folder, folder / "captions.csv"])
    assert [item.metadata for item in client.items()] == [told, {"camera": "NIKON D70", "caption": "Mine"}]
    assert ids(client.search_text("cafe sydney", mode="keyword")) == ["photos/a.jpg"]
    assert client.index(folder, place=True).updated == 2
    assert client.get("photos/a.jpg").metadata == told | {"place": {"latitude": -33.86, "longitude": 151.2}}
    assert client.index(folder).updated == 2
    assert [item.metadata for item in client.items()] == [told, {"camera": "NIKON D70", "caption": "Mine"}]
