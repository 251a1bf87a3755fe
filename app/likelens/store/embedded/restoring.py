"""Checks a backup file, and puts it into a data folder that holds nothing yet."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from likelens.common.backup_seal import Damage, seal, unseal, verify
from likelens.common.data_folder import DataFolder
from likelens.common.private_files import replacing
from likelens.errors import Conflict, InvalidInput, Unavailable
from likelens.store.embedded import soundness
from likelens.store.embedded.database import Connection, check_pages, opened
from likelens.store.embedded.migrations import format_version, migrate


def seal_if_sound(copy: Path) -> None:
    """Turn a fresh copy into a backup. It is checked first, or its checksum would vouch for earlier damage."""
    with _examined(copy) as sql:
        soundness.check_rows(sql)
    seal(copy)


def restore(backup: Path, folder: DataFolder) -> dict[str, int]:
    """Returns each collection's count. Nothing changes unless the whole file is sound."""
    with ExitStack() as stack:
        stack.callback(folder.own().release)
        if folder.database.exists():
            with opened(folder.database) as old:
                if format_version(old.raw) and old("SELECT 1 FROM collections"):
                    raise Conflict(
                        "folder_not_empty", f"{folder.path} has collections. Restore into another --data folder."
                    )
        folder.remove_partial_databases()
        with replacing(folder.database) as partial:
            counts = checked_copy(backup, partial)
            for leftover in folder.log_files:
                leftover.unlink(missing_ok=True)
    return counts


def checked_copy(backup: Path, copy: Path) -> dict[str, int]:
    """Copy a backup, check it and bring it to this release's format. Returns each collection's count."""
    shutil.copyfile(backup, copy)
    try:
        if is_sealed := verify(copy):
            unseal(copy)
        with _examined(copy) as sql:
            if not format_version(sql.raw):
                raise Damage("it has no tables")
            if not is_sealed:
                check_pages(sql)  # before a migration, which could make damage look consistent
            migrate(sql.raw)
            if not is_sealed:
                soundness.check_rows(sql)
                soundness.check_every_value(sql)
            sql("UPDATE spaces SET index_token = NULL")
            # Unfinished jobs are cancelled, because their paths belong to the machine that the backup came from.
            sql("UPDATE jobs SET state = 'cancelled', request = '{}' WHERE state IN ('queued', 'running')")
            return dict(sql("SELECT name, count FROM collections WHERE NOT scratch"))
    except Damage as error:
        raise InvalidInput(
            "bad_backup",
            f"{backup} is damaged, or is not a likelens backup: {error}. Nothing was changed. Use another copy of it.",
        ) from error


@contextmanager
def _examined(copy: Path) -> Iterator[Connection]:
    try:
        with opened(copy) as sql:
            sql("PRAGMA secure_delete = ON")
            yield sql
    except (Unavailable, sqlite3.DatabaseError, UnicodeError) as error:
        raise Damage(f"SQLite reports {str(error.__cause__ or error)[:100]!r}") from error
