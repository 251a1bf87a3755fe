"""Adding spaces, filling them, and moving queries between them while the service runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from likelens.errors import Conflict, InvalidInput, NotFound, StorageFull
from likelens.images.parts.segments import REGIONS
from likelens.recognition.head import Head, check_backbone, has_blocks, read_query_head
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.schemas.collections import SwitchRequest
from likelens.schemas.jobs import Job
from likelens.service.background.jobs import JobRunner, Run
from likelens.service.background.maintenance import Maintenance
from likelens.service.collections import until_fresh
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.recipes import (
    NO_MODEL,
    backbone_in_use,
    backbone_space,
    identity_of,
    model_of,
    parsed,
    reads_text,
    untrained_space,
)
from likelens.service.embedding.stored import StoredImages
from likelens.service.full_disk import in_small_steps
from likelens.store.protocol import Store
from likelens.store.records import Collection, Space
from likelens.store.tables.catalog import NewSpace, would_drop

WEIGHTS = "weights"
DECLINED = "declined"  # marks a space that `--activate` turned down, until someone switches to it
IMAGES_A_STEP, VECTORS_A_STEP = 256, 2000


class Spaces:
    def __init__(self, store: Store, jobs: JobRunner, embedder: ImageEmbedder, maintenance: Maintenance) -> None:
        self._store, self._tables, self._catalog, self._jobs = store, store.tables, store.tables.catalog, jobs
        self._embedder, self._maintenance = embedder, maintenance
        jobs.register("switch", self._run_switch)
        jobs.register("regions", self._run_regions)

    def add_trained(self, name: str, weights: bytes, blobs: dict[str, bytes] | None = None) -> Space:
        """Register trained weights. The space takes every write from now on; `fill` gives it the rest."""
        collection = self._catalog.get(name)
        backbone = backbone_in_use(collection)
        check_backbone(weights, identity_of(backbone))
        head = Head.from_weights(weights)
        for each in filter(None, (head, read_query_head(weights))):
            fits = (
                each.bias.ndim == 1 and each.weight.shape == (each.dimension, backbone.dimension) == head.weight.shape
            )
            is_finite = np.isfinite(each.weight).all() and np.isfinite(each.bias).all()
            if not (fits and each.dimension > 1 and each.weight.any() and is_finite):
                raise InvalidInput("bad_weights", "The trained head is not finite, or does not fit the backbone.")
        TrainingMetadata.from_weights(weights)  # reject damaged metadata now, not at the first threshold fit
        parent = None if has_blocks(weights) else backbone.key
        if parent is None:
            self._refuse_without_images(collection, "trained blocks")
        number = 1 + max((int(space.name[6:]) for space in collection.spaces if space.is_trained), default=0)
        space = NewSpace(f"tuned-{number}", backbone.model_name, backbone.model, head.dimension, parent=parent)
        return self._add(name, replace(space, weights=WEIGHTS, blobs={WEIGHTS: weights, **(blobs or {})}))

    def start_switch(self, name: str, request: SwitchRequest, within: Sequence[Path] | None) -> Job:
        collection = self._catalog.get(name)
        if request.space:
            space = collection.space_named(request.space)
            self._check_text(request, reads_text(space))
        else:
            new = untrained_space(request.model or NO_MODEL, within)
            self._check_text(request, new.has_text)
            existing = backbone_space(collection, new.model)
            if not existing and not new.model:
                raise InvalidInput("unknown_model", "Images cannot be embedded without a model.")
            if not existing and not request.text_only:
                self._refuse_without_images(collection, new.name)
            space = existing or self._add(name, new)
        return self._jobs.start("switch", name, {"space": space.name, "text_only": request.text_only})

    def start_adding(self, name: str, weights: bytes) -> Job:
        request = {"space": self.add_trained(name, weights).name, "fill_only": True}
        return self._jobs.start("switch", name, request)

    def set_regions(self, name: str, wanted: bool) -> None:
        """New pictures get them at once, and a job sees to those that are stored. Asking again resumes it."""
        collection = self._catalog.get(name)
        if wanted:
            model_of(collection.image_space)  # raises if the collection takes vectors only
        try:
            self._catalog.set_regions(name, wanted)
        except StorageFull:
            if wanted:
                raise
            in_small_steps(self._store, partial(self._catalog.drop_some_regions, name))
        if wanted and collection.count:
            self._jobs.start("regions", name, {})

    def _run_regions(self, run: Run) -> dict[str, Any]:
        for space in self._catalog.get(run.job.collection).spaces:
            self._fill(run.job.collection, space.name, run, of_regions=True)
        return {}

    def blob(self, name: str, space_name: str, blob: str) -> bytes:
        return self._tables.blobs.get(self._catalog.get(name).space_named(space_name).key, blob)

    def _run_switch(self, run: Run) -> dict[str, Any]:
        if run.request.get("fill_only"):
            self.fill(run.job.collection, run.request["space"], run)
        else:
            self.switch(run.job.collection, run.request["space"], run, run.request["text_only"])
        return {"space": run.request["space"]}

    def switch(self, name: str, space_name: str, run: Run, text_only: bool = False) -> None:
        self._tables.blobs.delete(self._catalog.get(name).space_named(space_name).key, DECLINED)
        self.fill(name, space_name, run)

        def flip() -> None:
            collection = self._catalog.get(name)
            space = collection.space_named(space_name)
            for each in filter(None, (space, space.regions)):  # so that the first search after the flip is fast
                while self._maintenance.needs_index(collection, each):
                    self._maintenance.work_on_index(collection, each, run)
            now = (collection.image_space.key, collection.text_space.key if collection.text_space else None)
            then = (now[0] if text_only else space.key, space.key if reads_text(space) else now[1])
            if then != now:
                run.checkpoint(space.count, collection.count)
                self._catalog.flip(collection, *then, [*collection.history, now])

        until_fresh(flip)

    def fill(self, name: str, space_name: str, run: Run) -> None:
        self._fill(name, space_name, run, of_regions=False)
        self._fill(name, space_name, run, of_regions=True)

    def _fill(self, name: str, space_name: str, run: Run, of_regions: bool) -> None:
        """Give the space the vectors it lacks. After a crash, the same query finds what is still missing."""

        def step(after: int) -> int:
            collection = self._catalog.get(name)
            named = collection.space_named(space_name)
            if not (space := named.regions if of_regions else named):
                return 0
            before = space.count // REGIONS if of_regions else space.count
            run.progress(before, collection.count)
            size = VECTORS_A_STEP if space.kind == "head" else IMAGES_A_STEP
            slots = self._tables.vectors.missing(collection, space, after, size)
            images = StoredImages(self._tables, self._embedder, collection, space)
            if space.kind == "head":
                images.derive(slots)
            elif named.has_encoder:
                images.embed_again(slots, lambda done, _: run.progress(before + done, collection.count))
            return slots[-1].item if slots else 0

        with self._maintenance.writing(name):
            after = 0
            while after := until_fresh(lambda: step(after)):
                pass

    def rollback(self, name: str) -> None:
        def flip() -> None:
            collection = self._catalog.get(name)
            if not collection.history:
                raise Conflict("nothing_to_roll_back", f"The collection {name!r} has no earlier space to return to.")
            self._catalog.flip(collection, *collection.history[-1], list(collection.history[:-1]))

        until_fresh(flip)

    def drop(self, name: str, space_name: str) -> None:
        def attempt() -> None:
            collection = self._catalog.get(name)
            space = collection.space_named(space_name)
            if space in (collection.image_space, collection.text_space):
                raise Conflict("space_in_use", f"Queries use the space {space.name}. Switch to another one first.")
            trained = [other.name for other in collection.spaces if other.is_trained and other.model == space.model]
            if trained and not space.is_trained:
                raise Conflict("space_in_use", f"Drop the spaces that were trained on it first: {', '.join(trained)}.")
            try:
                self._catalog.drop_space(collection, space)
            except StorageFull:
                in_small_steps(self._store, partial(self._catalog.drop_some_of_space, collection, space))

        until_fresh(attempt)

    def drop_declined_before(self, name: str, space_name: str, options: bytes) -> None:
        """A nightly fine-tune would otherwise leave a space each night, for every write to fill."""
        collection = self._catalog.get(name)
        newest, blobs = collection.space_named(space_name), self._tables.blobs
        for space in collection.spaces:
            if space.key < newest.key and space.model == newest.model and blobs.find(space.key, DECLINED) == options:
                with suppress(Conflict, NotFound):  # someone has just switched to it, or dropped it
                    self.drop(name, space.name)

    def _add(self, name: str, new: NewSpace) -> Space:
        """Once a space is registered every write needs it, so its encoder must be known to work before that."""
        if new.model and not new.parent:
            self._embedder.encoders.try_out(parsed(new.model), new.blobs.get(WEIGHTS))
        return self._catalog.add_space(name, new)

    def _refuse_without_images(self, collection: Collection, target: str) -> None:
        if missing := self._tables.vectors.without_image(collection):
            raise would_drop(missing, target)

    def _check_text(self, request: SwitchRequest, has_text: bool) -> None:
        if request.text_only and not has_text:
            raise InvalidInput(
                "no_text_tower", "That space cannot serve text. Choose an untrained siglip2, siglip or clip."
            )
