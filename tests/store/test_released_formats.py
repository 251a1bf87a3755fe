"""What users stored with a release opens, whole, in this one."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from likelens.store.embedded import migrations as embedded
from likelens.store.postgres import migrations as on_postgres
from tests.support import ids, run_json

RELEASED = {embedded: ["3dad68035c2504e3", "d70e84f2caa9de7f"], on_postgres: ["5b1f023954277948", "59a14b3fb0db1310"]}


@pytest.mark.parametrize("store", RELEASED, ids=["embedded", "postgres"])
def test_a_released_migration_never_changes(store):
    """Users' databases have run it already. Append a new one instead."""
    digests = [hashlib.sha256(migration.encode()).hexdigest()[:16] for migration in store.MIGRATIONS]
    assert digests[: len(RELEASED[store])] == RELEASED[store]


@pytest.fixture
def released(request, tmp_path):
    """What a release stored, by `released/write.py`, with its sources: format 1 by aa0666b, and 2 by fe075cb."""
    with tarfile.open(Path(__file__).with_name("released") / f"format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(params=["data folder", "database", "backup to a folder", "backup to a database"])
def upgraded(request, released, serve):
    """A server on that data, and the answers that the release gave."""
    kind, store = request.param, {"folder": released / "embedded"}
    if "database" in kind:
        server = request.getfixturevalue("postgres")
        store = {"folder": released / "unused", "database_url": server.new_database()}
    if kind == "database":
        server.load(store["database_url"], (released / "postgres.sql").read_text())
    elif kind == "backup to a database":
        run_json("restore", released / "all.backup", data=released / "unused", database_url=store["database_url"])
    elif kind == "backup to a folder":
        store = {"folder": released / "restored"}
        run_json("restore", released / "all.backup", data=store["folder"])
    answers = json.loads((released / ("postgres.json" if kind == "database" else "embedded.json")).read_text())
    return serve(**store), answers


@pytest.mark.parametrize("released", [1], indirect=True)
def test_format_1_gives_the_same_answers_and_keeps_its_edits_through_syncs(upgraded, released):
    live, answers = upgraded
    client, photos = live.client, released / "photos"
    assert [item.model_dump(exclude={"original"}) for item in client.items()] == answers["items"]
    assert client.get("photos/ants/0.png").original == "/srv/shop/photos/ants/0.png"
    assert ids(client.search_text("Sandal", mode="keyword")) == ["sku-1"]
    assert [[each.name, each.count, each.trained, each.serves] for each in client.spaces()] == answers["spaces"]
    with client.using("vectors") as vectors:
        near = vectors.search_query([{"id": "7"}], filter={"even": True})
    searches = [client.search_query([{"id": "sku-1"}]), client.search(photos / "cats/0.png", group=True), near]
    for reply, expected, rounding in zip(searches, answers["searches"], (1e-5, 0.02, 1e-5), strict=True):
        assert reply.results[0].id == expected[0][0]
        assert [each.score for each in reply.results] == pytest.approx([score for _, score in expected], abs=rounding)
    assert [ids(reply) for reply in searches[::2]] == [[name for name, _ in each] for each in answers["searches"][::2]]
    assert [group.ids for group in client.duplicates("identical")] == answers["identical"]
    client.wait(client.find_duplicates(similar_within=0))
    assert [group.ids for group in client.duplicates("identical")] == [["photos/dogs/0.png", "photos/dogs/twin.png"]]
    assert "Validation" in client.report("tuned-1")

    def synced():
        replies = [client.index(path, source="photos", label_from_folder=path.is_dir()) for path in (photos, feed)]
        dropped = {"label": "cats", "metadata": {"path": "drop/cats/1.png"}, "image": photos / ".feed/3.png"}
        replies.append(client.index(dropped | {"source": "page:drop", "origin": "drop/cats/1.png"}))
        assert not any(reply.failed for reply in replies)
        client.prune(photos)
        return {item.id: (item.label, item.metadata) for item in client.items()}

    feed, image = photos / "feed.csv", client.image("photos/cats/3.png")
    expected = {item["id"]: (item["label"], item["metadata"]) for item in answers["items"]}
    del expected["sku-2"]
    client.delete("sku-2")
    (photos / "cats/1.png").rename(photos / "cats/renamed.png")
    (photos / "cats/4.png").rename(photos / "owls/moved.png")
    expected["photos/cats/renamed.png"] = expected.pop("photos/cats/1.png")
    expected["photos/owls/moved.png"] = ("owls", expected.pop("photos/cats/4.png")[1])
    [dropped] = [item_id for item_id in expected if len(item_id) == 64]
    expected[dropped][1]["filename"] = "3.png"
    assert synced() == synced() == expected
    assert client.image("photos/cats/3.png") == image

    feed.write_text("id,path,label,price,gtin,sale,stock\nsku-1,.feed/1.png,boot,11,012,8,5\n")
    assert synced()["sku-1"] == ("sandal", {"price": 11, "gtin": "012", "stock": 5})


@pytest.mark.parametrize("released", [2], indirect=True)
def test_format_2_keeps_its_items_edits_and_deletions_through_two_syncs_on_another_host(upgraded, released):
    live, answers = upgraded
    client, photos, feeds = live.client, released / "photos", released / "feeds"
    assert [dict(item) for item in client.items()] == answers["items"]
    assert [[space.name, space.count, space.trained, space.serves] for space in client.spaces()] == answers["spaces"]
    assert ids(client.search_query([{"id": "sku-1"}])) == [item_id for item_id, _ in answers["searches"][0]]

    def get_values(items):
        return {item["id"]: (item["label"], item["metadata"]) for item in map(dict, items)}

    expected = get_values(answers["feed_items"])
    for item_id in ("m-1", "m-2"):  # in format 2, b/products.csv erased this column of a/products.csv
        expected[item_id] = (None, expected[item_id][1] | {"colour": "red"})
    with client.using("feeds") as shop:
        assert [dict(item) for item in shop.items()] == answers["feed_items"]
        for _ in range(2):
            replies = [
                client.index(photos, label_from_folder=True, prune=True),
                client.index(photos / "feed.csv", prune=True),
            ]
            replies += [
                shop.index(feeds / name, prune=True)
                for name in ("a/products.csv", "b/products.csv", "products_export.csv")
            ]
            assert [(reply.indexed, reply.pruned, reply.failed) for reply in replies] == [(0, 0, [])] * 5
            assert (replies[0].skipped, replies[-1].skipped) == (1, 1)
            assert get_values(client.items()) == get_values(answers["items"])
            assert get_values(shop.items()) == expected
        export = feeds / "products_export.csv"
        export.write_text("".join(line for line in export.read_text().splitlines(True) if not line.startswith("p-6")))
        assert shop.index(export, prune=True).pruned == 1  # format 2 kept it for `products_export (1).csv`
    assert [source.name for source in client.sources()] == ["photos"]


@pytest.mark.parametrize("released", [2], indirect=True)
def test_exports_of_format_2_are_read(released, serve):
    client = serve(released / "embedded").client
    items = list(client.items())
    for name in ("export.jsonl", "export.npz", "export.parquet", "tuned.npz"):
        assert client.index(released / name).unchanged == len(items)
        assert list(client.items()) == items
        with client.using(name) as copy:
            copy.create("none" if name == "tuned.npz" else "dinov2-small")
            assert copy.index(released / name).ids == [item.id for item in items]
            assert [(item.label, item.metadata) for item in copy.items()] == [
                (item.label, item.metadata) for item in items
            ]


@pytest.mark.parametrize("released", [1, 2], indirect=True)
def test_released_weights_make_a_space(released, serve):
    client = serve(model="dinov2-small").client
    client.index([released / "photos/cats/0.png", released / "photos/owls/0.png"])
    client.wait(client.add_space((released / "weights.safetensors").read_bytes()))
    client.wait(client.switch("tuned-1"))
    assert len(client.embed(released / "photos/cats/1.png").vectors[0]) == 8
