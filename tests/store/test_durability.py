import random
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import faiss
import numpy as np
import psutil
import pytest
import xxhash

from harness.crashes import crash_rounds
from harness.processes import server_process
from likelens.errors import Conflict, StorageFull, Unavailable
from likelens.store.embedded import database, index_files, index_types, log, migrations
from likelens.store.embedded.indexes import Allowed
from likelens.store.index_policy import Usage, index_need
from likelens.store.records import IndexGoal
from tests.support import clustered, error_of, eventually, ids, picture, run

pytestmark = pytest.mark.embedded_only


def items(count, seed=0):
    return [
        {"id": f"{seed}/{number}", "vector": vector} for number, vector in enumerate(clustered(count, seed=seed)[0])
    ]


def test_kills_under_load_lose_nothing(tmp_path):
    counts = crash_rounds(tmp_path, rounds=6)
    assert counts["upserts"] > 0
    assert counts["deletes"] > 0


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "none": lambda path: None,
    "missing": lambda path: path.unlink(),
    "flipped": flip_a_bit,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "empty": lambda path: path.write_bytes(b""),
}


@pytest.mark.parametrize(
    ("kind", "damage"), [("hnsw", "none"), ("ivfpq", "none"), *(("ivf", damage) for damage in DAMAGES)]
)
def test_an_index_file_is_caught_up_or_rebuilt(live_server, tmp_path, caplog, kind, damage):
    query = clustered(1, seed=1)[0][0]
    with live_server(tmp_path, model="none") as live:
        live.client.create(index=kind)
        live.client.index(items(1000))
        live.client.wait_until_idle()
        live.client.delete(ids(live.client.search(query, 3)))
        live.client.index({"id": "after-saving", "vector": query})
        before = live.client.search(query, exact=True).results
    DAMAGES[damage](*tmp_path.glob("indexes/*"))
    with live_server(tmp_path) as live:
        assert live.client.search(query).results == before
        live.client.wait_until_idle()
        assert live.client.info().index_in_use == kind
        assert live.client.search(query).results == before
    assert ("Rebuilding" in caplog.text) == (damage != "none")


def test_the_lists_of_format_1_serve_until_new_ones_are_built(tmp_path):
    vectors = clustered(2000)[0]
    raw = faiss.index_factory(16, "IVF20,SQ8", faiss.METRIC_INNER_PRODUCT)
    raw.train(vectors)
    raw.add(vectors)
    with (path := tmp_path / "index").open("wb") as file:
        file.write(b'{"layout": 1, "kind": "ivf", "tuning": {"built_size": 2000, "effort": {"image": 5}}}\n')
        for array in (np.arange(2000), raw.quantizer.assign(vectors[::37], 1)[:, 0]):
            np.save(file, array)
        faiss.write_index(raw, faiss.PyCallbackIOWriter(file.write))
    index, _ = index_files.load(path, xxhash.xxh3_128_hexdigest(path.read_bytes()))
    index.add(late := clustered(5, seed=1)[0])
    assert index.top(late[2], Allowed.of(np.ones(2005, bool)), 64, 5)[1][0] == 2002
    assert index_need(IndexGoal("ivf", 0, False), "ivf", index.tuning, lambda _: "ivf", Usage(2005, 2005, 0)) == "build"


def test_writes_go_on_while_an_index_is_flushed(serve, monkeypatch):
    client, written, checksum = serve(model="none").client, [], index_files._checksum

    def write_meanwhile(file):
        written.append(client.index(items(1, seed=len(written) + 5)).indexed)
        return checksum(file)

    client.create(index="ivf")
    monkeypatch.setattr(index_files, "_checksum", write_meanwhile)
    for seed, count in enumerate((4000, 1200)):  # a build, and then a save of the index in use
        client.index(items(count, seed))
        client.wait_until_idle()
    assert len(written) == sum(written) >= 2


def test_auto_follows_the_size_of_the_collection(serve, monkeypatch):
    monkeypatch.setattr(index_types, "EXACT_UP_TO_FLOATS", 1000 * 16)
    client = serve(model="none").client

    def settled():
        client.wait_until_idle()
        return client.info()

    client.index(items(900))
    assert settled().index_in_use == "flat"
    client.index(items(5000, seed=1))
    grown = settled()
    assert grown.index_in_use == "ivf"
    client.delete(f"1/{number}" for number in range(3000))
    assert settled().index_bytes < 0.6 * grown.index_bytes
    client.delete(filter={"id": {"$gt": "0/1"}})
    assert settled().index_in_use == "flat"


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to limit another process's file size")
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    with server_process(tmp_path / "data", model="none") as server:
        client, process = server.client, psutil.Process(server.process.pid)
        client.index(items(100))
        before = client.search(clustered(1)[0][0], 1000, filter={"label": None}).results
        process.rlimit(
            resource.RLIMIT_FSIZE, ((tmp_path / "data/likelens.db-wal").stat().st_size + 100, resource.RLIM_INFINITY)
        )
        for write in (lambda: client.index(items(500, seed=1)), lambda: client.delete("0/1")):
            with pytest.raises(StorageFull, match="disk"):
                write()
        assert client.search(clustered(1)[0][0], 1000, filter={"label": None}).results == before
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        late = items(50, seed=2)
        client.index(late)
        assert all(ids(client.search(item["vector"], 1)) == [item["id"]] for item in late)
        server.kill()
    with server_process(tmp_path / "data") as server:
        assert server.client.info().count == 150


def test_a_second_server_is_turned_away(serve, tmp_path):
    live = serve(tmp_path, model="none")
    second = run("serve", "--port", 0, "--data", tmp_path)
    assert second.returncode == 1
    assert "Another likelens process" in second.stderr
    assert live.client.index(items(1)).indexed == 1


DISPLACEMENTS = {
    "removed": lambda path, other: path.unlink(),
    "replaced": lambda path, other: other.replace(path),
    "overwritten": lambda path, other: shutil.copyfile(other, path),
    "emptied": lambda path, other: path.write_bytes(b""),
    "log removed": lambda path, other: path.with_name("likelens.db-wal").unlink(),
}


@pytest.mark.parametrize("how", DISPLACEMENTS)
def test_writes_are_refused_once_the_database_is_displaced(live_server, tmp_path, how):
    folder, other = tmp_path / "data", tmp_path / "other/likelens.db"
    with live_server(other.parent, model="none") as live:
        live.client.index(items(7, seed=1))
    with live_server(folder, model="none") as live:
        live.client.index(items(3))
        if how == "overwritten":
            eventually(lambda: not (folder / "likelens.db-wal").stat().st_size)
        with live.service.store.tables.catalog._database.writer_turn:  # not during a checkpoint
            DISPLACEMENTS[how](folder / "likelens.db", other)
        assert error_of(live.http.get("/health")) == (503, "database_error")
        for write in (lambda: live.client.index(items(1, seed=2)), lambda: live.client.delete("0/1"), live.client.drop):
            with pytest.raises(Unavailable):
                write()
        assert (folder / "likelens.db").exists() == (how != "removed")
    if count := {"replaced": 7, "overwritten": 7, "log removed": 3}.get(how):
        with live_server(folder) as live:
            assert len([*live.client.items()]) == count
    else:
        with pytest.raises(Unavailable, match="likelens restore"), live_server(folder):
            pass


def test_a_backup_saves_a_database_that_was_removed_while_serving(serve, tmp_path):
    client = serve(model="none").client
    client.index(items(3))
    (tmp_path / "data/likelens.db").unlink()
    client.backup(tmp_path / "backup")
    assert "Restored 3 items" in run("restore", tmp_path / "backup", "--data", tmp_path / "new").stdout


def test_nobody_waits_for_a_job_that_cannot_end(serve, tmp_path):
    live = serve(model="none")
    job = live.service.store.tables.jobs.add("duplicates", "default", {}, owner=1)
    (tmp_path / "data/likelens.db").unlink()
    with pytest.raises(Unavailable, match="removed or replaced"):
        live.client.wait(job)


def without_tables(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as blank:
        blank.execute("PRAGMA journal_mode = WAL")


@pytest.mark.parametrize("lose", [DAMAGES["empty"], DAMAGES["missing"], without_tables])
def test_a_lost_database_is_not_taken_for_a_new_one(live_server, tmp_path, lose):
    folder = tmp_path / "data"
    with live_server(folder, model="none") as live:
        live.client.create(index="ivf")
        live.client.index(items(300))
        live.client.wait_until_idle()
        live.client.backup(tmp_path / "backup")
    lose(folder / "likelens.db")
    for _ in range(2):
        with pytest.raises(Unavailable, match="likelens restore"), live_server(folder):
            pass
    assert len([*folder.glob("indexes/*")]) == 1
    assert run("restore", tmp_path / "backup", "--data", folder).returncode == 0
    with live_server(folder) as live:
        assert live.client.info().count == 300


def test_a_first_start_that_was_cut_short_recovers(live_server, tmp_path, monkeypatch):
    def killed(_):
        shutil.copytree(tmp_path / "first", tmp_path / "as it was left")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(database, "migrate", killed)
        with pytest.raises(KeyboardInterrupt), live_server(tmp_path / "first"):
            pass
    with live_server(tmp_path / "as it was left", model="none") as live:
        assert live.client.index(items(1)).indexed == 1
    assert not [*tmp_path.rglob("*.partial*")]


def stored_bytes(folder):
    """Read by another process: closing the file in this one would drop SQLite's locks on it."""
    return subprocess.check_output(["cat", folder / "likelens.db", folder / "likelens.db-wal"])


ERASERS = {
    "delete": lambda client: client.delete("a"),
    "filter": lambda client: client.delete(filter={"id": "a"}),
    "drop": lambda client: client.drop(),
    "overwrite": lambda client: client.index({"id": "a", "metadata": None, "image": picture(2)}),
    "edit": lambda client: client.update("a", metadata={"note": "public"}),
}


@pytest.mark.parametrize("how", ERASERS)
def test_what_was_erased_is_in_no_file_once_the_reply_comes(live, tmp_path, monkeypatch, how):
    monkeypatch.setattr(log, "WAIT_FOR_READERS_MS", 30_000)
    live.client.index({"id": "a", "metadata": {"note": "top-secret"}, "image": picture(1)})
    secrets = [b"top-secret"] if how == "edit" else [b"top-secret", live.client.image("a")[100:132]]
    assert all(secret in stored_bytes(tmp_path / "data") for secret in secrets)
    ERASERS[how](live.client)
    assert not any(secret in stored_bytes(tmp_path / "data") for secret in secrets)


def test_a_long_read_only_puts_the_erasing_off(serve, tmp_path):
    client = serve(model="none").client
    client.index({"id": "a", "metadata": {"note": "top-secret"}, "vector": [1, 0]})
    with closing(sqlite3.connect(tmp_path / "data/likelens.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM items")
        assert client.delete("a") == 1
        assert b"top-secret" in stored_bytes(tmp_path / "data")
    eventually(lambda: b"top-secret" not in stored_bytes(tmp_path / "data"))


def test_a_backup_holds_no_remains_of_rows_that_moved_between_pages(serve, tmp_path):
    client, chance = serve(model="none").client, random.Random(0)
    names = [f"{'secret' if number % 3 else 'public'}-{chance.random()}" for number in range(3000)]
    for length in (100, 300):
        notes = ({"note": name * (chance.randrange(length) // 20)} for name in names)
        client.index({"id": name, "metadata": note, "vector": [1, 0]} for name, note in zip(names, notes, strict=True))
    client.delete(name for name in names if "secret" in name)
    client.backup(tmp_path / "backup")
    assert b"secret" not in (tmp_path / "backup").read_bytes()


def test_migrations_apply_in_order_and_newer_data_is_left_alone(live_server, tmp_path, monkeypatch):
    with live_server(tmp_path, model="none") as live:
        live.client.index(items(3))
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "UPDATE items SET label = 'migrated';"])
        with live_server(tmp_path) as live:
            assert {item.label for item in live.client.items()} == {"migrated"}
    newer = (tmp_path / "likelens.db").read_bytes()
    with pytest.raises(Conflict, match="Upgrade likelens"), live_server(tmp_path):
        pass
    assert (tmp_path / "likelens.db").read_bytes() == newer


def test_another_program_s_database_is_left_alone(live_server, tmp_path):
    with closing(sqlite3.connect(tmp_path / "likelens.db")) as database:
        database.execute("CREATE TABLE mine (a)")
    with pytest.raises(Conflict, match="not written by likelens"), live_server(tmp_path):
        pass
