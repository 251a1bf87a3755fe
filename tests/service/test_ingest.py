import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from likelens.errors import NotFound
from likelens.limits import MAX_METADATA_BYTES
from likelens.store.tables.items import Items
from tests.support import error_of, eventually, ids, picture

pytestmark = pytest.mark.both_stores


def upload(live, files, items=None, **params):
    form = {"items": json.dumps(items)} if items else None
    return live.http.post("/index", files=[("files", file) for file in files], data=form, params=params)


def test_an_upload_is_searchable_under_the_hash_of_its_content(live):
    reply = upload(live, [("a.png", picture(1)), ("b.png", picture(2))]).json()
    digests = [hashlib.sha256(picture(seed)).hexdigest() for seed in (1, 2)]
    assert reply == {"indexed": 2, "updated": 0, "unchanged": 0, "skipped": 0} | {
        "ids": digests,
        "outcomes": ["indexed"] * 2,
        "failed": [],
    }
    for found in (live.http.post("/search", content=picture(2)), live.http.post("/search", files={"file": picture(2)})):
        best = found.json()["results"][0]
        assert best == {
            "original": None,
            "id": digests[1],
            "score": pytest.approx(1, abs=1e-3),
            "label": None,
            "metadata": {"filename": "b.png"},
        }


def test_two_files_of_one_name_stay_two_items(live):
    assert upload(live, [("a.png", picture(1)), ("a.png", picture(2))]).json()["indexed"] == 2
    assert live.client.info().count == 2


def test_a_bad_image_fails_alone_with_its_reason(live):
    files = [
        ("ok", picture(1)),
        ("empty", b""),
        ("text", b"hello"),
        ("cut", picture(2, format="JPEG")[:-300]),
        ("ok2", picture(3)),
    ]
    reply = upload(live, files, [{"id": name} for name, _ in files]).json()
    assert reply["ids"] == ["ok", "ok2"]
    assert [(each["position"], each["id"], each["error"]["code"]) for each in reply["failed"]] == [
        (1, "empty", "empty_image"),
        (2, "text", "not_an_image"),
        (3, "cut", "truncated_image"),
    ]


def test_the_same_image_is_embedded_once_whatever_its_id(live):
    assert live.client.index([{"id": f"twin-{n}", "image": picture(1)} for n in range(20)]).indexed == 20
    again = live.client.index([{"id": "twin-0", "image": picture(1)}, {"id": "new", "image": picture(1)}])
    assert (again.indexed, again.unchanged, live.embedded) == (1, 1, 1)
    assert len(live.client.search(picture(1), 50).results) == 21


def test_two_items_can_swap_images_in_one_request(live):
    live.client.index([{"id": "a", "image": picture(1)}, {"id": "b", "image": picture(2)}])
    assert live.client.index([{"id": "a", "image": picture(2)}, {"id": "b", "image": picture(1)}]).indexed == 2
    assert ids(live.client.search(picture(1))) == ["b", "a"]
    assert live.client.image("a") != live.client.image("b")
    assert live.embedded == 2


def test_the_last_write_of_an_id_wins(live):
    live.client.index({"id": "same", "image": picture(seed)} for seed in range(200))
    assert live.client.info().count == 1
    assert live.client.search(picture(199)).results[0].score == pytest.approx(1, abs=1e-3)


def test_an_upsert_keeps_what_it_does_not_mention(live):
    live.client.index({"id": "a", "label": "cat", "metadata": {"price": 1, "size": "s"}, "image": picture(1)})
    live.client.index({"id": "a", "image": picture(2)})
    live.client.index({"id": "a", "metadata": {"price": 2}, "image": picture(2)})
    item = live.client.get("a")
    assert (item.label, item.metadata) == ("cat", {"price": 2, "size": "s"})


def test_base64_and_vectors_share_a_collection(live):
    vector = live.client.embed(picture(2)).vectors[0]
    items = [
        {"id": "plain", "image_base64": base64.b64encode(picture(1)).decode()},
        {"id": "uri", "image_base64": "data:image/png;base64," + base64.encodebytes(picture(3)).decode()},
        {"id": "vector", "vector": [3 * value for value in vector]},
        {"id": "junk", "image_base64": "not base64!"},
        {"id": "short", "vector": [1, 2]},
        {"id": "zero", "vector": [0] * len(vector)},
        {"id": "fat", "vector": vector, "metadata": {"text": "x" * MAX_METADATA_BYTES}},
    ]
    reply = live.http.post("/index", json={"items": items}).json()
    assert reply["ids"] == ["plain", "uri", "vector"]
    assert [each["error"]["code"] for each in reply["failed"]] == [
        "invalid_base64",
        "wrong_dimension",
        "invalid_vector",
        "metadata_too_large",
    ]
    best = live.client.search(picture(2)).results[0]
    assert (best.id, best.score) == ("vector", pytest.approx(1, abs=1e-3))


def test_a_collection_without_a_model_takes_its_size_from_the_first_vector(serve):
    client = serve(model="none").client
    reply = client.index(
        [{"id": "a", "vector": [1e300, 0, 0]}, {"id": "b", "vector": [0, 1]}, {"id": "c", "vector": [0, 1, 0]}]
    )
    assert (reply.ids, reply.failed[0].error.code) == (["a", "c"], "wrong_dimension")
    assert ids(client.search(np.array([1.0, 0.1, 0]))) == ["a", "c"]
    assert client.index(picture(1)).failed[0].error.code == "no_model"


@pytest.mark.parametrize(
    "body",
    [
        b'{"items": [{"id": "a"}]}',
        b'{"items": [{"id": "", "vector": [1]}]}',
        b'{"items": [{"id": "\\ud800", "vector": [1]}]}',
        b'{"items": [{"id": "a\\u0000", "vector": [1]}]}',
        b'{"items": [{"vector": [1], "metadata": {"a": NaN}}]}',
        b'{"items": [{"vector": [1], "lable": "typo"}]}',
        b'{"items": [{"vector": [1], "metadata": ' + b'{"a":' * 5000 + b"1" + b"}" * 5000 + b"}]}",
        picture(1),
    ],
    ids=range(8),
)
def test_a_malformed_request_is_refused_whole(live, body):
    assert error_of(live.http.post("/index", content=body)) == (422, "invalid_request")
    assert live.client.collections() == []


def test_files_and_items_must_pair_up(live):
    assert error_of(upload(live, [("a", picture(1))], [{"id": "a"}, {"id": "b"}])) == (422, "items_mismatch")


def test_collections_keep_apart_and_reading_creates_none(live):
    assert live.client.health().status == "ok"
    assert len(live.client.embed(texts="a phrase").vectors[0]) == 48
    with pytest.raises(NotFound):
        live.client.search(picture(1))
    assert live.client.collections() == []
    for name in ("one", "two"):
        upload(live, [("a", picture(1))], [{"id": name}], collection=name)
    assert [each["id"] for each in live.http.post("/search?collection=two", content=picture(1)).json()["results"]] == [
        "two"
    ]


@pytest.mark.parametrize("created_again", [False, True])
def test_a_write_fails_when_its_collection_is_dropped(live, created_again):
    live.client.create("none")

    def vectors():
        yield from ({"id": f"{n}", "vector": [1] * 48} for n in range(1500))
        eventually(lambda: live.client.info().count)
        live.client.drop()
        if created_again:
            live.client.create()

    with pytest.raises(NotFound, match="deleted during this write"):
        live.client.index(vectors())
    assert [each.count for each in live.client.collections()] == [0] * created_again


def test_one_request_does_not_bring_a_dropped_collection_back(live, monkeypatch):
    live.client.create("none")
    upsert = Items.upsert
    monkeypatch.setattr(Items, "upsert", lambda *arguments: [live.client.drop(), upsert(*arguments)][1])
    reply = live.http.post("/index", json={"items": [{"id": "a", "vector": [1] * 48}]})
    assert (error_of(reply), live.client.collections()) == ((404, "collection_not_found"), [])


def test_concurrent_requests_each_get_their_own_vectors(live):
    pictures = [picture(seed) for seed in range(48)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda seed: live.client.index({"id": str(seed), "image": pictures[seed]}), range(48)))
        best = list(pool.map(lambda image: live.client.search(image, 1).results[0], pictures * 3))
    assert [each.id for each in best] == [str(seed) for seed in range(48)] * 3
    assert min(each.score for each in best) > 0.999
