"""The encoders that this process has loaded, and the scheduler that shares the cores among them."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from typing import Literal

import numpy as np
from PIL import Image

from likelens.common.arrays import Pixels, Vectors
from likelens.common.futures import gather_futures, map_future
from likelens.common.progress import Watch
from likelens.encoding.encoder import Encoder
from likelens.encoding.models import Model
from likelens.encoding.pixels import to_pixels
from likelens.encoding.regions import RegionRunner
from likelens.encoding.runners import Runner, return_free_memory
from likelens.encoding.runtimes import runtime_named
from likelens.encoding.scheduler import Priority, Scheduler
from likelens.errors import InvalidInput, LikelensError, NotFound, Unavailable
from likelens.service.embedding.recipes import model_of
from likelens.settings import Settings
from likelens.store.records import Space, Stale

EncoderKey = tuple[str | None, int | None]
EncoderOutputKind = Literal["vector", "tokens", "regions"]
"""The image's vector alone; with its patch tokens; or with its regions, in the rows of a `RegionRunner`."""


def encoder_key(space: Space) -> EncoderKey:
    """Only trained blocks make an encoder particular to one space."""
    return space.model, space.key if space.kind == "blocks" else None


class Encoders:
    def __init__(self, settings: Settings, read_blob: Callable[[int, str], bytes], watch: Watch = lambda: None) -> None:
        self.models_folder, self.may_reduce = settings.models, settings.precision == "auto"
        self.runtime, self.watch = runtime_named(settings.runtime), watch
        self.scheduler = Scheduler(self.runtime.streams)
        self.troubles: dict[str, LikelensError] = {}  # by model, why it last failed to load
        self._read_blob, self._creating = read_blob, threading.Lock()
        self._loaded: dict[EncoderKey, Encoder] = {}

    def of(self, space: Space) -> Encoder:
        with self._creating:
            if (key := encoder_key(space)) not in self._loaded:
                weights = self.weights(space) if space.kind == "blocks" else None
                self._loaded[key] = Encoder(model_of(space), weights, self.models_folder, self.runtime, self.watch)
            return self._loaded[key]

    def runner(self, space: Space, build: str, with_tokens: bool = False) -> Runner:
        try:
            runner = self.of(space).image_runner(build, lambda: self._blob(space, build), with_tokens)
        except Unavailable as error:
            self.troubles[space.model_name] = error
            raise
        self.troubles.pop(space.model_name, None)
        return runner

    def submit(
        self, space: Space, build: str, pixels: Pixels, priority: Priority, output_kind: EncoderOutputKind = "vector"
    ) -> Future[Vectors]:
        """Submit one preprocessed image. No other code gives images to the scheduler."""
        runner = self.runner(space, build, with_tokens=output_kind != "vector")
        if output_kind == "regions":
            runner = RegionRunner(runner, self.of(space).token_reader())
        return self.scheduler.submit(runner, pixels, priority)

    def submit_validation_batch(self, space: Space, build: str, batch: Pixels) -> Future[Vectors]:
        futures = (self.submit(space, build, pixels, Priority.VALIDATION) for pixels in batch)
        return map_future(gather_futures(futures), np.stack)

    def weights(self, space: Space) -> bytes:
        return self._blob(space, space.weights or "")

    def try_out(self, model: Model, weights: bytes | None) -> None:
        """Download and convert a model, and raise if it cannot run."""
        with closing(Encoder(model, weights, self.models_folder, self.runtime, self.watch)) as encoder:
            blank = to_pixels(Image.new("RGB", (8, 8), "gray"), model.preprocessing)
            if not np.isfinite(encoder.image_runner(self.runtime.float_build).run(blank[None], alone=True)).all():
                raise InvalidInput("bad_weights", "The model gives vectors that are not finite.")

    def free_idle(self, serving: Mapping[EncoderKey, set[str]]) -> None:
        """`serving` has the builds that searches use, which stay loaded."""
        for key, encoder in list(self._loaded.items()):
            encoder.free_idle(serving.get(key, set()))
        return_free_memory()

    def close(self) -> None:
        self.scheduler.close()
        for encoder in self._loaded.values():
            encoder.close()

    def _blob(self, space: Space, name: str) -> bytes:
        try:
            return self._read_blob(space.key, name)
        except NotFound as error:
            raise Stale from error
