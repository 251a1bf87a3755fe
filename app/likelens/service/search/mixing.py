"""Weighted terms as one vector, so that filters, groups, pages and indexes treat it as any other query."""

from collections.abc import Sequence

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.errors import InvalidInput
from likelens.service.search.samples import VectorSampleCache
from likelens.service.search.terms import Target
from likelens.store.protocol import Store
from likelens.store.records import Collection, Query, QueryKind, Space

NEIGHBOURS = 128  # the items nearest to each term that serve as examples when it is carried to another space
RIDGE = 0.1  # as a share of an example's mean squared length
NEGLIGIBLE = 1e-5


class Mixer:
    def __init__(self, store: Store, samples: VectorSampleCache) -> None:
        self._store, self._samples = store, samples

    def mix(self, collection: Collection, targets: Sequence[Target], weights: Sequence[float]) -> Target:
        if max(weights) <= 0:
            raise InvalidInput("no_positive_term", "At least one term needs a positive weight.")
        if len(targets) == 1:
            return targets[0]
        truncated, largest = any(target.truncated for target in targets), max(map(abs, weights))
        terms = [(target, weight / largest) for target, weight in zip(targets, weights, strict=True) if weight]
        home = min((target for target, _ in terms), key=lambda t: (t.kind == "text", t.space != collection.image_space))
        if any((target.space, target.kind) != (home.space, home.kind) for target, _ in terms):
            terms = [(target, weight / self._spread(collection, target)) for target, weight in terms]
        sums: dict[Space, Vectors] = {}
        for target, weight in terms:
            if len(target.vector) != (target.space.dimension or len(terms[0][0].vector)):
                raise InvalidInput("wrong_dimension", "The vectors of a query must have one length.")
            sums[target.space] = sums.get(target.space, 0) + weight * target.vector
        own = Target(home.space, sums.pop(home.space))
        vector = own.vector + sum(self._carried(collection, Target(*other), own) for other in sums.items())
        if np.linalg.norm(vector) < NEGLIGIBLE * sum(abs(weight) for _, weight in terms):
            raise InvalidInput("terms_cancel", "The terms cancel each other out. Change a weight.")
        # An index is tuned to look harder for phrases, which lie far from every image.
        kind: QueryKind = "text" if any(target.kind == "text" for target, _ in terms) else "image"
        of_phrases = sum(weight for target, weight in terms if target.kind == "text" and weight > 0)
        return Target(home.space, unit(vector), kind, truncated, of_phrases / float(np.linalg.norm(vector)))

    def _spread(self, collection: Collection, target: Target) -> float:
        """How much a term's scores vary over the collection. Without this, an image would drown a phrase."""
        sample = self._samples.get_vectors(collection, target.space)
        spread = float(np.std(np.stack([*sample.values()]) @ target.vector)) if sample else 0
        return spread if spread > NEGLIGIBLE else 1

    def _carried(self, collection: Collection, foreign: Target, own: Target) -> Vectors:
        """The vector in `own`'s space that scores items most nearly as `foreign` does in its own, by ridge regression.

        Every item has a vector in both spaces. The examples are those that could lead the results, and a random sample.
        """
        keys = set(self._samples.get_vectors(collection, foreign.space))
        for side in (foreign, own):
            if side.vector.any():
                [hits] = self._store.search(side.space, [Query(unit(side.vector), "text", NEIGHBOURS)])
                keys.update(hit.item.key for hit in hits)
        here, there = (self._store.tables.vectors.of(side.space, sorted(keys)) for side in (own, foreign))
        shared = sorted(here.keys() & there.keys())
        if not shared:
            return np.zeros_like(own.vector)
        examples = np.stack([here[key] for key in shared])
        examples -= examples.mean(axis=0)
        scores = np.stack([there[key] for key in shared]) @ foreign.vector
        gram = examples @ examples.T
        gram[np.diag_indices_from(gram)] += RIDGE * gram.diagonal().mean() + NEGLIGIBLE
        return np.asarray(np.linalg.solve(gram, scores - scores.mean()) @ examples, np.float32)
