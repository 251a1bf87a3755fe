"""The mean embedding of small random crops. Subtracting it from a query removes what all crops share, such as blur."""

import math
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image
from safetensors.numpy import load, save

from likelens.common.arrays import Vectors
from likelens.errors import StorageFull
from likelens.images import Crop, decode
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.stored import StoredImages
from likelens.store.records import Collection, Space, Stale
from likelens.store.tables import Tables

CROP_COUNT = 32
CROP_SIDE_RANGE = (0.1, 0.3)  # as fractions of the image's sides
GROWTH_FACTOR = 8  # the mean is computed again whenever the item count has grown by this factor


class CropMeanCache:
    """The mean is stored as a blob of the regions space, so that all replicas rank alike."""

    def __init__(self, tables: Tables, embedder: ImageEmbedder) -> None:
        self._tables, self._embedder = tables, embedder

    def get_mean(self, collection: Collection, backbone: Space) -> Vectors:
        assert backbone.regions
        blob_name = f"cut-outs-{int(math.log(max(collection.count, 1), GROWTH_FACTOR))}"
        if blob := self._tables.blobs.find(backbone.regions.key, blob_name):
            return load(blob)["mean"]
        mean = self._compute_mean(collection, backbone)
        with suppress(StorageFull):
            self._tables.blobs.put(backbone.regions.key, blob_name, save({"mean": mean}))
        return mean

    def _compute_mean(self, collection: Collection, backbone: Space) -> Vectors:
        stored = StoredImages(self._tables, self._embedder, collection, backbone)
        slots = stored.sample(CROP_COUNT)[:CROP_COUNT] or stored.newest(CROP_COUNT)
        files = [data for slot in slots if (data := self._tables.items.image(slot.content))]
        if not files:
            raise Stale  # the images were deleted concurrently
        random, futures = np.random.default_rng(0), []
        for data in (files * CROP_COUNT)[:CROP_COUNT]:
            sides = random.uniform(*CROP_SIDE_RANGE, 2)
            left, top = random.uniform(0, 1 - sides)
            load_crop = partial(_decode_crop, data, (left, top, left + sides[0], top + sides[1]))
            futures.append(self._embedder.embed(backbone, load_crop))
        return np.asarray(np.mean([future.result() for future in futures], axis=0), np.float32)


def _decode_crop(data: bytes, crop: Crop) -> Image.Image:
    return decode(data, crop).image
