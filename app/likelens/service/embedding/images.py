"""Embeds images. Every feature calls `ImageEmbedder.embed`, and applies any trained head to its result."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL import Image

from likelens.common.arrays import Vectors
from likelens.common.cores import available_cores
from likelens.common.futures import flatten_future, map_future
from likelens.encoding.pixels import kept_part, to_pixels
from likelens.encoding.scheduler import Priority
from likelens.images.parts.overlaps import within
from likelens.service.embedding.builds import Builds
from likelens.service.embedding.encoders import EncoderOutputKind, Encoders
from likelens.service.embedding.heads import Heads
from likelens.service.embedding.recipes import model_of
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.store.records import Space, StoredVector


class ImageEmbedder:
    def __init__(self, encoders: Encoders, caches: SpaceCacheRegistry) -> None:
        self.encoders, self.builds, self.heads = encoders, Builds(encoders), Heads(encoders.weights, caches)
        self.decoders = ThreadPoolExecutor(available_cores(), "decode")
        self.look_ahead = encoders.runtime.look_ahead

    def embed(
        self,
        space: Space,
        image: Image.Image | Callable[[], Image.Image],
        priority: Priority = Priority.BULK,
        build: str | None = None,
        output_kind: EncoderOutputKind = "vector",
    ) -> Future[Vectors]:
        """Run the encoder of `space`, by default in the build that the space uses on this machine.

        If `image` is a function that loads the image, it is called in the decoder pool.
        """
        if callable(image):
            return flatten_future(
                self.decoders.submit(lambda: self.embed(space, image(), priority, build, output_kind))
            )
        preprocessing = model_of(space).preprocessing
        if output_kind == "tokens":  # no centre crop, since the tokens must cover the whole image
            preprocessing = preprocessing.model_copy(update={"short_side": None})
        pixels = to_pixels(image, preprocessing)
        return self.encoders.submit(space, build or self.builds.in_use(space), pixels, priority, output_kind)

    def embed_for_storage(self, space: Space, image: Image.Image, build: str) -> Future[dict[Space, StoredVector]]:
        """Return the output for `space` and, if it has one, for its regions space."""
        if not (regions := space.regions):
            return map_future(self.embed(space, image, build=build), lambda row: {space: StoredVector(row, build)})
        input_box = np.array(kept_part(image.size, model_of(space).preprocessing)) / np.tile(image.size, 2)

        def split_rows(rows: Vectors) -> dict[Space, StoredVector]:
            vectors, boxes = np.hsplit(rows, [-4])
            region_vectors = StoredVector(vectors[1:], None, within(boxes[1:], tuple(input_box.tolist())))
            return {space: StoredVector(vectors[0], build), regions: region_vectors}

        return map_future(self.embed(space, image, build=build, output_kind="regions"), split_rows)

    def close(self) -> None:
        self.decoders.shutdown(cancel_futures=True)
