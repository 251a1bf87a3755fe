"""Batched exact search over labelled vectors, and the retrieval metrics of its results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.quality import average_precision_at_r, retrieval_scores
from likelens.recognition.sampling import take_rows

MAX_BATCH_SCORES = 2**23
MAX_PAIRS = 2_000_000
FALSE_ACCEPT_RATES = {"tar@far=1%": 0.01, "tar@far=0.1%": 0.001}


@dataclass(frozen=True)
class QueryGallerySplit:
    """Query and gallery rows. `excluded[i]` holds the indices in `gallery` that query i must not retrieve."""

    queries: Integers
    gallery: Integers
    excluded: list[Integers] | None = None

    @classmethod
    def create_leave_one_out(cls, rows: Integers, queries: Integers) -> QueryGallerySplit:
        """`queries` are indices in `rows`. Each query's gallery is all other rows."""
        return cls(rows[queries], rows, list(queries[:, None]))


@dataclass(frozen=True)
class Ranking:
    """Per query: the result scores, their relevance, the number of relevant items, and the top result's row."""

    scores: list[Vectors]
    hits: list[Mask]
    relevant_counts: Integers
    top_rows: Integers

    def compute_query_metrics(self) -> Vectors:
        """Return the columns Recall@1 and MAP@R, with a row for each query that has a relevant item."""
        scored = [(hits, count) for hits, count in zip(self.hits, self.relevant_counts, strict=True) if count]
        return np.array([(hits[0], average_precision_at_r(hits, count)) for hits, count in scored], np.float32)

    def replace_queries(self, other: Ranking, query_mask: Mask) -> Ranking:
        sources = [other if use_other else self for use_other in query_mask]
        return Ranking(
            [source.scores[index] for index, source in enumerate(sources)],
            [source.hits[index] for index, source in enumerate(sources)],
            self.relevant_counts,
            np.where(query_mask, other.top_rows, self.top_rows),
        )

    def compute_metrics(self) -> dict[str, float | None]:
        scores = retrieval_scores(self.hits, self.relevant_counts)
        return scores.model_dump(include={"recall_at_1", "recall_at_5", "recall_at_10", "map_at_r"})


def rank_gallery(vectors: Vectors, labels: Integers, split: QueryGallerySplit, depth: int = 1) -> Ranking:
    """Return the top `depth`·R + 10 results of each query, where R is its number of relevant items."""
    scores, hits, relevant, top_rows = [], [], [], []
    for cosines, is_same_label in _iterate_cosines(vectors, labels, split):
        counts = is_same_label.sum(1)
        top = cosines.topk(min(depth * int(counts.max()) + 10, cosines.shape[1]))
        lengths = torch.minimum(depth * counts + 10, top.values.isfinite().sum(1)).tolist()
        scores += [row[:length] for row, length in zip(top.values.numpy(), lengths, strict=True)]
        hits += [
            row[:length] for row, length in zip(is_same_label.gather(1, top.indices).numpy(), lengths, strict=True)
        ]
        relevant += counts.tolist()
        top_rows += top.indices[:, 0].tolist()
    return Ranking(scores, hits, np.array(relevant), split.gallery[top_rows])


def compute_true_accept_rates(vectors: Vectors, labels: Integers, split: QueryGallerySplit) -> dict[str, float | None]:
    """Return the true accept rate at each of `FALSE_ACCEPT_RATES`, or None if there are too few pairs."""
    stride = 1 + len(split.queries) * len(split.gallery) // MAX_PAIRS
    genuine_parts, impostor_parts = [], []
    for cosines, is_same_label in _iterate_cosines(vectors, labels, split):
        genuine_parts.append(cosines[is_same_label][:: 1 + int(is_same_label.sum()) // MAX_PAIRS].clone())
        impostor_parts.append(cosines[~is_same_label & cosines.isfinite()][::stride].clone())
    genuine, impostors = torch.cat(genuine_parts).numpy(), torch.cat(impostor_parts).numpy()
    return {
        name: float(np.mean(genuine > np.quantile(impostors, 1 - rate, method="higher")))
        if len(genuine) and len(impostors) * rate >= 1
        else None
        for name, rate in FALSE_ACCEPT_RATES.items()
    }


def _iterate_cosines(vectors: Vectors, labels: Integers, split: QueryGallerySplit) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each query batch's gallery cosines (-inf where excluded) and its same-label mask."""
    gallery, gallery_labels = (
        torch.from_numpy(take_rows(vectors, split.gallery)),
        torch.from_numpy(labels[split.gallery]),
    )
    batch_size = max(16, MAX_BATCH_SCORES // len(gallery))
    for start in range(0, len(split.queries), batch_size):
        rows = split.queries[start : start + batch_size]
        cosines = torch.from_numpy(vectors[rows]) @ gallery.T
        for row, excluded in zip(cosines.numpy(), (split.excluded or [])[start : start + batch_size], strict=False):
            row[excluded] = -np.inf
        yield cosines, (torch.from_numpy(labels[rows])[:, None] == gallery_labels) & cosines.isfinite()
