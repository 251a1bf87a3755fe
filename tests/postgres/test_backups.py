import sqlite3
from contextlib import closing

import pytest

from likelens.encoding.models import resolve
from likelens.errors import Conflict
from likelens.settings import Settings
from likelens.store.opening import restore_backup
from tests.service.test_spaces import head_for
from tests.store.test_durability import items
from tests.support import picture, run_json


def contents(backup):
    with closing(sqlite3.connect(backup)) as file:
        tables = [name for (name,) in file.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        file.execute("CREATE VIRTUAL TABLE temp.postings USING fts5vocab (main, item_words, instance)")
        tables = [*(name for name in tables if not name.startswith("item_words_")), "postings"]
        return {table: sorted(file.execute(f"SELECT * FROM {table}"), key=repr) for table in tables}


def test_a_backup_goes_to_postgres_and_back_with_every_row(live_server, database, tmp_path, tiny_clip):
    first, second = tmp_path / "first", tmp_path / "second"
    with live_server(tmp_path / "embedded", database_url=None) as live:
        client = live.client
        client.index(
            {"id": f"{seed}", "label": "猫", "metadata": {"z": 1.0, "a": 2**70}, "image": picture(seed % 9)}
            for seed in range(12)
        )
        client.wait(client.add_space(head_for(resolve(tiny_clip).identity, 48)))
        client.wait(client.switch("tuned-1"))
        client.delete("11")
        client.backup(first)
        expected, image = client.search(picture(3)), client.image("3")

    assert run_json("restore", first, database_url=database, data=tmp_path)["collections"] == {"default": 11}
    with live_server(tmp_path / "replica", database_url=database) as live:
        live.client.backup(second)
        reply = live.client.search(picture(3))
        assert reply.space == "tuned-1"
        for new, old in zip(reply.results, expected.results, strict=True):
            assert dict(new) == dict(old) | {"score": pytest.approx(old.score, abs=1e-6)}
        assert (live.client.image("3"), live.embedded) == (image, 0)
        assert live.client.index({"id": "later", "image": picture(50)}).indexed == 1
        assert live.client.page("12").items[0].id == "later"  # the deleted item's key is not used again
    assert contents(second) == contents(first)
    assert restore_backup(second, Settings(data=tmp_path / "back")) == {"default": 11}


def test_deleted_items_leave_nothing_in_a_backup(serve, database, tmp_path):
    client = serve(database_url=database).client
    client.index({"id": f"{number}", "image": picture(number % 2)} for number in range(4))
    client.delete(filter={"id": {"$ne": "3"}})
    client.backup(tmp_path / "backup")
    rows = contents(tmp_path / "backup")
    assert [len(rows[table]) for table in ("items", "vectors", "images")] == [1, 1, 1]


def test_a_restore_needs_a_database_that_is_empty_and_unused(live_server, database, tmp_path):
    backup, settings = tmp_path / "backup", Settings(database_url=database, data=tmp_path)
    with live_server(tmp_path, database_url=database, model="none") as live:
        live.client.index(items(3))
        live.client.backup(backup)
        with pytest.raises(Conflict, match="has collections"):
            restore_backup(backup, settings)
        live.client.drop()
        with pytest.raises(Conflict, match="Stop it first"):
            restore_backup(backup, settings)
    assert restore_backup(backup, settings) == {"default": 3}
