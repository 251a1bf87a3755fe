"""What a search for duplicates reads, and the decisions that some contents are not duplicates."""

from collections import defaultdict
from typing import NamedTuple

from likelens.common.arrays import Vectors
from likelens.store.records import VECTOR_CONTENT, Collection, Space
from likelens.store.tables.sql import UNINDEXED_COLLECTION, UNINDEXED_SPACE, Table, unpack


class Original(NamedTuple):
    """What is known of a file. A content that came as a vector has zeros."""

    content: str
    width: int
    height: int
    file_bytes: int
    taken: str | None
    format: str = "JPEG"

    @property
    def has_image(self) -> bool:
        return not self.content.startswith(VECTOR_CONTENT)

    @property
    def pixels(self) -> int:
        return self.width * self.height


class Duplicates(Table):
    def page(self, collection: Collection, space: Space, after: int, limit: int) -> tuple[int, list[Original], Vectors]:
        """The originals and vectors of the next items, and the key to go on after."""
        rows = self._read(
            "SELECT items.key, vector, items.content, coalesce(width, 0), coalesce(height, 0), coalesce(file_bytes, 0),"
            f" taken, coalesce(format, 'JPEG') FROM items JOIN vectors ON item = items.key AND {UNINDEXED_SPACE} = ?"
            " LEFT JOIN images ON images.content = items.content"
            " LEFT JOIN image_formats ON image_formats.content = items.content"
            " WHERE collection = ? AND items.key > ? ORDER BY items.key LIMIT ?",
            *(space.key, collection.key, after, limit),
        )
        return rows[-1][0] if rows else after, [Original(*row[2:]) for row in rows], unpack([row[1] for row in rows])

    def image(self, content: str) -> tuple[bytes, str | None] | None:
        """The working copy and the date taken."""
        return next(iter(self._read("SELECT data, taken FROM images WHERE content = ?", content)), None)

    def ids(self, collection: Collection, contents: list[str]) -> dict[str, list[str]]:
        """The items that have each content now, oldest first."""
        select = f"SELECT content, id FROM items WHERE content = ANY(?) AND {UNINDEXED_COLLECTION} = ? ORDER BY key"
        found = defaultdict(list)
        for content, item_id in self._read(select, contents, collection.key):
            found[content].append(item_id)
        return dict(found)

    def originals(self, contents: list[str]) -> dict[str, Original]:
        """Of those that have an image."""
        rows = self._read(
            "SELECT images.content, width, height, file_bytes, taken, coalesce(format, 'JPEG') FROM images"
            " LEFT JOIN image_formats ON image_formats.content = images.content WHERE images.content = ANY(?)",
            contents,
        )
        return {row[0]: Original(*row) for row in rows}

    def decisions(self, collection: Collection) -> list[tuple[str, str]]:
        """Each content with each decision that it is part of."""
        return self._read("SELECT content, decision FROM not_duplicates WHERE collection = ?", collection.key)

    def decide(self, collection: Collection, decision: str, contents: list[str]) -> None:
        with self._database.write() as sql:
            sql.many(
                "INSERT INTO not_duplicates (collection, content, decision) SELECT key, ?, ? FROM collections"
                " WHERE key = ? ON CONFLICT DO NOTHING",
                ((content, decision, collection.key) for content in contents),
            )

    def withdraw(self, collection: Collection, decisions: list[str]) -> None:
        self._write("DELETE FROM not_duplicates WHERE collection = ? AND decision = ANY(?)", collection.key, decisions)
