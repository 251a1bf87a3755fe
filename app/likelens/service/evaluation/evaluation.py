"""The two measures of a collection, side by side."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from likelens.schemas.evaluation import RecallReply, Retrieval
from likelens.schemas.items import ItemFields
from likelens.service.collections import until_fresh
from likelens.service.embedding.heads import Heads
from likelens.service.embedding.inputs import Incoming
from likelens.service.evaluation import retrieval_quality
from likelens.service.evaluation.index_recall import IndexRecallMeter
from likelens.service.recognition.feedback import FeedbackService
from likelens.service.search.unstored import Unstored
from likelens.store.protocol import Store
from likelens.store.records import Collection


class Evaluation:
    def __init__(
        self, store: Store, unstored: Unstored, index_recall: IndexRecallMeter, feedback: FeedbackService, heads: Heads
    ) -> None:
        self._feedback, self._heads = feedback, heads
        self._store, self._unstored, self._index_recall = store, unstored, index_recall

    def of_collection(self, name: str, space: str | None, field: str, details: bool) -> RecallReply:
        def attempt() -> RecallReply:
            collection = self._as_if_using(name, space)
            with ThreadPoolExecutor(1, "recall") as pool:  # both mostly wait for the store
                # Index recall and feedback are of the whole collection, so they would tell of hidden items.
                index = None if space or collection.hides_items else pool.submit(self._index_recall.measure, collection)
                reply = retrieval_quality.of_catalogue(self._store, collection, field)
                reply.feedback = (
                    self._on_feedback(collection) if field == "label" and not collection.hides_items else None
                )
                reply.index = index.result() if index else None
            return reply

        return _trimmed(until_fresh(attempt), details)

    def of_queries(
        self, name: str, space: str | None, queries: Sequence[Incoming], field: str, details: bool
    ) -> RecallReply:
        def attempt() -> RecallReply:
            collection = self._as_if_using(name, space)
            vectors = self._unstored.vectors_of(collection, queries)
            return retrieval_quality.of_queries(self._store, collection, zip(queries, vectors, strict=True), field)

        return _trimmed(until_fresh(attempt), details)

    def _on_feedback(self, collection: Collection) -> Retrieval | None:
        space = collection.image_space
        queries = [
            (
                Incoming(ItemFields(label=each.label)),
                self._heads.for_query(space, each.vector) if space.parent else each.vector,
            )
            for each in self._feedback.iterate_examples(collection, collection.under(space), held_out=True)
            if each.label
        ]
        return retrieval_quality.of_queries(self._store, collection, queries, "label").retrieval if queries else None

    def _as_if_using(self, name: str, space: str | None) -> Collection:
        collection = self._store.tables.catalog.get(name)
        return replace(collection, image_space=collection.space_named(space)) if space else collection


def _trimmed(reply: RecallReply, details: bool) -> RecallReply:
    return reply if details else reply.model_copy(update={"outcomes": []})
