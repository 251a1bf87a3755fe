"""What counts as near. Each backbone has its own scale of cosines, so the collection supplies the yardstick."""

import numpy as np

from likelens.store.records import Collection, Space
from likelens.store.tables import Tables

CANDIDATES = 48  # the neighbours of an image that may be its copies
SAMPLE = 512
ROUNDING = 1e-3  # vectors this close are the same, whatever else the collection holds


def least_similar_score(tables: Tables, collection: Collection, space: Space, within: float) -> float:
    """The cosine at `within` times the distance of unrelated items, taken as the 90th percentile of a sample."""
    sample = tables.vectors.of(space, tables.vectors.sample(collection, SAMPLE, seed=0))
    distinct = list({vector.tobytes(): vector for vector in sample.values()}.values())
    if len(distinct) < 2:
        return 1 - ROUNDING
    vectors = np.stack(distinct)
    unrelated = float(np.quantile(1 - (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], 0.9))
    return 1 - max(within * unrelated, ROUNDING)
