"""The stored images of one space: drawing samples of them, and giving them new vectors."""

import random
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from likelens.common.arrays import Pixels
from likelens.common.futures import flatten_future
from likelens.common.pipelines import ahead, batched
from likelens.common.progress import Progress
from likelens.encoding.pixels import to_pixels
from likelens.images import decode
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.recipes import model_of
from likelens.store.records import Collection, Slot, Space, StoredVector
from likelens.store.tables import Tables


class _NoImageError(Exception):
    """The item was sent as a vector, or has been deleted meanwhile."""


def distinct(slots: Iterable[Slot]) -> list[Slot]:
    return list({slot.content: slot for slot in slots}.values())


@dataclass(frozen=True)
class StoredImages:
    tables: Tables
    embedder: ImageEmbedder
    collection: Collection
    space: Space

    def newest(self, count: int) -> list[Slot]:
        return self.tables.vectors.encoded(self.space, count)

    def sample(self, count: int) -> list[Slot]:
        """Return random items that have images: up to 8 times `count`, since items may share an image."""
        items = self.tables.items.by_key(self.tables.vectors.sample(self.collection, 8 * count, self.space.count))
        slots = [Slot(item.key, item.content) for item in items if item.has_image]
        random.Random(self.space.count).shuffle(slots)
        return slots

    def pixels(self, slots: Sequence[Slot]) -> tuple[list[Slot], Pixels]:
        """The slots that still have an image, and those images as the model's input."""
        found = [(slot, copy) for slot in slots if (copy := self.tables.items.image(slot.content))]
        steps = model_of(self.space).preprocessing
        return [slot for slot, _ in found], np.array([to_pixels(decode(copy).image, steps) for _, copy in found])

    def embed_again(self, slots: Sequence[Slot], progress: Progress, build: str | None = None) -> None:
        """Give these items new vectors, from their working copies."""
        embedder, collection, encoded = self.embedder, self.collection, self.collection.under(self.space)
        chosen, done = build or embedder.builds.in_use(encoded), 0

        def decode_and_submit(slot: Slot) -> Future[dict[Space, StoredVector]]:
            return embedder.embed_for_storage(encoded, self._load_image(slot), chosen)

        submitted = ((slot, flatten_future(embedder.decoders.submit(decode_and_submit, slot))) for slot in slots)
        for batch in batched(ahead(submitted, embedder.look_ahead), 32):
            work = []
            for slot, future in batch:
                with suppress(_NoImageError):
                    outputs = future.result()
                    if self.space.kind == "regions":  # keep the whole-image vector, which came from the original
                        del outputs[encoded]
                    work.append((slot, embedder.heads.stored(collection, outputs)))
            self.tables.vectors.put(collection, work)
            progress(done := done + len(batch), len(slots))

    def derive(self, slots: Sequence[Slot]) -> None:
        """Give these items a head's vectors, from those of the space under it."""
        space = self.space
        parents = self.tables.vectors.of(self.collection.under(space), [slot.item for slot in slots])
        if slots := [slot for slot in slots if slot.item in parents]:
            vectors = self.embedder.heads.apply(space, np.stack([parents[slot.item] for slot in slots]))
            work = [(slot, {space.key: StoredVector(each, None)}) for slot, each in zip(slots, vectors, strict=True)]
            self.tables.vectors.put(self.collection, work)

    def _load_image(self, slot: Slot) -> Image.Image:
        if copy := self.tables.items.image(slot.content):
            return decode(copy).image
        raise _NoImageError
