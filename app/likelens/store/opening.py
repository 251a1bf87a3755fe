"""Chooses the store that the settings name."""

from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from likelens.common.data_folder import DataFolder
from likelens.common.extras import install_advice
from likelens.errors import NotFound, Unavailable
from likelens.settings import Settings
from likelens.store.embedded.restoring import checked_copy, restore
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.passing_files import passing_file, remove_abandoned
from likelens.store.protocol import Store

if TYPE_CHECKING:
    from likelens.store.postgres.store import PostgresStore


def open_store(settings: Settings) -> Store:
    remove_abandoned(DataFolder(settings.data).passing)
    return _postgres(settings.database_url) if settings.database_url else EmbeddedStore(DataFolder(settings.data))


def require_store(settings: Settings) -> None:
    """Raise unless the store exists, for a command that must not create an empty one."""
    if settings.database_url:
        _require_psycopg()
        from likelens.store.postgres.database import has_tables

        if not has_tables(settings.database_url):
            raise _no_store("that PostgreSQL database", "--database-url")
    elif not DataFolder(settings.data).has_database():
        raise _no_store(str(settings.data), "--data")


def restore_backup(file: Path, settings: Settings) -> dict[str, int]:
    """Works on a store that no service has open. Returns each collection's count."""
    if not settings.database_url:
        return restore(file, DataFolder(settings.data))
    with passing_file(DataFolder(settings.data).passing) as copy:
        counts = checked_copy(file, copy)  # first, so that a bad file leaves no tables behind
        with closing(_postgres(settings.database_url)) as store:
            store.restore(copy)
    return counts


def _no_store(place: str, option: str) -> NotFound:
    return NotFound(
        "store_not_found", f"There is no likelens store in {place}. Check {option}, or make one with `likelens index`."
    )


def _require_psycopg() -> None:
    if not find_spec("psycopg"):
        raise Unavailable("extra_missing", f"PostgreSQL needs psycopg. {install_advice('postgres')}.")


def _postgres(url: SecretStr) -> PostgresStore:
    _require_psycopg()
    from likelens.store.postgres.store import PostgresStore

    return PostgresStore(url)
