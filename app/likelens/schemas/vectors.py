"""Vectors in bulk. They travel as safetensors: the matrix `vectors`, and all else as JSON in the bytes `json`.

Vectors of a trained space also have the matrix `backbone_vectors`, in which a row of zeros stands for none.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from likelens.errors import InvalidInput
from likelens.limits import MAX_BATCH, MAX_DIMENSION
from likelens.schemas.fields import Name, Reply, Request
from likelens.schemas.items import ItemFields

if TYPE_CHECKING:
    from numpy.typing import NDArray

MEDIA_TYPE = "application/octet-stream"


class VectorItems(Request):
    items: list[ItemFields] = Field(fail_fast=True, max_length=MAX_BATCH, description="One for each row.")
    space: Name | None = None
    space_fingerprint: Name | None = None


class VectorColumns(Reply):
    """The values of a page's items, in the order of its rows."""

    space: str
    space_fingerprint: str
    ids: list[str]
    labels: list[str | None]
    metadata: list[str] = Field(description="Each as JSON, so that it need not be parsed on its way into a file.")
    originals: list[str | None]
    next: str | None = Field(description="Pass as `after` for the next page; null on the last.")


class VectorPage(NamedTuple):
    columns: VectorColumns
    vectors: NDArray[Any]
    backbone_vectors: NDArray[Any] | None = None


def packed(json: bytes, vectors: NDArray[Any], backbone_vectors: NDArray[Any] | None = None) -> bytes:
    import numpy as np  # the client starts without it
    from safetensors.numpy import save

    tensors = {"json": np.frombuffer(json, np.uint8), "vectors": vectors}
    return save(tensors if backbone_vectors is None else tensors | {"backbone_vectors": backbone_vectors})


def unpacked(body: bytes) -> tuple[bytes, NDArray[Any], NDArray[Any] | None]:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        tensors = load(body)
        json, vectors = tensors["json"], tensors["vectors"]
    except (SafetensorError, KeyError, ValueError) as error:
        raise InvalidInput("invalid_request", "The body must be safetensors with `json` and `vectors`.") from error
    for name in ("vectors", "backbone_vectors"):
        matrix = tensors.get(name, vectors)
        if matrix.ndim != 2 or matrix.dtype.kind != "f" or matrix.shape[1] > MAX_DIMENSION:
            raise InvalidInput("invalid_request", f"`{name}` must be rows of at most {MAX_DIMENSION} floats.")
        if len(matrix) != len(vectors):
            raise InvalidInput("items_mismatch", f"`{name}` has {len(matrix)} rows, but `vectors` has {len(vectors)}.")
    return json.tobytes(), vectors, tensors.get("backbone_vectors")
