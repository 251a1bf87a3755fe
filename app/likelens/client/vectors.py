"""Getting a collection's vectors: as NumPy arrays, or in a file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json

from likelens.client.base import Caller, PathLike, path_to
from likelens.client.downloads import check_export_name, saved_at, verify_export
from likelens.common.pipelines import in_background
from likelens.common.private_files import replacing
from likelens.schemas.collections import CollectionInfo
from likelens.schemas.vectors import VectorColumns, VectorPage, unpacked
from likelens.sources.opening import parse_path
from likelens.sources.vector_files import writer_for

if TYPE_CHECKING:
    from likelens.common.arrays import Vectors


class StoredVectors(NamedTuple):
    """Each list has an entry for each row of `vectors`."""

    ids: list[str]
    labels: list[str | None]
    metadata: list[dict[str, Any]]
    vectors: Vectors
    space: str


class VectorCalls(Caller):
    def vectors(self, space: str | None = None) -> StoredVectors:
        """Every item's vector, as the rows of one float32 array."""
        import numpy as np

        ids, labels, metadata = list[str](), list[str | None](), list[dict[str, Any]]()
        numbers = bytearray()  # it grows in place, where joining the pages would copy them
        for columns, vectors, _ in self._vector_pages(space):
            ids += columns.ids
            labels += columns.labels
            metadata += map(from_json, columns.metadata)
            numbers += vectors.tobytes()
        matrix = np.frombuffer(numbers, np.float32).reshape(len(ids), vectors.shape[1])
        return StoredVectors(ids, labels, metadata, matrix, columns.space)

    def export(self, file: PathLike, space: str | None = None) -> int:
        """Save ids, labels, metadata and vectors, and return the file's size. Its ending chooses the format."""
        check_export_name(place := parse_path(file))
        write = writer_for(place.suffix)
        with saved_at(place) as target:
            if not write:
                return self._transport.download("/export", target, verify_export, {"space": space})
            with replacing(target) as partial:
                write(partial, in_background(self._vector_pages(space)))
                return partial.stat().st_size

    def _vector_pages(self, space: str | None) -> Iterator[VectorPage]:
        """All are of one space of one collection, even if searches switch to another meanwhile."""
        key = self._call(CollectionInfo, "GET", path_to("collections", self.collection)).key
        after: str | None = "0"
        while after:
            params = {"space": space, "after": after, "collection_key": key}
            json, vectors, backbone_vectors = unpacked(self._transport.read("GET", "/vectors", params=params))
            columns = VectorColumns.model_validate_json(json)
            yield VectorPage(columns, vectors, backbone_vectors)
            space, after = columns.space, columns.next
