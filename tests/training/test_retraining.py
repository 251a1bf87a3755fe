"""Compares a new model with an active trained space, whose training set includes the validation queries."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.errors import InvalidInput
from likelens.recognition.head import Head
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.schemas.training import TrainingOptions
from likelens.training.examples import select_rows
from likelens.training.finetune import finetune
from likelens.training.task import ActiveModel
from tests.training.catalogues import (
    get_table_metrics,
    make_overfittable_examples,
    make_overfittable_vectors,
    make_task,
)

ALL_EXAMPLES = make_overfittable_examples([12] * 30)
ROWS = np.arange(360)
NOISY_LABELS = [
    ALL_EXAMPLES.labels[row - 12] if row % 3 == 0 else label for row, label in enumerate(ALL_EXAMPLES.labels)
]
EARLIER_COLLECTIONS = {
    "new products": select_rows(ALL_EXAMPLES, ROWS[:240]),
    "new photos": select_rows(ALL_EXAMPLES, ROWS[ROWS % 12 < 5]),
    "corrected labels": replace(ALL_EXAMPLES, labels=NOISY_LABELS),
}


def train(collection, **arguments):
    return finetune(make_task(collection, **{"epochs": 8, "scale": 16} | arguments), lambda done, total: None)


def retrain(weights, **options):
    metadata = TrainingMetadata.from_weights(weights)
    collection = replace(ALL_EXAMPLES, active_vectors=Head.from_weights(weights)(ALL_EXAMPLES.vectors))
    return train(collection, active_model=ActiveModel(weights, metadata), **options).report


@pytest.mark.parametrize("change", EARLIER_COLLECTIONS)
def test_more_or_better_data_wins_and_a_worse_model_does_not(change):
    weights = train(EARLIER_COLLECTIONS[change]).weights
    assert retrain(weights).better
    assert not retrain(weights, dimension=2).better


def test_weights_without_metadata_are_compared_only_on_user_queries():
    weights = Head.from_weights(train(ALL_EXAMPLES, dimension=3).weights).to_weights("vectors")
    report = retrain(weights)
    assert (report.verdict, report.recommended) == ("unmeasured", False)
    assert "no training metadata" in report.explanation
    queries = replace(ALL_EXAMPLES, vectors=make_overfittable_vectors(ROWS // 12, seed=1))
    assert retrain(weights, queries=queries).better


def test_with_nothing_changed_the_two_are_equal():
    report = retrain(train(ALL_EXAMPLES).weights)
    table = get_table_metrics(report, "known labels")
    assert table["in use"] == table["after"]
    assert not report.better


def test_better_options_win_on_the_same_data():
    assert retrain(train(ALL_EXAMPLES, dimension=3).weights).better


ITEMS = st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("xyz")), max_size=8)


@given(ITEMS, ITEMS)
def test_metadata_returns_the_training_items_and_labels(training_items, current_items):
    written = TrainingMetadata(
        TrainingOptions(),
        hash_strings(item for item, _ in training_items),
        hash_strings(label for _, label in training_items),
        None,
    )
    metadata = TrainingMetadata.from_weights(
        Head(np.eye(2), np.zeros(2)).to_weights("vectors", metadata_tensors=written.to_tensors())
    )
    contents, labels = [item for item, _ in current_items], [label for _, label in current_items]
    assert metadata.has_seen(contents).tolist() == [item in dict(training_items) for item in contents]
    expected_labels = [
        label if (item, label) in training_items else dict(training_items).get(item, label)
        for item, label in current_items
    ]
    assert metadata.get_training_labels(contents, labels).tolist() == hash_strings(expected_labels).tolist()


@pytest.mark.parametrize("damaged", ["options", "labels", "pair_strangers.folds"])
def test_damaged_metadata_is_rejected(damaged):
    tensors = TrainingMetadata.from_weights(train(select_rows(ALL_EXAMPLES, ROWS[:60])).weights).to_tensors()
    tensors[f"record.{damaged}"] = tensors[f"record.{damaged}"][1:]
    with pytest.raises(InvalidInput, match="damaged"):
        TrainingMetadata.from_weights(Head(np.eye(2), np.zeros(2)).to_weights("vectors", metadata_tensors=tensors))
