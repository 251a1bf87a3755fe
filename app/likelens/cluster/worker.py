"""What runs in each Ray actor. It never talks to the server, so it needs neither its address nor its key."""

import base64
import os
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np
import ray

from likelens.common.arrays import Pixels
from likelens.encoding.pixels import to_pixels
from likelens.errors import Conflict, LikelensError
from likelens.images import decode
from likelens.schemas.prepared import EncoderOutput, InputRules, PlannedEncoder, PreparedImage, Region
from likelens.service.embedding.builds import PROOF_IMAGES
from likelens.service.embedding.encoders import Encoders
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import ITEM_ERRORS, Loader, content_of, incoming
from likelens.service.embedding.recipes import model_of
from likelens.service.ingest.preparing import EmbeddedImage, prepare_image
from likelens.service.monitoring import Monitor
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.settings import Settings
from likelens.sources.entries import Entry
from likelens.store.records import Space, StoredVector
from likelens.version import __version__

Blobs = dict[tuple[int, str], Any]
"""References into Ray's object store, by space key and name."""


class Worker:
    def __init__(self, cores: int, on_gpu: bool, rules: InputRules, driver_version: str) -> None:
        if driver_version != __version__:
            raise Conflict(
                "version_mismatch", f"A node has likelens {__version__}, and the command is {driver_version}."
            )
        os.environ["LIKELENS_CORES"] = str(cores)
        self._loader = Loader(rules)
        self._blobs: Blobs = {}
        self._monitor = Monitor()
        self._for_proof: dict[Space, dict[str, Pixels]] = defaultdict(dict)
        self._proving = threading.Lock()
        settings = Settings(runtime="torch" if on_gpu else "openvino", precision="auto")
        self._embedder = ImageEmbedder(Encoders(settings, self._blob), SpaceCacheRegistry())

    def read(self, entries: list[Entry]) -> tuple[list[dict[str, Any] | LikelensError], dict[str, bytes]]:
        """Each entry's fields with its hash, or its failure, for the driver; and the files by hash, which stay here."""
        contents: list[dict[str, Any] | LikelensError] = []
        files = {}
        for item, data in self._loader.loaded(map(incoming, entries)):
            assert data is not None
            if isinstance(data, bytes):
                files[content := content_of(data)] = data
                contents.append(item.fields.model_dump(exclude_unset=True) | {"content": content})
            else:
                contents.append(data)
        return contents, files

    def embed(
        self, files: dict[str, bytes], known: list[str], encoders: list[PlannedEncoder], blobs: Blobs
    ) -> dict[str, PreparedImage | LikelensError]:
        self._blobs |= blobs
        spaces = [_space(encoder) for encoder in encoders]
        new = {content: data for content, data in files.items() if content not in known}
        for space in spaces:
            self._prove(space, new)
        futures = {content: prepare_image(self._embedder, self._monitor, spaces, data) for content, data in new.items()}
        return {content: _wait_and_serialize(future) for content, future in futures.items()}

    def _prove(self, space: Space, files: dict[str, bytes]) -> None:
        """A worker has no stored images, so it stays in float until enough have come to prove the build on."""
        with self._proving:
            if not self._embedder.builds.needs_proof(space):
                return
            pictures = self._for_proof[space]
            for content, data in files.items():
                with suppress(*ITEM_ERRORS):
                    pictures[content] = to_pixels(decode(data).image, model_of(space).preprocessing)
            if len(pictures) >= PROOF_IMAGES:
                # These images may be unlike the rest of the collection, so the proof is not kept for others.
                self._embedder.builds.prove(space, np.stack([*self._for_proof.pop(space).values()]), lasting=False)

    def _blob(self, key: int, name: str) -> bytes:
        return bytes(ray.get(self._blobs[key, name]))


def _space(encoder: PlannedEncoder) -> Space:
    name = encoder.space
    regions = Space(0, name, name, encoder.model, None, regions_of=encoder.key) if encoder.regions else None
    return Space(encoder.key, name, name, encoder.model, None, None, encoder.weights, encoder.build, regions=regions)


def _wait_and_serialize(future: Future[EmbeddedImage]) -> PreparedImage | LikelensError:
    try:
        image, outputs = future.result()
    except ITEM_ERRORS as error:
        return error
    return PreparedImage(
        copy_base64=base64.b64encode(image.copy).decode(),
        taken=image.taken,
        width=image.width,
        height=image.height,
        file_bytes=image.file_bytes,
        format=image.format,
        outputs=[_output(space, outputs) for space in outputs if space.has_encoder],
    )


def _output(space: Space, outputs: dict[Space, StoredVector]) -> EncoderOutput:
    whole, regions = outputs[space], []
    if space.regions and (parts := outputs[space.regions]).boxes is not None:
        for vector, box in zip(parts.vector.astype("<f2"), parts.boxes.tolist(), strict=True):
            regions.append(Region(box=box, vector_base64=base64.b64encode(vector.tobytes()).decode()))
    return EncoderOutput(key=space.key, build=whole.build, vector=whole.vector.tolist(), regions=regions)
