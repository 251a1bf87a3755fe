"""Items and their working copies."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from likelens.common.pipelines import batched
from likelens.errors import Conflict, NotFound, TooLarge
from likelens.schemas.items import CONTENT_NEEDED
from likelens.schemas.sources import SyncStep
from likelens.store.pages import Ranked
from likelens.store.records import VECTOR_CONTENT, Collection, Hit, Item, ReplyRoom, Stale, StoredVector, Write, Written
from likelens.store.tables.item_rows import ItemRows, item_keys
from likelens.store.tables.listings import record_write
from likelens.store.tables.pruned_items import EditRestorer, erase_edits, save_edits
from likelens.store.tables.sql import Sql, Table, check_version, to_json
from likelens.store.tables.synced import SyncedWrites, mark_deleted, synced_where
from likelens.store.tables.vectors import insert_vectors, vectors_of_items

ITEM_COLUMNS = "items.key, items.id, items.label, items.metadata, items.content, items.stamp, items.original"
PAGE = 1000
DELETE_STEP = 5000  # other writes can run between two steps
EDITING = (
    "Values without an image go to an item, a label, or the SKU of a product without variants. "
    "To add an item, give its image; in a table, name that column with --column url=HEADER."
)
REPLACING = (
    "The item has a stored image, which this different vector would replace. "
    "Leave out the vector to change only its values, or set overwrite (--overwrite) to delete the image."
)


def to_item(row: Sequence[Any]) -> Item:
    key, item_id, label, metadata, content, stamp, original = row
    return Item(key, item_id, label, from_json(metadata), content, stamp, original)


def items_by_key(sql: Sql, keys: list[int]) -> list[Item]:
    return [to_item(row) for row in sql(f"SELECT {ITEM_COLUMNS} FROM items WHERE key = ANY(?) ORDER BY key", keys)]


class FoundItems:
    """Reads the items of search results, each once however many queries find it."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._read: dict[int, tuple[Item, int]] = {}  # each with the length of its metadata

    def hits(self, page: list[Ranked], room: ReplyRoom | None) -> list[Hit]:
        items = self._items([each.item for each in page], room)
        return [Hit(each.score, item, each.bonus) for each, item in zip(page, items, strict=True)]

    def _items(self, keys: list[int], room: ReplyRoom | None) -> Iterator[Item]:
        for part in batched(keys, 256):
            if new := [key for key in part if key not in self._read]:
                rows = self._sql(f"SELECT {ITEM_COLUMNS} FROM items WHERE key = ANY(?)", new)
                self._read |= {row[0]: (to_item(row), len(row[3])) for row in rows}
            if room:
                room.take(sum(self._read[key][1] for key in part))
            yield from (self._read[key][0] for key in part)


def delete_items(sql: Sql, keys: list[int], by_user: bool = True) -> int:
    """Delete items, which must all be of one collection."""
    rows = sql("DELETE FROM items WHERE key = ANY(?) RETURNING collection, id, content", keys)
    delete_unused_images(sql, [content for _, _, content in rows])
    if rows and by_user:
        ids = [item_id for _, item_id, _ in rows]
        mark_deleted(sql, rows[0][0], ids)
        erase_edits(sql, rows[0][0], ids)
    return len(rows)


class Items(Table):
    def by_id(self, collection: Collection, ids: list[str]) -> dict[str, Item]:
        with self._database.read() as sql:
            return items_by_id(sql, collection, ids)

    def by_key(self, keys: list[int]) -> list[Item]:
        with self._database.read() as sql:
            return items_by_key(sql, keys)

    def page(self, collection: Collection, after: int, limit: int, source: str | None = None) -> list[Item]:
        where, values = ("AND source = ?", [source]) if source else ("", [])
        select = f"SELECT {ITEM_COLUMNS} FROM items WHERE collection = ? {where} AND key > ? ORDER BY key LIMIT ?"
        return [to_item(row) for row in self._read(select, collection.key, *values, after, limit)]

    def pages(self, collection: Collection) -> Iterator[list[Item]]:
        """Every item, each page as of its own moment."""
        after = 0
        while page := self.page(collection, after, PAGE):
            yield page
            after = page[-1].key

    def image(self, content: str) -> bytes | None:
        return next((data for (data,) in self._read("SELECT data FROM images WHERE content = ?", content)), None)

    def known(self, collection: Collection, contents: list[str]) -> dict[str, str | None]:
        """The contents that need no embedding, each with the date on which it was taken."""
        with self._database.read() as sql:
            complete = list(_shared_vectors(sql, collection, contents))
            return dict(sql("SELECT content, taken FROM images WHERE content = ANY(?)", complete))

    def upsert(self, collection: Collection, writes: Sequence[Write]) -> list[Written]:
        """Store in one transaction. A write may fail alone."""
        with self._changing(collection.name) as sql:
            check_version(sql, collection)
            record_write(sql, collection, [write.listing for write in writes if write.listing])
            _settle_dimensions(sql, collection, writes)
            synced, rows = SyncedWrites(sql, collection, writes), ItemRows(collection)
            stored = items_by_id(sql, collection, synced.ids)
            old_contents = [item.content for item in stored.values()]
            contents = [write.content for write in writes if write.listing and write.content]
            written, renewed, restorer = [], {}, EditRestorer(sql, collection, synced.ids, contents)
            for write in map(synced.identified, writes):
                is_new = write.id not in stored
                written.append(apply_write(write, stored, synced, rows))
                if written[-1].outcome == "indexed":
                    renewed[write.id] = write
                    if is_new and (edits := restorer.take_edits(write)):
                        with suppress(TooLarge):
                            stored[write.id] = rows.put(stored[write.id], edits)
                            renewed[write.id] = edits if edits.content else write
            shared = _shared_vectors(sql, collection, [each.content for each in renewed.values() if not each.vectors])
            vectors = {item_id: write.vectors or shared.get(write.content, {}) for item_id, write in renewed.items()}
            if not all(vectors.values()):
                raise Stale
            rows.store(sql)
            synced.store()
            _insert_images(sql, [(write.content, *write.image) for write in renewed.values() if write.image])
            keys = item_keys(sql, collection, list(vectors))
            sql("DELETE FROM vectors WHERE item = ANY(?)", list(keys.values()))
            insert_vectors(sql, {keys[item_id]: by_space for item_id, by_space in vectors.items()})
            delete_unused_images(sql, old_contents if renewed else [])
            return written

    def edit(self, collection: Collection, item_id: str, changes: dict[str, Any]) -> Item | None:
        with self._database.write() as sql:
            old, rows = items_by_id(sql, collection, [item_id]).get(item_id), ItemRows(collection)
            item = old and rows.put(old, Write(item_id, None, changes))
            rows.store(sql)
            return item

    def delete(self, collection: Collection, ids: list[str], keep: str | None = None) -> int:
        with self._changing(collection.name) as sql:
            if keep and not item_keys(sql, collection, [keep]):
                raise Conflict(
                    "keeper_gone", f"{keep} is gone, so the others were not deleted. Choose another to keep."
                )
            erase_edits(sql, collection.key, ids)  # of items that are pruned at the moment
            return delete_items(sql, list(item_keys(sql, collection, ids).values()))

    def prune(self, collection: Collection, ids: list[str], step: SyncStep) -> int:
        """Delete items whose files are gone. If such a file returns, so does its item."""
        with self._changing(collection.name) as sql:
            record_write(sql, collection, [step])
            return prune_items(sql, collection, ids)


def prune_items(sql: Sql, collection: Collection, ids: list[str]) -> int:
    items = items_by_id(sql, collection, ids)
    save_edits(sql, collection, items, synced_where(sql, collection, "id = ANY(?)", list(items)))
    sql("DELETE FROM synced WHERE collection = ? AND id = ANY(?)", collection.key, list(items))
    return delete_items(sql, [item.key for item in items.values()], by_user=False)


def _insert_images(sql: Sql, rows: list[tuple[Any, ...]]) -> None:
    insert = "INSERT INTO images (content, data, taken, width, height, file_bytes)"
    sql.many(f"{insert} VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", (row[:-1] for row in rows))
    formats = [(content, name) for content, *_, name in rows if name != "JPEG"]
    sql.many("INSERT INTO image_formats (content, format) VALUES (?, ?) ON CONFLICT DO NOTHING", formats)


def apply_write(write: Write, stored: dict[str, Item], synced: SyncedWrites, rows: ItemRows) -> Written:
    """Apply `write` to `stored`, `synced` and `rows` in memory. The caller stores them, unless it is only planning."""
    old, listing, record = stored.get(write.id), write.listing, None
    needed = Conflict(CONTENT_NEEDED, "The item is new or its stamp has changed, so send its image.")
    if listing and synced.skips(write, listing):
        return Written("skipped", write.id)
    if listing and old and (conflict := synced.find_image_conflict(write, listing, old)):
        return Written(None, write.id, conflict)
    if old and old.has_image and (write.content or "").startswith(VECTOR_CONTENT) and not write.overwrite:
        return Written(None, write.id, Conflict("would_replace_image", REPLACING))
    if listing and (old or write.content):
        # Values follow the source even without its image, which may turn out to be unreadable.
        content = synced.content_of(write)
        has_image = write.content or (old and content and (content == old.content or not listing.overwrite))
        error = None if has_image else needed
        write, record = synced.applied(write, listing, old)
    elif write.content or (old and (write.is_edit or old.stamp == write.changes["stamp"])):
        error = None
    elif write.is_edit:
        return Written(None, write.id, NotFound("item_not_found", f"There is no item {write.id!r}. {EDITING}"))
    else:
        return Written(None, write.id, needed)
    try:
        new = stored[write.id] = rows.put(old, write)
    except TooLarge as too_large:
        return Written(None, write.id, too_large)
    if record:
        synced.record(record)
    else:
        synced.written_by_user(write.id)
    if old is None or old.content != new.content:
        return Written("indexed", write.id)
    has_changed = new is not old and (old.label != new.label or to_json(old.metadata) != to_json(new.metadata))
    if has_changed and (listing or write.is_edit):
        return Written("updated", write.id, error)
    return Written(None if error else "unchanged", write.id, error)


def items_by_id(sql: Sql, collection: Collection, ids: list[str]) -> dict[str, Item]:
    rows = sql(f"SELECT {ITEM_COLUMNS} FROM items WHERE collection = ? AND id = ANY(?)", collection.key, ids)
    return {row[1]: to_item(row) for row in rows}


def _shared_vectors(
    sql: Sql, collection: Collection, contents: Iterable[str | None]
) -> dict[str | None, dict[int, StoredVector]]:
    """For each content, the vectors of an item that has it, if that item is in every space."""
    found: dict[str | None, dict[int, StoredVector]] = {}
    for content in set(contents):
        [(item,)] = sql("SELECT max(key) FROM items WHERE content = ? AND collection = ?", content, collection.key)
        by_space = vectors_of_items(sql, [item])[item] if item else {}
        # Its regions may still be to come, and are then filled in for both.
        if by_space.keys() >= {space.key for space in collection.spaces}:
            found[content] = by_space
    return found


def _settle_dimensions(sql: Sql, collection: Collection, writes: Sequence[Write]) -> None:
    """A space with no model takes its size from its first vector."""
    for space in collection.spaces:
        sizes = (len(write.vectors[space.key].vector) for write in writes if space.key in write.vectors)
        if space.dimension is None and (size := next(sizes, None)):
            sql("UPDATE spaces SET dimension = ? WHERE key = ?", size, space.key)
            sql("UPDATE collections SET version = version + 1 WHERE key = ?", collection.key)


def delete_unused_images(sql: Sql, contents: list[str]) -> None:
    unused = "NOT EXISTS (SELECT 1 FROM items WHERE items.content = images.content)"
    sql(f"DELETE FROM images WHERE content = ANY(?) AND {unused}", contents)
