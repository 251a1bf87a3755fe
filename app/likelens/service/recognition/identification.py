"""Handles /identify, the review of recent queries, and label error detection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from likelens import filters
from likelens.common.progress import Watch
from likelens.errors import NotFound, TooLarge
from likelens.recognition.label_errors import find_label_errors
from likelens.schemas.identify import IdentifyOptions, IdentifyReply, Review, Suspect, SuspectList
from likelens.schemas.search import Term
from likelens.service.collections import until_fresh
from likelens.service.embedding.recipes import backbone_in_use
from likelens.service.recognition.classifier import OpenSetClassifier
from likelens.service.recognition.labelled_sample import LABELLED, load_labelled_sample
from likelens.service.recognition.query_ids import encode_query_id
from likelens.service.recognition.query_log import QueryLog
from likelens.service.recognition.recent_images import RecentImageCache
from likelens.service.search.limits import SearchLimits
from likelens.service.search.terms import Terms, Upload, with_crop
from likelens.store.protocol import Store
from likelens.store.records import Collection, Counting

MAX_CHECKED_ITEMS = 50_000  # the cost is items times labels


class IdentificationService:
    def __init__(
        self,
        store: Store,
        create_terms: Callable[[Collection], Terms],
        classifier: OpenSetClassifier,
        recent_images: RecentImageCache,
        query_log: QueryLog,
        check_cancelled: Watch,
        limits: SearchLimits,
    ) -> None:
        self._store, self._catalog, self._create_terms, self._classifier = (
            store,
            store.tables.catalog,
            create_terms,
            classifier,
        )
        self._recent_images, self._query_log, self._check_cancelled, self._limits = (
            recent_images,
            query_log,
            check_cancelled,
            limits,
        )

    def identify_image(self, collection_name: str, data: bytes, options: IdentifyOptions) -> IdentifyReply:
        return self.identify_term(collection_name, Upload(lambda: data), options)

    def identify_term(self, collection_name: str, term: Term | Upload, options: IdentifyOptions) -> IdentifyReply:
        where = self._limits.parse_filter(options.filter)
        excluded_ids = [term.id] if isinstance(term, Term) and term.id else []

        def classify_query() -> IdentifyReply:
            terms = self._create_terms(collection := self._catalog.get(collection_name))
            image = None if excluded_ids or (isinstance(term, Term) and term.vector) else terms.bytes_of(term)
            [cropped_term] = with_crop([term if image is None else Upload(lambda: image)], options.crop)
            target = terms.target(cropped_term)
            candidates, is_match = self._classifier.predict_label(collection, target, where, excluded_ids, options.k)
            base_embedding = target.untrained(collection)
            reply = IdentifyReply(
                match=candidates[0] if is_match else None,
                candidates=candidates,
                query_id=encode_query_id(*base_embedding),
            )
            if not excluded_ids:
                self._query_log.record_query(collection, *base_embedding)
            if image:
                self._recent_images.add_image(collection, reply, image, options.crop)
            return reply

        return until_fresh(classify_query)

    def list_unanswered_queries(self, collection_name: str, limit: int) -> Review:
        queries = self._recent_images.list_queries(collection := self._catalog.get(collection_name))
        answered = self._store.tables.examples.answered(collection, [query.id for query in queries])
        unanswered = [query for query in queries if query.id not in answered]
        return Review(queries=unanswered[:limit], kept=self._query_log.count_queries(collection))

    def get_query_image(self, collection_name: str, image_id: str) -> bytes:
        """Return the image of a feedback example or a recent query."""
        collection = self._catalog.get(collection_name)
        if image := self._store.tables.examples.image(collection, image_id) or self._recent_images.get_image(
            collection, image_id
        ):
            return image
        raise NotFound("no_image", f"No query image is stored under the id {image_id!r}.")

    def delete_queries(self, collection_name: str) -> int:
        self._recent_images.delete_images(collection := self._catalog.get(collection_name))
        return self._query_log.delete_queries(collection)

    def list_label_errors(
        self, collection_name: str, filter_document: dict[str, Any] | None, limit: int
    ) -> SuspectList:
        """Search the backbone space, because a trained space has also fitted the wrong labels."""
        where = filters.both(filters.parse(filter_document), LABELLED)

        def find_errors() -> SuspectList:
            space = backbone_in_use(self._catalog.get(collection_name))
            if (count := self._store.count_values(space, Counting(where)).total) > MAX_CHECKED_ITEMS:
                advice = "Check a part at a time, such as one category, with a filter."
                raise TooLarge(
                    "too_many_items", f"{count:,} labelled items are over the limit of {MAX_CHECKED_ITEMS:,}. {advice}"
                )
            items, vectors, labels = load_labelled_sample(
                self._store, space, self._store.select(space, where, 0, MAX_CHECKED_ITEMS)
            )
            label_names = [items[row].label or "" for row in np.unique(labels, return_index=True)[1]]
            errors = find_label_errors(vectors, labels, self._check_cancelled)[:limit] if len(label_names) > 1 else []
            return SuspectList(
                suspects=[
                    Suspect(
                        id=items[row].id,
                        label=label_names[labels[row]],
                        fits=label_names[suggested_label],
                        margin=margin,
                    )
                    for margin, row, suggested_label in errors
                ]
            )

        return until_fresh(find_errors)
