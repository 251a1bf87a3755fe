"""Only real images with users' labels can make a space better, in training and in adapting."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.common.arrays import unit
from likelens.recognition.head import Head
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.training.assessment import MIN_IMPROVED_QUERIES, PairedScores
from likelens.training.finetune import finetune
from likelens.training.task import ActiveModel, AdaptationData, Examples
from tests.service.test_identify import ITEM_VECTORS, PRODUCT_COUNT, make_queries
from tests.training.catalogues import get_table_metrics, make_task, make_vector_examples
from tests.training.test_blocks import make_image_examples, make_tiny_model


def create_examples(vectors, products, prefix):
    ids = [f"{prefix} {index}" for index in range(len(vectors))]
    return Examples(ids, [f"p{product}" for product in products], vectors, None, [None] * len(ids), ids)


CATALOGUE = create_examples(ITEM_VECTORS[:PRODUCT_COUNT], range(PRODUCT_COUNT), "item")
TRAFFIC = make_queries(300, seed=3)[0]
LABELLED_PHOTOS = create_examples(*make_queries(150, seed=1), "photo")


def run_finetune(collection, traffic=None, held_out=None, **arguments):
    job = make_task(collection, **arguments)
    if traffic is not None:
        empty = create_examples(collection.vectors[:0], [], "feedback")
        job = replace(job, adaptation_data=AdaptationData(traffic, empty, held_out or empty, {}))
    return finetune(job, lambda done, total: None)


def get_decision(outcome):
    return outcome.report.verdict, outcome.report.better, outcome.report.recommended


def test_a_gain_on_augmented_views_is_not_better(tmp_path):
    model = make_tiny_model("dinov2", tmp_path)
    outcome = run_finetune(make_image_examples(model, 40, 1), model=model)
    scores = get_table_metrics(outcome.report, "known labels")
    assert scores["after"]["map@r"] > scores["before"]["map@r"] + 0.05
    assert get_decision(outcome) == ("unmeasured", False, False)
    assert "better than" not in outcome.html
    assert all("augmented views" in table.title for table in outcome.report.tables)


def test_adapting_to_unlabelled_traffic_is_recommended_but_not_called_better():
    outcome = run_finetune(CATALOGUE, TRAFFIC)
    assert get_decision(outcome) == ("unmeasured", False, True)
    assert "better than" not in outcome.html


@pytest.mark.parametrize("source", ["held_out", "queries"])
def test_adapting_is_compared_with_the_space_in_use_on_labelled_photos(source):
    first = run_finetune(CATALOGUE, TRAFFIC, **{source: LABELLED_PHOTOS})
    assert get_decision(first) == ("better", True, True)

    collection = replace(CATALOGUE, active_vectors=Head.from_weights(first.weights)(CATALOGUE.vectors))
    active_model = ActiveModel(first.weights, TrainingMetadata.from_weights(first.weights))
    repeated = run_finetune(collection, TRAFFIC, active_model=active_model, **{source: LABELLED_PHOTOS})
    assert get_decision(repeated) == ("inconclusive", False, True)

    skewed_traffic = make_queries(300, seed=4, products=range(3))[0]
    skewed = run_finetune(collection, skewed_traffic, active_model=active_model, **{source: LABELLED_PHOTOS})
    assert get_decision(skewed) == ("worse", False, False)


@pytest.mark.parametrize("source", ["held_out", "queries"])
def test_a_loss_on_labelled_photos_overrules_a_gain_in_validation(source):
    collection = make_vector_examples([12] * 30)
    # These photos match their items only in the 8 dimensions that training learns to ignore.
    vectors = collection.vectors[::3].copy()
    vectors[:, 8:] = np.random.default_rng(0).normal(0, 0.05, vectors[:, 8:].shape)
    labelled = replace(create_examples(unit(vectors), [], "photo"), labels=collection.labels[::3])
    outcome = run_finetune(collection, vectors[:0], epochs=5, **{source: labelled})
    scores = get_table_metrics(outcome.report, "known labels")
    assert scores["after"]["map@r"] > scores["before"]["map@r"] + 0.3
    assert get_decision(outcome) == ("worse", False, False)


def test_pseudo_labelled_traffic_does_not_decide_the_verdict():
    outcome = run_finetune(make_vector_examples([1] * 30), make_vector_examples([30] * 30, seed=1).vectors, epochs=5)
    scores = get_table_metrics(outcome.report, "known labels")
    assert scores["after"]["map@r"] > scores["before"]["map@r"]
    assert get_decision(outcome) == ("unmeasured", False, False)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_a_gain_needs_several_improved_queries_and_is_a_loss_in_reverse(hits):
    old, new = np.array(hits, np.float32).T[..., None].repeat(2, axis=2)
    if PairedScores(old, new).has_gain():
        assert (new > old)[:, 0].sum() >= max(MIN_IMPROVED_QUERIES, 1 + (new < old)[:, 0].sum())
        assert PairedScores(new, old).has_loss()
    assert not PairedScores(old, old).has_gain()


@pytest.mark.parametrize(("query_count", "expected"), [(2, False), (5, False), (6, True)])
def test_a_few_queries_that_all_improve_are_no_measurement(query_count, expected):
    assert PairedScores(np.zeros((query_count, 2)), np.ones((query_count, 2))).has_gain() == expected
