"""How often results have the query's label."""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.errors import InvalidInput, LikelensError
from likelens.filters import Condition, Scalar, field_value
from likelens.quality import distinct_shots, pooled, shot_threshold
from likelens.schemas.evaluation import Outcome, RecallReply
from likelens.schemas.items import Failure
from likelens.service.embedding.inputs import Incoming
from likelens.service.search.hits import results, without
from likelens.store.protocol import Store
from likelens.store.records import Collection, Counting, Hit, Item, Query

SELF_QUERIES = 500
MOST_RELEVANT = 1000  # R is capped, so that MAP@R takes bounded time on huge labels
SHOWN = 5


def of_queries(
    store: Store, collection: Collection, queries: Iterable[tuple[Incoming, Vectors | LikelensError]], field: str
) -> RecallReply:
    count, labelled = cache(partial(_count, store, collection, field)), _count(store, collection, field)
    outcomes, failed = [], []
    for position, (query, vector) in enumerate(queries):
        name = query.name
        label = field_value(field, "", query.fields.label, query.fields.metadata or {})
        if isinstance(vector, LikelensError):
            failed.append(Failure.of(position, name, vector))
        elif not isinstance(label, Scalar):
            failed.append(Failure.of(position, name, InvalidInput("no_label", f"The query has no {field}.")))
        else:
            depth = max(10, min(count(label), MOST_RELEVANT))
            [hits] = store.search(collection.image_space, [Query(vector, k=depth, only_page=True)])
            outcome = _outcome(position, name, label, count(label), hits, _matches(hits, field, label))
            outcomes.append(outcome.model_copy(update={"contested": count(label) < labelled}))
    retrieval = pooled(outcomes, estimate=False)
    return RecallReply(space=collection.image_space.name, retrieval=retrieval, outcomes=outcomes, failed=failed)


def of_catalogue(store: Store, collection: Collection, field: str) -> RecallReply:
    """A sample of the items, each against the others, without shots that are nearly identical to it."""
    space, count = collection.image_space, cache(partial(_count, store, collection, field))
    labelled = _count(store, collection, field)
    sample = [item for item in _sample(store, collection, field, labelled) if isinstance(item.value(field), Scalar)]
    vectors = store.tables.vectors.of(space, [item.key for item in sample])
    sample = [item for item in sample if item.key in vectors]
    shown, scores, matches = [], [], []
    for item in sample:
        depth = 2 * min(count(item.value(field)), MOST_RELEVANT) + 10
        others = Query(vectors[item.key], k=depth, filter=without([item.id]), only_page=True)
        [hits] = store.search(space, [others])
        matches.append(_matches(hits, field, item.value(field)))
        scores.append(np.array([hit.score for hit in hits]))
        shown.append(hits[:100])
    threshold = shot_threshold(scores, matches)
    outcomes = []
    for position, (item, hits, score, match) in enumerate(zip(sample, shown, scores, matches, strict=True)):
        keep = distinct_shots(score, match, threshold)
        relevant = count(item.value(field)) - 1 - int((~keep).sum())
        kept = [hit for hit, wanted in zip(hits, keep, strict=False) if wanted]
        outcome = _outcome(position, item.id, item.value(field), relevant, kept, match[keep])
        outcomes.append(outcome.model_copy(update={"contested": count(item.value(field)) < labelled}))
    retrieval = pooled(outcomes, estimate=True) if outcomes else None
    return RecallReply(space=space.name, retrieval=retrieval, outcomes=outcomes)


def _sample(store: Store, collection: Collection, field: str, labelled: int) -> list[Item]:
    """Of the items that have the field. It reads them all, or a draw that holds enough of them if that is less."""
    drawn = SELF_QUERIES * collection.count // max(1, labelled)
    if drawn <= labelled:
        return store.tables.items.by_key(store.tables.vectors.sample(collection, drawn, seed=2))
    items = store.select(collection.image_space, Condition(field, "$exists"), 0, labelled) if labelled else []
    return [items[row] for row in sorted(np.random.default_rng(2).permutation(len(items))[:SELF_QUERIES])]


def _count(store: Store, collection: Collection, field: str, *label: Scalar) -> int:
    """The items with this label or, without one, with any."""
    where = Condition(field, "$in", label) if label else Condition(field, "$exists")
    return store.count_values(collection.image_space, Counting(where)).total


def _matches(hits: Sequence[Hit], field: str, label: Scalar) -> Mask:
    values = (hit.item.value(field) for hit in hits)
    return np.array([label in value if isinstance(value, list) else label == value for value in values], bool)


def _outcome(
    position: int, name: str | None, label: Scalar, relevant: int, hits: Sequence[Hit], matches: Mask
) -> Outcome:
    relevant = min(relevant, MOST_RELEVANT)
    ranks = np.flatnonzero(matches[: max(10, relevant)]).tolist()
    found = results(hits[:SHOWN]) if relevant and ranks[:1] != [0] else []
    return Outcome(position=position, id=name, label=str(label), relevant=relevant, ranks=ranks, found=found)
