"""Answering queries, one or many. A single query is a batch of one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from likelens.errors import InvalidInput, LikelensError, TooLarge
from likelens.filters import both
from likelens.images.geometry import WHOLE
from likelens.images.parts.proposals import CROPS
from likelens.limits import FACET_VALUES_OF_A_SEARCH, MAX_BATCH_RESULTS, MAX_BATCH_TERMS
from likelens.schemas.facets import FacetReply, FacetRequest
from likelens.schemas.items import Failure
from likelens.schemas.search import (
    BatchReply,
    BatchSearch,
    FoundObject,
    ObjectsReply,
    SearchOptions,
    SearchReply,
    Term,
    Thresholds,
    VerifyReply,
)
from likelens.service.collections import until_fresh
from likelens.service.embedding.heads import Heads
from likelens.service.embedding.inputs import Incoming
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.monitoring import Monitor
from likelens.service.search import facets
from likelens.service.search.hits import results
from likelens.service.search.keywords import matched_fields
from likelens.service.search.limits import SearchLimits
from likelens.service.search.objects import ObjectFinder
from likelens.service.search.pipeline import RankingPipeline
from likelens.service.search.planning import PlannedQuery, Planner, Question
from likelens.service.search.recognition_protocols import ThresholdProvider
from likelens.service.search.regions import RegionStage
from likelens.service.search.reranking import DiffusionStage
from likelens.service.search.terms import Terms, Upload
from likelens.service.search.variant_images import prefer_variant_images
from likelens.store.protocol import Store
from likelens.store.records import Collection, Hit, ReplyRoom, Space


class Search:
    def __init__(
        self,
        store: Store,
        terms_of: Callable[[Collection], Terms],
        phrases: PhraseEmbedder,
        thresholds: ThresholdProvider,
        planner: Planner,
        regions: RegionStage,
        objects: ObjectFinder,
        heads: Heads,
        monitor: Monitor,
        limits: SearchLimits,
    ) -> None:
        self._store, self._catalog, self._monitor, self._limits = store, store.tables.catalog, monitor, limits
        self._terms_of, self._phrases, self._thresholds = terms_of, phrases, thresholds
        self._planner, self._objects, self._heads = planner, objects, heads
        # The retrieval stages score each item independently. The others depend on the whole candidate set.
        self._retrieval = RankingPipeline(store, (regions,))
        self._ranking = RankingPipeline(store, (*self._retrieval.stages, DiffusionStage(store.tables.vectors)))

    def by_image(self, name: str, data: bytes, options: SearchOptions) -> SearchReply:
        return self.by_terms(name, [Upload(lambda: data)], options)

    def by_terms(self, name: str, terms: Sequence[Term | Upload], options: SearchOptions) -> SearchReply:
        start, question = time.perf_counter(), Question.of(terms, options, self._limits.parse_filter(options.filter))
        self._limits.check_questions([question])
        return _unwrap_result(until_fresh(lambda: self._run_queries(name, [question], start))[0])

    def objects(self, name: str, data: bytes, options: SearchOptions) -> ObjectsReply:
        start, where = time.perf_counter(), self._limits.parse_filter(options.filter)
        self._limits.check_questions([Question([Upload(lambda: data)], options, where)] * CROPS)  # the most objects
        object_options = options.model_copy(update={"crop": None})
        min_score = None if options.min_score == "auto" else options.min_score

        def attempt() -> ObjectsReply:
            boxes = self._objects.boxes(self._catalog.get(name), data, options.crop, where, min_score)
            questions = [Question.of([Upload(lambda: data, box)], object_options, where) for box in boxes]
            replies = map(_unwrap_result, self._run_queries(name, questions, start))
            found = [FoundObject.of(box, reply) for box, reply in zip(boxes, replies, strict=True) if reply.results]
            return ObjectsReply(objects=found, took_ms=_get_elapsed_ms(start))

        return until_fresh(attempt)

    def batch(self, name: str, request: BatchSearch) -> BatchReply:
        shared, questions = self._limits.parse_filter(request.filter), []
        for query in request.queries:
            own = self._limits.parse_filter(query.filter)
            where = both(own, shared) if shared else own
            questions.append(Question.of(query.terms, request.options_of(query), where))
        return self._run_batch(name, questions, [None] * len(questions))

    def batch_of_files(self, name: str, files: Sequence[Incoming], options: SearchOptions) -> BatchReply:
        where = self._limits.parse_filter(options.filter)
        questions = [Question.of([upload], options, where) for upload in _create_uploads(files)]
        return self._run_batch(name, questions, [file.filename for file in files])

    def facets(self, name: str, request: FacetRequest) -> FacetReply:
        self._limits.check_facets(request)
        return facets.of_collection(self._store, name, request, self._limits.parse_filter(request.filter))

    def verify(self, name: str, files: Sequence[Incoming]) -> VerifyReply:
        if len(files) != 2:
            raise InvalidInput("two_files_needed", f"Send exactly two images in the field `files`, not {len(files)}.")

        def attempt() -> VerifyReply:
            collection = self._catalog.get(name)
            collection = replace(collection, image_space=self._get_pair_space(collection))
            threshold = self._thresholds.get_thresholds(collection, collection.image_space).pair.threshold
            targets = list(self._terms_of(collection).targets(_create_uploads(files), urgent=True))
            first, second = map(_unwrap_result, targets)
            score = float((first.vector @ second.vector).clip(-1, 1))
            return VerifyReply(score=score, same=score >= threshold, threshold=threshold)

        return until_fresh(attempt)

    def thresholds(self, name: str, rate: float | None = None) -> Thresholds:
        def attempt() -> Thresholds:
            collection = self._catalog.get(name)
            spaces = collection.under(collection.image_space), self._get_pair_space(collection)
            fits = {space: self._thresholds.get_thresholds(collection, space, rate) for space in dict.fromkeys(spaces)}
            return fits[spaces[0]].model_copy(
                update={"space": collection.image_space.name, "pair": fits[spaces[1]].pair}
            )

        return until_fresh(attempt)

    def _get_pair_space(self, collection: Collection) -> Space:
        """An adapted space is trained to compare a query with an item, not two queries."""
        space = collection.image_space
        return collection.under(space) if self._heads.is_adapted(space) else space

    def _run_batch(self, name: str, questions: Sequence[Question], names: Sequence[str | None]) -> BatchReply:
        start = time.perf_counter()
        self._limits.check_questions(questions)
        terms = sum(len(question.terms) for question in questions)
        options = [question.options for question in questions]
        result_count = sum(
            option.offset + option.k + FACET_VALUES_OF_A_SEARCH * len(option.facets) for option in options
        )
        if terms > MAX_BATCH_TERMS or result_count > MAX_BATCH_RESULTS:
            raise TooLarge(
                "batch_too_large",
                f"A batch may have {MAX_BATCH_TERMS} terms and ask for {MAX_BATCH_RESULTS} results, offsets included.",
            )
        answers = until_fresh(lambda: self._run_queries(name, questions, start))
        return BatchReply(
            replies=[None if isinstance(answer, LikelensError) else answer for answer in answers],
            failed=[
                Failure.of(index, names[index], answer)
                for index, answer in enumerate(answers)
                if isinstance(answer, LikelensError)
            ],
            took_ms=_get_elapsed_ms(start),
        )

    def _run_queries(self, name: str, questions: Sequence[Question], start: float) -> list[SearchReply | LikelensError]:
        collection = self._catalog.get(name)
        terms = [question.to_embed(collection) for question in questions]
        all_terms = [term for own in terms for term in own]
        targets = self._terms_of(collection).targets(all_terms, urgent=len(questions) == 1)
        plans: dict[int, PlannedQuery] = {}
        errors: dict[int, LikelensError] = {}
        room = ReplyRoom()
        for index, question in enumerate(questions):
            own = [next(targets) for _ in terms[index]]
            try:
                plans[index] = self._planner.plan(collection, question, [*map(_unwrap_result, own)], room)
            except LikelensError as error:
                if error.status >= 500:  # the server has failed, so the other queries would too
                    raise
                errors[index] = error
        with self._monitor.stage("search"):
            pages = dict(zip(plans, self._ranking.rank_batch(list(plans.values())), strict=True))
        return [
            errors.get(index) or self._build_reply(plans[index], pages[index], start) for index in range(len(questions))
        ]

    def _build_reply(self, plan: PlannedQuery, hits: list[Hit], start: float) -> SearchReply:
        collection, question, target, query = plan
        hits = prefer_variant_images(query, hits, partial(self._retrieval.rank, plan))
        found = results(hits)
        first, *others = question.terms
        for result in found if collection.regions else ():
            result.box = result.box or WHOLE
        if not len(target.vector):
            for result in found:
                result.score = None
        elif isinstance(first, Term) and first.text is not None and not others:
            reader = self._phrases.reader(target.space)
            for result, hit in zip(found, hits, strict=True):
                result.probability = reader.probability(hit.score)
        if question.phrases:
            for result, hit in zip(found, hits, strict=True):
                result.matched = matched_fields(hit.item, query.boosts)
        fields, rank = question.options.facets, partial(self._ranking.rank, plan)
        counts = dict(facets.of_search(self._store, target.space, query, fields, rank)) if fields else {}
        return SearchReply(
            results=found,
            space=target.space.name,
            took_ms=_get_elapsed_ms(start),
            truncated=target.truncated,
            min_score=min((hit.score for hit in hits), default=1) if question.options.min_score == "auto" else None,
            **counts,
        )


def _create_uploads(files: Sequence[Incoming]) -> list[Upload]:
    return [Upload(file.read) for file in files if file.read]


def _unwrap_result[Value](outcome: Value | LikelensError) -> Value:
    if isinstance(outcome, LikelensError):
        raise outcome
    return outcome


def _get_elapsed_ms(start: float) -> float:
    return round(1000 * (time.perf_counter() - start), 2)
