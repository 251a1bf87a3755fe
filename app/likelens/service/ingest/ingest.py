"""Stores items in three stages, which overlap: read, embed and commit. A bad item fails alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from likelens.common.arrays import Vectors
from likelens.common.pipelines import ahead
from likelens.errors import InvalidInput, LikelensError
from likelens.fetching import is_stamp_of, without_credentials
from likelens.schemas.fields import ErrorDetail
from likelens.schemas.items import IndexReply, ItemFields
from likelens.schemas.prepared import Plan, PreparedRequest
from likelens.schemas.sources import origin_digest
from likelens.schemas.vectors import VectorItems
from likelens.service.background.maintenance import Maintenance
from likelens.service.collections import Collections, until_fresh
from likelens.service.embedding.fingerprints import resolve_space_name
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import (
    ITEM_ERRORS,
    Incoming,
    Loader,
    content_of,
    sent_space,
    sent_vector,
    unit_rows,
    unit_vector,
)
from likelens.service.embedding.recipes import model_of
from likelens.service.ingest import remote
from likelens.service.ingest.preparing import EmbeddedImage, get_encoder_spaces, prepare_image
from likelens.service.ingest.products import for_each_item
from likelens.service.ingest.vectors import check_backbone_vector, compute_content, derive_vectors, keep_unchanged
from likelens.service.monitoring import Monitor
from likelens.store.protocol import Store
from likelens.store.records import (
    VECTOR_CONTENT,
    Collection,
    Listing,
    Space,
    Write,
    Written,
)

IMAGES_A_COMMIT = 64
ITEMS_A_COMMIT = 2000


@dataclass
class Pending:
    """An item on its way in. Each stage adds to its write, or gives it an error."""

    item: Incoming
    write: Write
    error: LikelensError | None = None
    future: Future[EmbeddedImage] | None = None  # set while its image is being embedded
    is_unchanged: bool = False  # it has nothing to store, so it is left out of the transaction


Read = Callable[[Collection, int], Iterable[Pending]]
"""The first stage, for a collection as it is now and from an item's position on."""


class Ingest:
    def __init__(
        self,
        store: Store,
        collections: Collections,
        loader: Loader,
        embedder: ImageEmbedder,
        maintenance: Maintenance,
        monitor: Monitor,
    ) -> None:
        self._store, self._items, self._collections, self._loader = store, store.tables.items, collections, loader
        self._embedder, self._maintenance, self._monitor = embedder, maintenance, monitor
        self._blobs = store.tables.blobs

    def index(self, name: str, items: Sequence[Incoming], key: int | None = None) -> IndexReply:
        return self._run(name, key, partial(self._read, items))

    def index_vectors(
        self,
        name: str,
        sent: VectorItems,
        vectors: NDArray[Any],
        key: int | None = None,
        backbone_vectors: NDArray[Any] | None = None,
    ) -> IndexReply:
        return self._run(name, key, partial(self._read_vectors, sent, vectors, backbone_vectors))

    def plan(self, name: str, contents: list[str], key: int | None = None) -> Plan:
        collection = self._collections.for_writing(name, key)
        known = list(self._items.known(collection, contents))
        encoders = remote.planned(self._embedder, collection)
        return Plan(encoders=encoders, known=known, **dict(self._loader.rules))

    def index_prepared(self, name: str, request: PreparedRequest, key: int | None = None) -> IndexReply:
        """Store what was embedded elsewhere, in one commit."""
        return self._run(name, key, partial(self._read_prepared, request))

    def _run(self, name: str, key: int | None, read: Read) -> IndexReply:
        reply, key = IndexReply(), key or self._collections.for_writing(name).key

        def store_the_rest() -> None:
            collection = self._collections.for_writing(name, key)
            reading = ahead(read(collection, len(reply.outcomes)), self._embedder.look_ahead)
            for batch in _commits(reading):
                self._commit(collection, [self._embed(collection, pending) for pending in batch], reply)

        with self._maintenance.writing(name):
            until_fresh(store_the_rest)
        return reply

    def _read(self, items: Sequence[Incoming], collection: Collection, start: int) -> Iterator[Pending]:
        """Load each item's image or vector, and hand any image that the collection lacks to the encoder."""
        in_flight: dict[str, Future[EmbeddedImage]] = {}  # so that repeats which are not committed yet embed nothing
        dimensions: dict[int, int] = {}
        for item, data in self._loader.loaded(self._stamped(collection, items[start:])):
            pending = Pending(item, build_write(item, content_of(data) if isinstance(data, bytes) else None))
            try:
                if isinstance(data, LikelensError):
                    pending.error = data
                elif data is not None:
                    self._read_image(collection, pending, data, in_flight)
                elif item.sent("vector"):
                    pending.write = self._read_vector(collection, item, dimensions)
                elif item.sent("revalidate") and item.fields.id and item.fields.stamp:  # its host has no newer image
                    pending.is_unchanged = item.fields.model_fields_set.isdisjoint(("label", "metadata", "original"))
            except ITEM_ERRORS as error:
                pending.error = error
            yield pending

    def _stamped(self, collection: Collection, items: Sequence[Incoming]) -> Iterator[Incoming]:
        """Give each row that is to be revalidated the stamp of its last download, if that was of the same URL."""
        rows = [item.fields for item in items if item.sent("revalidate")]
        origins = [origin for row in rows if (origin := _origin(row))]
        stamps = self._store.tables.sources.stamps(collection, [row.id for row in rows if row.id], origins)
        for item in items:
            if url := item.sent("revalidate") and item.sent("url"):
                stamp = stamps.get(item.fields.id or _origin(item.fields) or "")
                item = item.updated(stamp=stamp if is_stamp_of(url, stamp) else None)
            yield item

    def _read_image(
        self, collection: Collection, pending: Pending, data: bytes, in_flight: dict[str, Future[EmbeddedImage]]
    ) -> None:
        model_of(collection.image_space)  # raises if the collection takes vectors only
        if (content := pending.write.content or "") not in in_flight:
            if known := self._items.known(collection, [content]):
                _date(pending, known[content])
                return
            if len(in_flight) > IMAGES_A_COMMIT + self._embedder.look_ahead:
                del in_flight[next(iter(in_flight))]
            in_flight[content] = prepare_image(self._embedder, self._monitor, get_encoder_spaces(collection), data)
        pending.future = in_flight[content]

    def _read_prepared(self, request: PreparedRequest, collection: Collection, start: int) -> Iterator[Pending]:
        known = self._items.known(collection, request.without_image())
        remote.check_current(self._embedder, collection, request, known)
        decoders = self._embedder.decoders
        futures = {key: decoders.submit(remote.accepted, collection, image) for key, image in request.images.items()}
        for sent in request.items[start:]:
            item = Incoming(sent, filename=sent.filename)
            pending = Pending(item, build_write(item, sent.content), future=futures.get(sent.content))
            if sent.content in known:
                _date(pending, known[sent.content])
            yield pending

    def _read_vectors(
        self,
        sent: VectorItems,
        matrix: NDArray[Any],
        backbone_matrix: NDArray[Any] | None,
        collection: Collection,
        start: int,
    ) -> Iterator[Pending]:
        resolve_name = cache(partial(resolve_space_name, self._blobs, collection, sent.space, sent.space_fingerprint))
        for index, vector in enumerate(unit_rows(matrix[start:]), start):
            item = Incoming(sent.items[index])
            try:
                space = sent_space(collection, matrix.shape[1], resolve_name())
                if isinstance(vector, LikelensError):
                    raise vector
                backbone_values = None if backbone_matrix is None else backbone_matrix[index]
                yield Pending(item, self._vector_write(collection, item, space, vector, backbone_values))
            except ITEM_ERRORS as error:
                yield Pending(item, build_write(item, None), error)

    def _read_vector(self, collection: Collection, item: Incoming, dimensions: dict[int, int]) -> Write:
        space_name = resolve_space_name(self._blobs, collection, item.sent("space"), item.sent("space_fingerprint"))
        space, vector = sent_vector(collection, item.sent("vector"), space_name)
        if dimensions.setdefault(space.key, len(vector)) != len(vector):
            raise InvalidInput(
                "wrong_dimension", f"The vector has {len(vector)} numbers, and the first had {dimensions[space.key]}."
            )
        return self._vector_write(collection, item, space, vector, item.sent("backbone_vector"))

    def _vector_write(
        self, collection: Collection, item: Incoming, space: Space, vector: Vectors, backbone_values: Any
    ) -> Write:
        backbone_vector = unit_vector(backbone_values) if backbone_values is not None and any(backbone_values) else None
        vectors = derive_vectors(self._embedder.heads, collection, space, vector, backbone_vector)
        content = compute_content(collection, vectors, next(iter(vectors)))
        write = build_write(item, content.removeprefix(VECTOR_CONTENT))
        write.content, write.vectors, write.overwrite = content, vectors, item.fields.overwrite
        return write

    def _embed(self, collection: Collection, pending: Pending) -> Pending:
        """Wait for the encoder, and give the write a vector for each space."""
        if pending.future:
            try:
                pending.write.image, outputs = pending.future.result()
            except ITEM_ERRORS as error:
                pending.error = error
                return pending
            _date(pending, pending.write.image.taken)
            pending.write.vectors = self._embedder.heads.stored(collection, outputs)
        return pending

    def _commit(self, collection: Collection, batch: list[Pending], reply: IndexReply) -> None:
        """Store the batch in one transaction. A source's values are stored even where its image has failed."""
        with self._monitor.stage("commit"):
            keep_unchanged(self._store.tables, collection, [pending.write for pending in batch if not pending.error])
            for pending in batch:
                pending.error = pending.error or check_backbone_vector(collection, pending.write)
            writes = {
                place: build_write(pending.item, None) if pending.error else pending.write
                for place, pending in enumerate(batch)
                if (pending.write.listing or not pending.error) and not pending.is_unchanged
            }
            spread = for_each_item(self._store, collection, list(writes.values()))
            stored = iter(
                self._items.upsert(collection, [write for each in spread for write in each]) if writes else ()
            )
        # Of a product's items, one that failed or changed speaks for them all.
        written = {
            place: max(islice(stored, len(each)), key=lambda one: (bool(one.error), one.outcome == "updated"))
            for place, each in zip(writes, spread, strict=True)
        }
        for place, pending in enumerate(batch):
            outcome, item_id, error = written.get(place, Written("unchanged" if pending.is_unchanged else None, ""))
            if pending.error and outcome != "skipped":
                outcome, error = outcome if outcome == "updated" else None, pending.error
            if error:
                reply.add(outcome, pending.item.name, ErrorDetail.of(error))
            else:
                reply.add(outcome, pending.item.fields.id or item_id)


def _commits(items: Iterable[Pending]) -> Iterator[list[Pending]]:
    """Images are slow, and so are committed a few at a time. Vectors and unchanged rows are not."""
    batch: list[Pending] = []
    images = 0
    for pending in items:
        batch.append(pending)
        images += bool(pending.write.content and not pending.write.vectors)
        if images == IMAGES_A_COMMIT or len(batch) == ITEMS_A_COMMIT:
            yield batch
            batch, images = [], 0
    if batch:
        yield batch


def build_write(item: Incoming, content: str | None) -> Write:
    fields = item.fields
    changes = {name: getattr(fields, name) for name in fields.model_fields_set & {"label", "metadata", "stamp"}}
    if original := fields.original or item.sent("url"):
        changes["original"] = without_credentials(original) if "://" in original or item.sent("url") else original
    origin = _origin(fields)
    write = Write(fields.id or ("" if origin else content or ""), content, changes)
    if fields.source:
        write.listing = Listing(
            fields.source, fields.manifest, origin, fields.undelete, fields.overwrite, fields.snapshot_time
        )
    if item.filename and not fields.id:
        _suggest(write, "filename", item.filename)
    return write


def _origin(fields: ItemFields) -> str | None:
    return origin_digest(fields.origin) if fields.source and fields.origin and not fields.id else None


def _date(pending: Pending, taken: str | None) -> None:
    if pending.item.fields.source and not pending.item.fields.manifest:
        _suggest(pending.write, "taken", taken)  # None removes the date of the file that this one replaces


def _suggest(write: Write, key: str, value: Any) -> None:
    """Add metadata, unless the user said otherwise."""
    if (given := write.changes.get("metadata", {})) is not None:
        write.changes["metadata"] = {key: value} | given
