"""Streams entries to the server in batches, several at a time, so that the encoder never waits for the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import groupby
from operator import length_hint
from typing import Any

from likelens.client.transport import as_json
from likelens.common.pipelines import ahead
from likelens.errors import LikelensError
from likelens.schemas.items import ItemFields
from likelens.schemas.vectors import packed
from likelens.sources.entries import Entry, printable

BATCH_BYTES = 24 * 2**20
BATCH_IMAGES, BATCH_ENTRIES = 64, 1000
OBJECTS_AT_ONCE = 16
IMAGE_KINDS = ("file", "url")
VECTOR_FIELDS, SPACE_FIELDS = ("vector", "backbone_vector"), ("space", "space_fingerprint")


def _kind(entry: Entry) -> str | None:
    """None for an entry that is not sent, and so fits any batch."""
    if entry.problem or entry.settled:
        return None
    if entry.content is not None:
        return "file"
    if entry.has_array:  # the rows of one matrix have one length and one space
        lengths = [length_hint(entry.fields.get(name)) for name in VECTOR_FIELDS]
        return f"array {lengths} {[entry.fields.get(name) for name in SPACE_FIELDS]}"
    return "url" if any(entry.fields.get(name) is not None for name in ("url", "image_base64")) else "plain"


def loaded(entry: Entry) -> Entry:
    if _kind(entry) != "file" or not entry.path:
        return entry
    try:
        return replace(entry, content=entry.read(), filename=printable(entry.path.name))
    except LikelensError as error:
        return replace(entry, problem=error)


def has_image(entry: Entry) -> bool:
    return _kind(entry) in IMAGE_KINDS


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Batches of entries whose files have been read."""
    return unread_batches(_all_loaded(entries), BATCH_IMAGES)


def _all_loaded(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A bucket takes long to answer, so several of its objects are read at a time."""
    with ThreadPoolExecutor(OBJECTS_AT_ONCE, "objects") as pool:
        for is_remote, run in groupby(entries, lambda entry: entry.is_remote):
            if is_remote:
                yield from pool.map(loaded, run, buffersize=OBJECTS_AT_ONCE)
            else:
                yield from map(loaded, run)


def unread_batches(entries: Iterable[Entry], most_images: int) -> Iterator[list[Entry]]:
    """Batches of one kind of entry each, since a request is either multipart or JSON."""
    batch: list[Entry] = []
    kind, sent, size = None, 0, 0
    for entry in entries:
        new_kind = _kind(entry)
        is_full = len(batch) >= BATCH_ENTRIES or size >= BATCH_BYTES or (kind in IMAGE_KINDS and sent >= most_images)
        if is_full or (kind and new_kind not in (kind, None)):
            yield batch
            batch, kind, sent, size = [], None, 0, 0
        batch.append(entry)
        if new_kind:
            kind, sent = new_kind, sent + 1
            payload = entry.content if isinstance(entry.content, bytes) else entry.fields.get("image_base64")
            size += len(payload or "") + sum(getattr(entry.fields.get(name), "nbytes", 0) for name in VECTOR_FIELDS)
    if batch:
        yield batch


def request_for(batch: Sequence[Entry]) -> dict[str, Any]:
    """The body of /index, as options for the transport."""
    fields = [entry.fields for entry in batch]
    if batch[0].content is None:
        return {"body": {"items": fields}}
    return {"files": files_of(batch), "data": {"items": as_json(fields).decode()}}


def packed_vectors(batch: Sequence[Entry]) -> bytes:
    """The body of /index/vectors."""
    import numpy as np

    known = ItemFields.model_fields
    items = [{name: value for name, value in entry.fields.items() if name in known} for entry in batch]
    first = batch[0].fields
    json = as_json({"items": items} | {name: first[name] for name in SPACE_FIELDS if name in first})
    vectors = np.array([entry.fields["vector"] for entry in batch])
    if first.get("backbone_vector") is None:
        return packed(json, vectors)
    return packed(json, vectors, np.array([entry.fields["backbone_vector"] for entry in batch], np.float32))


def files_of(batch: Iterable[Entry]) -> list[tuple[str, tuple[str, bytes]]]:
    # Only a part with a name counts as a file. The server takes "-" for no name.
    return [("files", (entry.filename or "-", entry.read())) for entry in batch]


def in_flight[Reply](
    entries: Iterable[Entry], send: Callable[[list[Entry]], Reply]
) -> Iterator[tuple[list[Entry], Reply]]:
    return overlapped(batches(entries), send, 2)


def overlapped[Reply](
    work: Iterable[list[Entry]], send: Callable[[list[Entry]], Reply], at_once: int
) -> Iterator[tuple[list[Entry], Reply]]:
    with ThreadPoolExecutor(at_once, "upload") as pool:

        def started() -> Iterator[tuple[list[Entry], Future[Reply]]]:
            under_way: deque[tuple[set[str], str | None, Future[Reply]]] = deque(maxlen=at_once - 1)
            for batch in work:
                ids = {str(entry.fields["id"]) for entry in batch if "id" in entry.fields}
                arrays = next((_kind(entry) for entry in batch if entry.has_array and not entry.problem), None)
                # The later write of an id must win, and the first vector must be the one that sizes a new space.
                wait([earlier for its_ids, its_arrays, earlier in under_way if ids & its_ids or arrays != its_arrays])
                under_way.append((ids, arrays, future := pool.submit(send, batch)))
                yield batch, future

        for batch, future in ahead(started(), at_once - 1):
            yield batch, future.result()
