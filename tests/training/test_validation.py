"""Batch sampling, the validation split and ranking."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.common.arrays import unit
from likelens.recognition.sampling import BalancedBatchSampler
from likelens.training import ranking, split
from likelens.training.ranking import QueryGallerySplit, compute_true_accept_rates, rank_gallery
from tests.training.catalogues import make_noisy_vectors

label_sizes = st.lists(st.integers(1, 12), min_size=2, max_size=40)


def test_a_common_label_gets_no_more_of_a_batch_than_a_rare_one():
    labels = np.repeat(np.arange(30), [1000] + [5] * 29)
    batches = BalancedBatchSampler(labels, 32, seed=0)
    assert all(set(np.bincount(labels[batches[step]])) == {0, 4} for step in range(20))
    assert set(labels[np.concatenate([batches[step] for step in range(40)])]) == set(range(30))


@given(label_sizes, st.integers(0, 1000))
def test_a_batch_has_no_repeats_and_depends_only_on_seed_and_step(sizes, step):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    batch = BalancedBatchSampler(labels, 32, seed=1)[step].tolist()
    assert 2 <= len(set(batch)) == len(batch) <= 32
    assert batch == BalancedBatchSampler(labels, 32, seed=1)[step].tolist()


@given(label_sizes, st.integers(0, 1000))
def test_the_parts_of_a_split_are_disjoint(sizes, seed):
    labels = np.repeat(np.arange(len(sizes) + 1), [*sizes, 12])
    parts = split.split_for_validation(make_noisy_vectors(labels), labels, seed)
    labels = labels[parts.rows]
    assert not set(parts.train) & set(parts.known.queries)
    assert set(labels[parts.known.queries]) <= set(labels[parts.train])
    assert not parts.unseen or not set(labels[parts.unseen.gallery]) & set(labels[parts.train])


def test_near_duplicates_stay_on_one_side():
    bursts = np.repeat(np.arange(240), 3)
    labels = bursts // 8
    vectors = unit(
        make_noisy_vectors(np.arange(240) // 8)[bursts] + np.random.default_rng(0).normal(0, 0.01, (720, 24))
    )
    parts = split.split_for_validation(vectors, labels, seed=0)
    bursts = bursts[parts.rows]
    assert len(parts.known.queries) == 26 * 6
    assert not set(bursts[parts.train]) & set(bursts[parts.known.queries])
    result = rank_gallery(vectors[parts.rows], labels[parts.rows], parts.unseen)
    assert (bursts[result.top_rows] != bursts[parts.unseen.queries]).all()


def test_a_large_catalogue_is_sampled_by_whole_labels(monkeypatch):
    monkeypatch.setattr(split, "MAX_ITEMS", 100)
    labels = np.repeat(np.arange(300), 5)
    rows = split.split_for_validation(make_noisy_vectors(labels), labels, seed=0).rows
    assert np.unique(labels[rows], return_counts=True)[1].tolist() == [5] * 20


def test_batched_ranking_matches_a_full_sort(monkeypatch):
    monkeypatch.setattr(ranking, "MAX_BATCH_SCORES", 1)
    labels = np.repeat(np.arange(20), 5)
    vectors, rows = make_noisy_vectors(labels), np.arange(100)
    leave_one_out = QueryGallerySplit.create_leave_one_out(rows, rows)
    cosines = vectors @ vectors.T
    order = np.argsort(-cosines)[:, 1:]
    result = rank_gallery(vectors, labels, leave_one_out)
    assert result.top_rows.tolist() == order[:, 0].tolist()
    assert np.array_equal(result.hits, labels[order[:, :14]] == labels[:, None])
    assert set(result.relevant_counts) == {4}

    same = labels[:, None] == labels
    threshold = np.sort(cosines[~same])[-95]  # 1% of 9,500 pairs
    expected = (cosines[same & ~np.eye(100, dtype=bool)] > threshold).mean()
    assert compute_true_accept_rates(vectors, labels, leave_one_out)["tar@far=1%"] == pytest.approx(expected, abs=0.006)
