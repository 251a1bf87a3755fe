import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.common.arrays import unit
from likelens.quality import advice, distinct_shots, mean_interval, retrieval_scores, shot_threshold
from likelens.schemas.training import Scores


def test_scores_of_a_worked_example():
    hits = [np.array(row, dtype=bool) for row in ([1, 0, 1, 1], [0, 0, 0, 0, 0, 1], [0, 0])]
    scores = retrieval_scores(hits, np.array([3, 1, 0])).model_dump()
    intervals = scores.pop("intervals")
    assert scores == pytest.approx(
        {
            "queries": 2,
            "skipped": 1,
            "recall@1": 0.5,
            "recall@5": 0.5,
            "recall@10": 1,
            "precision@5": 0.3,
            "map@r": (1 + 2 / 3) / 3 / 2,
        }
    )
    assert intervals.keys() == scores.keys() - {"queries", "skipped"}


def test_nothing_to_measure_gives_nulls():
    scores = retrieval_scores([np.zeros(3, dtype=bool)], np.array([0]))
    assert (scores.queries, scores.skipped, scores.recall_at_1, scores.intervals) == (0, 1, None, {})
    assert "Nothing could be measured" in advice(scores)
    assert Scores.model_validate_json(scores.model_dump_json()) == scores


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=30).filter(any), min_size=1, max_size=10))
def test_recall_grows_with_k_and_a_perfect_order_scores_one(rows):
    relevant = np.array([sum(row) for row in rows])
    scores = retrieval_scores([np.array(row) for row in rows], relevant)
    assert scores.recall_at_1 <= scores.recall_at_5 <= scores.recall_at_10
    assert retrieval_scores([np.array(sorted(row, reverse=True)) for row in rows], relevant).map_at_r == 1


def test_the_interval_of_hits_and_misses_is_wilsons():
    assert mean_interval([1] * 80 + [0] * 20) == pytest.approx((0.7112, 0.8666), abs=1e-4)
    assert mean_interval([1] * 10) == pytest.approx((0.7225, 1), abs=1e-4)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50))
def test_the_interval_holds_the_mean_and_has_width(values):
    low, high = mean_interval(values)
    assert 0 <= low <= np.mean(values) <= high <= 1
    assert low < high


@pytest.mark.parametrize(
    ("first", "tenth", "words"),
    [
        (0.98, 1, "nearly always"),
        (0.7, 0.98, "fine-tune or rerank"),
        (0.3, 0.5, "cannot help"),
        (0.9, 0.92, "labels"),
        (0.896, 0.99, "usually right"),
    ],
)
def test_advice_follows_the_pattern(first, tenth, words):
    assert words in advice(Scores(queries=500, skipped=0, recall_at_1=first, recall_at_10=tenth, map_at_r=0.9))


@given(st.floats(0, 1), st.floats(0, 1))
def test_advice_never_contradicts_the_figures(one, other):
    first, tenth = sorted((one, other))
    text = advice(Scores(queries=500, skipped=0, recall_at_1=first, recall_at_10=tenth, map_at_r=0.9))
    near, far = tenth - first, 1 - tenth
    claims = {"usually right": first > 0.5, "often wrong": first <= 0.5, "not first": first < 0.5}
    claims |= {"Most misses have": near >= far - 1e-9, "Most misses are far": far >= near - 1e-9}
    assert [claim for claim, holds in claims.items() if claim in text and not holds] == []


def self_recall(vectors, labels, guarded):
    cosines = vectors @ vectors.T - 9 * np.eye(len(vectors))
    relevant = np.bincount(labels)[labels] - 1
    order = np.argsort(-cosines)[:, : 2 * relevant.max() + 10]
    scores, hits = np.take_along_axis(cosines, order, 1), labels[order] == labels[:, None]
    threshold = shot_threshold(list(scores), list(hits)) if guarded else 2
    keep = distinct_shots(scores, hits, threshold)
    kept = [row[mask] for row, mask in zip(hits, keep, strict=True)]
    return retrieval_scores(kept, relevant - (~keep).sum(1)).recall_at_1


@pytest.mark.parametrize("offset", [0, 5], ids=["cosines from 0", "cosines near 1"])
def test_the_guard_undoes_repeats_and_spares_a_catalogue_without_them(offset):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(40), 8)
    scenes = offset + random.normal(size=(40, 64))[labels] + 1.5 * random.normal(size=(320, 64))
    bursts = np.repeat(scenes, 3, axis=0) + 0.3 * random.normal(size=(960, 64))
    truth = self_recall(unit(scenes), labels, guarded=False)
    assert truth < 0.85
    assert self_recall(unit(bursts), np.repeat(labels, 3), guarded=False) == 1
    assert self_recall(unit(bursts), np.repeat(labels, 3), guarded=True) == pytest.approx(truth, abs=0.06)
    assert self_recall(unit(scenes), labels, guarded=True) == pytest.approx(truth, abs=0.01)
