"""What an export needs besides a space's own vectors, so that importing it restores whole items."""

import numpy as np

from likelens.common.arrays import Vectors
from likelens.errors import Conflict
from likelens.service.embedding.recipes import get_backbone
from likelens.store.records import Collection, Space
from likelens.store.tables import Tables

EXAMPLE_COUNT = 3


def check_complete(tables: Tables, collection: Collection, space: Space) -> None:
    """Raise if an export of `space` would leave items out."""
    for page in tables.items.pages(collection) if space.count < collection.count else ():
        stored = tables.vectors.of(space, [item.key for item in page])
        if missing_ids := [repr(item.id) for item in page if item.key not in stored][:EXAMPLE_COUNT]:
            raise Conflict(
                "space_incomplete",
                f"Some items have no vector in the space {space.name}, such as {', '.join(missing_ids)}. Export the "
                f"space {collection.image_space.name}, wait for the job that fills {space.name}, or send their images.",
            )


def read_backbone_vectors(tables: Tables, collection: Collection, space: Space, ids: list[str]) -> Vectors | None:
    """Return a row for each id, all zero for an item that has no backbone vector. None unless `space` is trained."""
    if not space.is_trained:
        return None
    backbone, items = get_backbone(collection, space), tables.items.by_id(collection, ids)
    stored = tables.vectors.of(backbone, [item.key for item in items.values()])
    matrix = np.zeros((len(ids), backbone.dimension or 0), np.float32)
    for row, item_id in zip(matrix, ids, strict=True):
        if item_id in items:
            row[:] = stored.get(items[item_id].key, 0)
    return matrix
