"""A PostgreSQL server of our own on loopback, with its data in a temporary folder."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import psutil


def installation() -> Path | None:
    """The programs of a PostgreSQL that has pgvector: under LIKELENS_TEST_POSTGRES, or else on the PATH."""
    prefix = os.environ.get("LIKELENS_TEST_POSTGRES")
    if pg_config := shutil.which("pg_config", path=prefix and f"{prefix}/bin"):
        answer = subprocess.run([pg_config, "--bindir", "--sharedir"], capture_output=True, text=True).stdout
        match answer.splitlines():
            case [programs, shared] if Path(shared, "extension/vector.control").exists():
                return Path(programs)
    return None


class PostgresServer:
    def __init__(self, programs: Path, *settings: str, within: Path | None = None) -> None:
        self._programs, self._settings, self._within = programs, settings, within
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="likelens-postgres-", dir=self._within))
        self.user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        (self._folder / "password").write_text(self.password)
        # A language's order of text, as most servers have it, so that nothing passes only by grace of the C locale.
        locale = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")
        self._run("initdb", "data", "--username=likelens", "--pwfile=password", "--auth=scram-sha-256", "-N", *locale)
        with (self._folder / "data/postgresql.conf").open("a") as file:
            ours = ("listen_addresses = '127.0.0.1'", f"port = {self.port}", "unix_socket_directories = ''")
            print(*ours, *self._settings, sep="\n", file=file)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log")

    def crash(self) -> None:
        """Stop with no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """As `docker pause` does: connections stay open, and nothing answers."""
        first = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        first.suspend()
        others = first.children()
        try:
            for each in others:
                each.suspend()
            yield
        finally:
            for each in (first, *others):
                each.resume()

    def url(self, database: str) -> str:
        return f"postgresql://likelens:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        name = f"test_{secrets.token_hex(4)}"
        self._run("psql", self.url("postgres"), "--no-psqlrc", "--command", f"CREATE DATABASE {name}")
        return self.url(name)

    def load(self, url: str, dump: str) -> None:
        self._run("psql", url, "--no-psqlrc", "--set=ON_ERROR_STOP=1", given=dump)

    def _run(self, program: str, *arguments: str, given: str = "") -> None:
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, cwd=self._folder, input=given, capture_output=True, text=True, **self.user)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
