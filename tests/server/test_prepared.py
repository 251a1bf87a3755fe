"""The routes that take images which were embedded elsewhere."""

import base64
import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from likelens.encoding.models import resolve
from likelens.images import decode, working_copy
from likelens.images.checks import check_working_copy
from likelens.recognition.head import Head
from tests.support import error_of, picture

VECTOR = [3.0, 4.0] + [0.0] * 46


def content(seed):
    return hashlib.sha256(picture(seed)).hexdigest()


def image(live, copy=None, build="float32", vector=VECTOR, **changes):
    return {
        "copy_base64": base64.b64encode(copy or picture(1)).decode(),
        "taken": "2021-03-04T05:06:07",
        "width": 960,
        "height": 640,
        "file_bytes": 1234,
        "outputs": [{"key": each.key, "build": build, "vector": vector} for each in live.client.index_plan().encoders],
    } | changes


def send(live, images, **fields):
    """Item N has the content of picture N, and the Nth image unless that is None."""
    body = {
        "items": [{"id": f"{seed}", "content": content(seed), **fields} for seed in range(len(images))],
        "images": {content(seed): each for seed, each in enumerate(images) if each},
    }
    return live.http.post("/index/prepared", content=json.dumps(body))


def saved(mode="RGB", format="PNG", **options):
    file = io.BytesIO()
    Image.new(mode, (40, 30)).save(file, format, **options)
    return file.getvalue()


def test_an_item_is_stored_as_sent_and_heads_are_applied_here(live, tiny_clip):
    client = live.client
    client.create()
    head = Head(np.eye(2, 48, dtype=np.float32)[::-1], np.zeros(2, np.float32))
    client.wait(client.add_space(head.to_weights(resolve(tiny_clip).identity)))
    assert [encoder.space for encoder in client.index_plan().encoders] == ["tiny-clip"]

    assert send(live, [image(live)], label="shoe", source="shop").json()["indexed"] == 1
    item = client.get("0", vector=True)
    assert (item.label, item.metadata) == ("shoe", {"taken": "2021-03-04T05:06:07"})
    assert item.vector[:3] == pytest.approx([0.6, 0.8, 0])
    assert client.image("0") == picture(1)
    client.wait(client.switch("tuned-1"))
    assert client.get("0", vector=True).vector == pytest.approx([0.8, 0.6])
    assert live.embedded == 0


def test_known_content_needs_no_image(live):
    live.client.index({"id": "first", "image": picture(0)})
    assert live.client.index_plan([content(0), content(1)]).known == [content(0)]
    assert error_of(send(live, [None, None])) == (409, "plan_outdated")
    assert live.client.info().count == 1
    assert send(live, [None]).json()["indexed"] == 1
    assert send(live, [None]).json()["unchanged"] == 1
    assert live.client.get("0", vector=True).vector == live.client.get("first", vector=True).vector


def test_a_new_space_or_a_withdrawn_build_refuses_the_whole_request(live, tiny_clip):
    before = image(live)
    assert error_of(send(live, [before, image(live, build="int8-0000")])) == (409, "plan_outdated")
    live.client.drop()
    live.client.create()  # a space of the same name and size, which could be of any model
    assert error_of(send(live, [before])) == (409, "plan_outdated")
    assert live.client.info().count == 0


def test_a_bad_copy_or_vector_fails_alone(live):
    text = PngImagePlugin.PngInfo()
    text.add_text("place", "home")
    copies = [
        b"<html>",
        picture(1)[:-200],
        picture(1, format="JPEG")[:-200],
        picture(1, format="WEBP"),
        picture(1, (513, 513)),
        picture(1) + bytes(100_000),
        saved("RGBA"),
        saved(pnginfo=text),
        saved(format="JPEG", comment="home"),
    ]
    images = [image(live, copy) for copy in copies] + [
        image(live, copy_base64="?"),
        image(live, vector=[1.0, 2.0]),
        image(live, vector=[0.0] * 48),
        image(live, vector=[float("nan")] * 48),
        image(live),
    ]
    reply = send(live, images).json()
    assert [failure["error"]["code"] for failure in reply["failed"]] == [
        *["bad_working_copy"] * len(copies),
        *("invalid_base64", "wrong_dimension", "invalid_vector", "invalid_vector"),
    ]
    assert reply["ids"] == [item.id for item in live.client.items()] == ["13"]


def test_a_malformed_request_is_refused(live):
    for changes in ({"taken": "yesterday"}, {"width": 0}, {"file_bytes": 2**63}, {"outputs": []}, {"path": "x"}):
        assert error_of(send(live, [image(live, **changes)])) == (422, "invalid_request")
    assert error_of(send(live, [image(live)], content="vector:1")) == (422, "invalid_request")
    assert error_of(send(live, [image(live)] * 65)) == (422, "invalid_request")


def test_a_collection_without_a_model_has_no_plan(serve):
    live = serve(model="none")
    assert error_of(live.http.post("/index/plan", json={})) == (409, "no_model")
    assert error_of(send(live, [None])) == (409, "no_model")


def test_the_routes_need_the_write_key(serve):
    http = serve(model="none", api_key="write", read_only_key="read").http
    for method, path in (("POST", "/index/plan"), ("GET", "/index/blobs/a/b"), ("POST", "/index/prepared")):
        assert error_of(http.request(method, path, headers={"X-API-Key": "read"})) == (403, "read_only_key")


def test_every_copy_that_we_make_passes_the_check(data):
    paths = [path for kind in ("png", "jpg", "tif", "gif") for path in data.glob(f"formats/*/*.{kind}")]
    noise = np.random.default_rng(0).integers(0, 256, (8192, 3), dtype=np.uint8)
    files = [path.read_bytes() for path in paths]
    for shape in ((8192, 1, 3), (1, 8192, 3), (64, 128, 3)):
        Image.fromarray(noise.reshape(shape)).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    assert len(files) > 100
    for each in files:
        check_working_copy(working_copy(decode(each)))
