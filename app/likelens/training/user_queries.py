"""Evaluation on held-out feedback, `--queries` and `--gallery`. The results do not affect training."""

import numpy as np

from likelens.common.arrays import Integers
from likelens.common.progress import ShareDone
from likelens.errors import InvalidInput
from likelens.recognition.head import Head
from likelens.recognition.sampling import sample_indices
from likelens.schemas.training import TableName
from likelens.training.baseline import add_active_vectors
from likelens.training.comparison import Comparison
from likelens.training.examples import concatenate_examples, find_labelled_rows, select_rows
from likelens.training.pseudo_labels import select_embeddable
from likelens.training.ranking import QueryGallerySplit
from likelens.training.task import EmbedFunction, Examples, TrainingTask

MAX_PAIRS = 10**9


def check_user_queries(task: TrainingTask) -> None:
    queries = task.queries or task.gallery
    if queries and not len(find_labelled_rows(queries)):
        raise InvalidInput(
            "unlabelled_queries", "No image in `queries` or `gallery` has a label to score results with."
        )
    if task.gallery and not task.gallery.ids:
        raise InvalidInput("empty_gallery", "`gallery` has no images.")


def compare_on_user_queries(
    task: TrainingTask, embed: EmbedFunction, progress: ShareDone, query_head: Head | None = None
) -> list[Comparison]:
    """Return the comparison on held-out feedback, and then the one on `--queries` or `--gallery`, where they exist."""
    query_sets: list[tuple[TableName, str, Examples, Examples]] = []
    if (
        task.adaptation_data
        and (feedback := _select_scorable_feedback(task, task.adaptation_data.held_out_feedback)).ids
    ):
        query_sets.append(("feedback", "Held-out feedback against the collection", task.collection, feedback))
    if task.queries:
        title = f"The queries against the {'gallery' if task.gallery else 'collection'}"
        query_sets.append(("queries", title, task.gallery or task.collection, task.queries))
    comparisons = []
    for name, title, gallery_examples, labelled in query_sets:
        queries = select_rows(labelled, _sample_query_rows(labelled, gallery_examples))
        if gallery_examples.active_vectors is not None and select_embeddable(task, queries).ids == queries.ids:
            queries = add_active_vectors(queries, task, as_queries=True)
        items = concatenate_examples(gallery_examples, queries)
        split = QueryGallerySplit(
            np.arange(len(gallery_examples.ids), len(items.ids)), np.arange(len(gallery_examples.ids))
        )
        new_vectors = embed(items, progress)
        if query_head:
            new_vectors[split.queries] = query_head(queries.vectors)
        comparisons.append(Comparison.from_vectors(name, title, items, split, new_vectors))
    if not task.queries and (gallery := task.gallery):
        split = QueryGallerySplit.create_leave_one_out(
            np.arange(len(gallery.ids)), _sample_query_rows(gallery, gallery)
        )
        title = "Each image of the gallery against the others"
        comparisons.append(Comparison.from_vectors("gallery", title, gallery, split, embed(gallery, progress)))
    return comparisons


def _select_scorable_feedback(task: TrainingTask, feedback: Examples) -> Examples:
    labels = set(task.collection.labels) - {None}
    is_scorable = [label in labels for label in feedback.labels]
    return select_embeddable(task, select_rows(feedback, np.flatnonzero(is_scorable)))


def _sample_query_rows(queries: Examples, gallery_examples: Examples) -> Integers:
    rows = find_labelled_rows(queries)
    return rows[sample_indices(len(rows), max(100, MAX_PAIRS // len(gallery_examples.ids)), np.random.default_rng(0))]
