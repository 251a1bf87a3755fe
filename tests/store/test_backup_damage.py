import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.common import backup_seal
from likelens.common.data_folder import DataFolder
from likelens.encoding.models import resolve
from likelens.errors import InvalidInput, LikelensError, Unavailable
from likelens.settings import Settings
from likelens.store.embedded.database import PAGE_BYTES
from likelens.store.embedded.restoring import seal_if_sound
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.opening import require_store, restore_backup
from tests.service.test_spaces import head_for
from tests.support import clustered, picture, run

COUNTS = {"default": 6, "vectors": 100}


@pytest.fixture(scope="module")
def backup(live_server, tmp_path_factory, tiny_clip):
    """With JPEGs, PNGs, sent vectors and a trained head, from each store."""
    folder = tmp_path_factory.mktemp("backup")
    with live_server(folder / "data") as live, live.client.using("vectors") as vectors:
        live.client.index(
            {"id": f"{seed}", "metadata": {"n": seed}, "image": picture(seed, (400, 300) if seed % 2 else (96, 64))}
            for seed in range(6)
        )
        live.client.wait(live.client.add_space(head_for(resolve(tiny_clip).identity, 48)))
        vectors.create("none")
        vectors.index({"id": f"v{number}", "vector": vector} for number, vector in enumerate(clustered(100)[0]))
        live.client.backup(folder / "backup")
    return folder / "backup"


@pytest.fixture
def unsealed(backup, tmp_path):
    """As backups were before they had a checksum."""
    backup_seal.unseal(file := shutil.copyfile(backup, tmp_path / "unsealed"))
    return file


def damaged(whole, chance):
    data, size = bytearray(whole), len(whole)
    # The header and the seal decide how the file is read, so they get far more than their share.
    at = chance.choice(
        [chance.randrange(100), size - chance.randint(1, backup_seal.SEAL_BYTES), chance.randrange(size)]
    )
    page = at // PAGE_BYTES * PAGE_BYTES
    match chance.choice(["flip", "flip", "cut", "cut at a page", "extend", "zero", "lose", "swap"]):
        case "flip":
            data[at] ^= 1 << chance.randrange(8)
        case "cut":
            del data[at:]
        case "cut at a page":
            del data[page:]
        case "extend":
            data += bytes(chance.choice([1, 1000, PAGE_BYTES - backup_seal.SEAL_BYTES, PAGE_BYTES]))
        case "zero":
            data[at : at + 512] = bytes(min(512, size - at))
        case "lose":
            del data[at : at + chance.choice([1, backup_seal.SEAL_BYTES, PAGE_BYTES])]
        case "swap":
            data = data[:page] + data[page + 4096 : page + 8192] + data[page : page + 4096] + data[page + 8192 :]
    return data if data != whole else damaged(whole, chance)


@pytest.mark.both_stores
def test_no_damaged_backup_restores(backup, store, request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if store == "postgres" else None
    settings, chance, whole = Settings(data=tmp_path / "data", database_url=url), random.Random(0), backup.read_bytes()
    for _ in range(200):
        (tmp_path / "damaged").write_bytes(damaged(whole, chance))
        with pytest.raises(InvalidInput, match="damaged"):
            restore_backup(tmp_path / "damaged", settings)
    with pytest.raises(LikelensError, match="no likelens store"):
        require_store(settings)
    assert [path.name for path in settings.data.rglob("*") if path.is_file() and path.name != "lock"] == []
    assert restore_backup(backup, settings) == COUNTS


@given(st.data())
def test_a_seal_notices_any_change_and_comes_off_cleanly(tmp_path_factory, data):
    file = tmp_path_factory.mktemp("seal") / "file"
    with closing(sqlite3.connect(file)) as database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA page_size = 512; CREATE TABLE t (a)")
    plain = file.read_bytes()
    backup_seal.seal(file)
    sealed = file.read_bytes()
    at = data.draw(st.integers(0, len(sealed) - 1))
    flipped = sealed[:at] + bytes([sealed[at] ^ data.draw(st.integers(1, 255))]) + sealed[at + 1 :]
    for changed in (flipped, sealed[:at], sealed[: len(plain)], flipped[: len(plain)], plain + sealed[len(plain) :]):
        file.write_bytes(changed)
        with pytest.raises(backup_seal.Damage):
            backup_seal.verify(file)
    file.write_bytes(sealed)
    assert backup_seal.verify(file)
    backup_seal.unseal(file)
    assert (file.read_bytes(), backup_seal.verify(file)) == (plain, False)


def test_a_backup_without_a_checksum_restores_only_at_its_full_length(unsealed, tmp_path):
    whole = unsealed.read_bytes()
    for changed in (whole[:-1000], whole[:-PAGE_BYTES], whole + bytes(PAGE_BYTES)):
        (tmp_path / "changed").write_bytes(changed)
        with pytest.raises(InvalidInput, match="should have"):
            restore_backup(tmp_path / "changed", Settings(data=tmp_path / "data"))
    assert restore_backup(unsealed, Settings(data=tmp_path / "data")) == COUNTS


def with_byte(column, position, byte):
    return f"{column} = CAST(substr({column}, 1, {position}) || x'{byte}' || substr({column}, {position + 2}) AS BLOB)"


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("UPDATE collections SET count = count + 1", "count is wrong"),
        ("UPDATE spaces SET count = count - 1", "count is wrong"),
        ("UPDATE vectors SET item = 9999 WHERE seq = 1", "missing"),
        ("UPDATE collections SET image_space = 1", "names a space"),
        ("UPDATE collections SET history = '[[77,null]]'", "names a space"),
        ("UPDATE collections SET index_kind = 'autn'", "index type"),
        ("UPDATE sqlite_sequence SET seq = 1 WHERE name = 'items'", "used twice"),
        ("UPDATE items SET metadata = '{\"n\";1}' WHERE id = '1'", "metadata"),
        ("UPDATE items SET label = CAST(x'ff' AS TEXT) WHERE id = '1'", "text of the items"),
        ("UPDATE vectors SET vector = substr(vector, 5) WHERE seq = 1", "vector of the item '0' in 'default'"),
        (f"UPDATE vectors SET {with_byte('vector', 3, '7f')} WHERE seq = 1", "vector of the item '0'"),
        (f"UPDATE vectors SET {with_byte('vector', 0, '00')} WHERE space = 3", "has changed"),
        (f"UPDATE images SET {with_byte('data', 900, '00')} WHERE width = 96", "image of the item"),
        (f"UPDATE images SET {with_byte('data', 21, 'fe')} WHERE width = 400", "image of the item"),
        ("UPDATE images SET data = substr(data, 1, 2000) WHERE width = 400", "image of the item"),
        ("DELETE FROM image_formats; DELETE FROM images WHERE width = 400", "lost its image"),
        ("UPDATE blobs SET data = substr(data, 1, 1000)", "weights of the space tuned-1"),
        ("DELETE FROM blobs", "its weights"),
        ("DROP TRIGGER item_added", "tables are not"),
    ],
)
def test_a_backup_without_a_checksum_is_searched_for_damage(unsealed, tmp_path, statement, reason):
    with closing(sqlite3.connect(unsealed)) as file:
        file.executescript(statement)
    with pytest.raises(InvalidInput, match=reason):
        restore_backup(unsealed, Settings(data=tmp_path / "data"))


def test_an_index_that_disagrees_with_its_table_is_damage(unsealed, tmp_path):
    unsealed.write_bytes(unsealed.read_bytes().replace(b"v42vector:", b"w42vector:"))
    with pytest.raises(InvalidInput, match="items_by_id"):
        restore_backup(unsealed, Settings(data=tmp_path / "data"))


def back_up(folder):
    with closing(EmbeddedStore(DataFolder(folder))) as store:
        store.backup(folder / "copy")
        seal_if_sound(folder / "copy")


def test_a_database_with_any_page_zeroed_gives_no_backup(unsealed, tmp_path):
    whole, folder, earlier = unsealed.read_bytes(), tmp_path / "data", tmp_path / "earlier"
    earlier.write_bytes(b"good")
    for start in range(0, len(whole), PAGE_BYTES):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "likelens.db").write_bytes(whole[:start] + bytes(PAGE_BYTES) + whole[start + PAGE_BYTES :])
        with pytest.raises((Unavailable, backup_seal.Damage)):
            back_up(folder)
    done = run("backup", earlier, "--data", folder)
    assert (done.returncode, earlier.read_bytes()) == (1, b"good")
    assert "No backup was made" in done.stderr
