import json
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from likelens.common.data_folder import DataFolder
from likelens.errors import InvalidInput
from likelens.store.records import Stale
from tests.store.test_durability import items
from tests.support import eventually, picture, run, run_json

pytestmark = pytest.mark.embedded_only


def test_a_backup_taken_during_writes_restores_to_the_same_results(serve, tmp_path):
    live, stop, written = serve(), threading.Event(), []
    live.client.index({"id": f"old/{seed}", "label": f"{seed % 4}", "image": picture(seed)} for seed in range(40))

    def write():
        while not stop.is_set():
            written.extend(live.client.index({"id": f"new/{len(written)}", "image": picture(100 + len(written))}).ids)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        acknowledged = list(eventually(lambda: written))
        try:
            run_json("backup", tmp_path / "all.backup", "--url", live.url)
        finally:
            stop.set()
        writing.result()
    run_json("restore", tmp_path / "all.backup", "--data", tmp_path / "elsewhere")

    restored = serve(tmp_path / "elsewhere")
    kept = [item.id for item in restored.client.items()]
    assert kept[40:] == written[: len(kept) - 40]
    assert set(acknowledged) <= set(kept)
    for search in (
        lambda client: client.search(picture(3), 99, filter={"id": {"$in": kept}}),
        lambda client: client.search_text("red", filter={"label": "1"}),
    ):
        assert search(restored.client).results == search(live.client).results
    assert restored.client.image("old/1") == live.client.image("old/1")
    assert restored.embedded == 0


def test_a_restore_overwrites_nothing_and_refuses_a_damaged_file(live_server, tmp_path):
    backup = tmp_path / "backup"
    with live_server(tmp_path / "data", model="none") as live:
        live.client.index({"id": "a", "vector": [1, 0]})
        live.client.backup(backup)
    assert "has collections" in run("restore", backup, "--data", tmp_path / "data").stderr
    for content in (backup.read_bytes()[:-20_000], b"", b"not a database, but long enough to be mistaken for one" * 10):
        backup.write_bytes(content)
        assert "damaged" in run("restore", backup, "--data", tmp_path / "new").stderr
        assert not (tmp_path / "new/likelens.db").exists()


def test_an_export_can_be_indexed_again(live, tmp_path):
    live.client.index(
        {"id": f"{seed}", "label": "猫", "metadata": {"n": seed}, "image": picture(seed)} for seed in range(5)
    )
    live.client.export(tmp_path / "items.jsonl")
    with live.client.using("copy") as copy:
        assert copy.index(map(json.loads, (tmp_path / "items.jsonl").read_bytes().splitlines())).indexed == 5
        for new, old in zip(copy.search(picture(2)).results, live.client.search(picture(2)).results, strict=True):
            assert dict(new) == dict(old) | {"score": pytest.approx(old.score, abs=1e-6)}


def test_a_start_removes_the_copy_of_a_backup_that_was_killed(serve, tmp_path):
    leftover = DataFolder(tmp_path / "data").passing / "any/copy"
    leftover.parent.mkdir(parents=True)
    leftover.write_bytes(b"everything")
    serve(model="none")
    assert not leftover.exists()


@pytest.mark.parametrize("name", ["all.feather", "all.NPY", "all.csv", "all.xlsx", "all.json", "all.jsonl.gz"])
def test_an_export_is_not_written_under_the_name_of_another_format(serve, tmp_path, name):
    client = serve(model="none").client
    client.index(items(1))
    with pytest.raises(InvalidInput, match=r"Name the file .*/all\.jsonl\.$"):
        client.export(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_an_export_breaks_off_if_its_collection_goes(serve):
    live = serve(model="none")
    live.client.index(items(1001))
    lines = live.service.backups.export("default", None)
    next(lines)
    live.client.drop()
    with pytest.raises(Stale):
        next(lines)


def test_only_the_owner_can_read_what_holds_the_data(live_server, tmp_path, request):
    request.addfinalizer(partial(os.umask, os.umask(0)))
    folder = tmp_path / "data"

    def open_to_others():
        return [path.name for path in tmp_path.rglob("*") if path != folder and path.stat().st_mode & 0o077]

    folder.mkdir()
    (tmp_path / "backup").write_text("an earlier one")
    with live_server(folder, model="none") as live:
        live.client.create(index="ivf")
        live.client.index(items(300))
        live.client.wait_until_idle()
        live.client.backup(tmp_path / "backup")
        live.client.export(tmp_path / "export")
        run_json("restore", tmp_path / "backup", "--data", tmp_path / "restored")
        assert [*folder.glob("indexes/*")]
        assert open_to_others() == []
    for path in folder.rglob("*"):
        path.chmod(0o755)
    with live_server(folder):
        assert open_to_others() == []
    assert stat.S_IMODE(folder.stat().st_mode) == 0o777  # it may hold other things of the user's


def test_a_download_goes_through_a_link_or_to_a_stream(serve, tmp_path):
    live = serve(model="none")
    live.client.index(items(1))
    (tmp_path / "link").symlink_to("real")
    live.client.export(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert run("export", "/dev/stdout", "--url", live.url).stdout.startswith((tmp_path / "real").read_text())
