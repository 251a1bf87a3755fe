"""Loads the logged queries, feedback and title vectors that a fine-tune uses."""

from collections.abc import Iterable

import numpy as np

from likelens.common.arrays import Vectors
from likelens.service.recognition.feedback import FeedbackService
from likelens.service.recognition.query_log import QueryLog
from likelens.service.recognition.titles import MAX_TITLE_LABELS, TitleEmbedder
from likelens.store.records import Collection, Item, Space
from likelens.store.tables import Tables
from likelens.store.tables.examples import Example
from likelens.training.task import AdaptationData, Examples


class AdaptationDataLoader:
    def __init__(
        self, tables: Tables, query_log: QueryLog, feedback: FeedbackService, title_embedder: TitleEmbedder
    ) -> None:
        self._tables, self._query_log = tables, query_log
        self._feedback, self._title_embedder = feedback, title_embedder

    def load_data(
        self, collection: Collection, backbone: Space, items: Examples, uploaded: Examples | None, with_images: bool
    ) -> AdaptationData | None:
        """`uploaded` holds the request's `traffic` collection. Return None if there is no usable query."""
        feedback, held_out = (
            list(self._feedback.iterate_examples(collection, backbone, is_held_out)) for is_held_out in (False, True)
        )
        answered_ids = {example.id for example in feedback + held_out}
        logged = [
            example for example in self._query_log.list_queries(collection, backbone) if example.id not in answered_ids
        ]
        unlabelled = np.concatenate([_stack_vectors(logged, backbone), *([uploaded.vectors] if uploaded else [])])
        if not (len(unlabelled) or any(example.label for example in feedback)):
            return None
        training, evaluation = (
            self._to_examples(collection, backbone, part, with_images) for part in (feedback, held_out)
        )
        return AdaptationData(unlabelled, training, evaluation, self._embed_label_titles(collection, backbone, items))

    def _to_examples(
        self, collection: Collection, space: Space, examples: list[Example], with_images: bool
    ) -> Examples:
        examples = sorted(examples, key=lambda example: example.id)
        ids = [f"feedback {example.id}" for example in examples]
        images = [self._tables.examples.image(collection, example.id) if with_images else None for example in examples]
        return Examples(
            ids, [example.label for example in examples], _stack_vectors(examples, space), None, images, ids
        )

    def _embed_label_titles(self, collection: Collection, space: Space, examples: Examples) -> dict[str, Vectors]:
        rows = {label: row for row, label in reversed(list(enumerate(examples.labels))) if label}
        if len(rows) > MAX_TITLE_LABELS:
            return {}
        stored = self._tables.items.by_id(collection, [examples.ids[row] for row in rows.values()])
        items_by_label: dict[str, Item] = {
            label: stored[examples.ids[row]] for label, row in rows.items() if examples.ids[row] in stored
        }
        items = list(items_by_label.values())
        if not self._title_embedder.are_discriminative(
            collection, space, items, examples.vectors[[rows[label] for label in items_by_label]]
        ):
            return {}
        return dict(zip(items_by_label, self._title_embedder.embed_titles(space, items), strict=True))


def _stack_vectors(examples: Iterable[Example], space: Space) -> Vectors:
    return np.array([example.vector for example in examples], np.float32).reshape(-1, space.dimension or 1)
