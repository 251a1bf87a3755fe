"""Folders and manifests, sent by the client and read by the server's own job."""

import io
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image

from likelens.errors import Forbidden, LikelensError
from tests.support import picture

pytestmark = pytest.mark.both_stores


def fill(folder, seeds):
    for name, seed in seeds.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(picture(seed))
    return folder


def stored(live):
    return {item.id: item.label for item in live.client.items()}


@pytest.fixture
def live(serve, tmp_path):
    return serve(allowed_paths=[tmp_path / "files"], allow_private_urls=True)


@pytest.fixture(params=["client", "job"])
def sync(request, live):
    def through_client(path, prune=False, force=False, **options):
        reply = live.client.index(path, **options)
        pruned = live.client.prune(path, source=options.get("source"), force=force) if prune else 0
        return SimpleNamespace(counts=(reply.indexed, reply.unchanged, pruned), **dict(reply))

    def through_job(path, **options):
        job = live.client.wait(
            live.client.index_on_server(**{"folder" if path.is_dir() else "manifest": str(path)}, **options)
        )
        return SimpleNamespace(
            counts=tuple(job.result[key] for key in ("indexed", "unchanged", "pruned")),
            **job.result | {"failed": job.failed},
        )

    return through_client if request.param == "client" else through_job


def test_a_second_run_embeds_only_what_changed(live, sync, tmp_path):
    folder = fill(tmp_path / "files/shop", {"cats/a.png": 1, "cats/b.png": 2, "dogs/c.png": 3, ".cache/d.png": 4})
    (folder / "broken.jpg").write_bytes(b"junk")
    first = sync(folder, label_from_folder=True)
    assert stored(live) == {"shop/cats/a.png": "cats", "shop/cats/b.png": "cats", "shop/dogs/c.png": "dogs"}
    assert [(each.position, each.id, each.error.code) for each in first.failed] == [
        (0, "shop/broken.jpg", "not_an_image")
    ]

    (folder / "cats/a.png").rename(folder / "dogs/moved.png")
    fill(folder, {"cats/b.png": 5})
    os.utime(folder / "dogs/c.png", (1, 1))
    assert sync(folder, prune=True).counts == (2, 1, 1)
    assert stored(live) == {"shop/cats/b.png": "cats", "shop/dogs/c.png": "dogs", "shop/dogs/moved.png": "dogs"}
    assert live.embedded == 4
    assert sync(folder).counts == (0, 3, 0)


def test_folders_of_one_name_stay_apart_and_a_moved_one_can_rejoin(live, sync, tmp_path):
    first, second = (
        fill(tmp_path / "files/a/photos", {"1.png": 1}),
        fill(tmp_path / "files/b/photos", {"1.png": 2, "2.png": 3}),
    )
    live.client.index({"id": "photos/by-hand.png", "image": picture(9)})
    sync(first)
    sync(second, prune=True)
    moved = first.rename(tmp_path / "files/renamed")
    assert sync(moved, source="photos", prune=True).counts == (0, 1, 0)
    assert sync(moved).counts == (0, 1, 0)
    assert set(stored(live)) == {"photos/by-hand.png", "photos/1.png", "photos-2/1.png", "photos-2/2.png"}


def test_pruning_refuses_a_folder_that_looks_unmounted(live, sync, tmp_path):
    folder = fill(tmp_path / "files/drive", {f"sub/{seed}.png": seed for seed in range(3)})
    sync(folder)
    shutil.rmtree(folder / "sub")
    with pytest.raises(LikelensError, match="looks unmounted"):
        sync(folder, prune=True)
    assert len(stored(live)) == 3
    assert sync(folder, prune=True, force=True).counts == (0, 0, 3)


def test_the_date_taken_becomes_metadata_even_after_a_rename(live, sync, tmp_path):
    folder = fill(tmp_path / "files/phone", {"plain.png": 1})
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2021:07:04 10:20:30"
    Image.open(io.BytesIO(picture(2))).save(folder / "dated.jpg", exif=exif)
    sync(folder)
    (folder / "dated.jpg").rename(folder / "renamed.jpg")
    sync(folder, prune=True)
    [item] = live.client.items({"taken": {"$gte": "2021-07-01", "$lt": "2021-08"}})
    assert (item.id, item.metadata) == ("phone/renamed.jpg", {"taken": "2021-07-04T10:20:30"})


def test_a_manifest_gives_typed_metadata_and_reports_bad_rows(live, sync, tmp_path):
    folder = fill(tmp_path / "files/shop", {"img/a.png": 1, "img/b.png": 2})
    rows = [
        "Our products",
        "",
        "ID;Path;Label;Price",
        r"007;img\a.png;01;9,50",
        ";img/b.png;02;12,25",
        "007;img/b.png;03;1",
        "9;gone.png;04;2",
    ]
    (folder / "list.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    first = sync(folder / "list.csv")
    assert stored(live) == {"007": "01", "shop/img/b.png": "02"}
    assert [item.id for item in live.client.items({"price": {"$lt": 10}})] == ["007"]
    assert [(each.id, each.error.code) for each in first.failed] == [("007", "bad_row"), ("9", "unreadable_file")]

    (folder / "list.csv").write_text("id,path,price\n007,img/a.png,20\n")
    assert sync(folder / "list.csv").updated == 1
    assert (live.client.get("007").metadata, live.embedded) == ({"price": 20}, 2)


def test_the_server_reads_only_under_the_folders_it_was_given(live, tmp_path):
    private, public = fill(tmp_path / "private", {"secret.png": 1}), fill(tmp_path / "files", {"ok.png": 2})
    (public / "link.png").symlink_to(private / "secret.png")
    (public / "list.csv").write_text("path\n../private/secret.png\nlink.png\nok.png\n")
    for path in (private, public / "../private", tmp_path / "absent"):
        with pytest.raises(Forbidden):
            live.client.index_on_server(folder=str(path))
    with pytest.raises(Forbidden):
        live.client.create(str(private))
    assert len(live.client.wait(live.client.index_on_server(folder=str(public))).failed) == 1
    assert len(live.client.wait(live.client.index_on_server(manifest=str(public / "list.csv"))).failed) == 2
    assert set(stored(live)) == {"files/ok.png"}


def values(live):
    return {item.id: (item.label, item.metadata) for item in live.client.items()}


def test_edits_and_deletions_stay_until_they_are_undone_on_purpose(live, sync, tmp_path):
    folder = fill(tmp_path / "files/shop", {"cats/a.png": 1, "cats/b.png": 2, "cats/c.png": 3})
    sync(folder, label_from_folder=True)
    live.client.update("shop/cats/a.png", label="dogs", metadata={"note": "mine"})
    live.client.delete(filter={"id": "shop/cats/b.png"})
    live.client.index({"id": "shop/cats/c.png", "image": picture(9)})
    edited, image = values(live), live.client.image("shop/cats/c.png")
    for _ in range(2):
        again = sync(folder, label_from_folder=True, prune=True)
        assert (again.counts, again.updated, again.skipped, values(live)) == ((0, 2, 0), 0, 1, edited)
        assert live.client.image("shop/cats/c.png") == image
        for path in folder.rglob("*.png"):
            os.utime(path, (1, 1))

    assert sync(folder, label_from_folder=True, undelete=True).counts == (1, 2, 0)
    assert stored(live) == {"shop/cats/a.png": "dogs", "shop/cats/b.png": "cats", "shop/cats/c.png": "cats"}
    undone = sync(folder, label_from_folder=True, overwrite=True)
    assert (undone.counts, undone.updated) == ((1, 1, 0), 1)
    assert values(live)["shop/cats/a.png"] == ("cats", {"note": "mine"})
    assert live.client.image("shop/cats/c.png") != image


def test_a_prune_alone_follows_a_rename_and_a_pruned_file_may_return(live, tmp_path):
    folder = fill(tmp_path / "files/shop", {"a.png": 1, "b.png": 2})
    live.client.index(folder)
    live.client.update("shop/a.png", label="mine")
    (folder / "a.png").rename(folder / "renamed.png")
    (folder / "b.png").unlink()
    assert live.client.prune(folder) == 2
    assert live.client.index(fill(folder, {"b.png": 2})).indexed == 1
    assert stored(live) == {"shop/renamed.png": "mine", "shop/b.png": None}


def test_a_renumbered_series_keeps_its_edits_across_requests(live, tmp_path, monkeypatch):
    monkeypatch.setattr("likelens.sources.sync.moves.MOVES_PER_REQUEST", 2)
    folder = fill(
        tmp_path / "files/trip", {f"{series}{n}.png": 10 * ord(series) + n for series in "ab" for n in range(5)}
    )
    for item_id in live.client.index(folder).ids:
        live.client.update(item_id, label=item_id)
    for series in "ab":
        for n in reversed(range(5)):
            (folder / f"{series}{n}.png").rename(folder / f"{series}{n + 1}.png")
    live.client.index(fill(folder, {"a0.png": 1, "b0.png": 2}))
    followed = {f"trip/{series}{n + 1}.png": f"trip/{series}{n}.png" for series in "ab" for n in range(5)}
    assert (stored(live), live.embedded) == (followed | {"trip/a0.png": None, "trip/b0.png": None}, 12)


def test_each_subfolder_is_judged_before_pruning(live, sync, tmp_path):
    seeds = {f"local/{n}.png": n for n in range(30)} | {f"nas/2024/{n}.png": 100 + n for n in range(25)}
    folder = fill(tmp_path / "files/photos", seeds | {f"stick/{n}.png": 200 + n for n in range(3)})
    sync(folder)
    for drive in ("nas", "stick"):
        (folder / drive).rename(tmp_path / drive)
        (folder / drive).mkdir()
        with pytest.raises(LikelensError, match=f"photos/{drive} looks unmounted"):
            sync(folder, prune=True)
        (tmp_path / drive).replace(folder / drive)
    assert len(stored(live)) == 58

    (folder / "nas").rename(folder / "archive")
    shutil.rmtree(folder / "stick")
    assert sync(folder, prune=True).counts == (25, 30, 28)


def test_a_folder_and_the_manifests_in_it_each_speak_for_their_own_columns(live, sync, tmp_path):
    folder = fill(tmp_path / "files/shop", {"cats/a.png": 1})
    fill(tmp_path / "files", {"outside.png": 2})
    (folder / "prices.csv").write_text("path,id,price\ncats/a.png,,5\n../outside.png,007,6\n")
    (folder / "stock.jsonl").write_text('{"path": "cats/a.png", "stock": 2, "sale": true}')
    for _ in range(2):
        for path in (folder / "prices.csv", folder / "stock.jsonl"):
            sync(path)
        assert sync(folder, label_from_folder=True, prune=True).counts[2] == 0
    assert values(live)["shop/cats/a.png"] == ("cats", {"price": 5, "stock": 2, "sale": True})

    (folder / "stock.jsonl").write_text('{"path": "cats/a.png", "stock": 2}')
    (folder / "prices-tuesday.csv").write_text("path,price\ncats/a.png,\n")
    assert [sync(folder / name).updated for name in ("stock.jsonl", "prices-tuesday.csv")] == [1, 1]
    assert values(live) == {"shop/cats/a.png": ("cats", {"stock": 2}), "007": (None, {"price": 6})}


def test_a_stored_column_keeps_its_type(live, sync, tmp_path):
    feed = fill(tmp_path / "files/shop", {"a.png": 1}) / "feed.csv"
    feed.write_text("id,path,gtin,size\na,a.png,4006381333931,007\n")
    sync(feed)
    feed.write_text("id,path,gtin,size\na,a.png,4006381333931,12\nb,a.png,0036000291452,14\n")
    sync(feed)
    for where, found in (({"gtin": 4006381333931, "size": "12"}, "a"), ({"gtin": "0036000291452", "size": "14"}, "b")):
        assert [item.id for item in live.client.items(where)] == [found]
    sync(feed, overwrite=True)
    assert values(live)["a"] == (None, {"gtin": "4006381333931", "size": 12})
    feed.write_text("id,path,gtin,size\na,a.png,1,2024-12-01\n")
    with pytest.raises(LikelensError, match="'size' is stored as numbers, and now holds dates"):
        sync(feed)


@pytest.fixture
def site(tmp_path):
    """A folder, its URL, and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    folder = fill(tmp_path / "site", {"1.png": 1, "2.png": 2, "placeholder.png": 3, "none.png": 3})
    (tmp_path / "files").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}", asked=asked)
        server.shutdown()


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")], ids=["ids", "no ids"])
def test_a_row_whose_image_is_gone_is_still_updated(live, sync, site, tmp_path, ids):
    def synced(price, sale_price):
        rows = (f"{item_id},{site.url}/{n}.png,{price},{sale_price}" for n, item_id in enumerate(ids, 1))
        (tmp_path / "files/feed.csv").write_text("\n".join(["id,url,price,sale_price", *rows]))
        return sync(tmp_path / "files/feed.csv")

    synced(10, 8)
    first, second = stored(live)
    live.client.delete(second)
    (site.folder / "1.png").unlink()
    site.asked.clear()
    reply = synced(12, "")
    assert (reply.counts, reply.updated, reply.skipped) == ((0, 0, 0), 1, 1)
    assert [(each.position, each.error.code) for each in reply.failed] == [(0, "fetch_failed")]
    assert (values(live), set(site.asked)) == ({first: (None, {"price": 12})}, {"/1.png"})

    fill(site.folder, {"1.png": 7})
    assert (synced(12, "").counts, list(stored(live))) == ((1, 0, 0), [first])


def test_values_sent_with_a_source_apply_though_the_url_fails(live, site):
    live.client.index({"id": "a", "source": "feed", "metadata": {"price": 1}, "url": f"{site.url}/1.png"})
    reply = live.client.index({"id": "a", "source": "feed", "metadata": {"price": 2}, "url": f"{site.url}/gone.png"})
    assert (reply.updated, reply.failed[0].error.code, values(live)) == (1, "fetch_failed", {"a": (None, {"price": 2})})


def test_rows_without_ids_never_overwrite_each_other(live, sync, site, tmp_path):
    def synced(version):
        names = ("1", "1", "1", "placeholder", "none")
        rows = (f"{site.url}/{name}.png?v={version},{price}" for price, name in enumerate(names))
        (tmp_path / "files/feed.csv").write_text("\n".join(["url,price", *rows]))
        return sync(tmp_path / "files/feed.csv")

    first = synced(1)
    assert [each.error.message[:34] for each in first.failed] == [
        f"Line {n}: it has the image of line 2" for n in (3, 4)
    ]
    assert [metadata["price"] for _, metadata in values(live).values()] == [0, 3, 4]
    for item_id in stored(live):
        live.client.update(item_id, metadata={"price": 99})
    edited = values(live)
    assert [(synced(version).counts, values(live)) for version in (1, 2)] == [((0, 3, 0), edited)] * 2
