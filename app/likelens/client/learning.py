"""Measuring, fine-tuning and switching spaces."""

from functools import partial
from typing import Any

from likelens.client.base import Caller, path_to
from likelens.client.queries import replies_to
from likelens.schemas.collections import CollectionInfo, SpaceInfo, SpaceList
from likelens.schemas.evaluation import RecallReply
from likelens.schemas.jobs import Job
from likelens.schemas.sources import SyncOptions


class LearningCalls(Caller):
    def evaluate(
        self,
        queries: Any = None,
        *,
        label_field: str = "label",
        label_from_folder: bool = False,
        space: str | None = None,
        details: bool = False,
        progress: bool | None = None,
    ) -> RecallReply:
        """Without `queries`, the index's recall and an estimate of quality. With them, quality on those queries."""
        params = {"label_field": label_field, "space": space, "details": details or queries is not None}
        if queries is None:
            return self._call(RecallReply, "GET", "/metrics/recall", params=params)
        from likelens.quality import pooled

        post = partial(self._call, RecallReply, "POST", "/metrics/recall", params=params, repeatable=True)
        whole = RecallReply(space="", retrieval=None)
        options = SyncOptions(label_from_folder=label_from_folder, encoding=self.encoding)
        for reply in replies_to(queries, options, post, whole.model_copy(deep=True), "Searching", progress):
            whole.space = reply.space or whole.space
            whole.failed += reply.failed
            whole.outcomes += reply.outcomes
        whole.retrieval = pooled(whole.outcomes, estimate=False)
        return whole if details else whole.model_copy(update={"outcomes": []})

    def finetune(self, /, **options: Any) -> Job:
        """Start a fine-tune with the options of POST /jobs/finetune.

        `activate=True` switches only if the result's `report["recommended"]` is true.
        """
        return self._call(Job, "POST", "/jobs/finetune", options)

    def spaces(self) -> list[SpaceInfo]:
        """List the collection's spaces."""
        return self._call(SpaceList, "GET", "/spaces").spaces

    def switch(self, space: str | None = None, *, model: str | None = None, text_only: bool = False) -> Job:
        """Start a job that activates a `space`, or embeds the collection with another `model`."""
        return self._call(Job, "POST", "/spaces/switch", {"space": space, "model": model, "text_only": text_only})

    def rollback(self) -> CollectionInfo:
        """Activate the previously active space."""
        return self._call(CollectionInfo, "POST", "/spaces/rollback")

    def add_space(self, weights: bytes) -> Job:
        """Start a job that adds a space from trained `weights`, as the method `weights` returns them."""
        return self._call(Job, "POST", "/spaces", content=weights)

    def drop_space(self, space: str) -> CollectionInfo:
        """Delete a space that is not in use."""
        return self._call(CollectionInfo, "DELETE", path_to("spaces", space))

    def report(self, space: str) -> str:
        """Return a trained space's report as HTML."""
        return self._transport.read("GET", path_to("spaces", space) + "/report").decode()

    def weights(self, space: str) -> bytes:
        """Return a trained space's weights in safetensors format."""
        return self._transport.read("GET", path_to("spaces", space) + "/weights")
