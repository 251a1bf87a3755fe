"""Joins a picture's tokens into ever larger segments, by Ward's method."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Vectors

Boxes = NDArray[np.float32]
"""A row for each box: left, top, right and bottom, in fractions."""
REGIONS = 15  # that are stored of a picture; with SigLIP they take just under 8 kB
SMOOTHING = 3  # the higher, the less a token takes from neighbours that are unlike it


@dataclass(frozen=True)
class Tree:
    """A row for each segment: first the single tokens, and then each join in turn."""

    members: Vectors  # 1 for each of its tokens
    born: Vectors  # the cost of the join that made it
    ended: Vectors  # the cost of the join that took it in
    shape: tuple[int, int]  # tokens down and across

    @classmethod
    def of(cls, tokens: Vectors, pull: float, smooth: bool = False) -> Self:
        """`tokens` is down x across x width. `pull` is the weight of a token's distance, against that of its look."""
        from scipy.cluster.hierarchy import linkage  # SciPy is slow to import, and most servers never need it

        shape, count = (len(tokens), tokens.shape[1]), len(tokens) * tokens.shape[1]
        flat, places = tokens.reshape(count, -1), _places(shape)
        looks = flat - flat.mean(0)
        looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-9
        products, apart = looks @ looks.T, _squared_distances(places @ places.T)
        if smooth:
            weights = np.exp(SMOOTHING * products - apart / 2)
            products = weights @ products @ weights.T
            products /= np.sqrt(np.outer(products.diagonal(), products.diagonal())) + 1e-9
        distances = np.sqrt(_squared_distances(products) + pull**2 * apart)
        joins = linkage(distances[np.triu_indices(count, 1)], "ward")
        members, ended = np.eye(2 * count - 1, count, dtype=np.float32), np.full(2 * count - 1, np.inf, np.float32)
        pairs = joins[:, :2].astype(int)
        for row, (first, second) in enumerate(pairs.tolist(), count):
            members[row] = members[first] + members[second]
        ended[pairs] = joins[:, 2:3]
        return cls(members, np.append(np.zeros(count), joins[:, 2]).astype(np.float32), ended, shape)

    def cut(self, count: int) -> Vectors:
        """The members of the last so many segments that share the picture between them."""
        made = self.members[: len(self.members) - min(count, self.members.shape[1]) + 1]
        return made.take(np.unique(len(made) - 1 - made[::-1].argmax(0)), axis=0)


def boxes_of(members: Vectors, shape: tuple[int, int]) -> Boxes:
    """The rectangles with the same centre and spread, which a stray token moves less than it would a bounding box."""
    shares, places = members / members.sum(1, keepdims=True), _places(shape)
    centres = shares @ places
    reach = np.sqrt(3 * (shares @ places**2 - centres**2).clip(0) + 1 / 4)
    return np.asarray(np.hstack([centres - reach, centres + reach]) / np.tile(shape[::-1], 2), np.float32).clip(0, 1)


def members_of(boxes: Boxes, shape: tuple[int, int]) -> Vectors:
    """How much of each token lies in each box."""
    edges, places = boxes[:, None] * np.tile(shape[::-1], 2), _places(shape)
    spans = np.minimum(edges[..., 2:], places + 0.5) - np.maximum(edges[..., :2], places - 0.5)
    return np.asarray(spans.clip(0).prod(-1), np.float32)


def pooled(tokens: Vectors, members: Vectors) -> Vectors:
    """Each segment as one token. A few tokens are far longer than the rest, so all get the median length first."""
    flat = tokens.reshape(-1, tokens.shape[-1])
    lengths = np.linalg.norm(flat, axis=1) + 1e-9
    return np.asarray((members * (np.median(lengths) / lengths) / members.sum(1, keepdims=True)) @ flat, np.float32)


def _places(shape: tuple[int, int]) -> Vectors:
    """Each token's centre, across and down."""
    return (np.indices(shape).reshape(2, -1)[::-1].T + 0.5).astype(np.float32)


def _squared_distances(products: Vectors) -> Vectors:
    return np.asarray((products.diagonal()[:, None] + products.diagonal() - 2 * products).clip(0))
