"""The precision rule: what a build of lower precision must keep to."""

import numpy as np

from likelens.common.arrays import Vectors

LEAST_MEAN_COSINE, LEAST_COSINE = 0.99, 0.95
CLOSE_CALL = 0.003  # this near the rule's mean, a few images cannot tell on which side a build is


def cosines_of(first: Vectors, second: Vectors) -> Vectors:
    cosines: Vectors = np.einsum("ij,ij->i", first, second)
    return cosines


def passes(cosines: Vectors) -> bool:
    return bool(cosines.mean() >= LEAST_MEAN_COSINE and cosines.min() >= LEAST_COSINE)
