"""Looks for damage in a copy of the database. Only what likelens can never have written counts as damage."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image
from safetensors.numpy import load

from likelens.common.backup_seal import Damage
from likelens.errors import LikelensError
from likelens.schemas.fields import IndexKind
from likelens.store.embedded.database import Connection
from likelens.store.embedded.migrations import migrate
from likelens.store.records import VECTOR_CONTENT, vector_digest
from likelens.store.tables.compact import compact, is_compact
from likelens.store.tables.sql import unpack
from likelens.store.tables.vectors import READ_STEP

LENGTH_TOLERANCE = 1e-4  # rounding leaves a unit vector's squared length some hundred times closer to 1
JSON_COLUMNS = {
    "items": ["metadata"],
    "synced": ["said"],
    "listings": ["state"],
    "pruned_items": ["edits"],
    "spaces": ["model"],
    "jobs": ["request", "result", "error"],
    "api_keys": ["definition"],
    "collections": ["private_fields", "public_filter", "feed_defaults", "field_names"],
}
OWN_SPACES = "(SELECT key FROM spaces WHERE collection = collections.key)"
CONTRADICTIONS = {
    "a row refers to one that is missing": "SELECT 1 FROM pragma_foreign_key_check",
    "a collection's count is wrong": (
        "SELECT 1 FROM collections WHERE count <> (SELECT count(*) FROM items WHERE collection = collections.key)"
    ),
    "a space's count is wrong": (
        "SELECT 1 FROM spaces WHERE count <> (SELECT count(*) FROM vectors WHERE space = spaces.key)"
    ),
    "a collection names a space that it does not have": (
        f"SELECT 1 FROM collections WHERE coalesce(image_space, 0) NOT IN {OWN_SPACES}"
        f" OR text_space NOT IN {OWN_SPACES}"
        f" OR EXISTS (SELECT 1 FROM json_tree(history) WHERE atom NOT IN {OWN_SPACES})"
    ),
    "a collection's index type is unknown": f"SELECT 1 FROM collections WHERE index_kind NOT IN {get_args(IndexKind)}",
    "a trained space has lost its backbone or its weights": (
        "SELECT 1 FROM spaces AS trained WHERE parent NOT IN (SELECT key FROM spaces)"
        " OR weights IS NOT NULL AND weights NOT IN (SELECT name FROM blobs WHERE space = trained.key)"
    ),
    "an item has lost its image": (
        f"SELECT 1 FROM items WHERE content NOT LIKE '{VECTOR_CONTENT}%'"
        " AND NOT EXISTS (SELECT 1 FROM images WHERE images.content = items.content)"
    ),
    "keys would be used twice": " UNION ALL ".join(
        f"SELECT 1 WHERE (SELECT max(rowid) FROM {table})"
        f" > (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = '{table}')"
        for table in ("collections", "spaces", "items", "vectors", "synced")
    ),
}


def check_rows(sql: Connection) -> None:
    """Check rows in this release's format. SQLite's own check does not look inside values, which fill most pages."""
    for reason, query in CONTRADICTIONS.items():
        if sql(f"{query} LIMIT 1"):
            raise Damage(reason)
    for table, columns in JSON_COLUMNS.items():
        for column in columns:
            with _reading(f"the {column} of one of the {table}"):
                for (text,) in sql.cursor(f"SELECT {column} FROM {table} WHERE NOT json_valid({column})"):
                    json.loads(text or "null")  # Python also writes and reads NaN
    _check_vectors(sql)
    _check_blobs(sql)
    _check_images(sql, decode=False)


def check_every_value(sql: Connection) -> None:
    """The slower checks, for a file that has no checksum."""
    with closing(Connection(Path(":memory:")).raw) as blank:
        migrate(blank)
        schema = "SELECT type, name, tbl_name, sql FROM sqlite_schema"
        if {*blank.execute(schema)} - {*sql(schema)}:
            raise Damage("its tables are not those of likelens")
        texts = blank.execute(
            "SELECT tbl_name, group_concat(field.name) FROM sqlite_schema AS part,"
            " pragma_table_info(tbl_name) AS field WHERE part.type = 'table' AND field.type = 'TEXT' GROUP BY tbl_name"
        ).fetchall()
    for table, columns in texts:
        with _reading(f"some text of the {table}"):
            for _ in sql.cursor(f"SELECT {columns} FROM {table}"):  # fails on what is not UTF-8
                pass
    _check_sent_vectors(sql)
    _check_images(sql, decode=True)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except Damage, LikelensError, MemoryError:
        raise
    except Exception as error:  # parsers raise many kinds
        raise Damage(f"{what} cannot be read") from error


def _check_vectors(sql: Connection) -> None:
    kinds = "SELECT key, dimension, parent IS NOT NULL AND weights IS NULL FROM spaces"
    for space, dimension, is_of_regions in sql(kinds):
        cursor = sql.cursor("SELECT item, vector FROM vectors WHERE space = ?", space)
        while rows := cursor.fetchmany(READ_STEP):
            size = len(compact(np.ones((1, dimension), np.float32))[0]) if is_of_regions else 4 * (dimension or 0)
            good = np.array([(len(vector), is_compact(vector)) == (size, is_of_regions) for _, vector in rows])
            if good.all():
                with np.errstate(all="ignore"):
                    vectors = unpack([vector for _, vector in rows])
                    good = abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < LENGTH_TOLERANCE
            if not good.all():
                raise Damage(f"the vector of {_item(sql, 'key', rows[good.argmin()][0])} is broken")


def _check_sent_vectors(sql: Connection) -> None:
    """An item that came as a vector is known by that vector's hash."""
    rows = sql.cursor(
        "SELECT items.key, content, name, vector FROM items JOIN vectors ON item = items.key"
        f" JOIN spaces ON spaces.key = space WHERE content LIKE '{VECTOR_CONTENT}%' ORDER BY items.key"
    )
    for (key, content), its_rows in groupby(rows, itemgetter(0, 1)):
        hashes = (vector_digest(space, vector) for *_, space, vector in its_rows)
        if content.removeprefix(VECTOR_CONTENT) not in hashes:
            raise Damage(f"the vector of {_item(sql, 'key', key)} has changed")


def _check_images(sql: Connection, decode: bool) -> None:
    for content, copy in sql.cursor("SELECT content, data FROM images"):
        try:
            is_whole_jpeg = copy.startswith(b"\xff\xd8") and copy.endswith(b"\xff\xd9")
            if not is_whole_jpeg:
                Image.open(io.BytesIO(copy), formats=["PNG"]).verify()  # each part of a PNG has a checksum
            elif decode:
                image = Image.open(io.BytesIO(copy), formats=["JPEG"])
                image.draft("L", (1, 1))
                image.load()
        except Exception as error:  # decoders raise many kinds
            raise Damage(f"the image of {_item(sql, 'content', content)} is broken") from error


def _check_blobs(sql: Connection) -> None:
    blobs = sql("SELECT DISTINCT key, spaces.name, weights, blobs.name FROM spaces JOIN blobs ON space = key")
    for key, space, weights, name in blobs:
        data = bytearray()
        with _reading(f"the {name} of the space {space}"):
            parts = "SELECT start, data FROM blobs WHERE space = ? AND name = ? ORDER BY start"
            for start, part in sql.cursor(parts, key, name):
                if start != len(data):
                    raise ValueError("a part is missing")
                data += part
            if not _parses(bytes(data), is_weights=name == weights):
                raise ValueError("it is not what was stored")


def _parses(data: bytes, is_weights: bool) -> bool:
    if is_weights:
        tensors = load(data)
        # The file ends with a trained matrix, so zeros there are a lost page.
        is_finite = all(np.isfinite(tensor).all() for tensor in tensors.values())
        return is_finite and {"head.weight", "head.bias"} <= tensors.keys() and any(data[-14_000:])
    if data.startswith(b"PK\3\4"):
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    if data.startswith(b'{"'):
        json.loads(data)
    return not data.startswith(b"<!") or not data.decode().endswith("\0")


def _item(sql: Connection, column: str, value: object) -> str:
    select = f"SELECT id, name FROM items JOIN collections ON collections.key = collection WHERE items.{column} = ?"
    return next((f"the item {item!r} in {name!r}" for item, name in sql(select, value)), "an item")
