"""Retrieval quality against labels, with honest intervals and a guard against near-identical shots."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from likelens.schemas.evaluation import Outcome, Retrieval
from likelens.schemas.training import Scores

Z_95 = 1.959964
FEW_QUERIES = 100
TWIN_RATIO = 0.6
SHOT_REACH = 0.75
COPY_DISTANCE = 1e-4
LABELS_NAMED = 5
ONE_LABEL = "Nothing could be measured: the items have only one label, so no result could have a wrong one."
ESTIMATE = (
    " This is an estimate: the catalogue was scored against itself, with near-identical shots left out."
    " Labelled queries of your own give the true figure."
)


def mean_interval(values: ArrayLike) -> tuple[float, float]:
    """A 95% interval for the mean of values between 0 and 1.

    Wilson's interval with the sample's own variance: exact Wilson for hits and misses, and never of zero width.
    """
    sample = np.asarray(values, dtype=np.float64)
    if not sample.size:
        return 0.0, 1.0
    pull = Z_95**2 / sample.size
    centre = (sample.mean() + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * sample.var() + pull**2 / 4) / (1 + pull)
    return float(np.clip(centre - reach, 0, sample.mean())), float(np.clip(centre + reach, sample.mean(), 1))


def average_precision_at_r(hits: NDArray[np.bool_], relevant: int) -> float:
    """One query's share of MAP@R (Musgrave et al., 2020, "A Metric Learning Reality Check")."""
    ranks = np.flatnonzero(hits[:relevant]) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / relevant)


def retrieval_scores(hits: Sequence[NDArray[np.bool_]], relevant: NDArray[np.integer]) -> Scores:
    """Score ranked results.

    `hits[i]` says which of query i's results have its label, and is at least max(10, R) long, or all there are.
    `relevant[i]` is R, the number of items with that label. Queries with R = 0 are left out and counted.
    """
    scored = [(row, int(count)) for row, count in zip(hits, relevant, strict=True) if count > 0]
    counts = {"queries": len(scored), "skipped": len(hits) - len(scored)}
    if not scored:
        return Scores.model_validate(counts)
    columns = {f"recall@{k}": [float(row[:k].any()) for row, _ in scored] for k in (1, 5, 10)}
    columns["precision@5"] = [float(row[:5].sum()) / 5 for row, _ in scored]
    columns["map@r"] = [average_precision_at_r(row, count) for row, count in scored]
    means = {name: float(np.mean(values)) for name, values in columns.items()}
    intervals = {name: mean_interval(values) for name, values in columns.items()}
    return Scores.model_validate({**counts, **means, "intervals": intervals})


def pooled(outcomes: Sequence[Outcome], estimate: bool) -> Retrieval:
    """Sums up how queries did. The server does so for one request, and the client for many."""
    hits = [np.isin(np.arange(max(10, outcome.relevant)), outcome.ranks) for outcome in outcomes]
    scores = retrieval_scores(hits, np.array([outcome.relevant * outcome.contested for outcome in outcomes], int))
    if not scores.queries and any(outcome.relevant for outcome in outcomes):
        return Retrieval(**dict(scores), estimate=estimate, advice=ONE_LABEL)
    note = (ESTIMATE if scores.queries else "") if estimate else _unknown_labels(outcomes)
    return Retrieval(**dict(scores), estimate=estimate, advice=advice(scores) + note)


def _unknown_labels(outcomes: Sequence[Outcome]) -> str:
    unknown = [outcome.label for outcome in outcomes if not outcome.relevant]
    labels = list(dict.fromkeys(unknown))
    others = f" and {len(labels) - LABELS_NAMED:,} more" if len(labels) > LABELS_NAMED else ""
    named = ", ".join(map(repr, labels[:LABELS_NAMED])) + others
    return (
        f" {len(unknown):,} of {len(outcomes):,} queries are left out, as no item has their label: {named}."
        if unknown
        else ""
    )


def advice(scores: Scores) -> str:
    """What the pattern of scores suggests, in words."""
    first, tenth = scores.recall_at_1, scores.recall_at_10
    if first is None or tenth is None:
        return "Nothing could be measured: no query shares its label with a stored item."
    if first >= 0.95:
        verdict = "The first result is nearly always right."
        if scores.map_at_r is not None and scores.map_at_r < 0.7:
            verdict += " Other labels are mixed in below it: fine-tuning would tidy the rest of the list."
    elif tenth < 0.8:
        verdict = (
            "The right label is often missing from the first ten results, where reranking cannot help. "
            "Check the labels, then fine-tune with --blocks or try another model."
        )
    else:
        verdict = f"The first result is {'usually right' if first > 0.5 else 'often wrong'}. "
        if tenth - first >= (1 - first) / 2:
            verdict += "Most misses have the right label in the first ten: fine-tune or rerank."
        else:
            verdict += "Most misses are far ones, which often means wrong labels or photos unlike any that are stored."
    if scores.queries < FEW_QUERIES:
        verdict += f" The sample is small ({scores.queries}), so these figures are rough."
    return verdict


def shot_threshold(scores: Sequence[NDArray[np.floating]], hits: Sequence[NDArray[np.bool_]]) -> float:
    """The cosine above which two items of one label count as the same shot. See `distinct_shots`.

    Distances (1 - cosine) are only ever compared with each other, so any backbone's scale will do. The threshold is a
    fraction of the usual distance within a label, and grows with the share of items that have a twin: a neighbour of
    their label far nearer than any other label (Lowe's ratio test). Without repeats, that leaves almost nothing out.
    """
    lists = [(1 - row[hit], 1 - row[~hit]) for row, hit in zip(scores, hits, strict=True)]
    twins = [len(own) > 0 and own[0] < TWIN_RATIO * rivals[0] for own, rivals in lists if len(rivals)]
    if not any(twins):
        return 1 - COPY_DISTANCE
    usual = np.median(np.concatenate([own for own, _ in lists]))
    return 1 - max(COPY_DISTANCE, float(SHOT_REACH * np.mean(twins) * usual))


def distinct_shots(scores: NDArray[np.floating], hits: NDArray[np.bool_], threshold: float) -> NDArray[np.bool_]:
    """Which of a stored item's ranked neighbours to keep when a catalogue is scored against itself.

    For each item of a sample, fetch its 2R + 10 nearest neighbours, itself removed, where R is the number of other
    items with its label. Then:

        threshold = shot_threshold(scores, hits)
        keep = [distinct_shots(s, h, threshold) for s, h in zip(scores, hits)]
        retrieval_scores([h[k] for h, k in zip(hits, keep)], relevant - [(~k).sum() for k in keep])
    """
    return ~(hits & (scores > threshold))
