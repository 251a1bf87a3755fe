"""Collections, their spaces, and the pointers between them."""

import json
import secrets
from dataclasses import dataclass, field, fields, replace
from typing import Any

from likelens.common.names import find_unused_name
from likelens.errors import Conflict, NotFound
from likelens.schemas.fields import IndexKind
from likelens.store.records import Collection, Space, Stale
from likelens.store.tables.blobs import put_blob
from likelens.store.tables.items import delete_items
from likelens.store.tables.sql import Sql, Table, check_version, to_json

SPACE_COLUMNS = ", ".join(column.name for column in fields(Space) if column.name not in ("regions", "regions_of"))
FIRST_CALIBRATION_AT = 256


@dataclass(frozen=True)
class NewSpace:
    name: str
    model_name: str
    model: str | None
    dimension: int | None
    has_text: bool = False
    parent: int | None = None
    weights: str | None = None
    build: str | None = None
    blobs: dict[str, bytes] = field(default_factory=dict)


class Catalog(Table):
    def names(self) -> list[str]:
        return [name for (name,) in self._read("SELECT name FROM collections ORDER BY name")]

    def all(self) -> list[Collection]:
        return [collection for name in self.names() if (collection := self.find(name))]

    def find(self, name: str) -> Collection | None:
        with self._database.read() as sql:
            return _find(sql, name)

    def get(self, name: str) -> Collection:
        with self._database.read() as sql:
            return _get(sql, name)

    def find_name_by_items(self, item_keys: list[int]) -> str | None:
        """The collection of some items, which must all be of one."""
        owner = "SELECT collection FROM items WHERE key = ANY(?) LIMIT 1"
        return next(
            (name for (name,) in self._read(f"SELECT name FROM collections WHERE key = ({owner})", item_keys)), None
        )

    def count_items(self, collection: Collection, space: Space | None = None) -> int:
        """Use this for a count that a reply shows, because a scoped catalog leaves out the hidden items."""
        return (space or collection).count

    def estimate_count(self, collection: Collection) -> int:
        """Like `count_items`, for ranking. A scoped catalog may give a cached count."""
        return collection.count

    def create(self, name: str, index: IndexKind, space: NewSpace, scratch: bool = False) -> Collection:
        """Make the collection, unless another request just did."""
        with self._database.write() as sql:
            if not _find(sql, name):
                insert = "INSERT INTO collections (name, index_kind, scratch, cursor_cipher_key) VALUES (?, ?, ?, ?)"
                [(key,)] = sql(f"{insert} RETURNING key", name, index, int(scratch), secrets.token_hex(16))
                _start_with(sql, key, space)
            return _get(sql, name)

    def restart(self, name: str, space: NewSpace) -> None:
        """Give an empty collection another model."""
        with self._changing(name) as sql:
            collection = _get(sql, name)
            if collection.count:
                raise Conflict(
                    "model_in_use",
                    f"The collection {name!r} holds vectors of {collection.image_space.model_name}. "
                    f"Re-embed it with `likelens switch --model {space.model_name}`, or use another collection.",
                )
            sql("DELETE FROM spaces WHERE collection = ?", collection.key)
            _start_with(sql, collection.key, space)
            if collection.regions:
                _add_regions(sql, name)

    def set_index(self, collection: Collection, index: IndexKind) -> None:
        with self._changing(collection.name) as sql:
            sql("UPDATE collections SET index_kind = ? WHERE key = ?", index, collection.key)

    def set_keep_queries(self, collection: Collection, keeps: bool) -> None:
        """Turning it off forgets those that were kept."""
        with self._database.write() as sql:
            sql("UPDATE collections SET keep_queries = ? WHERE key = ?", int(keeps), collection.key)
            if not keeps:
                sql("DELETE FROM examples WHERE collection = ? AND kind = 'query'", collection.key)

    def set_privacy(
        self, collection: Collection, private_fields: list[str] | None, public_filter: dict[str, Any] | None
    ) -> None:
        """None leaves a setting as it is. An empty one is stored too, so that feeds know it for a user's choice."""
        values = (None if value is None else to_json(value) for value in (private_fields, public_filter))
        changes = "private_fields = coalesce(?, private_fields), public_filter = coalesce(?, public_filter)"
        self._write(f"UPDATE collections SET {changes} WHERE key = ?", *values, collection.key)

    def set_regions(self, name: str, has_them: bool) -> None:
        """From this moment on, every write has regions, or none has."""
        with self._changing(name) as sql:
            collection = _get(sql, name)
            if has_them != bool(collection.regions):
                _bump_version(sql, collection)
                sql("DELETE FROM spaces WHERE key = ANY(?)", [space.key for space in collection.regions])
            if has_them:
                _add_regions(sql, name)

    def drop_some_regions(self, name: str, count: int) -> bool:
        """One small step of turning them off. False once they are gone."""
        with self._database.write() as sql:
            if any(_empty_a_little(sql, space, count) for space in _get(sql, name).regions):
                return True
        self.set_regions(name, False)
        return False

    def drop(self, collection: Collection) -> None:
        with self._database.write() as sql:
            keys = [key for (key,) in sql("SELECT key FROM items WHERE collection = ?", collection.key)]
            delete_items(sql, keys, by_user=False)
            sql("DELETE FROM jobs WHERE collection = ?", collection.name)
            sql("DELETE FROM collections WHERE key = ?", collection.key)

    def drop_some(self, collection: Collection, count: int) -> bool:
        """One small step of a drop. False once the collection is gone."""
        with self._database.write() as sql:
            if keys := sql("SELECT key FROM items WHERE collection = ? LIMIT ?", collection.key, count):
                return bool(delete_items(sql, [key for (key,) in keys], by_user=False))
            if any(_empty_a_little(sql, space, count) for space in (*collection.regions, *collection.spaces)):
                return True
            some = "SELECT collection, kind, id FROM examples WHERE collection = ? LIMIT ?"
            if sql(
                f"DELETE FROM examples WHERE (collection, kind, id) IN ({some}) RETURNING id", collection.key, count
            ):
                return True
            some = "SELECT key FROM synced WHERE collection = ? LIMIT ?"
            if sql(f"DELETE FROM synced WHERE key IN ({some}) RETURNING key", collection.key, count):
                return True
        self.drop(collection)
        return False

    def add_space(self, name: str, space: NewSpace) -> Space:
        """From this moment on, every write goes to the new space too."""
        with self._changing(name) as sql:
            collection = _get(sql, name)
            key = _insert_space(sql, collection.key, space)
            if collection.regions:
                _add_regions(sql, name)
            sql("UPDATE collections SET version = version + 1 WHERE key = ?", collection.key)
            return _get(sql, name).space(key)

    def drop_space(self, collection: Collection, space: Space) -> None:
        with self._changing(collection.name) as sql:
            _bump_version(sql, collection)
            history = [pair for pair in collection.history if space.key not in pair]
            sql("UPDATE collections SET history = ? WHERE key = ?", to_json(history), collection.key)
            sql("DELETE FROM spaces WHERE key = ANY(?)", [each.key for each in (space, space.regions) if each])

    def drop_some_of_space(self, collection: Collection, space: Space, count: int) -> bool:
        """One small step of a drop. False once the space is gone."""
        with self._database.write() as sql:
            check_version(sql, collection)
            if any(_empty_a_little(sql, each, count) for each in (space.regions, space) if each):
                return True
        self.drop_space(collection, space)
        return False

    def flip(self, collection: Collection, image: int, text: int | None, history: list[tuple[int, int | None]]) -> None:
        """Point queries at other spaces, unless that would lose items."""
        with self._changing(collection.name) as sql:
            now = _get(sql, collection.name)
            _bump_version(sql, collection)
            if missing := now.count - now.space(image).count:
                raise would_drop(missing, now.space(image).name)
            update = "UPDATE collections SET image_space = ?, text_space = ?, history = ? WHERE key = ?"
            sql(update, image, text, to_json(history), collection.key)

    def set_precision(self, space: Space, build: tuple[str, bytes] | None, calibrate_at: int, setbacks: int) -> None:
        """Adopt an int8 build, or with None return to float."""
        with self._database.write() as sql:
            update = "UPDATE spaces SET build = ?, calibrate_at = ?, setbacks = ? WHERE key = ? RETURNING key"
            if sql(update, build and build[0], calibrate_at, setbacks, space.key):
                sql("DELETE FROM blobs WHERE space = ? AND name = ?", space.key, space.build)
                if build:
                    put_blob(sql, space.key, *build)

    def mark_checked(self, space: Space, seq: int) -> None:
        self._write("UPDATE spaces SET checked = ? WHERE key = ?", seq, space.key)


def would_drop(missing: int, space: str) -> Conflict:
    return Conflict(
        "would_drop_items",
        f"Switching to {space} would drop {missing} items that have no vector there. "
        "Items sent as vectors have no image to embed: send their images, or delete them.",
    )


def _empty_a_little(sql: Sql, space: Space, count: int) -> bool:
    """Delete some vectors, or else one part of a blob. False if there was nothing left."""
    some = "SELECT seq FROM vectors WHERE space = ? LIMIT ?"
    if sql(f"DELETE FROM vectors WHERE seq IN ({some}) RETURNING seq", space.key, count):
        return True
    sql("UPDATE spaces SET build = NULL WHERE key = ?", space.key)
    one = "SELECT space, name, start FROM blobs WHERE space = ? LIMIT 1"
    return bool(sql(f"DELETE FROM blobs WHERE (space, name, start) IN ({one}) RETURNING space", space.key))


def _add_regions(sql: Sql, name: str) -> None:
    """Every backbone has its own, so that a switch or a rollback finds them ready."""
    collection = _get(sql, name)
    for space in collection.spaces:
        if space.kind == "backbone" and not space.regions:
            own = NewSpace(f"{space.name}/regions", space.model_name, space.model, space.dimension, parent=space.key)
            _insert_space(sql, collection.key, own)


def _bump_version(sql: Sql, collection: Collection) -> None:
    update = "UPDATE collections SET version = version + 1 WHERE key = ? AND version = ? RETURNING key"
    if not sql(update, collection.key, collection.version):
        raise Stale


def _start_with(sql: Sql, collection: int, space: NewSpace) -> None:
    key = _insert_space(sql, collection, space)
    changes = "image_space = ?, text_space = ?, history = '[]', version = version + 1"
    sql(f"UPDATE collections SET {changes} WHERE key = ?", key, key if space.has_text else None, collection)


def _insert_space(sql: Sql, collection: int, space: NewSpace) -> int:
    taken = {name for (name,) in sql("SELECT name FROM spaces WHERE collection = ?", collection)}
    [(key,)] = sql(
        "INSERT INTO spaces (collection, name, model_name, model, dimension, parent, weights, build, calibrate_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING key",
        *(collection, find_unused_name(space.name, taken), space.model_name, space.model, space.dimension),
        *(space.parent, space.weights, space.build, FIRST_CALIBRATION_AT),
    )
    for blob, data in space.blobs.items():
        put_blob(sql, key, blob, data)
    return int(key)


def _find(sql: Sql, name: str) -> Collection | None:
    columns = "key, index_kind, count, version, scratch, image_space, text_space, history, keep_queries"
    columns += ", private_fields, public_filter, field_names, cursor_cipher_key"
    found = sql(f"SELECT {columns} FROM collections WHERE name = ?", name)
    for key, index, size, version, scratch, image, text, history, keeps, private_fields, *access in found:
        rows = sql(f"SELECT {SPACE_COLUMNS} FROM spaces WHERE collection = ? ORDER BY key", key)
        spaces = {row[0]: Space(*row) for row in rows}
        for space in list(spaces.values()):
            if space.parent and not space.weights:  # for a regions space, the column `parent` stores `regions_of`
                regions = replace(spaces.pop(space.key), parent=None, regions_of=space.parent)
                spaces[space.parent] = replace(spaces[space.parent], regions=regions)
        pairs = tuple((pair[0], pair[1]) for pair in json.loads(history))
        in_use = spaces[image], spaces.get(text)
        return Collection(
            *(key, name, index, size, version, bool(scratch), tuple(spaces.values()), *in_use, pairs, bool(keeps)),
            tuple(json.loads(private_fields or "[]")),
            *access,
        )
    return None


def _get(sql: Sql, name: str) -> Collection:
    collection = _find(sql, name)
    if collection is None:
        raise NotFound("collection_not_found", f"There is no collection {name!r}. Index some images to create it.")
    return collection
