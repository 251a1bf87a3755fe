"""A source is recognised by its path and contents."""

import shutil
import socket

import pytest

from harness.shop import Product, shopify
from likelens.schemas.sources import SyncOptions
from likelens.sources.folders import Scope
from likelens.sources.local import LocalSource
from tests.sync.support import expect_refusal, format_feed, get_values, write_file, write_images

pytestmark = pytest.mark.both_stores


def test_a_directory_is_recognised_under_another_host_name_inode_and_path(client, sync, tmp_path, monkeypatch):
    photos = write_images(tmp_path / "photos", {f"cats/{n}.png": n for n in range(6)})
    sync(photos, label_from_folder=True)
    client.delete("photos/cats/0.png")
    client.update("photos/cats/1.png", label="mine")
    expected = get_values(client)
    monkeypatch.setattr(socket, "gethostname", lambda: "new-pod")
    shutil.copytree(photos.rename(tmp_path / "old volume"), photos, copy_function=shutil.copyfile)
    assert client.index(photos, dry_run=True).plans[0].counts["unchanged"] == 5
    sync(photos, prune=True)
    sync(photos.rename(tmp_path / "mounted elsewhere"), prune=True)
    assert (get_values(client), [source.name for source in client.sources()]) == (expected, ["photos"])


def test_other_contents_at_the_same_path_never_replace_the_first(client, tmp_path):
    photos, first_volume = tmp_path / "photos", tmp_path / "first"
    client.index(write_images(photos, {f"{n}.png": n for n in range(6)}))
    photos.rename(first_volume)
    assert (
        client.index(write_images(photos, {f"{n}.png": 10 + n for n in range(5)}), prune=True).ids[0]
        == "photos-2/0.png"
    )
    photos.rename(tmp_path / "second")
    assert client.index(first_volume.rename(photos), prune=True).unchanged == 6

    write_images(photos, {f"{n}.png": 20 + n for n in range(6)})  # with the same inode number too
    with expect_refusal(client, "ambiguous_source"):
        client.index(photos)
    assert client.index(photos, source="photos").indexed == 6


@pytest.mark.parametrize(
    "names",
    [
        ("products_export.csv", "products_export (1).csv", "products_export.csv"),
        ("wc-product-export-8-1-2027-1799366400.csv", "new/wc-product-export-9-1-2027-1799452800.csv", "shop.csv"),
    ],
)
def test_a_manifest_with_a_new_name_continues_the_one_whose_ids_it_lists(client, sync, host, tmp_path, names):
    products = [Product(f"p{n}", f"Mug {n}", {f"S{n}": 5}, [f"{host.url}/{n}.png"]) for n in range(9)]
    pruned = [
        sync(write_file(tmp_path / name, shopify(products[night:])), prune=True).pruned
        for night, name in enumerate(names)
    ]
    assert (pruned, client.info().count) == ([0, 1, 1], 7)
    assert [len(source.manifests) for source in client.sources()] == [1]


def test_a_renamed_export_that_lists_few_of_the_ids_prunes_only_when_forced(client, host, tmp_path):
    client.index(write_file(tmp_path / "export.csv", format_feed(host, range(12))))
    part = write_file(tmp_path / "export (1).csv", format_feed(host, range(3)).replace("/1.png", "/41.png"))
    with expect_refusal(client, "looks_cut"):
        client.index(part, prune=True)
    assert client.index(part).outcomes == ["unchanged", "indexed", "unchanged"]
    assert client.index(part, prune=True, force=True).pruned == 9


@pytest.mark.parametrize("second_count", [3, 20])
def test_an_unrelated_export_with_the_same_name_deletes_nothing(client, sync, host, tmp_path, second_count):
    first, second = format_feed(host, range(3)), format_feed(host, range(10, 10 + second_count))
    sync(feed := write_file(tmp_path / "products.csv", first), prune=True)
    with expect_refusal(client, "ambiguous_source"):
        sync(write_file(feed, second), prune=True)
    assert sync(feed, prune=True, source="other shop").indexed == second_count
    assert sync(write_file(feed, format_feed(host, range(1, 3))), prune=True).pruned == 1
    assert sync(write_file(feed, format_feed(host, range(40, 43)))).indexed == 3  # only the day's new products
    assert (sync(write_file(feed, second), prune=True).pruned, client.info().count) == (0, 5 + second_count)


def test_manifests_of_one_name_in_two_directories_keep_their_own_columns(client, sync, host, tmp_path):
    first = write_file(tmp_path / "a/products.csv", format_feed(host, range(3), ("price", "colour")))
    second = write_file(
        tmp_path / "b/products.csv", format_feed(host, range(3), ("stock", "colour")).replace("red\n", "\n", 1)
    )
    sync(first), sync(second)
    client.update("1", metadata={"colour": "mine"})
    assert [sync(feed, prune=True).updated for feed in (first, second, first)] == [0, 0, 0]
    assert get_values(client)["1"] == (None, {"price": 110.99, "stock": 1, "colour": "mine"})


def test_two_feeds_with_the_same_ids_do_not_swap_images(client, sync, host, tmp_path):
    first = write_file(tmp_path / "a/acme.csv", format_feed(host, range(3)))
    second = write_file(tmp_path / "b/other.csv", format_feed(host, range(4), image_offset=50).replace("mug", "cup"))
    sync(first)
    expected = list(client.items())
    with expect_refusal(client, "ambiguous_source"):
        sync(second)
    for _ in range(2):
        assert [failure.error.code for failure in sync(second, source="other").failed] == ["id_conflict"] * 3
        assert (sync(first).unchanged, list(client.items())[:3]) == (3, expected)
    assert sync(second, overwrite=True).indexed == 3
    assert [failure.error.code for failure in sync(first).failed] == ["id_conflict"] * 3


def test_a_second_manifest_may_name_a_copy_of_the_image(client, tmp_path):
    for name, column in (("a", "price"), ("b", "stock")) * 2:
        write_images(tmp_path / name, {"1.png": 1})
        assert not client.index(write_file(tmp_path / name / "products.csv", f"id,path,{column}\n1,1.png,5\n")).failed
    assert [(item.original, item.metadata) for item in client.items()] == [
        (str(tmp_path / "a/1.png"), {"price": 5, "stock": 5})
    ]


def test_a_source_remembers_its_options_until_they_are_overridden(client, sync, host, tmp_path):
    text = format_feed(host, range(4)).replace("url,label", "Foto,Artikel").replace("mug", "Krüge")
    feed, columns = write_file(tmp_path / "liste.csv", text.encode("cp1252")), {"url": "Foto", "label": "Artikel"}
    client.wait(client.index_on_server(manifest=str(feed), columns=columns, encoding="cp1252"))
    for name in ("liste.csv", "sortiment.csv"):
        assert sync(write_file(tmp_path / name, text.encode("cp1252"))).unchanged == 4
    sync(tmp_path / "sortiment.csv", columns={"label": None})
    assert get_values(client)["0"][1]["artikel"] == "Krüge-0"

    sync(photos := write_images(tmp_path / "photos", {"cats/1.png": 1}), label_from_folder=True)
    sync(write_images(photos, {"dogs/2.png": 2}))
    sync(write_images(photos, {"owls/3.png": 3}), label_from_folder=False)
    assert [item.label for item in client.items({"id": {"$prefix": "photos/"}})] == ["cats", "dogs", None]


def test_a_first_label_from_the_directory_does_not_replace_a_typed_one(client, sync, tmp_path):
    sync(photos := write_images(tmp_path / "photos", {"cats/1.png": 1, "cats/2.png": 2}))
    client.update("photos/cats/1.png", label="typed")
    sync(photos, label_from_folder=True)
    assert [item.label for item in client.items()] == ["typed", "cats"]


def sync_scope(client, directory, changed, busy=()):
    return client._sync_changes(LocalSource(directory, scope=Scope(set(changed), set(busy))), SyncOptions(prune=True))


@pytest.mark.parametrize("old_name_first", [True, False])
def test_edits_follow_a_directory_whose_old_and_new_names_are_in_different_scopes(client, tmp_path, old_name_first):
    client.index(photos := write_images(tmp_path / "photos", {"a/1.png": 1, "a/2.png": 2, "other.png": 3}))
    client.update("photos/a/1.png", label="mine", metadata={"price": 1})
    client.delete("photos/a/2.png")
    (photos / "a").rename(photos / "d")
    if old_name_first:
        assert sync_scope(client, photos, ["a", "b"], ["c", "d"]).pruned == 1
    sync_scope(client, photos, ["c", "d"])
    assert get_values(client) == {"photos/d/1.png": ("mine", {"price": 1}), "photos/other.png": (None, {})}


@pytest.mark.parametrize("backup_name", ["1.png~", "1.png.bak", "1.png_original"])
def test_an_editor_s_backup_does_not_take_the_edits(client, tmp_path, backup_name):
    client.index(photos := write_images(tmp_path / "photos", {"1.png": 1}))
    client.update("photos/1.png", label="mine")
    (photos / "1.png").rename(photos / backup_name)
    reply = client.index(write_images(photos, {"1.png": 2}), prune=True)
    assert (get_values(client), reply.left_out[0].name) == ({"photos/1.png": ("mine", {})}, f"photos/{backup_name}")
