"""Converts an image file to its working copy and its vectors. The server and Ray's workers both run this."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from likelens.common.futures import flatten_future, gather_futures, map_future
from likelens.images import decode, working_copy
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.monitoring import Monitor
from likelens.store.records import Collection, Space, StoredImage, StoredVector


class EmbeddedImage(NamedTuple):
    image: StoredImage
    outputs: dict[Space, StoredVector]  # each space's encoder output, before any trained head


def get_encoder_spaces(collection: Collection) -> list[Space]:
    return [space for space in collection.spaces if space.has_encoder]


def prepare_image(
    embedder: ImageEmbedder, monitor: Monitor, spaces: Sequence[Space], data: bytes
) -> Future[EmbeddedImage]:
    def decode_and_submit() -> Future[EmbeddedImage]:
        with monitor.stage("decode"):
            decoded = decode(data)
            stored = StoredImage(
                working_copy(decoded), decoded.taken, decoded.width, decoded.height, len(data), decoded.format
            )
        monitor.embedded.inc()
        futures = [embedder.embed_for_storage(space, decoded.image, embedder.builds.in_use(space)) for space in spaces]
        return map_future(
            gather_futures(futures),
            lambda outputs: EmbeddedImage(stored, dict(pair for output in outputs for pair in output.items())),
        )

    return flatten_future(embedder.decoders.submit(decode_and_submit))
