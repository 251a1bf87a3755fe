"""Fits rejection thresholds to calibration scores, and cross-validates their error rates over label folds."""

import numpy as np

from likelens.common.arrays import Vectors
from likelens.errors import Conflict
from likelens.recognition.calibration_scores import FOLD_COUNT, CalibrationScores, ScoreSamples
from likelens.schemas.search import Threshold

MIN_LABELS = 3  # the impostor's label, the nearest label and the runner-up
TIE_EPSILON, REJECT_ALL = 1e-5, -1


class TooFewLabelsError(Conflict):
    pass


def create_fit_error(reason: str, remedy: str = "Give items a `label`") -> Conflict:
    return Conflict(
        "no_threshold", f"No threshold can be fitted: {reason}. {remedy}, or choose a cosine yourself as `min_score`."
    )


def check_label_count(label_count: int) -> None:
    if label_count < MIN_LABELS:
        error = create_fit_error(
            f"it takes at least {MIN_LABELS} labels with different images, but there are {label_count}"
        )
        raise TooFewLabelsError(error.code, error.message)


def fit_thresholds(
    held_out: CalibrationScores, stored: CalibrationScores, false_match_rate: float, sampled_fraction: float
) -> tuple[Threshold, Threshold]:
    """Return the search threshold (a rejection score) and the pair threshold (a cosine).

    The simulated searches covered `sampled_fraction` of the collection, so their `false_match_rate` is scaled by it.
    `stored` scores include training items and are therefore optimistic. If they still give a stricter threshold,
    `held_out` is outdated (for example, labels were split), so the stricter one is used.
    """
    sources = (held_out, stored)
    search = _select_strictest(
        [(scores.search_impostor, scores.search_genuine) for scores in sources], false_match_rate * sampled_fraction
    )
    pair = _select_strictest([(scores.pair_impostor, scores.pair_genuine) for scores in sources], false_match_rate)
    return search, pair.model_copy(update={"threshold": 1 - pair.threshold})


def _select_strictest(candidates: list[tuple[ScoreSamples, ScoreSamples]], false_match_rate: float) -> Threshold:
    return min(
        (_cross_validate(*samples, false_match_rate) for samples in candidates), key=lambda result: result.threshold
    )


def _cross_validate(impostor: ScoreSamples, genuine: ScoreSamples, false_match_rate: float) -> Threshold:
    """Fit the threshold on all folds. Measure each fold's error rates with a threshold fitted on the others."""
    fold_thresholds = np.array(
        [
            _compute_threshold(impostor.distances[(impostor.folds != fold).all(axis=1)], false_match_rate)
            for fold in range(FOLD_COUNT)
        ]
    )
    is_false_match, is_true_match = (
        samples.distances < fold_thresholds[samples.folds[:, 0]] for samples in (impostor, genuine)
    )
    return Threshold(
        threshold=_compute_threshold(impostor.distances, false_match_rate),
        false_match_rate=float(is_false_match.mean()),
        miss_rate=1 - float(is_true_match.mean()) if len(is_true_match) else None,
        stranger_trials=len(is_false_match),
        match_trials=len(is_true_match),
    )


def _compute_threshold(distances: Vectors, false_match_rate: float) -> float:
    """Return the `false_match_rate` quantile of the impostor `distances`, lowered so that ties are rejected."""
    return (
        float(np.quantile(distances, false_match_rate, method="lower")) - TIE_EPSILON if len(distances) else REJECT_ALL
    )
