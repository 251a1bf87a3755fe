"""Which triplets of a batch to learn from. A miner returns the indices of anchors, positives and negatives."""

from collections.abc import Callable

import torch
from torch import Tensor

from likelens.schemas.training import MinerName

Triplets = tuple[Tensor, Tensor, Tensor]


def mine_all(distances: Tensor, positive: Tensor, negative: Tensor) -> Triplets:
    anchors, positives = positive.nonzero(as_tuple=True)
    pairs, negatives = negative[anchors].nonzero(as_tuple=True)
    return anchors[pairs], positives[pairs], negatives


def mine_batch_hard(distances: Tensor, positive: Tensor, negative: Tensor) -> Triplets:
    """Each anchor's farthest positive and nearest negative (Hermans et al., 2017)."""
    anchors = (positive.any(1) & negative.any(1)).nonzero().squeeze(1)
    farthest = distances.masked_fill(~positive, -torch.inf).argmax(1)
    return anchors, farthest[anchors], _find_nearest(distances, negative)[anchors]


def mine_semi_hard(distances: Tensor, positive: Tensor, negative: Tensor) -> Triplets:
    """The farthest positive and the nearest negative beyond it, else the nearest negative (Schroff et al., 2015)."""
    anchors, positives, hardest = mine_batch_hard(distances, positive, negative)
    is_semi_hard = negative[anchors] & (distances[anchors] > distances[anchors, positives, None])
    return (
        anchors,
        positives,
        torch.where(is_semi_hard.any(1), _find_nearest(distances[anchors], is_semi_hard), hardest),
    )


def _find_nearest(distances: Tensor, mask: Tensor) -> Tensor:
    return distances.masked_fill(~mask, torch.inf).argmin(1)


MINERS: dict[MinerName, Callable[[Tensor, Tensor, Tensor], Triplets]] = {
    "semi-hard": mine_semi_hard,
    "batch-hard": mine_batch_hard,
    "all": mine_all,
}
