"""An in-memory cache of recently identified images, for review and feedback.

Another replica may delete an image, so each read first checks the tombstones in the database.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import NamedTuple

from cachetools import FIFOCache

from likelens.images import Crop, decode, working_copy
from likelens.schemas.identify import Doubt, IdentifyReply
from likelens.service.recognition.query_ids import hash_query_id
from likelens.store.records import Collection
from likelens.store.tables.examples import Examples

MAX_CACHE_BYTES = 64 * 2**20
MAX_UNSCALED_BYTES = 2**17  # larger images are downscaled on insertion, to about this size at most
REPLY_BYTES = 2**13
MAX_PENDING_DOWNSCALES = 4  # further large images are not cached while this many are pending


class _CacheEntry(NamedTuple):
    reply: IdentifyReply
    image: bytes | Future[bytes]
    crop: Crop | None
    # The tombstone's time at insertion; any other value means a later deletion.
    deletion_time: float | None

    def get_size(self) -> int:
        return REPLY_BYTES + (len(self.image) if isinstance(self.image, bytes) else MAX_UNSCALED_BYTES)


def create_stored_image(image: bytes, crop: Crop | None = None) -> bytes:
    return working_copy(decode(image, crop))


class RecentImageCache:
    def __init__(self, decoders: Executor, examples: Examples) -> None:
        self._decoders, self._examples, self._lock = decoders, examples, threading.Lock()
        self._downscale_slots = threading.Semaphore(MAX_PENDING_DOWNSCALES)
        self._entries: FIFOCache[tuple[int, str], _CacheEntry] = FIFOCache(MAX_CACHE_BYTES, _CacheEntry.get_size)

    def add_image(self, collection: Collection, reply: IdentifyReply, image: bytes, crop: Crop | None) -> None:
        image_id = hash_query_id(reply.query_id)
        deletion_time = self._examples.get_deletion_times(collection.key, [image_id])[image_id]
        cached_image: bytes | Future[bytes] = image
        if len(image) > MAX_UNSCALED_BYTES:
            if not self._downscale_slots.acquire(blocking=False):
                return
            cached_image = self._decoders.submit(create_stored_image, image, crop)
            cached_image.add_done_callback(lambda _: self._downscale_slots.release())
        with self._lock:
            self._entries[collection.key, image_id] = _CacheEntry(reply, cached_image, crop, deletion_time)

    def list_queries(self, collection: Collection) -> list[Doubt]:
        """Return the cached queries by ascending confidence."""
        replies = [(image_id, entry.reply) for image_id, entry in self._evict_deleted(collection.key).items()]
        replies.sort(key=lambda pair: max((candidate.confidence for candidate in pair[1].candidates), default=0))
        return [Doubt(id=entry_id, **dict(reply)) for entry_id, reply in replies]

    def get_image(self, collection: Collection, entry_id: str) -> bytes | None:
        entry = self._evict_deleted(collection.key, entry_id).get(entry_id)
        if entry is None:
            return None
        return create_stored_image(entry.image, entry.crop) if isinstance(entry.image, bytes) else entry.image.result()

    def delete_images(self, collection: Collection, entry_id: str | None = None) -> None:
        self._evict_matching(lambda owner_key, cached_id: owner_key == collection.key and entry_id in (None, cached_id))

    def evict_except(self, collection_keys: set[int]) -> None:
        self._evict_matching(lambda owner_key, _: owner_key not in collection_keys)
        for collection_key in collection_keys:
            self._evict_deleted(collection_key)

    def _evict_deleted(self, collection_key: int, image_id: str | None = None) -> dict[str, _CacheEntry]:
        """Evict the collection's tombstoned entries (or only `image_id`), and return the remaining ones."""
        with self._lock:
            ids = [
                entry_id
                for owner_key, entry_id in self._entries
                if owner_key == collection_key and image_id in (None, entry_id)
            ]
            entries = {entry_id: self._entries[collection_key, entry_id] for entry_id in ids}
        deletion_times = self._examples.get_deletion_times(collection_key, ids) if ids else {}
        deleted = {
            entry_id: entries.pop(entry_id)
            for entry_id in ids
            if entries[entry_id].deletion_time != deletion_times[entry_id]
        }
        with self._lock:
            for entry_id, entry in deleted.items():
                # Unless it was replaced concurrently.
                if self._entries.get((collection_key, entry_id)) is entry:
                    del self._entries[collection_key, entry_id]
        return entries

    def _evict_matching(self, predicate: Callable[[int, str], bool]) -> None:
        with self._lock:
            for key in [key for key in self._entries if predicate(*key)]:
                del self._entries[key]
