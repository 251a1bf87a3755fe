"""Runs fine-tune jobs: sends a collection to the worker, and publishes the trained space."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from likelens.common.children import Child
from likelens.errors import Conflict, NotFound
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.schemas.jobs import FinetuneRequest, Job
from likelens.schemas.training import TrainingOptions
from likelens.service.background.jobs import Interrupted, JobRunner, Run
from likelens.service.embedding.recipes import backbone_in_use, backbone_space, identity_of, model_of
from likelens.service.spaces.adaptation_data import AdaptationDataLoader
from likelens.service.spaces.reports import REPORT, StoredReport
from likelens.service.spaces.spaces import DECLINED, WEIGHTS, Spaces
from likelens.store.records import Collection, Space
from likelens.store.tables import Tables
from likelens.training.task import ActiveModel, Examples, LazyImages, TrainingResult, TrainingTask


class Finetuning:
    def __init__(
        self,
        tables: Tables,
        jobs: JobRunner,
        spaces: Spaces,
        data_loader: AdaptationDataLoader,
        checkpoint_directory: Path,
        get_device: Callable[[], str],
    ) -> None:
        self._data_loader = data_loader
        self._tables, self._catalog, self._jobs = tables, tables.catalog, jobs
        self._spaces, self._checkpoint_directory, self._get_device = spaces, checkpoint_directory, get_device
        jobs.register("finetune", self._run)

    def start(self, name: str, request: FinetuneRequest) -> Job:
        backbone = backbone_in_use(self._catalog.get(name))
        for other in filter(None, (request.queries, request.gallery, request.traffic)):
            self._get_matching_backbone(self._catalog.get(other), backbone)
        return self._jobs.start("finetune", name, request.model_dump(exclude_unset=True))

    def _run(self, run: Run) -> dict[str, Any]:
        request = FinetuneRequest.model_validate(run.request)
        run.clean_up = lambda: self._drop_scratch(request)
        result = run.job.result or self._train(run, request)  # a resumed job may have trained already
        try:
            return self._publish(run, request, result)
        except Interrupted:
            run.clean_up = lambda: self._roll_back(run.job.collection, result["space"], request)
            raise

    def _publish(self, run: Run, request: FinetuneRequest, result: dict[str, Any]) -> dict[str, Any]:
        name = run.job.collection
        run.checkpoint(0, self._catalog.get(name).count, result)
        if request.activate:
            self._spaces.drop_declined_before(name, result["space"], _serialise_options(request))
        # A job that an earlier release trained has no `recommended`, and its `better` may rest on augmented views.
        if request.activate and result["report"].get("recommended"):
            self._spaces.switch(name, result["space"], run)
            return result | {"activated": True}
        self._spaces.fill(name, result["space"], run)
        return result

    def _roll_back(self, name: str, space: str, request: FinetuneRequest) -> None:
        """Drop the space of a cancelled fine-tune: it is incomplete, and every write would have to update it."""
        self._drop_scratch(request)
        with suppress(Conflict, NotFound):  # activated or dropped concurrently
            self._spaces.drop(name, space)

    def _drop_scratch(self, request: FinetuneRequest) -> None:
        for other in filter(None, (request.queries, request.gallery, request.traffic)):
            if (collection := self._catalog.find(other)) and collection.scratch and not request.keep_scratch:
                self._catalog.drop(collection)

    def _train(self, run: Run, request: FinetuneRequest) -> dict[str, Any]:
        run.watch()
        collection = self._catalog.get(run.job.collection)
        backbone, active_space = backbone_in_use(collection), collection.image_space
        queries, gallery, traffic = (
            self._load_examples(self._catalog.get(other), backbone, None, run) if other else None
            for other in (request.queries, request.gallery, request.traffic)
        )
        items = self._load_examples(collection, backbone, active_space if active_space != backbone else None, run)
        with_images = bool(request.blocks) or active_space.kind == "blocks"
        task = TrainingTask(
            model=model_of(backbone) if backbone.model else None,
            identity=identity_of(backbone),
            options=TrainingOptions(
                **request.model_dump(include=request.model_fields_set & set(TrainingOptions.model_fields))
            ),
            collection=items,
            queries=queries,
            gallery=gallery,
            checkpoint_directory=self._checkpoint_directory,
            device=self._get_device(),
            active_model=self._load_active_model(collection, active_space) if active_space.is_trained else None,
            adaptation_data=self._data_loader.load_data(collection, backbone, items, traffic, with_images),
        )
        with Child() as child:
            result: TrainingResult = child.call(
                "likelens.training.finetune:finetune",
                task,
                watch=run.watch,
                progress=run.progress,
                answer=self._tables.items.image,
            )
        image_collections = list(filter(None, (collection.name, request.queries, request.gallery)))
        blobs = {REPORT: StoredReport(html=result.html, collections=image_collections).model_dump_json().encode()}
        if request.activate and not result.report.recommended:
            blobs[DECLINED] = _serialise_options(request)
        space = self._spaces.add_trained(collection.name, result.weights, blobs)
        return {"space": space.name, "activated": False, "report": result.report.model_dump(mode="json")}

    def _load_active_model(self, collection: Collection, space: Space) -> ActiveModel:
        weights = self._spaces.blob(collection.name, space.name, WEIGHTS)
        return ActiveModel(weights, TrainingMetadata.from_weights(weights))

    def _get_matching_backbone(self, collection: Collection, backbone: Space) -> Space:
        space = backbone_space(collection, backbone.model)
        if space is None or space.dimension != backbone.dimension:
            raise Conflict(
                "wrong_backbone", f"The collection {collection.name!r} has no vectors of {backbone.model_name}."
            )
        return space

    def _load_examples(self, collection: Collection, backbone: Space, active_space: Space | None, run: Run) -> Examples:
        spaces = [self._get_matching_backbone(collection, backbone), *filter(None, [active_space])]
        ids, labels, contents, image_hashes = [], [], [], []
        parts = [[np.empty((0, space.dimension or 0), np.float32)] for space in spaces]
        for page in self._tables.items.pages(collection):
            page_vectors = [self._tables.vectors.of(space, [item.key for item in page]) for space in spaces]
            items = [item for item in page if all(item.key in vectors for vectors in page_vectors)]
            ids += [item.id for item in items]
            labels += [item.label for item in items]
            contents += [item.content for item in items]
            image_hashes += [item.content if item.has_image else None for item in items]
            for part, vectors in zip(parts, page_vectors, strict=True):
                part += [np.stack([vectors[item.key] for item in items])] if items else []
            run.watch()
        # Sort by id, so that the model does not depend on insertion order.
        order = sorted(range(len(ids)), key=ids.__getitem__)
        backbone_vectors, *active_vectors = (np.concatenate(part)[order] for part in parts)
        return Examples(
            sorted(ids),
            [labels[row] for row in order],
            backbone_vectors,
            active_vectors[0] if active_vectors else None,
            LazyImages.from_content_hashes([image_hashes[row] for row in order]),
            [contents[row] for row in order],
        )


def _serialise_options(request: FinetuneRequest) -> bytes:
    return request.model_dump_json(include=set(TrainingOptions.model_fields), exclude_defaults=True).encode()
