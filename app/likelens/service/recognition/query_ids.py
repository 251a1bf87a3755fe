"""A `query_id` encodes the space key and the int8-quantised vector, so feedback needs no state on any replica."""

import base64
import hashlib
import time
from contextlib import suppress

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.errors import NotFound
from likelens.store.records import Collection, Space
from likelens.store.tables.examples import Example

# A multiple of 3, so that the id starts with letters and is never parsed as a command-line option.
KEY_BYTES = 9


def encode_query_id(space: Space, vector: Vectors) -> str:
    quantised = np.round(127 * vector / np.abs(vector).max()).astype(np.int8)
    return base64.urlsafe_b64encode(space.key.to_bytes(KEY_BYTES) + quantised.tobytes()).decode().rstrip("=")


def hash_query_id(query_id: str) -> str:
    return hashlib.sha256(query_id.encode()).hexdigest()[:16]


def create_example(space: Space, vector: Vectors, label: str | None = None) -> Example:
    return Example(hash_query_id(encode_query_id(space, vector)), label, space.key, vector, created=time.time())


def decode_example(collection: Collection, query_id: str, label: str | None) -> Example:
    with suppress(ValueError):
        data = base64.urlsafe_b64decode(query_id + "==")
        key, vector = int.from_bytes(data[:KEY_BYTES]), np.frombuffer(data[KEY_BYTES:], np.int8)
        if vector.any() and any((space.key, space.dimension) == (key, len(vector)) for space in collection.spaces):
            return Example(hash_query_id(query_id), label, key, unit(vector.astype(np.float32)), created=time.time())
    raise NotFound(
        "query_not_found", f"`query_id` is not from the collection {collection.name!r}. Send the image instead."
    )
