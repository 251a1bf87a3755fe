"""Losses that compare the items of a batch with each other. Their cost does not depend on the number of labels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from likelens.schemas.training import MinerName
from likelens.training.losses.miners import MINERS


class Contrastive(nn.Module):
    """d(a,p) over positive pairs, plus max(0, m - d(a,n)) over negative pairs (after Hadsell et al., 2006)."""

    def __init__(self, margin: float = 1.0, squared: bool = False) -> None:
        super().__init__()
        self.margin = margin
        self.squared = squared

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        distances = _compute_distances(embeddings, self.squared)
        positive, negative = _build_pair_masks(labels)
        # Average only over negatives within the margin: the others have zero loss and would dilute the mean.
        violates_margin = negative & (distances < self.margin)
        return _compute_mean(distances[positive]) + _compute_mean(self.margin - distances[violates_margin])


class Triplet(nn.Module):
    """max(0, d(a,p) - d(a,n) + m) over the mined triplets (Schroff et al., 2015)."""

    def __init__(self, margin: float = 0.2, miner: MinerName = "semi-hard", squared: bool = False) -> None:
        super().__init__()
        self.margin = margin
        self.miner = miner
        self.squared = squared

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        distances = _compute_distances(embeddings, self.squared)
        anchors, positives, negatives = MINERS[self.miner](distances.detach(), *_build_pair_masks(labels))
        return _compute_mean((distances[anchors, positives] - distances[anchors, negatives] + self.margin).relu())


class InfoNCE(nn.Module):
    """Cross-entropy of each positive pair against the anchor's negatives (NT-Xent; Chen et al., 2020).

    The scale is one over the temperature.
    """

    def __init__(self, scale: float = 16.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        logits = self.scale * _compute_cosines(embeddings)
        positive, negative = _build_pair_masks(labels)
        # Not -inf: an anchor without negatives would get a NaN gradient.
        negative_logsumexp = logits.masked_fill(~negative, torch.finfo(logits.dtype).min).logsumexp(1, keepdim=True)
        return _compute_mean(functional.softplus((negative_logsumexp - logits)[positive]))


def _compute_cosines(embeddings: Tensor) -> Tensor:
    directions = functional.normalize(embeddings)
    return directions @ directions.T


def _compute_distances(embeddings: Tensor, squared: bool) -> Tensor:
    squares = (2 - 2 * _compute_cosines(embeddings)).clamp_min(1e-12)  # the root's slope is infinite at 0
    return squares if squared else squares.sqrt()


def _build_pair_masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    same = labels[:, None] == labels[None, :]
    return same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device), ~same


def _compute_mean(terms: Tensor) -> Tensor:
    """Return the mean, or a differentiable zero if `terms` is empty."""
    return terms.sum() / max(len(terms), 1)
