"""Room for a copy of the store while a backup is made or restored. The system's /tmp may be too small for it."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def passing_file(place: Path) -> Iterator[Path]:
    remove_abandoned(place)
    for each in (place.parent, place):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = place / secrets.token_hex(8)
    try:
        with _owning(folder):
            folder.mkdir(mode=0o700)
            yield folder / "copy"
    finally:
        with suppress(OSError):  # another backup may be using it
            place.rmdir()


def remove_abandoned(place: Path) -> None:
    """Remove what killed processes left. Several servers may share the place, so each holds a lock on its own."""
    for name in {path.stem for path in place.glob("*")}:
        with suppress(Timeout, OSError), _owning(place / name):
            pass


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    with FileLock(lock := folder.with_suffix(".lock"), timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
