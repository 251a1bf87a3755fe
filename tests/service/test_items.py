import io
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

from likelens.errors import Conflict, InvalidInput, NotFound
from tests.support import clustered, error_of, ids, picture

pytestmark = pytest.mark.both_stores


@pytest.mark.parametrize(
    "item_id", ["a/b/c.jpg", "../up", "..", "delete", "q?x=1#y", "100%", "/lead", "trail/", "naïve 猫", "a\nb"]
)
def test_any_id_can_be_read_changed_and_deleted(live, item_id):
    client = live.client
    client.index({"id": item_id, "label": "old", "metadata": {"a": 1, "b": 2}, "image": picture(1, (300, 200))})
    changed = client.update(item_id, label="new", metadata={"b": None, "c": 3})
    assert (changed.id, changed.label, changed.metadata) == (item_id, "new", {"a": 1, "c": 3})
    assert client.get(item_id) == changed
    assert ids(client.search(picture(1), filter={"label": "new", "c": 3})) == [item_id]
    assert Image.open(io.BytesIO(client.image(item_id, 60))).size == (60, 40)
    assert live.embedded == 1
    assert client.delete(item_id) == 1
    with pytest.raises(NotFound):
        client.get(item_id)


@pytest.mark.embedded_only
def test_deleting_removes_the_image_and_vectors_once_no_item_shares_them(live_server, tmp_path):
    with live_server(tmp_path / "data") as live:
        live.client.index([{"id": name, "metadata": {"note": "top-secret"}, "image": picture(1)} for name in "ab"])
        assert live.http.delete("/items/a").json() == {"deleted": 1}
        assert live.client.image("b")
        assert live.client.delete(filter={"id": "b"}) == 1
        assert error_of(live.http.delete("/items/a")) == (404, "item_not_found")
    with closing(sqlite3.connect(tmp_path / "data/likelens.db")) as database:
        assert [
            database.execute(f"SELECT count(*) FROM {table}").fetchone() for table in ("items", "images", "vectors")
        ] == [(0,)] * 3
    assert not any(b"top-secret" in path.read_bytes() for path in (tmp_path / "data").glob("*.db*"))


def test_paging_is_stable_while_items_change(serve):
    client = serve(model="none").client
    vectors = clustered(40)[0]
    client.index({"id": f"{n}", "vector": vectors[n]} for n in range(30))
    first = client.page(limit=10)
    client.delete(["0", "1", "15"])
    client.index(
        [{"id": "5", "vector": vectors[35]}, {"id": "20", "vector": vectors[36]}, {"id": "new", "vector": vectors[37]}]
    )
    rest = client.page(first.next, 100)
    assert [item.id for item in first.items + rest.items] == [f"{n}" for n in range(30) if n != 15] + ["new"]
    assert rest.next is None


@pytest.mark.parametrize(
    "body", [{}, {"filter": {}}, {"filter": {"$and": []}}, {"filter": {"a": {}}}, {"ids": ["a"], "filter": {"a": 1}}]
)
def test_a_vague_delete_deletes_nothing(live, body):
    live.client.index({"id": "a", "image": picture(1)})
    assert error_of(live.http.post("/items/delete", json=body))[0] == 422
    assert live.client.info().count == 1


def test_a_search_by_item_leaves_that_item_out(live):
    live.client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(5))
    assert ids(live.client.search_query([{"id": "3"}])) == ids(live.client.search(picture(3)))[1:]
    with pytest.raises(NotFound, match="no item 'x'"):
        live.client.search_query([{"id": "x"}])


def test_nested_and_shadowed_fields_can_be_filtered(serve):
    client = serve(model="none").client
    client.index([{"id": "a", "vector": [1], "metadata": {"id": 7, "size": {"eu": 42}}}, {"id": "b", "vector": [1]}])
    assert [item.id for item in client.items({"size.eu": {"$gt": 40}, "metadata.id": 7})] == ["a"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"a": {"$like": 1}}, r"\$like"),
        ({"a": [1]}, r"use \$in"),
        ({"$in": [1]}, "where a field"),
        ({"a": {"$lt": True}}, "number or a text"),
    ],
)
def test_a_bad_filter_names_its_fault(live, where, cause):
    with pytest.raises(InvalidInput, match=cause):
        live.client.search_text("x", filter=where)


def test_a_collection_changes_model_only_while_empty(live, tiny_clip):
    client = live.client
    assert client.create("none").spaces[0].name == "vectors"
    client.index({"id": "a", "vector": [1, 2]})
    assert client.create("none", "hnsw").index == "hnsw"
    with pytest.raises(Conflict, match="switch --model"):
        client.create("dinov2-small")
    assert client.drop() == 1
    assert client.collections() == []
    assert client.create().model == tiny_clip


def test_two_people_cannot_together_delete_every_copy(live):
    live.client.index({"id": name, "image": picture(1)} for name in "ab")
    assert live.client.delete("a", keep="b") == 1
    assert error_of(live.http.post("/items/delete", json={"ids": ["b"], "keep": "a"})) == (409, "keeper_gone")
    assert error_of(live.http.post("/items/delete", json={"ids": ["b"], "keep": "b"})) == (422, "invalid_request")
    assert [item.id for item in live.client.items()] == ["b"]
