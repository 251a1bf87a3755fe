import io

import pytest
from PIL import Image

from tests.support import error_of, ids, picture, run_json

TILES = [(0, 0, 0.5, 0.5), (0.5, 0, 1, 0.5), (0, 0.5, 0.5, 1), (0.5, 0.5, 1, 1)]


@pytest.fixture(scope="module")
def collage():
    whole, file = Image.new("RGB", (192, 128)), io.BytesIO()
    for seed, (left, top, _, _) in enumerate(TILES):
        whole.paste(Image.open(io.BytesIO(picture(seed))), (int(192 * left), int(128 * top)))
    whole.save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory, collage):
    with live_server(tmp_path_factory.mktemp("crop")) as live:
        live.client.index([{"id": str(seed), "image": picture(seed)} for seed in range(8)])
        live.client.index([{"id": "collage", "image": collage}, {"id": "bare", "vector": [1.0] * 48}])
        yield live


@pytest.mark.parametrize("tile", range(4))
def test_every_way_to_crop_finds_the_tile_itself(live, collage, tile):
    crop, client = TILES[tile], live.client
    for reply in (
        client.search(collage, crop=crop),
        client.search_query([{"image": collage, "crop": crop}]),
        client.search_query([collage], crop=",".join(map(str, crop))),
        client.search_query([collage, {"text": "red", "weight": 0}], crop=crop),
        client.search_batch([collage, collage], crop=crop).replies[1],
    ):
        assert (ids(reply)[0], reply.results[0].score) == (str(tile), pytest.approx(1, abs=1e-3))


def test_a_stored_item_is_cropped_and_left_out(live):
    found = ids(live.client.search_query([{"id": "collage", "crop": TILES[2]}]))
    assert found[0] == "2"
    assert "collage" not in found


def test_the_command_crops(live, collage, tmp_path):
    (tmp_path / "c.png").write_bytes(collage)
    assert run_json("search", tmp_path / "c.png", "--crop", "0.5,0,1,0.5", "--url", live.url)["results"][0]["id"] == "1"


@pytest.mark.parametrize("crop", ["1,2,3", "a,b,c,d", "", "0.5,0,0.5,1", "0,0,2,1", "nan,0,1,1", "-1,0,1,1"])
def test_a_bad_crop_is_refused(live, collage, crop):
    assert error_of(live.http.post("/search", params={"crop": crop}, content=collage))[0] == 422


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"terms": [{"text": "red", "crop": TILES[0]}]}, "invalid_request"),
        ({"terms": [{"id": "1", "crop": [0, 0, 1, None]}]}, "invalid_request"),
        ({"terms": [{"text": "red"}], "crop": TILES[0]}, "invalid_crop"),
        ({"terms": [{"id": "1"}, {"id": "2"}], "crop": TILES[0]}, "invalid_crop"),
        ({"terms": [{"id": "1", "crop": TILES[1]}], "crop": TILES[0]}, "invalid_crop"),
        ({"terms": [{"id": "bare", "crop": TILES[0]}]}, "no_image"),
    ],
)
def test_a_crop_needs_one_image(live, body, code):
    assert error_of(live.http.post("/search/query", json=body)) == (422, code)
