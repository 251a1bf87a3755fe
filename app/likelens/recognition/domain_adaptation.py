"""Unsupervised domain adaptation between catalogue images and users' query images.

Queries are softly assigned to labels, and each label's prototype moves toward its queries. The result is one head for
queries and one for items. See docs/how-it-works/identifying.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Integers, Mask, Vectors, unit
from likelens.recognition.head import Head
from likelens.recognition.whitening import compute_label_means, compute_whitening_matrix

UNLABELLED, IMPOSTOR = -1, -2  # sentinel values in `assigned_labels`
ITERATION_COUNT, INVERSE_TEMPERATURE = 3, 3
TITLE_WEIGHT = 1.3
# Weight of the queries in a label's score, relative to its catalogue images.
ITERATION_QUERY_WEIGHT, FINAL_QUERY_WEIGHT = 0.4, 0.58
OUTLIER_FRACTION = 0.25  # the lowest-scoring queries, which include most impostors
BALANCE_STRENGTH = 0.9
CATALOGUE_PSEUDO_COUNT = 0.6  # a label's catalogue mean counts as this many queries
SHRINKAGE, RIDGE = 6, 0.01
HALF_WEIGHT_QUERY_COUNT = 10


class AdaptationResult(NamedTuple):
    query_head: Head
    item_head: Head
    is_adapted: Mask
    """Per label, whether its total assignment weight is at least 1."""
    domain_similarity: float
    """Mean query-to-nearest-label cosine, divided by the mean label-to-nearest-label cosine."""


@dataclass(frozen=True)
class _CentredDomains:
    """Label means and queries, each centred on the mean of its own domain."""

    means: Vectors
    anchors: Vectors  # per label, from catalogue images and titles only
    queries: Vectors
    weights: Vectors  # per query, inversely proportional to label frequency
    centre: Vectors  # of the query domain


def fit_adaptation(
    items: Vectors, labels: Integers, titles: Vectors | None, queries: Vectors, assigned_labels: Integers
) -> AdaptationResult:
    """`labels` are contiguous from 0 and index `titles`. `assigned_labels` holds each query's feedback."""
    means = compute_label_means(items, labels)
    centre = means.mean(0)
    anchors = unit(means - centre) + (0 if titles is None else TITLE_WEIGHT * titles)
    anchors -= anchors.mean(0)
    is_retained = ~_find_impostors(queries, assigned_labels)
    queries, assigned_labels = queries[is_retained], assigned_labels[is_retained]

    assignments = _apply_assigned_labels(
        _compute_softmax(INVERSE_TEMPERATURE * _standardise_rows(unit(queries - centre) @ anchors.T)), assigned_labels
    )
    evenness = _compute_evenness(assignments)
    for iteration in range(ITERATION_COUNT):
        domains = _centre_domains(means, anchors, queries, assignments)
        scores = _standardise_rows(unit(domains.queries) @ anchors.T)
        if iteration:
            scores += ITERATION_QUERY_WEIGHT * (
                _standardise_rows(_compute_leave_one_out_cosines(domains, assignments)) - scores
            )
        assignments = _apply_assigned_labels(_assign_balanced(scores, BALANCE_STRENGTH * evenness**2), assigned_labels)

    domains = _centre_domains(means, anchors, queries, assignments)
    weighted_assignments, sums, whitening = _compute_prototypes(domains, assignments)
    inverse_whitening, whitened = np.linalg.inv(whitening), unit(domains.queries @ whitening)
    query_weight = FINAL_QUERY_WEIGHT * evenness * len(queries) / (len(queries) + HALF_WEIGHT_QUERY_COUNT)
    parts = (
        (1 - query_weight, anchors @ inverse_whitening),
        (query_weight, (prototypes := unit(sums @ whitening)) - prototypes.mean(0)),
    )
    targets = unit(np.add(*(part_weight * part / _compute_mean_std(whitened @ part.T) for part_weight, part in parts)))
    weight = _fit_ridge_map(items - centre, targets[labels], inverse_whitening).T
    return AdaptationResult(
        Head(whitening, -whitening @ domains.centre),
        Head(weight, -weight @ centre),
        weighted_assignments.sum(0) >= 1,
        _compute_domain_similarity(domains),
    )


def _find_impostors(queries: Vectors, assigned_labels: Integers) -> Mask:
    """Mark the queries that feedback calls impostors, and their nearest unlabelled neighbours."""
    is_impostor = assigned_labels == IMPOSTOR
    for row in np.flatnonzero(is_impostor):
        nearest = np.argsort(-(queries @ queries[row]))[:3]
        is_impostor[nearest[assigned_labels[nearest] == UNLABELLED]] = True
    return np.asarray(is_impostor if not is_impostor.all() else assigned_labels == IMPOSTOR)


def _centre_domains(means: Vectors, anchors: Vectors, queries: Vectors, assignments: Vectors) -> _CentredDomains:
    """Estimate the query centre from query-to-label differences, which label imbalance does not bias."""
    weights: Vectors = assignments @ np.reciprocal(assignments.sum(0) + 1) + np.float32(1e-9)
    weights /= weights.sum()
    domain_shift = weights @ queries - (weights @ assignments) @ means / (weights @ assignments).sum()
    centre: Vectors = means.mean(0) + domain_shift * len(queries) / (len(queries) + 1)
    return _CentredDomains(means - means.mean(0), anchors, queries - centre, weights, centre)


def _compute_prototypes(domains: _CentredDomains, assignments: Vectors) -> tuple[Vectors, Vectors, Vectors]:
    """Return confidence-weighted assignments, the query sum of each label, and the residuals' whitening matrix."""
    confidence = assignments.max(1, keepdims=True)
    weighted_assignments = assignments * confidence
    sums = weighted_assignments.T @ domains.queries + CATALOGUE_PSEUDO_COUNT * domains.means
    residuals = domains.queries - (sums / (weighted_assignments.sum(0) + 1)[:, None])[assignments.argmax(1)]
    return (
        weighted_assignments,
        sums,
        compute_whitening_matrix(residuals * np.sqrt(domains.weights[:, None] * confidence), 1, SHRINKAGE),
    )


def _compute_leave_one_out_cosines(domains: _CentredDomains, assignments: Vectors) -> Vectors:
    """Subtract each query from the label sums before scoring it, to avoid confirmation bias."""
    weighted_assignments, sums, whitening = _compute_prototypes(domains, assignments)
    queries, sums = domains.queries @ whitening, sums @ whitening
    dot_products, query_squared_norms = queries @ sums.T, np.square(queries).sum(1, keepdims=True)
    squared_norms = (
        np.square(sums).sum(1)
        - 2 * weighted_assignments * dot_products
        + np.square(weighted_assignments) * query_squared_norms
    )
    return np.asarray(
        (dot_products - weighted_assignments * query_squared_norms)
        / np.sqrt(np.maximum(squared_norms * query_squared_norms, 1e-9))
    )


def _assign_balanced(scores: Vectors, balance: float) -> Vectors:
    """Return soft assignments, penalising labels with more than a uniform share of queries (Sinkhorn)."""
    outlier_score = np.full((len(scores), 1), np.quantile(scores.max(1), OUTLIER_FRACTION), np.float32)
    uniform_count, penalty = len(scores) / scores.shape[1], np.zeros(scores.shape[1], np.float32)
    for _ in range(11):
        assignments = _compute_softmax(INVERSE_TEMPERATURE * np.hstack([scores - penalty, outlier_score]))[:, :-1]
        penalty = balance * (penalty + np.log((assignments.sum(0) + 1) / (uniform_count + 1)) / INVERSE_TEMPERATURE)
    return assignments


def _compute_evenness(assignments: Vectors) -> float:
    """Return the perplexity of the label distribution relative to its maximum, capped at 1."""
    frequencies = assignments.sum(0) / assignments.sum()
    return min(1.0, float(np.exp(-frequencies @ np.log(frequencies + 1e-9))) / (0.75 * min(assignments.shape)))


def _apply_assigned_labels(assignments: Vectors, assigned_labels: Integers) -> Vectors:
    rows = np.flatnonzero(assigned_labels >= 0)
    assignments[rows] = 0
    assignments[rows, assigned_labels[rows]] = 1
    return assignments


def _fit_ridge_map(items: Vectors, targets: Vectors, initial_matrix: Vectors) -> Vectors:
    """Return the linear map from `items` to `targets`, ridge-regularised toward `initial_matrix`."""
    initial_outputs = items @ initial_matrix
    residuals = targets * np.linalg.norm(initial_outputs, axis=1, keepdims=True) - initial_outputs
    gram = (items.T @ items).astype(np.float64)
    gram[np.diag_indices_from(gram)] += RIDGE * np.square(items).sum(1).mean() + 1e-9
    return np.asarray(initial_matrix + np.linalg.solve(gram, items.T @ residuals), np.float32)


def _compute_domain_similarity(domains: _CentredDomains) -> float:
    means = unit(domains.means)
    label_cosines = means @ means.T - 2 * np.eye(len(means), dtype=np.float32)
    return float(
        (unit(domains.queries - domains.queries.mean(0)) @ means.T).max(1).mean()
        / max(label_cosines.max(1).mean(), 0.3)
    )


def _compute_mean_std(scores: Vectors) -> float:
    return max(float(scores.std(1).mean()), 1e-6)


def _standardise_rows(scores: Vectors) -> Vectors:
    return np.asarray((scores - scores.mean(1, keepdims=True)) / _compute_mean_std(scores))


def _compute_softmax(logits: Vectors) -> Vectors:
    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(1, keepdims=True))
