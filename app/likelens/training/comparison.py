"""Evaluates one query set in each space, for the report's tables, verdict and confusion examples."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.schemas.training import Confusion, Row, Table, TableName
from likelens.training.baseline import Baseline
from likelens.training.examples import encode_labels
from likelens.training.ranking import QueryGallerySplit, Ranking, compute_true_accept_rates, rank_gallery
from likelens.training.task import Examples

MAX_CONFUSIONS = 8


@dataclass(frozen=True)
class Comparison:
    name: TableName
    title: str
    examples: Examples
    labels: Integers
    split: QueryGallerySplit
    spaces: dict[str, Vectors]
    rankings: dict[str, Ranking]

    @classmethod
    def from_vectors(
        cls, name: TableName, title: str, examples: Examples, split: QueryGallerySplit, new_vectors: Vectors
    ) -> Self:
        vectors_by_space = {"before": examples.vectors, "in use": examples.active_vectors, "after": new_vectors}
        spaces = {space: vectors for space, vectors in vectors_by_space.items() if vectors is not None}
        labels = encode_labels(examples)
        rankings = {space: rank_gallery(vectors, labels, split) for space, vectors in spaces.items()}
        return cls(name, title, examples, labels, split, spaces, rankings)

    def apply_baseline(self, baseline: Baseline) -> Self:
        """Replace the active space's results with the baseline's for the queries that leak from its training set."""
        if baseline.vectors is None:
            return self
        baseline_ranking = rank_gallery(baseline.vectors, self.labels, self.split)
        seen_in_training = baseline.seen_in_training[self.split.queries]
        active_ranking = self.rankings["in use"].replace_queries(baseline_ranking, seen_in_training)
        rankings = self.rankings | {"in use": active_ranking}
        spaces = self.spaces | {"in use": baseline.vectors} if seen_in_training.any() else self.spaces
        return replace(self, spaces=spaces, rankings=rankings)

    def to_table(self) -> Table:
        rows = [
            Row(
                name=space,
                values=self.rankings[space].compute_metrics()
                | compute_true_accept_rates(vectors, self.labels, self.split),
            )
            for space, vectors in self.spaces.items()
        ]
        query_count = int(np.count_nonzero(self.rankings["after"].relevant_counts))
        return Table(name=self.name, title=self.title, queries=query_count, rows=rows)

    def find_confusions(self) -> list[tuple[Confusion, int, int]]:
        """Return the new space's most frequent confusions, each with the rows of one query and its top result."""
        ranking, ids, label_names = self.rankings["after"], self.examples.ids, self.examples.labels
        errors = [
            ((label_names[query] or "", label_names[result] or "no label"), (int(query), int(result)))
            for query, result, relevant in zip(
                self.split.queries, ranking.top_rows, ranking.relevant_counts, strict=True
            )
            if relevant and self.labels[query] != self.labels[result]
        ]
        rows_by_pair = dict(errors)
        confusions = []
        for (label, predicted_label), count in Counter(pair for pair, _ in errors).most_common(MAX_CONFUSIONS):
            query, result = rows_by_pair[label, predicted_label]
            confusion = Confusion(
                label=label, taken_for=predicted_label, count=count, query_id=ids[query], result_id=ids[result]
            )
            confusions.append((confusion, query, result))
        return confusions
