"""A space's fingerprint identifies what computes its vectors, in any collection. Its name does not: names are reused.

Exports store fingerprints, so the value for a given recipe and weights must never change.
"""

import hashlib
import json

from likelens.errors import NotFound
from likelens.service.embedding.recipes import model_of
from likelens.store.records import Collection, Space
from likelens.store.tables.blobs import Blobs

FINGERPRINT_LENGTH = 16
# Neither `keeps_ends` nor the tokenizer nor the precision makes image vectors incomparable.
PREPROCESSING_FIELDS = ("width", "height", "short_side", "resample", "mean", "std")


def compute_fingerprint(blobs: Blobs, space: Space) -> str:
    """Hash the backbone's revision, its preprocessing and any trained weights. All spaces without these are equal."""
    parts: list[object] = []
    if space.model:
        model = model_of(space)
        parts += [model.identity, *(getattr(model.preprocessing, name) for name in PREPROCESSING_FIELDS)]
    if space.weights:
        parts.append(blobs.get_digest(space.key, space.weights))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:FINGERPRINT_LENGTH]


def resolve_space_name(blobs: Blobs, collection: Collection, name: str | None, fingerprint: str | None) -> str | None:
    """Return the name of the space with this `fingerprint`, or `name` if no fingerprint was sent."""
    if fingerprint is None:
        return name
    matches = [space.name for space in collection.spaces if compute_fingerprint(blobs, space) == fingerprint]
    if not matches:
        raise NotFound(
            "space_not_found",
            f"No space of the collection {collection.name!r} has the space_fingerprint {fingerprint!r}. "
            "The vector comes from another model or other trained weights.",
        )
    return name if name in matches else matches[0]
