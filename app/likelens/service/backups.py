"""Getting data out: a backup of everything, or one collection's items and vectors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import to_json

from likelens.common.arrays import Vectors
from likelens.common.backup_seal import Damage
from likelens.common.data_folder import DataFolder
from likelens.errors import LikelensError, NotFound
from likelens.schemas.vectors import VectorColumns, packed
from likelens.service.embedding.fingerprints import compute_fingerprint
from likelens.service.spaces.exports import check_complete, read_backbone_vectors
from likelens.settings import Settings
from likelens.store.embedded.restoring import seal_if_sound
from likelens.store.passing_files import passing_file
from likelens.store.protocol import Store
from likelens.store.records import Collection, Item, Space, Stale, space_keys
from likelens.store.tables.items import PAGE
from likelens.store.tables.sql import unpack

PASSING = ".likelens-passing-copies"
VECTOR_PAGE_BYTES = 8 * 2**20


class Backups:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._tables, self._settings = store, store.tables, settings

    def backup(self, through: Path | None = None) -> tuple[int, Iterator[bytes]]:
        """The size, and the bytes. The copy has no name once it is made, so an abandoned download leaves nothing.

        It is made in the data folder, or in the folder `through`.
        """
        with passing_file(through / PASSING if through else DataFolder(self._settings.data).passing) as copy:
            try:
                self._store.backup(copy)
                seal_if_sound(copy)
            except Damage as error:
                raise LikelensError(
                    "database_damaged",
                    f"No backup was made, because the database is damaged: {error}. "
                    "If that names an item or a space, delete it and add it again. Or restore an earlier backup.",
                ) from error
            return copy.stat().st_size, _blocks(copy.open("rb"))

    def export(self, name: str, space_name: str | None) -> Iterator[bytes]:
        """JSON Lines, each in the form that /index takes."""
        collection = self._tables.catalog.get(name)
        space = collection.space_named(space_name) if space_name else collection.image_space
        check_complete(self._tables, collection, space)
        return self._lines(collection, space)

    def vector_page(self, name: str, space_name: str | None, after: int, key: int | None) -> bytes:
        collection = self._tables.catalog.get(name)
        if key not in (None, collection.key):
            raise NotFound("collection_not_found", f"The collection {name!r} was deleted during this read.")
        space = collection.space_named(space_name) if space_name else collection.image_space
        if not after:
            check_complete(self._tables, collection, space)
        rows, size = list[tuple[Any, ...]](), 0
        while size < VECTOR_PAGE_BYTES and (part := self._tables.vectors.with_items(collection, space, after, PAGE)):
            rows += part
            after, size = part[-1][0], size + sum(len(row[3]) + len(row[5]) + 100 for row in part)
        backbone_vectors = read_backbone_vectors(self._tables, collection, space, [row[1] for row in rows])
        fingerprint = compute_fingerprint(self._tables.blobs, space)
        if space.key not in space_keys(self._tables.catalog.all()):
            raise Stale  # or this would pass for the last page
        _, ids, labels, metadata, originals, blobs = map(list, zip(*rows, strict=True)) if rows else [[]] * 6
        following = str(after) if size >= VECTOR_PAGE_BYTES else None
        columns = VectorColumns(
            space=space.name,
            space_fingerprint=fingerprint,
            ids=ids,
            labels=labels,
            metadata=metadata,
            originals=originals,
            next=following,
        )
        vectors = unpack(blobs).reshape(len(blobs), -1 if blobs else space.dimension or 0)
        return packed(to_json(columns), vectors, backbone_vectors)

    def _lines(self, collection: Collection, space: Space) -> Iterator[bytes]:
        origin = {"space": space.name, "space_fingerprint": compute_fingerprint(self._tables.blobs, space)}
        for page in self._tables.items.pages(collection):
            vectors = self._tables.vectors.of(space, [item.key for item in page])
            backbone = read_backbone_vectors(self._tables, collection, space, [item.id for item in page])
            rows = zip(page, [None] * len(page) if backbone is None else backbone, strict=True)
            yield b"".join(_line(item, origin, vectors.get(item.key), backbone_row) for item, backbone_row in rows)
        if space.key not in space_keys(self._tables.catalog.all()):
            raise Stale  # breaks the download off, so that a part cannot pass for the whole


def _line(item: Item, origin: dict[str, str], vector: Vectors | None, backbone_vector: Vectors | None) -> bytes:
    fields: dict[str, Any] = {"id": item.id, "label": item.label, "metadata": item.metadata, **origin}
    fields |= {"original": item.original} if item.original else {}
    if backbone_vector is not None and backbone_vector.any():
        fields["backbone_vector"] = backbone_vector.tolist()
    return to_json(fields | {"vector": None if vector is None else vector.tolist()}) + b"\n"


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(2**22):
            yield block
