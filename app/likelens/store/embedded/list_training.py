"""Learns inverted lists from a sample of vectors: their centroids and shapes, and codes that suit the data."""

from typing import Any, NamedTuple, Self

import faiss
import numpy as np

from likelens.common.arrays import Integers, Vectors

FEWEST_CODES = 64  # a short vector takes little room however it is coded
MIXED_SHARE = 8  # one in this many axes
PRIOR_POINTS = 8  # a list with few training points is taken to be shaped like the average one
CODE_TRAINING_POINTS = 16_384


class Learned(NamedTuple):
    axes: Vectors  # in columns; the index holds vectors along these, and the rest is measured along them too
    lengths: Vectors  # of each list's mean, which points along its centroid
    variances: Vectors  # of each list along each axis
    error: Vectors  # one number: how far a score from the codes is typically off

    @classmethod
    def nothing(cls, dimension: int, list_count: int) -> Self:
        lengths, variances = np.ones(list_count, np.float32), np.zeros((list_count, dimension), np.float32)
        return cls(np.eye(dimension, dtype=np.float32), lengths, variances, np.zeros((), np.float32))


def train(sample: Vectors, list_count: int, numbers_a_code: int) -> tuple[Any, Learned]:
    """An empty FAISS index whose codes have four bits each, and what searching it needs."""
    dimension = sample.shape[1]
    clusters = faiss.Kmeans(dimension, list_count, niter=10, spherical=True, min_points_per_centroid=1)
    clusters.train(sample)
    nearness, lists = clusters.assign(sample)
    offsets = sample - clusters.centroids[lists]
    codes = max(-(-dimension // numbers_a_code), min(dimension, FEWEST_CODES))
    axes = _axes(offsets, codes := codes + codes % 2)
    centroids, offsets = clusters.centroids @ axes, offsets @ axes
    raw = faiss.index_factory(axes.shape[1], f"IVF{list_count},PQ{codes}x4fsr", faiss.METRIC_INNER_PRODUCT)
    raw.quantizer.add(centroids)
    raw.pq.cp.min_points_per_centroid = 1
    some = slice(None, None, -(-len(sample) // CODE_TRAINING_POINTS))
    raw.train(sample[some] @ axes)
    errors = raw.pq.decode(raw.pq.compute_codes(offsets[some])) - offsets[some]
    error = np.sqrt(np.square(errors).sum(axis=1).mean() / dimension)
    lengths = np.bincount(lists, nearness, list_count) / np.maximum(np.bincount(lists, minlength=list_count), 1)
    return raw, Learned(axes, lengths.astype(np.float32), _variances(offsets, lists, list_count), np.array(error))


def _axes(offsets: Vectors, codes: int) -> Vectors:
    """Principal axes, dealt out so that each code has a wide one to spend its bits on (Ge et al., 2013)."""
    dimension, mixed = offsets.shape[1], offsets.shape[1] // MIXED_SHARE
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1]
    # FAISS rounds all codes' scores to the range of the widest, so the widest axes are evened out by a rotation.
    axes[:, :mixed] = axes[:, :mixed] @ np.linalg.qr(np.random.default_rng(0).normal(size=(mixed, mixed)))[0]
    hands = np.pad(axes, ((0, 0), (0, -dimension % codes))).reshape(dimension, -1, codes)
    hands[:, 1::2] = hands[:, 1::2, ::-1]
    return np.ascontiguousarray(hands.swapaxes(1, 2).reshape(dimension, -1), np.float32)


def _variances(offsets: Vectors, lists: Integers, list_count: int) -> Vectors:
    sums = np.zeros((list_count, offsets.shape[1]), np.float32)
    for number, offset in zip(lists.tolist(), offsets, strict=True):
        sums[number] += offset * offset
    sums += PRIOR_POINTS * sums.sum(axis=0) / len(offsets)
    sums /= (np.bincount(lists, minlength=list_count) + PRIOR_POINTS)[:, None]
    return sums
