import base64
import io

import pytest
from PIL import Image

from harness.shop import Host
from likelens.schemas.jobs import Job
from tests.support import error_of, picture, run, run_json

SHOPIFY = "Handle,Title,Vendor,Variant Price,Image Src\nmug,Blue mug,Acme,9.50,{url}/1.png?token=secret\n"
UNKNOWN = "Artikel;Foto;Preis\nmug;{url}/1.png;9,50\ncup;{url}/2.png;4,25\n"


@pytest.fixture
def host():
    with Host() as host:
        host.files = {"1.png": picture(1), "2.png": picture(2)}
        yield host


def sent(text, name="shop.csv", **options):
    return {"manifest": name, "manifest_base64": base64.b64encode(text.encode()).decode(), **options}


def test_a_preview_shows_how_a_feed_is_read_and_stores_nothing(live, host, tmp_path):
    (feed := tmp_path / "shop.csv").write_text(SHOPIFY.format(url=host.url))
    shown = live.client.preview(feed)
    assert (shown.shop, shown.count, shown.problem) == ("Shopify", 1, None)
    assert ("variant price", "price", "number") in [(each.header, each.name, each.type) for each in shown.columns]
    [row] = shown.rows
    assert (row.id, row.label, row.image, row.metadata["brand"]) == ("mug/1.png", "mug", f"{host.url}/1.png", "Acme")
    assert (live.client.collections(), host.sent) == ([], {})
    assert run_json("preview", feed, "--data", tmp_path / "elsewhere")["count"] == 1
    assert not (tmp_path / "elsewhere").exists()


def test_a_file_with_unknown_headers_shows_them_to_choose_from(live, host, tmp_path):
    (feed := tmp_path / "liste.csv").write_text(UNKNOWN.format(url=host.url))
    refused = run("preview", feed, "--url", live.url)
    assert refused.returncode == 1
    assert [line.split()[0] for line in refused.stdout.splitlines()[1:4]] == ["artikel", "foto", "preis"]
    shown = run_json("preview", feed, "--url", live.url, "--column", "url=Foto", "--column", "label=Artikel")
    assert [(row["label"], row["metadata"]) for row in shown["rows"]] == [
        ("mug", {"preis": 9.5}),
        ("cup", {"preis": 4.25}),
    ]


@pytest.mark.both_stores
def test_a_manifest_that_is_sent_is_synced_and_can_name_no_local_file(serve, host, tmp_path):
    live = serve(allow_private_urls=True)
    (tmp_path / "own.png").write_bytes(picture(3))

    def indexed(*images, **options):
        rows = "".join(f"{number},{image}\n" for number, image in enumerate(images))
        job = live.http.post("/jobs/index", json=sent(f"id,path\n{rows}", **options)).raise_for_status().json()
        return live.client.wait(Job(**job)).result

    local = (tmp_path / "own.png", (tmp_path / "own.png").as_uri(), "shop.csv")
    result = indexed(f"{host.url}/1.png", f"{host.url}/2.png", *local)
    assert (result["indexed"], result["failed"]) == (2, 3)
    result = indexed(f"{host.url}/1.png", prune=True, force=True)
    assert (result["unchanged"], result["pruned"]) == (1, 1)


def test_bad_manifests_are_refused(live):
    for body, expected in [
        (sent("a,b", "shop.pdf"), (422, "invalid_manifest")),
        (sent("a,b") | {"manifest_base64": "?"}, (422, "invalid_request")),
        (sent("a,b") | {"manifest": None, "folder": "."}, (422, "invalid_request")),
        ({"urls": []}, (422, "invalid_request")),
        ({"manifest": __file__}, (403, "path_not_allowed")),
    ]:
        assert error_of(live.http.post("/preview/manifest", json=body)) == expected


def test_an_image_is_previewed_upright(live):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (60, 20)).save(file, "WEBP", exif=exif)
    assert Image.open(io.BytesIO(live.http.post("/preview/image", content=file.getvalue()).content)).size == (20, 60)
    assert error_of(live.http.post("/preview/image", content=b"no picture"))[1] == "not_an_image"
