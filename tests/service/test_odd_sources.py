"""Folders and manifests as other machines and programs leave them."""

import io
import json
import shutil
import sqlite3
import unicodedata

import pillow_heif
import pytest
from PIL import Image

from likelens import Client
from likelens.errors import InvalidInput
from likelens.sources.manifests import Manifest
from likelens.store.embedded import migrations
from likelens.store.postgres import migrations as on_postgres
from tests.support import ids, picture, run, run_json

TYPED = "Café/crème.png"
ON_A_MAC = unicodedata.normalize("NFD", TYPED)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


@pytest.mark.both_stores
def test_both_forms_of_a_name_are_equal(live, tmp_path):
    client, folder = live.client, write(tmp_path / "photos" / ON_A_MAC, picture(1)).parents[1]
    assert client.index(folder, label_from_folder=True).ids == [f"photos/{TYPED}"]
    client.update(f"photos/{ON_A_MAC}", metadata={"mac": ON_A_MAC, "typed": [TYPED]})
    for name in (TYPED, ON_A_MAC):
        start = name.partition("/")[0]
        for where in ({"label": start}, {"id": f"photos/{name}"}, {"mac": name}, {"typed": {"$prefix": start}}):
            assert ids(client.search(picture(1), filter=where)) == [f"photos/{TYPED}"]
        assert not client.search(picture(1), filter={"mac": {"$ne": name}}).results
    assert (client.index(folder, label_from_folder=True).unchanged, client.prune(folder, force=True)) == (1, 0)
    assert client.index(write(folder / "list.csv", f"path\n{TYPED}\n")).unchanged == 1
    first, second = client.embed(texts=[TYPED, ON_A_MAC]).vectors
    assert first == second

    write(folder / TYPED, picture(2))
    assert {each.name for each in client.index(folder).left_out} == {"photos/list.csv", f"photos/{ON_A_MAC[:5]}"}
    shutil.rmtree(folder / "Café")
    (folder / ON_A_MAC).unlink()
    assert client.prune(folder, force=True) == 1


@pytest.mark.parametrize("kind", ["embedded", "postgres"])
def test_format_1_s_names_take_the_composed_form_and_no_item_is_lost(kind, request):
    if kind == "embedded":
        (database := sqlite3.connect(":memory:", isolation_level=None)).executescript(migrations.MIGRATIONS[0])
        database.executescript(f"PRAGMA user_version = 1; PRAGMA application_id = {migrations.APPLICATION_ID}")
    else:
        import psycopg

        database = psycopg.connect(request.getfixturevalue("postgres").new_database(), autocommit=True)
        database.execute(f"CREATE EXTENSION vector; {on_postgres.MIGRATIONS[0]}")
    database.execute("INSERT INTO collections (name, index_kind, scratch) VALUES ('default', 'auto', 0)")
    for name in (ON_A_MAC, TYPED, f"{ON_A_MAC}2"):
        values = f"(1, '{name}', '{name}', 'vector:1', '{{}}')"
        database.execute(f"INSERT INTO items (collection, id, label, content, metadata) VALUES {values}")
    migrations.migrate(database) if kind == "embedded" else database.execute(on_postgres.MIGRATIONS[1])
    rows = database.execute("SELECT id, label FROM items ORDER BY key").fetchall()
    database.close()
    assert rows == [(f"{TYPED} (1)", TYPED), (TYPED, TYPED), (f"{TYPED}2", f"{TYPED}2")]


def test_what_is_left_out_is_named_and_a_script_can_see_a_failure(live, tmp_path):
    for name, data in {"IMG_1": picture(1), "b.dng": b"II*\0", "notes.md": "x", ".old/c.png": picture(2)}.items():
        folder = write(tmp_path / "photos" / name, data) and tmp_path / "photos"
    done = run("index", folder, "--strict", url=live.url)
    assert (done.returncode, done.stdout) == (0, "1 indexed, 0 unchanged, 0 failed, 3 left out.\n")
    assert "Left out (a camera's raw file; export it as JPEG): photos/b.dng" in done.stderr
    write(folder / "bad.jpg", "junk")
    assert [run("index", folder, *option, url=live.url).returncode for option in ([], ["--strict"])] == [0, 3]


def test_a_job_names_what_it_left_out(serve, tmp_path):
    folder = write(tmp_path / "photos/notes.md", "x").parent
    client = serve(allowed_paths=[folder]).client
    result = client.wait(client.index_on_server(folder=str(folder))).result
    assert (result["left_out_count"], result["left_out"][0]["name"]) == (1, "photos/notes.md")


@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "cp1252"), ("a.csv", "utf-16"), ("a.txt", "utf-16")])
def test_another_encoding_is_read_once_it_is_named(live, tmp_path, name, encoding):
    write(tmp_path / "a.png", picture(1))
    manifest = write(tmp_path / name, "path\tid\r\na.png\tcrème\r\n".encode(encoding))
    assert "--encoding" in run("index", manifest, url=live.url).stderr
    assert run_json("index", manifest, "--encoding", encoding, url=live.url)["ids"] == ["crème"]
    with Client(live.url, encoding="no-such") as client, pytest.raises(InvalidInput, match="no encoding"):
        client.index(manifest)


@pytest.mark.parametrize(("name", "text"), [("a.txt", "# mine\n\n{0}\r\n {1}\n"), ("a.csv", "\ufeff{0}\n")])
def test_a_list_of_urls_needs_no_header(tmp_path, name, text):
    urls = ["https://shop.test/a.jpg", "https://shop.test/w_300,h_200/b.jpg"]
    assert [row.url for row in Manifest(write(tmp_path / name, text.format(*urls))).rows()] == urls[: text.count("{")]


def test_a_code_that_a_spreadsheet_has_rounded_is_not_stored(tmp_path):
    text = "path;ean;mass\na.jpg;4,00638E+12;1\nb.jpg;4006381333931;5,97E+24\n"
    rounded, whole = Manifest(write(tmp_path / "a.csv", text)).rows()
    assert "a spreadsheet has rounded the column 'ean'" in rounded.problem
    assert whole.metadata == {"ean": 4006381333931, "mass": 5.97e24}


@pytest.mark.parametrize(
    ("cells", "titles"),
    [
        (['"Sunrise" mug', 'Pan 10"'], ['"Sunrise" mug', 'Pan 10"']),
        (['"Sunrise mug', 'Pan 10"'], ['"Sunrise mug', 'Pan 10"']),
        (['"""Sunrise"" mug"', '"two\nlines"'], ['"Sunrise" mug', "two\nlines"]),
    ],
)
def test_quotes_between_tabs_are_read_as_they_were_written(tmp_path, cells, titles):
    manifest = Manifest(write(tmp_path / "a.tsv", "path\ttitle\na.jpg\t{}\nb.jpg\t{}\n".format(*cells)))
    assert [row.metadata["title"] for row in manifest.rows()] == titles


def test_a_terminal_that_lacks_a_character_gets_its_escape(live, monkeypatch):
    live.client.index({"id": "靴", "image": picture(1)})
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "\\u9774" in run("items", url=live.url).stdout
    assert json.loads(run("get", "靴", "--json", url=live.url).stdout)["id"] == "靴"


@pytest.mark.both_stores
def test_a_heic_is_kept_and_not_the_larger_jpeg_made_from_it(live, data):
    photo, heic, jpeg = Image.open(min(data.glob("captions/images/*"))), io.BytesIO(), io.BytesIO()
    pillow_heif.from_pillow(photo).save(heic, quality=50)
    pillow_heif.open_heif(heic).to_pillow().save(jpeg, "JPEG", quality=98)
    live.client.index([{"id": "export", "image": jpeg.getvalue()}, {"id": "original", "image": heic.getvalue()}])
    live.client.wait(live.client.find_duplicates())
    [group] = live.client.duplicates()
    assert (group.keep, "HEIF" in group.reason) == ("original", True)
