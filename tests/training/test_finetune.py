"""The worker from task to outcome, with a head on stored vectors."""

import pickle
import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from likelens.errors import InvalidInput
from likelens.recognition.head import Head, check_backbone
from likelens.schemas.training import LossName, Report
from likelens.service.spaces.reports import REFERENCE
from likelens.training import trainer
from likelens.training.finetune import finetune
from tests.training.catalogues import DIMENSION, get_table_metrics, make_task, make_texture_image, make_vector_examples

COLLECTION = make_vector_examples([12] * 30)
QUERIES = make_vector_examples([4] * 30, seed=1)


def run_finetune(collection=COLLECTION, **arguments):
    return finetune(make_task(collection, **arguments), lambda done, total: None)


@pytest.fixture(scope="module")
def outcome():
    return run_finetune(queries=QUERIES)


def test_the_report_gives_the_true_recall_of_the_published_weights(outcome):
    check_backbone(outcome.weights, "vectors")
    head = Head.from_weights(outcome.weights)
    nearest = (head(QUERIES.vectors) @ head(COLLECTION.vectors).T).argmax(1)
    recall = np.mean(np.array(COLLECTION.labels)[nearest] == QUERIES.labels)
    table = get_table_metrics(outcome.report, "queries")
    assert table["before"]["recall@1"] < 0.5
    assert table["after"]["recall@1"] == pytest.approx(recall)
    assert recall > 0.95


def test_the_report_explains_itself(outcome):
    report = pickle.loads(pickle.dumps(outcome)).report
    assert report.better
    assert [table.name for table in report.tables] == ["known labels", "held-out labels", "queries"]
    assert (report.options.loss, report.options.margin, report.images, report.labels) == ("arcface", 0.3, 360, 30)
    assert "30 labels, typically with 12 images each" in report.explanation
    assert 0 < report.held_out_loss < np.log(30)
    assert Report.model_validate_json(report.model_dump_json()) == report


def test_the_seed_decides_the_model_and_the_queries_do_not(outcome):
    assert run_finetune().weights == outcome.weights
    assert run_finetune(seed=1).weights != outcome.weights


def test_progress_rises_to_its_total():
    seen = []
    finetune(make_task(COLLECTION, epochs=5), lambda done, total: seen.append(done / total))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, 1)


def test_every_loss_improves_the_ranking():
    report = run_finetune(compare=list(get_args(LossName)), epochs=20).report
    before = get_table_metrics(report, "known labels")["before"]["map@r"]
    assert list(get_table_metrics(report, "compare")) == list(get_args(LossName))
    assert all(row["known map@r"] > before + 0.4 for row in get_table_metrics(report, "compare").values())


def test_a_smaller_head_still_helps():
    outcome = run_finetune(queries=QUERIES, dimension=12)
    assert Head.from_weights(outcome.weights).dimension == 12
    assert get_table_metrics(outcome.report, "queries")["after"]["recall@1"] > 0.9


def test_a_gallery_is_searched_instead_of_the_collection():
    gallery = make_vector_examples([5] * 10, seed=2, first_label=50)
    alone = run_finetune(gallery=gallery, epochs=5).report
    assert alone.tables[-1].queries == 50
    assert (
        get_table_metrics(alone, "gallery")["before"]["recall@1"]
        < 0.6
        < get_table_metrics(alone, "gallery")["after"]["recall@1"]
    )
    queries = make_vector_examples([2] * 12, seed=3, first_label=50)
    assert run_finetune(gallery=gallery, queries=queries, epochs=5).report.tables[-1].queries == 20


def test_better_is_relative_to_the_active_space():
    perfect = np.eye(30, dtype=np.float32).repeat(12, 0)
    report = run_finetune(replace(COLLECTION, active_vectors=perfect), epochs=5).report
    assert not report.better
    assert get_table_metrics(report, "known labels")["in use"]["map@r"] == 1


def test_labels_that_mean_nothing_are_not_better():
    shuffled = np.random.default_rng(0).permutation(COLLECTION.labels).tolist()
    assert not run_finetune(replace(COLLECTION, labels=shuffled)).report.better


@pytest.mark.parametrize(
    ("sizes", "loss"),
    [([2, 2], "infonce"), ([30, 30], "arcface"), ([2] * 60, "infonce"), ([1] * 200 + [6] * 5, "infonce")],
    ids=["four items", "two labels", "pairs", "mostly single"],
)
def test_awkward_catalogues_get_a_working_default(sizes, loss):
    collection = make_vector_examples(sizes)
    outcome = run_finetune(collection)
    assert outcome.report.options.loss == loss
    np.testing.assert_allclose(np.linalg.norm(Head.from_weights(outcome.weights)(collection.vectors), axis=1), 1, 1e-5)


def test_unlabelled_items_are_searched_but_not_trained_on():
    report = run_finetune(
        replace(COLLECTION, labels=[None] * 24 + COLLECTION.labels[24:]), queries=QUERIES, epochs=5
    ).report
    assert (report.images, report.labels, report.tables[-1].queries) == (336, 28, 112)


def test_many_labels_train_on_sampled_centres(monkeypatch):
    monkeypatch.setattr(trainer, "MAX_NEGATIVE_CLASSES", 10)
    assert (
        get_table_metrics(run_finetune(queries=QUERIES, loss="arcface", epochs=10).report, "queries")["after"][
            "recall@1"
        ]
        > 0.95
    )


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"collection": replace(COLLECTION, ids=[], labels=[], vectors=COLLECTION.vectors[:0])}, "too_few_labels"),
        ({"collection": make_vector_examples([20])}, "too_few_labels"),
        ({"collection": make_vector_examples([1] * 20)}, "too_few_labels"),
        ({"collection": replace(COLLECTION, vectors=COLLECTION.vectors[::12].repeat(12, 0))}, "too_few_images"),
        ({"queries": replace(QUERIES, labels=[None] * 120)}, "unlabelled_queries"),
        ({"dimension": DIMENSION + 1}, "bad_option"),
        ({"blocks": 1}, "bad_option"),
        ({"loss": "triplet", "sub_centres": 2}, "bad_option"),
    ],
)
def test_what_cannot_work_gives_a_clear_error(arguments, code):
    with pytest.raises(InvalidInput) as error:
        run_finetune(**arguments)
    assert error.value.code == code


def test_a_loss_that_turns_nan_publishes_nothing(monkeypatch):
    monkeypatch.setattr(trainer.HeadModule, "forward", lambda self, vectors, labels: self.matrix.sum() * np.nan)
    with pytest.raises(InvalidInput, match="nothing was published"):
        run_finetune()


@pytest.mark.parametrize(("value", "symptom"), [(0, "same point"), (np.nan, "not numbers")])
def test_weights_that_come_back_broken_are_not_published(monkeypatch, value, symptom):
    broken = Head(np.full((2, DIMENSION), value, np.float32), np.ones(2, np.float32)).to_weights("vectors")
    monkeypatch.setattr(Head, "to_weights", lambda *_: broken)
    with pytest.raises(InvalidInput, match=symptom):
        run_finetune(epochs=1)


def test_the_page_stands_alone_and_escapes_what_users_wrote():
    labels = np.random.default_rng(0).permutation([f"<script>{label}" for label in COLLECTION.labels]).tolist()
    ids = [f'"><script>{name}' for name in COLLECTION.ids]
    outcome = run_finetune(
        replace(COLLECTION, ids=ids, labels=labels, images=[make_texture_image(0, 0)] * 360), epochs=2
    )
    assert "<script" not in outcome.html
    assert f"&lt;script&gt;{outcome.report.confusions[0].label.removeprefix('<script>')}" in outcome.html
    assert not re.findall("(?:src|href)=", outcome.html)
    assert len(REFERENCE.findall(outcome.html)) == 2 * len(outcome.report.confusions)
    assert outcome.html.count("<svg") == 4
