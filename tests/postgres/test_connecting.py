import json
import traceback

import pytest
from pydantic import SecretStr

from likelens.cli.session import Session
from likelens.errors import Conflict, LikelensError, Unavailable
from likelens.settings import Settings
from likelens.store import opening
from likelens.store.postgres import migrations
from likelens.store.postgres.store import PostgresStore
from tests.postgres.support import query
from tests.support import ids


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ("postgresql://likelens:hush@{address}/postgres", "database_away"),
        ("postgresql://{address}/postgres?user=likelens&password=hush", "database_away"),
        ("postgresql://likelens:a@hush@{address}/postgres", "invalid_database_url"),
        ("postgresql://likelens:hush/a@{address}/postgres", "invalid_database_url"),
        ("postgresql://likelens:hush%zz@{address}/postgres", "invalid_database_url"),
        ("mysql://likelens:hush@{address}/postgres", "invalid_database_url"),
    ],
)
def test_a_wrong_url_says_so_without_its_password(postgres, template, code):
    settings = Settings(database_url=template.format(address=f"127.0.0.1:{postgres.port}"))
    with pytest.raises(LikelensError) as caught:
        opening.open_store(settings)
    assert caught.value.code == code
    assert "hush" not in "".join(traceback.format_exception(caught.value)) + repr(settings)


def test_without_the_extra_the_error_says_how_to_get_it(database, monkeypatch):
    monkeypatch.setattr(opening, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=r"pip install '\.\[postgres\]'"):
        opening.open_store(Settings(database_url=database))


def test_an_option_wins_over_a_store_in_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("LIKELENS_DATABASE_URL", "postgresql:///from-environment")
    assert Session(False).settings.database_url.get_secret_value() == "postgresql:///from-environment"
    assert Session(False, data=tmp_path).settings.database_url is None
    monkeypatch.setenv("LIKELENS_URL", "from-environment")
    assert Session(False, database_url="postgresql:///given").settings.url is None


def test_an_ordinary_user_needs_only_the_extension(postgres, database, serve):
    name = database.rpartition("/")[2]
    query(database, f"CREATE USER {name} PASSWORD 'plain'; GRANT CREATE ON DATABASE {name} TO {name}")
    url = database.replace(f"likelens:{postgres.password}", f"{name}:plain")
    with pytest.raises(Unavailable, match="CREATE EXTENSION vector"):
        PostgresStore(SecretStr(url))
    query(database, f"CREATE SCHEMA tools; CREATE EXTENSION vector SCHEMA tools; GRANT USAGE ON SCHEMA tools TO {name}")
    client = serve(database_url=url, model="none").client
    client.index({"id": "a", "vector": [1, 0]})
    assert ids(client.search([1, 1])) == ["a"]


def test_a_job_can_report_an_id_that_postgres_cannot_hold(replica, tmp_path):
    client, manifest = replica(allowed_paths=[tmp_path]).client, tmp_path / "items.jsonl"
    manifest.write_text(json.dumps({"id": "a\0b", "path": "missing.png"}))
    job = client.wait(client.index_on_server(manifest=str(manifest)))
    assert [failure.id for failure in job.failed] == ["a\ufffdb"]


def test_migrations_apply_in_order_and_newer_data_is_left_alone(live_server, database, tmp_path, monkeypatch):
    with live_server(tmp_path, database_url=database, model="none") as live:
        live.client.index({"id": "a", "vector": [1, 0]})
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "UPDATE items SET label = 'migrated'"])
        with live_server(tmp_path, database_url=database) as live:
            assert live.client.get("a").label == "migrated"
    with pytest.raises(Conflict, match="Upgrade likelens"):
        PostgresStore(SecretStr(database))


def test_another_program_s_tables_are_left_alone(database):
    query(database, "CREATE SCHEMA likelens; CREATE TABLE likelens.mine (a integer)")
    with pytest.raises(Conflict, match="did not make"):
        PostgresStore(SecretStr(database))
