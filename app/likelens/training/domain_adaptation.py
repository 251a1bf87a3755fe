"""Fine-tuning by domain adaptation to query images, for a catalogue with few images per label."""

import time

import numpy as np

from likelens.common.arrays import Integers, Vectors, unit
from likelens.common.progress import Progress
from likelens.errors import InvalidInput
from likelens.recognition.domain_adaptation import IMPOSTOR, UNLABELLED, AdaptationResult, fit_adaptation
from likelens.recognition.sampling import sample_indices
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.recognition.whitening import compute_label_means
from likelens.schemas.training import Report
from likelens.training.assessment import assess_space
from likelens.training.examples import encode_labels, select_rows
from likelens.training.report import render_report
from likelens.training.task import AdaptationData, Examples, TrainingResult, TrainingTask
from likelens.training.user_queries import check_user_queries, compare_on_user_queries

MAX_QUERIES, MAX_LABELS, LABELS_PER_QUERY = 4096, 2000, 3
MIN_QUERIES = 30
MIN_DOMAIN_SIMILARITY = 0.55
RECOMMENDATION = "It is recommended because there are enough photos, and they resemble the products."


def run_adaptation(task: TrainingTask, progress: Progress) -> TrainingResult:
    start_time, data = time.monotonic(), task.adaptation_data
    assert data
    progress(0, 1)
    check_user_queries(task)
    vectors, assigned_labels = _sample_queries(task.collection, data, task.options.seed)
    if not (assigned_labels != IMPOSTOR).any() or len(set(encode_labels(task.collection))) < 2:
        raise InvalidInput(
            "too_few_photos", "Adaptation requires at least 2 labels, and `traffic` or labelled feedback."
        )
    items, assigned_labels = _select_nearby_labels(task.collection, vectors, assigned_labels)
    labels = encode_labels(items)
    label_names = [items.labels[row] for row in np.unique(labels, return_index=True)[1]]
    has_titles = data.title_vectors and all(name in data.title_vectors for name in label_names)
    titles = np.stack([data.title_vectors[name] for name in label_names if name]) if has_titles else None
    result = fit_adaptation(items.vectors, labels, titles, vectors, assigned_labels)
    if not np.isfinite(result.item_head.weight).all():
        raise InvalidInput("too_few_photos", f"The {len(vectors):,} query images have no variance to adapt to.")

    adapted_items = select_rows(items, np.flatnonzero(result.is_adapted[labels]))
    metadata = TrainingMetadata(
        task.options,
        hash_strings(adapted_items.contents),
        hash_strings(adapted_items.labels),
        None,
        query_image_count=len(vectors),
    )
    weights = result.item_head.to_weights(
        task.identity, metadata_tensors=metadata.to_tensors(), query_head=result.query_head
    )
    comparisons = compare_on_user_queries(
        task, lambda examples, _: result.item_head(examples.vectors), lambda _: None, result.query_head
    )
    assessment = assess_space(task, comparisons)
    is_better = assessment.verdict == "better"
    objection = None if is_better else _find_objection(task, result, len(vectors))
    recommended = not objection and assessment.verdict != "worse"
    feedback_count = (assigned_labels != UNLABELLED).sum()
    summary = (
        f"The space was adapted to {_format_count(len(vectors), 'photo')} of about "
        f"{_format_count(int(result.is_adapted.sum()), 'product')}, with feedback on {feedback_count:,}."
    )
    advice = RECOMMENDATION if recommended and not is_better else None
    report = Report(
        verdict=assessment.verdict,
        better=is_better,
        recommended=recommended,
        explanation=" ".join(filter(None, [summary, objection, assessment.explanation, advice])),
        options=task.options.model_copy(update={"dimension": result.item_head.dimension}),
        images=len(vectors),
        labels=len(label_names),
        held_out_loss=None,
        tables=[comparison.to_table() for comparison in comparisons],
        curve=[],
        confusions=[confusion for comparison in comparisons[-1:] for confusion, _, _ in comparison.find_confusions()],
        seconds=time.monotonic() - start_time,
    )
    progress(1, 1)
    return TrainingResult(weights, report, render_report(report, comparisons[-1] if comparisons else None))


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _sample_queries(collection: Examples, data: AdaptationData, seed: int) -> tuple[Vectors, Integers]:
    """Sample up to `MAX_QUERIES` queries, feedback first. Feedback for a deleted label is treated as unlabelled."""
    codes = dict(zip(collection.labels, encode_labels(collection).tolist(), strict=True))
    rng, feedback = np.random.default_rng(seed), data.feedback
    assigned_labels = np.array(
        [codes.get(label, UNLABELLED) if label else IMPOSTOR for label in feedback.labels], np.int64
    )
    rows = sample_indices(len(assigned_labels), MAX_QUERIES, rng)
    unlabelled = data.unlabelled_vectors[sample_indices(len(data.unlabelled_vectors), MAX_QUERIES - len(rows), rng)]
    assigned_labels = np.append(assigned_labels[rows], np.full(len(unlabelled), UNLABELLED))
    return np.concatenate([feedback.vectors[rows], unlabelled]), assigned_labels


def _select_nearby_labels(
    collection: Examples, queries: Vectors, assigned_labels: Integers
) -> tuple[Examples, Integers]:
    """Above `MAX_LABELS`, keep only the labels nearest to some query, and renumber `assigned_labels` to match."""
    labels = encode_labels(collection)
    if labels.max() < MAX_LABELS:
        return collection, assigned_labels
    means = compute_label_means(collection.vectors, labels)
    centred, nearby_labels = unit(means - means.mean(0)), [assigned_labels[assigned_labels >= 0]]
    for batch in np.array_split(queries - queries.mean(0), len(queries) // 64 + 1):
        nearby_labels.append(np.argpartition(-(batch @ centred.T), LABELS_PER_QUERY)[:, :LABELS_PER_QUERY].ravel())
    selected_labels = np.unique(np.concatenate(nearby_labels))
    rows = np.flatnonzero(np.isin(labels, selected_labels))
    renumbered = np.where(assigned_labels >= 0, np.searchsorted(selected_labels, assigned_labels), assigned_labels)
    return select_rows(collection, rows), renumbered


def _find_objection(task: TrainingTask, result: AdaptationResult, query_count: int) -> str | None:
    """Return the reason not to recommend the adapted space, or None. Adaptation usually improves recall."""
    if query_count < MIN_QUERIES:
        return f"That is too few to rely on: it takes {MIN_QUERIES}."
    metadata = task.active_model.metadata if task.active_model else None
    if metadata and query_count < (previous_count := metadata.query_image_count) / 2:
        return f"The space in use has learnt from {previous_count:,}. Give that traffic again, or switch by hand."
    if result.domain_similarity < MIN_DOMAIN_SIMILARITY:
        return "The photos hardly resemble these products, so the new space is not to be trusted."
    return None
