"""Files of every kind, through a real model."""

import io

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="module")
def client(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("formats") / "data", model="dinov2-small") as live:
        yield live.client


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def lowest_cosine(client, images):
    vectors = np.array(client.embed(images).vectors)
    return (vectors @ vectors.T).min()


def test_every_sample_is_indexed_and_has_a_thumbnail(client, data):
    reply = client.index(data / "formats")
    assert reply.failed == []
    assert len(reply.ids) == sum(path.is_file() and "LICENSE" not in path.name for path in data.glob("formats/*/*"))
    assert all(max(Image.open(io.BytesIO(client.image(each, 24))).size) <= 24 for each in reply.ids)


def test_the_eight_orientations_match(client, data):
    assert lowest_cosine(client, [data / f"formats/exif-orientation/Portrait_{n}.jpg" for n in range(1, 9)]) >= 0.98


def test_sixteen_bits_match_eight_and_transparency_matches_white(client, data):
    photo = Image.open(data / "formats/pillow/flower.jpg")
    grey = photo.convert("L")
    assert lowest_cosine(client, [png(grey), png(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257))]) >= 0.98
    cut_out = photo.copy()
    cut_out.putalpha(Image.radial_gradient("L").resize(photo.size).point(lambda value: 255 * (value < 140)))
    on_white = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), cut_out).convert("RGB")
    assert lowest_cosine(client, [png(cut_out), png(on_white)]) >= 0.98
