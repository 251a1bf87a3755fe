"""`serve --index FOLDER --watch`."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import server_process
from likelens.sources import watching
from likelens.sources.folders import Scope, walk
from likelens.sources.watching import PATIENCE_SECONDS, QUIET_SECONDS, Changes, syncs_due
from tests.support import eventually, ids, picture, run

PATHS = ["a", "a/1.png", "a/b", "a/b/2.png", "ab", "ab/3.png", "4.png"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.both_stores
def test_a_folder_is_kept_in_step(tmp_path, tiny_clip, store, request):
    photos, settings = tmp_path / "photos", {"model": tiny_clip, "precision": "float"}
    if store == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    for seed in range(4):
        write(photos / f"apple/{seed}.png", picture(seed))
    with server_process(tmp_path / "data", "--index", photos, "--watch", "--label-from-folder", **settings) as server:
        client = server.client

        def shows(*names):
            eventually(lambda: {item.id for item in client.items()} == {f"photos/{name}.png" for name in names}, 50)

        shows("apple/0", "apple/1", "apple/2", "apple/3")
        client.update("photos/apple/0.png", metadata={"price": 1})
        write(photos / "pear/new.png", picture(4))
        (photos / "apple/0.png").rename(photos / "pear/moved.png")
        write(photos / "apple/1.png", picture(5))
        (photos / "apple/2.png").unlink()
        shows("pear/new", "pear/moved", "apple/1", "apple/3")
        eventually(lambda: client.search(picture(5), 1).results[0].score > 0.999)
        assert ids(client.search(picture(5), 1)) == ["photos/apple/1.png"]

        photos.rename(away := tmp_path / "away")
        eventually(lambda: "Cannot read the folder" in server.log.read_text())
        photos.mkdir()  # as a mount point is without its drive
        eventually(lambda: "looks unmounted" in server.log.read_text())
        shows("pear/new", "pear/moved", "apple/1", "apple/3")
        away.replace(photos)
        (photos / "pear").rename(photos / "plum")
        shows("plum/new", "plum/moved", "apple/1", "apple/3")
        moved = client.get("photos/plum/moved.png")
        assert (moved.label, moved.metadata) == ("plum", {"price": 1})
        write(photos / "plum/later.png", picture(6))
        shows("plum/new", "plum/moved", "plum/later", "apple/1", "apple/3")
        shutil.rmtree(photos / "plum")
        shows("apple/1", "apple/3")
    assert server.process.returncode == 0


def test_a_file_that_is_no_image_sets_off_no_sync_and_unreported_changes_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "QUIET_SECONDS", 0)
    due = syncs_due(tmp_path)
    assert next(due).changed == {""}
    write(tmp_path / "1.png", picture(1))
    assert next(due).changed == {"1.png"}
    due.close()

    monkeypatch.setattr(watching, "RESCAN_SECONDS", 1)
    due = syncs_due(tmp_path)
    next(due)
    write(tmp_path / "server.log", b"a line")
    write(tmp_path / ".hidden/2.png", picture(2))
    assert next(due).changed == {""}
    due.close()


def test_a_folder_that_the_system_cannot_watch_is_still_synced(tmp_path, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watching, "watch", refuse)
    monkeypatch.setattr(watching, "RESCAN_SECONDS", 0.1)
    due = syncs_due(tmp_path)
    assert next(due).changed == next(due).changed == {""}
    assert "watch limit" in caplog.text


@given(st.lists(st.sets(st.sampled_from(PATHS[1::2]), max_size=2), max_size=40))
def test_a_file_is_synced_only_once_it_is_quiet_and_is_never_left_waiting(ticks):
    changes, last, waiting = Changes(), {}, set()
    for number, written in enumerate([*ticks, *[set()] * 20]):
        now = number / 2
        for path in written:
            changes.add(path, now)
        last |= dict.fromkeys(written, now)
        waiting |= written
        scope = changes.take(now, whole=number == 7)
        synced = {path for path in last if scope and scope.covers(path)}
        assert all(now - last[path] >= QUIET_SECONDS for path in synced)
        waiting -= synced
        assert all(now - last[path] <= QUIET_SECONDS + PATIENCE_SECONDS for path in waiting)
    assert not waiting


@given(st.sets(st.sampled_from(["", *PATHS])), st.sets(st.sampled_from(PATHS)))
def test_a_walk_of_a_scope_finds_what_lies_under_a_changed_path_and_no_busy_one(tmp_path_factory, changed, busy):
    folder, files = tmp_path_factory.getbasetemp() / "scoped", [path for path in PATHS if "." in path]
    for path in files:
        write(folder / path, b"")

    def is_under(file, paths):
        return any(not path or f"{file}/".startswith(f"{path}/") for path in paths)

    expected = {file for file in files if is_under(file, changed) and not is_under(file, busy)}
    assert {file.relative for file in walk(folder, scope=Scope(changed, busy))} == expected


def test_only_a_local_folder_can_be_watched(tmp_path):
    for source in ([], ["--index", "s3://bucket/photos"]):
        assert "--watch needs --index with a folder" in run("serve", "--watch", *source, data=tmp_path, port=0).stderr
