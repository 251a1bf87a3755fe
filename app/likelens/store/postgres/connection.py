"""One connection: how it is made, how statements and vectors cross it, and what its errors become."""

import re
import struct
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import Format
from pydantic import SecretStr

from likelens.errors import InvalidInput, StorageFull, Unavailable
from likelens.store.protocol import StoreAway
from likelens.store.tables.sql import INSERT, Packed, many_rows_each, unpack

# With a second @, or a / before the first, part of the password would be read as the host and shown in errors.
URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@]*")
CLIENT_DEFAULTS = {
    "application_name": "likelens",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
SESSION = """
    SET jit = off;
    SET enable_seqscan = off; -- a plan made for a table that was still small would stay in use as it grows
    SET max_parallel_workers_per_gather = 0; -- requests run side by side already
    SET tcp_keepalives_idle = 10; -- so that the locks of a machine that vanished are freed
    SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 4;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
# Connections, shutdowns, too many clients, a standby that is not promoted yet, and a session that idled too long.
AWAY_STATES = ("08", "57P", "53300", "25006", "25P03")
LONG_LIST = 32


def parse_url(url: SecretStr) -> SecretStr:
    """Make libpq's connection string. libpq's own errors are hidden, because they would quote the password."""
    try:
        if URL.fullmatch(text := url.get_secret_value()):
            given: dict[str, Any] = CLIENT_DEFAULTS | conninfo_to_dict(text) | {"client_encoding": "UTF8"}
            return SecretStr(make_conninfo(**given))
    except psycopg.Error, UnicodeError:
        pass
    raise InvalidInput(
        "invalid_database_url",
        "The database URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @, / or % in the password as %40, %2F or %25.",
    )


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        reason = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        if isinstance(error, psycopg.errors.DiskFull):
            raise StorageFull(
                "disk_full", f"PostgreSQL has no room ({reason}). This write was not stored; earlier ones are safe."
            ) from error
        failing = isinstance(error, psycopg.OperationalError)
        if error.sqlstate.startswith(AWAY_STATES) if error.sqlstate else failing:
            raise StoreAway("database_away", f"Cannot reach PostgreSQL: {reason}.") from error
        if failing or isinstance(error, psycopg.errors.InsufficientPrivilege):
            raise Unavailable("database_error", f"PostgreSQL refused: {reason}.") from error
        raise


class Connection:
    """Statements may mark their values with `?` or, to use one twice, with `$1`."""

    def __init__(self, raw: psycopg.Connection[Any]) -> None:
        self.raw = raw
        self.script(SESSION)

    def __call__(self, statement: str, *values: Any, replan: bool = False) -> list[Any]:
        """Frequent statements are planned once, unless the best plan depends on the values."""
        replan = replan or any(isinstance(value, list) and len(value) > LONG_LIST for value in values)
        cursor = self.raw.execute(
            _numbered(statement), _without_nul(values), prepare=False if replan else None, binary=True
        )
        return [] if cursor.rownumber is None else cursor.fetchall()

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        if INSERT.fullmatch(statement):
            for longer, values in many_rows_each(statement, rows):
                self(longer, *values)
        else:
            self.raw.cursor().executemany(_numbered(statement), map(_without_nul, rows))

    def script(self, statements: str) -> None:
        self.raw.execute(statements, prepare=False)

    def stream(self, statement: str) -> Generator[Sequence[Any]]:
        yield from self.raw.cursor().stream(statement, binary=True)

    def use_schema(self) -> None:
        """Find our tables and pgvector's names, and exchange its vectors as packed floats."""
        [(oid, _)] = self(
            "SELECT type.oid, set_config('search_path', 'likelens, ' || extnamespace::regnamespace, false)"
            " FROM pg_extension JOIN pg_type type ON typnamespace = extnamespace AND typname = 'vector'"
            " WHERE extname = 'vector'"
        )
        self.raw.adapters.register_dumper(Packed, type("VectorDumper", (_VectorDumper,), {"oid": oid}))
        self.raw.adapters.register_loader(oid, _VectorLoader)

    def close(self) -> None:
        self.raw.close()


class _VectorDumper(Dumper):
    """pgvector's binary form: the dimension, two unused bytes, and big-endian floats."""

    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        [vector] = unpack([obj])  # pgvector has no compact form
        return struct.pack(">HH", len(vector), 0) + bytes(vector.byteswap().tobytes())


class _VectorLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> bytes:
        return np.frombuffer(data, ">f4", offset=4).byteswap().tobytes()


@lru_cache(maxsize=256)
def _numbered(statement: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)


def _without_nul(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold NUL. No item may have one, but the report of a refused item can."""
    return [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]
