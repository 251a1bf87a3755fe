"""From a user's terms and options to the query that a store answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from likelens.errors import InvalidInput
from likelens.filters import Condition, Filter, both
from likelens.schemas.facets import group_field
from likelens.schemas.search import SearchOptions, Term
from likelens.service.search.hits import without
from likelens.service.search.keywords import Keywords
from likelens.service.search.mixing import Mixer
from likelens.service.search.recent_queries import RecentQueries
from likelens.service.search.recognition_protocols import LabelMatcher, QueryRecorder
from likelens.service.search.terms import Target, Upload, with_crop
from likelens.store.protocol import Store
from likelens.store.records import NO_VECTOR, Collection, Query, ReplyRoom


class Question(NamedTuple):
    terms: Sequence[Term | Upload]
    options: SearchOptions
    where: Filter | None

    @classmethod
    def of(cls, terms: Sequence[Term | Upload], options: SearchOptions, where: Filter | None) -> Question:
        return cls(with_crop(terms, options.crop), options, where)

    @property
    def phrases(self) -> list[str]:
        """Those whose words are sought."""
        return [phrase for term in self.terms if (phrase := self._sought(term))]

    def to_embed(self, collection: Collection) -> Sequence[Term | Upload]:
        """Without a text tower, a phrase serves by its words alone."""
        return self.terms if collection.text_space else [term for term in self.terms if not self._sought(term)]

    def _sought(self, term: Term | Upload) -> str | None:
        return term.text if isinstance(term, Term) and term.weight > 0 and self.options.mode != "visual" else None


class PlannedQuery(NamedTuple):
    collection: Collection
    question: Question
    target: Target
    query: Query


class Planner:
    def __init__(
        self, store: Store, mixer: Mixer, judge: LabelMatcher, queries: RecentQueries, traffic: QueryRecorder
    ) -> None:
        self._store, self._mixer, self._judge = store, mixer, judge
        self._queries, self._traffic = queries, traffic

    def plan(
        self, collection: Collection, question: Question, targets: Sequence[Target], room: ReplyRoom
    ) -> PlannedQuery:
        """`targets` are those of the question's terms to embed."""
        terms, options, where = question
        weights = [term.weight if isinstance(term, Term) else 1 for term in question.to_embed(collection)]
        target = self._mixer.mix(collection, targets, weights) if targets else Target(collection.image_space, NO_VECTOR)
        left_out = [term.id for term in terms if isinstance(term, Term) and term.id]
        query = Query(
            *(target.vector, target.kind, options.k, options.offset, without(left_out, where)),
            *(None if options.min_score == "auto" else options.min_score, group_field(options.group), options.exact),
        )
        if options.min_score is not None and not targets:
            raise InvalidInput("no_scores", "This collection's model reads no text, so words have no `min_score`.")
        if options.min_score == "auto":
            if len(terms) > 1 or target.kind == "text":
                raise InvalidInput(
                    "auto_needs_one_image",
                    "min_score=auto is calibrated for a single image, item or vector. Give a cosine instead; "
                    "for a phrase, SigLIP's `probability` is a guide.",
                )
            named = self._judge.match_label(collection, target, left_out)
            query = replace(query, filter=both(query.filter, Condition("label", "$in", (named,) if named else ())))
        if len(terms) == len(targets) == 1 and not left_out:
            self._queries.record_query(target.space, target.kind, target.vector)
            if target.kind == "image":
                self._traffic.record_query(collection, *target.untrained(collection))
        query = self._with_words(collection, question, target, replace(query, room=room))
        return PlannedQuery(collection, question, target, query)

    def _with_words(self, collection: Collection, question: Question, target: Target, query: Query) -> Query:
        words_alone = question.options.mode == "keyword" or not len(target.vector)
        if not question.phrases:
            if words_alone:
                raise InvalidInput("phrase_needed", "mode=keyword needs a phrase with a positive weight.")
            return query
        keywords = Keywords.of(question.phrases)
        if words_alone or not collection.text_space:
            return replace(query, boosts=keywords.strict(self._store, collection), only_boosted=words_alone)
        return replace(query, boosts=keywords.gentle(self._store, collection, target.phrase_share))
