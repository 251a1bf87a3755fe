"""Chooses between domain adaptation and supervised training, and adds query images to the latter."""

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.recognition.head import has_blocks
from likelens.recognition.metric import Metric, has_many_shots
from likelens.recognition.whitening import compute_label_means
from likelens.training.baseline import add_active_vectors
from likelens.training.examples import concatenate_examples, encode_labels, find_labelled_rows, select_rows
from likelens.training.task import Examples, TrainingTask

MIN_PSEUDO_LABEL_MARGIN = 0.15  # top-1 cosine minus top-2 cosine


def should_adapt(task: TrainingTask) -> bool:
    """Return whether the collection is few-shot and no option other than `seed` requests supervised training."""
    items = task.collection
    if not items.ids or task.options.model_dump(exclude_defaults=True, exclude={"seed"}):
        return False
    rows = find_labelled_rows(items)
    return 2 * len(rows) < len(items.ids) or not has_many_shots(encode_labels(items)[rows])


def add_query_images(task: TrainingTask) -> Examples:
    """Return the collection plus the query images that have feedback or a confident pseudo-label."""
    if not task.adaptation_data:
        return task.collection
    query_examples = concatenate_examples(
        task.adaptation_data.feedback, _assign_pseudo_labels(task.collection, task.adaptation_data.unlabelled_vectors)
    )
    query_examples = select_embeddable(task, select_rows(query_examples, find_labelled_rows(query_examples)))
    return (
        concatenate_examples(task.collection, add_active_vectors(query_examples, task))
        if query_examples.ids
        else task.collection
    )


def select_embeddable(task: TrainingTask, examples: Examples) -> Examples:
    """Drop the `examples` without an image if blocks are being trained or the active model has any."""
    if not (task.options.blocks or (task.active_model and has_blocks(task.active_model.weights))):
        return examples
    return select_rows(examples, np.flatnonzero([image is not None for image in examples.images]))


def find_user_labelled(task: TrainingTask, examples: Examples) -> Mask:
    """Mark the user-labelled `examples` whose label has at least two user-labelled examples.

    Pseudo-labels come from a model similar to the trained one, so evaluating on them would be circular.
    """
    contents = {*task.collection.contents, *(task.adaptation_data.feedback.contents if task.adaptation_data else ())}
    is_from_user = np.array([content in contents for content in examples.contents])
    labels = encode_labels(examples)
    return np.asarray(is_from_user & (np.bincount(labels, is_from_user)[labels] > 1))


def _assign_pseudo_labels(collection: Examples, queries: Vectors) -> Examples:
    labelled_items = select_rows(collection, find_labelled_rows(collection))
    codes, labels = encode_labels(labelled_items), list[str | None]()
    if len(queries) and codes.any():
        head, label_names = (
            Metric.fit(labelled_items.vectors, codes, False).head,
            list(dict.fromkeys(labelled_items.labels)),
        )
        centres = head(compute_label_means(labelled_items.vectors, codes))
        for cosines in (centres @ query for query in head(queries)):
            second, first = np.partition(cosines, -2)[-2:]
            labels.append(label_names[cosines.argmax()] if first - second > MIN_PSEUDO_LABEL_MARGIN else None)
    ids = [f"traffic {row}" for row in range(len(labels))]
    return Examples(ids, labels, queries[: len(labels)], None, [None] * len(labels), ids)
