"""What users send, whether to store or to search with, turned into bytes or a vector."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Vectors, unit
from likelens.common.pipelines import ahead
from likelens.common.progress import Watch
from likelens.errors import Conflict, InvalidInput, LikelensError, NotFound, TooLarge, result_or_error
from likelens.fetching import Fetcher, HostPaused, is_stamp_of
from likelens.images import pixel_limit
from likelens.images.details import details
from likelens.schemas.items import ItemFields, ItemInput
from likelens.schemas.prepared import InputRules
from likelens.sources.entries import Entry
from likelens.store.records import Collection, Space

FETCHES_AT_ONCE = 16
ITEM_ERRORS = (InvalidInput, TooLarge, NotFound, Conflict)  # the others are the server's, and fail the request


@dataclass(frozen=True)
class Incoming:
    fields: ItemFields
    read: Callable[[], bytes] | None = None  # for an upload or a local file
    filename: str | None = None
    is_remote: bool = False  # reading it means waiting, so several are read at a time

    @property
    def name(self) -> str | None:
        """What to call it in a report."""
        return self.fields.id or self.filename

    def sent(self, name: str) -> Any:
        return getattr(self.fields, name) if isinstance(self.fields, ItemInput) else None

    def updated(self, **fields: Any) -> Incoming:
        return replace(self, fields=self.fields.model_copy(update=fields))


Loaded = tuple[Incoming, bytes | None]


def incoming(entry: Entry) -> Incoming:
    if entry.content is None:
        return Incoming(ItemInput.model_validate(entry.fields))
    return Incoming(ItemFields.model_validate(entry.fields), entry.read, is_remote=entry.is_remote)


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except ValueError as error:
        raise InvalidInput("invalid_base64", "image_base64 is not valid base64.") from error


def content_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Loader:
    def __init__(self, rules: InputRules, watch: Watch = lambda: None) -> None:
        self.rules, self._watch = rules, watch
        pixel_limit.set(rules.max_megapixels)
        self.fetcher = Fetcher(allow_private=rules.allow_private_urls, user_agent=rules.user_agent)
        self.fetchers = ThreadPoolExecutor(FETCHES_AT_ONCE, "fetch")

    def loaded(self, items: Iterable[Incoming]) -> Iterator[tuple[Incoming, bytes | LikelensError | None]]:
        """Each item with its image's bytes, the reason why there are none, or None if it has no image to load.

        The fields of a source's item come back with what its host or its file says of it.
        """
        for item, finish in ahead(((item, self._begin(item)) for item in items), FETCHES_AT_ONCE):
            while isinstance(outcome := result_or_error(finish), HostPaused):
                while (left := outcome.end - time.monotonic()) > 0:
                    self._watch()
                    time.sleep(min(left, 0.2))
                finish = self._begin(item)
            yield (item, outcome) if isinstance(outcome, LikelensError) else outcome

    def close(self) -> None:
        self.fetchers.shutdown(cancel_futures=True)
        self.fetcher.close()

    def _begin(self, item: Incoming) -> Callable[[], Loaded]:
        if url := item.sent("url"):
            is_needed = not item.sent("revalidate") or is_stamp_of(url, item.fields.stamp)
            return self.fetchers.submit(self._fetch, item, url).result if is_needed else lambda: (item, None)
        if (text := item.sent("image_base64")) is not None:
            return lambda: _described(item, from_base64(text))
        if not (read := item.read):
            return lambda: (item, None)
        wait = self.fetchers.submit(read).result if item.is_remote else read
        return lambda: _described(item, wait())

    def _fetch(self, item: Incoming, url: str) -> Loaded:
        data, stamp = self.fetcher.fetch_if_changed(url, item.fields.stamp if item.sent("revalidate") else None)
        has_own_stamp = item.fields.stamp and not item.sent("revalidate")
        return item.updated(stamp=stamp) if data and item.fields.manifest and not has_own_stamp else item, data


def _described(item: Incoming, data: bytes) -> Loaded:
    fields = item.fields
    is_cleared = fields.metadata is None and "metadata" in fields.model_fields_set
    if fields.manifest or is_cleared or not fields.source:
        return item, data
    return item.updated(metadata=details(data, fields.place) | (fields.metadata or {})), data


def sent_vector(collection: Collection, values: list[float], space_name: str | None) -> tuple[Space, Vectors]:
    return sent_space(collection, len(values), space_name), unit_vector(values)


def sent_space(collection: Collection, dimension: int, space_name: str | None) -> Space:
    if space_name is None and len(collection.spaces) > 1:
        names = ", ".join(space.name for space in collection.spaces)
        raise InvalidInput("space_needed", f"The collection has several spaces ({names}). Name the vector's `space`.")
    space = collection.space_named(space_name) if space_name else collection.image_space
    if space.dimension and dimension != space.dimension:
        hint = ' For vectors of your own, create a collection with {"model": "none"}.' if space.model else ""
        raise InvalidInput(
            "wrong_dimension",
            f"The vector has {dimension} numbers, and the space {space.name} takes {space.dimension}.{hint}",
        )
    return space


def unit_vector(values: list[float]) -> Vectors:
    [vector] = unit_rows(np.array([values]))
    if isinstance(vector, InvalidInput):
        raise vector
    return vector


def unit_rows(matrix: NDArray[Any]) -> list[Vectors | InvalidInput]:
    largest = np.abs(matrix).max(axis=1, initial=0).astype(np.float64)
    with np.errstate(all="ignore"):
        rows = unit(matrix / largest[:, None])
    return [
        row if 0 < size < np.inf else InvalidInput("invalid_vector", "A vector must be finite and not all zero.")
        for row, size in zip(rows, largest.tolist(), strict=True)
    ]
