"""A shop's feed makes its costs and drafts private, also if it was synced before the upgrade."""

import sqlite3
from contextlib import closing

import pytest
from pydantic import SecretStr

from likelens import Client
from likelens.common.data_folder import DataFolder
from likelens.store.embedded import migrations as embedded
from likelens.store.postgres import migrations as on_postgres
from likelens.store.postgres.store import PostgresStore
from tests.support import ids, picture

pytestmark = pytest.mark.both_stores
FEEDS = {
    "shopify": (
        "Handle,Title,Published,Status,Variant SKU,Variant Price,Cost per item,Costume size,Image Src\n"
        "mug,Mug,TRUE,active,M-1,5,secret,S,0.png\nmug,,,,M-2,6,secret too,,\n"
        "cup,Cup,TRUE,Draft,C-1,5,1,S,1.png\njug,Jug,FALSE,active,J-1,5,1,S,2.png\n",
        ["cost per item"],
    ),
    "woocommerce": (
        "ID,SKU,Name,Published,Visibility in catalog,Regular price,Purchase note,Download 1 name,Download 1 URL,"
        "Meta: _cost,Images\n"
        "1,mug,Mug,1,visible,5,secret,secret,https://files.test/secret,secret,0.png\n"
        "2,cup,Cup,-1,visible,5,,,,,1.png\n3,jug,Jug,0,visible,5,,,,,2.png\n4,pot,Pot,1,hidden,5,,,,,2.png\n",
        ["download 1 name", "download 1 url", "meta: _cost", "purchase note"],
    ),
    "merchant": (
        "id,title,price,cost_of_goods_sold,custom_label_0,image_link\nmug,Mug,5 NZD,secret,secret,0.png\n",
        ["cost_of_goods_sold", "custom_label_0"],
    ),
}
PLAIN_MANIFEST = "path,status,cost\n0.png,draft,1\n"


def sync_feed(live, directory, name, text):
    (directory / name).mkdir(exist_ok=True)
    for seed in range(3):
        (directory / name / f"{seed}.png").write_bytes(picture(seed))
    (directory / name / "feed.csv").write_text(text)
    with live.client.using(name) as client:
        assert client.index(directory / name / "feed.csv").failed == []
        return client.info()


def check_feeds_are_private(live):
    settings = {info.name: (info.private_fields, info.public_filter) for info in live.client.collections()}
    assert settings["plain"] == ([], None)
    for name, (_, private_fields) in FEEDS.items():
        assert settings[name][0] == private_fields
        with Client(live.url, "reads", name) as client:
            [item] = client.items()
            assert (item.id, item.metadata["title"], client.info().count) == ("mug/0.png", "Mug", 1)
            assert "secret" not in item.model_dump_json()
            assert (client.info().private_fields, client.info().public_filter) == ([], None)
            assert ids(client.search_text("secret", mode="keyword")) == []
            assert ids(client.search_text("Mug", mode="keyword")) == ["mug/0.png"]
    return settings


def test_feeds_are_private_by_default_and_after_an_upgrade(live_server, tmp_path, store, request, monkeypatch):
    keys = {"api_key": "admin", "read_only_key": "reads"}
    with live_server(tmp_path / "data", **keys) as live:
        for name, (text, _) in (FEEDS | {"plain": (PLAIN_MANIFEST, [])}).items():
            sync_feed(live, tmp_path, name, text)
        expected = check_feeds_are_private(live)
        live.client.backup(tmp_path / "all.backup")

    with monkeypatch.context() as patch:
        for module in (embedded, on_postgres):
            patch.setattr(module, "MIGRATIONS", module.MIGRATIONS[:2])
        (old := tmp_path / "old").mkdir()
        write_format_2(tmp_path / "all.backup", DataFolder(old).database)
        if store == "postgres":
            keys["database_url"] = request.getfixturevalue("postgres").new_database()
            with closing(PostgresStore(SecretStr(keys["database_url"]))) as database:
                database.restore(DataFolder(old).database)
    with live_server(old, **keys) as live:
        assert check_feeds_are_private(live) == expected


def write_format_2(backup, target):
    """Copy the tables and columns that format 2 has. Its tokens are left out, so the migration must make them."""
    with closing(sqlite3.connect(target, autocommit=True)) as connection:
        embedded.migrate(connection)
        connection.execute("ATTACH ? AS backup", [str(backup)])
        is_ours = "type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'item_words%'"
        for (table,) in connection.execute(f"SELECT name FROM main.sqlite_schema WHERE {is_ours}").fetchall():
            rows = connection.execute("SELECT name FROM pragma_table_info(?, 'main')", [table])
            columns = ", ".join(name for (name,) in rows if name not in ("count", "words"))
            connection.execute(f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM backup.{table}")


def test_a_sync_keeps_a_user_s_settings_and_hides_a_new_column(live, tmp_path):
    header, row = "SKU,Name,Regular price,Images,Published,Purchase note", "mug,Mug,5,0.png,1,Thanks"
    sync_feed(live, tmp_path, "shop", f"{header}\n{row}\n")
    with live.client.using("shop") as client:
        client.create(private_fields=["supplier"], public_filter={})
    info = sync_feed(live, tmp_path, "shop", f"{header},Download 1 URL\n{row},https://files.test/a\n")
    assert (info.private_fields, info.public_filter) == (["supplier", "download 1 url"], None)

    for name, chosen, expected in (("none", [], []), ("some", ["supplier"], ["supplier", "purchase note"])):
        with live.client.using(name) as client:
            client.create(private_fields=chosen, public_filter={"brand": "acme"})
        for _ in range(2):
            info = sync_feed(live, tmp_path, name, f"{header}\n{row}\n")
            assert (info.private_fields, info.public_filter) == (expected, {"brand": "acme"})


@pytest.mark.parametrize("body", [{"private_fields": ["label"]}, {"public_filter": {"$near": 1}}])
def test_an_invalid_setting_creates_nothing(serve, body):
    live = serve(model="none")
    assert live.http.put("/collections/shop", json=body).status_code == 422
    assert live.client.collections() == []
