"""Disk space that is held back, because even a deletion must first be written to SQLite's log."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from likelens.store.embedded.log import LOG_BYTES

# Enough to empty the log into the database, and then to erase the largest part of a blob.
RESERVE_BYTES = LOG_BYTES + 4 * 2**20
SLACK_BYTES = 2**16  # a file system may refuse its very last blocks


def hold(file: Path, lent: int = 0) -> None:
    """It takes half of what is free, and grows when there is more. What it has just `lent`, it takes back whole."""
    with suppress(OSError), file.open("ab") as reserve:
        file.chmod(0o600)
        held = reserve.tell()
        room = held + shutil.disk_usage(file).free
        if (wanted := min(RESERVE_BYTES, max(room // 2, min(lent, room - SLACK_BYTES)))) > held:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(reserve.fileno(), 0, wanted)
            else:
                reserve.write(bytes(wanted - held))


def release_if_full(file: Path) -> None:
    """Opening the database needs some room."""
    if shutil.disk_usage(file.parent).free < RESERVE_BYTES:
        release(file)


def release(file: Path) -> int:
    size = file.stat().st_size if file.exists() else 0
    file.unlink(missing_ok=True)
    return size
