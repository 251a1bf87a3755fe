"""The layout of a data folder, who owns it, and how a command finds the server that does."""

import json
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from likelens.common.private_files import make_private, write_private
from likelens.errors import Conflict, Unavailable

SMALLEST_DATABASE = 512


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "likelens.db"
        self.indexes = path / "indexes"
        self.passing = path / "passing-copies"
        self.reserve = path / "reserve"
        self._lock = path / "lock"
        self._announcement = path / "server.json"

    @property
    def log_files(self) -> tuple[Path, Path]:
        """SQLite keeps them beside the file itself, if the database is a link."""
        return Path(f"{self.database.resolve()}-wal"), Path(f"{self.database.resolve()}-shm")

    def has_database(self) -> bool:
        """Raises if there was one and it is lost: a fresh one in its place would hide that."""
        if self.database.exists():
            if self.database.stat().st_size < SMALLEST_DATABASE:
                raise self.lost_database("is empty")
            return True
        if self.database.is_symlink() or self.log_files[0].exists() or any(self.indexes.glob("space-*")):
            raise self.lost_database("is missing, though the folder has had one")
        return False

    def lost_database(self, state: str) -> Unavailable:
        return Unavailable(
            "database_lost",
            f"{self.database} {state}. Put it back, or run `likelens restore BACKUP --data {self.path}`. "
            f"To start afresh, remove {self.database.name}* and {self.indexes.name}/ from that folder.",
        )

    def remove_partial_databases(self) -> None:
        """Remove what a killed first start or restore left behind. The caller must own the folder."""
        for partial in self.path.glob(f"{self.database.name}.????????.partial*"):
            partial.unlink()

    def is_part(self, file: Path) -> bool:
        """Whether the store itself uses this file."""
        own = (self.database, *self.log_files, self.reserve, self._lock, self._announcement)
        return file.resolve() in map(Path.resolve, own) or file.resolve().parent == self.indexes.resolve()

    def own(self, patience: float = 1) -> BaseFileLock:
        """Only one process may open the folder. The system frees the lock when that process dies."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self._lock, thread_local=False)
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise Conflict(
                "folder_in_use",
                f"Another likelens process is using {self.path}. Wait for it or choose another --data folder; "
                "to run commands side by side, start `likelens serve` first, or restart it if it is running.",
            ) from None
        make_private(self._lock)  # or any user could take it
        self._announcement.unlink(missing_ok=True)
        return lock

    def announce(self, url: str, key: str) -> None:
        """Tell commands how to reach the owner. Only the same user can read the key."""
        write_private(self._announcement, json.dumps({"url": url, "key": key}).encode())

    def server(self) -> tuple[str, str] | None:
        """The URL and key of the live server that owns the folder."""
        if not self._announcement.exists():
            return None
        try:
            self.own(patience=0).release()
        except Conflict:
            # Where the file is damaged, opening the folder then says that it is in use.
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                announced = json.loads(self._announcement.read_bytes())
                return str(announced["url"]), str(announced["key"])
        return None
