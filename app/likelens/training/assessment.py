"""Tests whether a new space is better than the active one, using only real images with user-assigned labels."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.quality import Z_95
from likelens.schemas.training import TableName, VerdictName
from likelens.training.baseline import Baseline
from likelens.training.comparison import Comparison
from likelens.training.task import TrainingTask

# The margin of error is 0 when all of a few queries gain equally. A sign test needs this many to reach 95%.
MIN_IMPROVED_QUERIES = 6
QUERY_DESCRIPTIONS: dict[TableName, str] = {
    "feedback": "held-out photos with feedback",
    "queries": "labelled queries",
}
CONCLUSIONS: dict[VerdictName, str] = {
    "better": "The new space is better than the one in use.",
    "worse": "The new space is worse than the one in use.",
    "inconclusive": "The new space is not clearly better than the one in use.",
    "unmeasured": "No gain has been measured: that needs feedback, or labelled photos as --queries.",
}


class PairedScores(NamedTuple):
    """One row for each query, with the columns Recall@1 and MAP@R."""

    old: Vectors
    new: Vectors

    @classmethod
    def from_comparisons(cls, comparisons: Sequence[Comparison]) -> Self:
        reference_space = "in use" if "in use" in comparisons[0].rankings else "before"
        old, new = (
            np.concatenate(
                [comparison.rankings[space].compute_query_metrics().reshape(-1, 2) for comparison in comparisons]
            )
            for space in (reference_space, "after")
        )
        return cls(old, new)

    def select_queries(self, mask: Mask) -> PairedScores:
        return PairedScores(self.old[mask], self.new[mask])

    def has_gain(self) -> bool:
        gains = self.new - self.old
        is_sufficient = np.count_nonzero(gains[:, 1] > 0) >= MIN_IMPROVED_QUERIES
        return bool(is_sufficient and _exceeds_margin(gains)[1] and not self.has_loss())

    def has_loss(self) -> bool:
        return bool(_exceeds_margin(self.old - self.new).any())

    def describe_change(self, query_description: str) -> str:
        old, new = self.old.mean(0), self.new.mean(0)
        return (
            f"On {len(self.old):,} {query_description}, Recall@1 went from {old[0]:.3f} to {new[0]:.3f} "
            f"and MAP@R from {old[1]:.3f} to {new[1]:.3f}."
        )


class Assessment(NamedTuple):
    verdict: VerdictName
    notes: list[str]

    @property
    def explanation(self) -> str:
        return " ".join([*self.notes, CONCLUSIONS[self.verdict]])


def assess_validation(validation: list[Comparison], is_user_labelled: Mask, baseline: Baseline | None) -> Assessment:
    """`is_user_labelled` has an element for each row of the validation split.

    A few new products barely change the mean of a large catalogue, so a gain on the changed labels also counts, unless
    the overall score drops.
    """
    queries = np.concatenate(
        [comparison.split.queries[comparison.rankings["after"].relevant_counts > 0] for comparison in validation]
    )
    if not is_user_labelled[queries].any():
        return Assessment("unmeasured", [])
    scores = PairedScores.from_comparisons(validation).select_queries(is_user_labelled[queries])
    has_gain, notes = scores.has_gain(), [scores.describe_change("held-out queries")]
    if baseline:
        is_changed = baseline.is_changed[queries[is_user_labelled[queries]]]
        if is_changed.any() and not is_changed.all():
            changed_scores = scores.select_queries(is_changed)
            has_gain |= changed_scores.has_gain()
            notes.append(changed_scores.describe_change("of labels that changed since"))
        if baseline.vectors is not None:
            notes.append(
                "The space in use has seen some of these images, so it was trained again without them for the "
                "comparison."
            )
    return Assessment("worse" if scores.has_loss() else "better" if has_gain else "inconclusive", notes)


def assess_space(task: TrainingTask, comparisons: list[Comparison], validation: Assessment | None = None) -> Assessment:
    """Combine `validation` with the `comparisons` that search the collection with labelled query images.

    A loss on those queries overrides `validation`. A gain on them decides only if `validation` is unmeasured.
    """
    verdict, notes = validation or Assessment("unmeasured", [])
    measurements = []
    for comparison in comparisons:
        searches_collection = comparison.name == "feedback" or not task.gallery
        has_baseline = task.active_model is None or "in use" in comparison.rankings
        if searches_collection and has_baseline and comparison.rankings["after"].relevant_counts.any():
            measurements.append(scores := PairedScores.from_comparisons([comparison]))
            notes = [*notes, scores.describe_change(QUERY_DESCRIPTIONS[comparison.name])]
    if any(scores.has_loss() for scores in measurements):
        verdict = "worse"
    elif measurements and verdict == "unmeasured":
        verdict = "better" if any(scores.has_gain() for scores in measurements) else "inconclusive"
    return Assessment(verdict, notes)


def _exceeds_margin(differences: Vectors) -> Mask:
    """Return, per column, whether the mean exceeds 0 by more than the 95% margin of error."""
    return np.asarray(differences.mean(0) > Z_95 * differences.std(0) / np.sqrt(len(differences)))
