"""On a small disk of its own, which is really full."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from harness.processes import ROOT, server_process
from likelens.common.arrays import unit
from likelens.common.data_folder import DataFolder
from likelens.errors import LikelensError, StorageFull, Unavailable
from likelens.recognition.head import Head
from likelens.service.full_disk import in_small_steps
from likelens.store.embedded.log import LOG_BYTES
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.passing_files import passing_file, remove_abandoned
from likelens.store.records import StoredVector, Write
from likelens.store.tables.catalog import NewSpace
from tests.support import run, run_json

NAMESPACE = ["unshare", "--map-root-user", "--mount"]


def fill_up(disk):
    with suppress(OSError), (disk / "other").open("ab", buffering=0) as file:
        while file.write(bytes(2**16)):
            pass


def with_a_long_log(disk, _):
    """A reader keeps the log from being emptied until the disk is full, and then its new pages have nowhere to go."""
    vectors = unit(np.random.default_rng(0).normal(size=(4900, 2048)))
    with closing(EmbeddedStore(DataFolder(disk / "data"))) as store:
        catalog = store.tables.catalog
        collection = catalog.create("default", "flat", NewSpace("vectors", "none", None, 2048))
        space = collection.image_space.key
        writes = [Write(f"{n}", f"vector:{n}", {}, {space: StoredVector(each, None)}) for n, each in enumerate(vectors)]
        store.tables.items.upsert(collection, writes[:3000])
        with store.using_reserve():  # which empties the log
            pass
        with store._database.read() as sql:
            sql("SELECT 1 FROM items LIMIT 1")
            store.tables.items.upsert(collection, writes[3000:])
            assert 0.8 * LOG_BYTES < (disk / "data/likelens.db-wal").stat().st_size < LOG_BYTES
            fill_up(disk)
        in_small_steps(store, partial(catalog.drop_some, collection))
        assert catalog.names() == []


def in_daily_use(disk, elsewhere):
    vectors = np.random.default_rng(0).normal(size=(6000, 2048))
    with server_process(data := disk / "data", model="none") as server:
        client = server.client
        client.index({"id": f"{n}", "metadata": {"n": n}, "vector": each} for n, each in enumerate(vectors))
        head = Head(np.eye(2048, dtype=np.float32), np.zeros(2048, np.float32))
        with pytest.raises(LikelensError, match="is full"):
            client.wait(client.add_space(head.to_weights("vectors of 2048")))
        fill_up(disk)
        assert [each.name for each in client.drop_space("tuned-1").spaces] == ["vectors"]
        with pytest.raises(StorageFull):  # noqa: PT012
            for n in range(100):
                fill_up(disk)
                client.index({"id": f"late-{n}-{m}", "vector": each} for m, each in enumerate(vectors[:500]))
        count = client.info().count
        assert run_json("backup", elsewhere / "live.backup", data=data)["bytes"] > 40 * 2**20
        fill_up(disk)
        assert client.delete("0") == 1
        fill_up(disk)
        assert client.delete(filter={"n": {"$lt": 3000}}) == 2999
    fill_up(disk)
    run_json("backup", elsewhere / "later.backup", data=data)
    assert run_json("drop", "--yes", data=data) == {"deleted": count - 3000}
    assert run_json("restore", elsewhere / "live.backup", data=elsewhere / "data")["collections"] == {"default": count}
    assert sorted(os.listdir(elsewhere)) == ["data", "later.backup", "live.backup"]  # noqa: PTH208


@pytest.mark.parametrize("scenario", [in_daily_use, with_a_long_log])
def test_on_a_full_disk_one_can_still_delete_drop_and_back_up_elsewhere(tmp_path, scenario):
    if sys.platform != "linux" or subprocess.run([*NAMESPACE, "true"]).returncode:
        pytest.skip("needs Linux's user namespaces, to mount a small disk")
    places = [tmp_path / "disk", tmp_path / "elsewhere"]
    for place in places:
        place.mkdir()
    command = [*NAMESPACE, sys.executable, "-m", "tests.store.test_full_disk", scenario.__name__, *places]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_killed_backup_s_copy_is_removed_and_a_running_one_s_is_not(tmp_path):
    (killed := tmp_path / "passing/0123/copy").parent.mkdir(parents=True)
    killed.touch()
    with passing_file(tmp_path / "passing") as copy:
        copy.touch()
        remove_abandoned(tmp_path / "passing")
        assert (copy.exists(), killed.exists()) == (True, False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["", "{", "[]", '{"url": 1}'])
def test_a_damaged_announcement_stops_no_command(tmp_path, text):
    with server_process(tmp_path / "data", model="none"):
        (tmp_path / "data/server.json").write_text(text)
        assert "restart it" in run("collections", data=tmp_path / "data").stderr
    assert run_json("collections", data=tmp_path / "data") == {"collections": []}


def test_an_old_sqlite_is_named_and_leaves_no_database(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(Unavailable, match=r"needs 3\.37 or later"):
        serve(model="none")
    assert not list(tmp_path.glob("data/likelens.db*"))
    monkeypatch.undo()
    assert serve(model="none").client.collections() == []


if __name__ == "__main__":
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", sys.argv[2]], check=True)
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
