"""Items that come as vectors."""

from functools import cache

import numpy as np

from likelens.common.arrays import Vectors
from likelens.errors import Conflict, InvalidInput
from likelens.service.embedding.heads import Heads
from likelens.service.embedding.inputs import sent_space
from likelens.service.embedding.recipes import get_backbone
from likelens.store.records import VECTOR_CONTENT, Collection, Space, StoredVector, Write, vector_digest
from likelens.store.tables import Tables

ROUNDING = 3 * float(np.finfo(np.float32).eps)  # scaling a unit vector again may move its numbers by this share
MIN_HEAD_COSINE = 0.99  # between a sent vector and the head's output; it allows for a file in half precision


def derive_vectors(
    heads: Heads, collection: Collection, space: Space, vector: Vectors, backbone_vector: Vectors | None
) -> dict[int, StoredVector]:
    """Return the item's vector for each space key. The first is the one that identifies its content."""
    vectors = heads.spread(collection, space, StoredVector(vector, None))
    if backbone_vector is not None:
        if not space.is_trained:
            raise InvalidInput("invalid_request", f"backbone_vector needs a trained space, and {space.name} is not.")
        backbone = sent_space(collection, len(backbone_vector), get_backbone(collection, space).name)
        derived = heads.spread(collection, backbone, StoredVector(backbone_vector, None))
        if space.kind == "head" and derived[space.key].vector @ vector < MIN_HEAD_COSINE:
            raise InvalidInput(
                "invalid_vector",
                f"The head of {space.name} does not map backbone_vector to vector. To change the item's vector, "
                f"send the backbone's as `vector`, with the space {backbone.name}.",
            )
        vectors = derived if space.kind == "head" else derived | vectors
    if collection.image_space.key not in vectors:
        raise Conflict(
            "space_not_in_use", f"Searches use the space {collection.image_space.name}, so send a vector of that."
        )
    return vectors


def compute_content(collection: Collection, vectors: dict[int, StoredVector], space_key: int) -> str:
    return VECTOR_CONTENT + vector_digest(collection.space(space_key).name, vectors[space_key].vector.tobytes())


def keep_unchanged(tables: Tables, collection: Collection, writes: list[Write]) -> None:
    """An item that is sent the vector that it has keeps its image, so that an edited export can be indexed again."""
    ids = [write.id for write in writes if _is_of_vector(write)]
    if not (stored := tables.items.by_id(collection, ids) if ids else {}):
        return
    keys = [item.key for item in stored.values()]
    vectors_in = cache(lambda space: tables.vectors.of(collection.space(space), keys))
    for write in writes:
        item = stored.pop(write.id, None)  # a second write of this id may have to undo the first
        if item and _is_of_vector(write):
            # A derived vector may differ from the stored one by more than ROUNDING, so only sent ones are compared.
            sent_spaces = [key for key in write.vectors if collection.space(key).parent not in write.vectors]
            if all(_is_close(write.vectors[key].vector, vectors_in(key).get(item.key)) for key in sent_spaces):
                write.content, write.vectors = item.content, {}
            elif write.content == item.content:  # only the vector of trained blocks is new; the store compares contents
                write.content = compute_content(collection, write.vectors, sent_spaces[-1])


def check_backbone_vector(collection: Collection, write: Write) -> Conflict | None:
    """Return the error for a trained vector alone: /identify, rollback and fine-tuning need the backbone's too."""
    if write.overwrite or not (write.vectors and (write.content or "").startswith(VECTOR_CONTENT)):
        return None
    space = collection.space(next(iter(write.vectors)))
    if not space.is_trained or (backbone := get_backbone(collection, space)).key in write.vectors:
        return None
    return Conflict(
        "backbone_vector_needed",
        f"A new vector of the trained space {space.name} needs the item's vector of {backbone.name} as "
        f"backbone_vector. Export it again. If it is certainly from the current weights of {space.name}, overwrite "
        "(--overwrite) stores it alone; that deletes the item's image, and the item then blocks a rollback.",
    )


def _is_close(new: Vectors, old: Vectors | None) -> bool:
    return old is not None and old.shape == new.shape and bool((np.abs(new - old) <= ROUNDING * np.abs(old)).all())


def _is_of_vector(write: Write) -> bool:
    return (write.content or "").startswith(VECTOR_CONTENT) and not write.listing
