"""Inference with a trained head, and its safetensors serialisation."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from likelens.common.arrays import Vectors, unit
from likelens.errors import Conflict, InvalidInput

TOWER_PREFIX = "tower."


@dataclass(frozen=True)
class Head:
    """An affine map from the encoder's vectors to the trained space."""

    weight: Vectors
    bias: Vectors

    @classmethod
    def from_weights(cls, data: bytes, prefix: str = "head.") -> Self:
        try:
            tensors = read_tensors(data, prefix)
            return cls(tensors["weight"], tensors["bias"])
        except KeyError as error:
            raise create_weights_error() from error

    def to_weights(
        self,
        identity: str,
        tower: Mapping[str, Vectors] | None = None,
        metadata_tensors: Mapping[str, NDArray[Any]] | None = None,
        query_head: Head | None = None,
    ) -> bytes:
        """Serialise this head, the `tower` tensors and `metadata_tensors` for the backbone `identity`.

        If `query_head` is given, it maps queries and this head maps only items.
        """
        tensors = {"head.weight": self.weight, "head.bias": self.bias, **(metadata_tensors or {})}
        tensors |= {"query.weight": query_head.weight, "query.bias": query_head.bias} if query_head else {}
        tensors |= {TOWER_PREFIX + name: tensor for name, tensor in (tower or {}).items()}
        return save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}, {"backbone": identity})

    @property
    def dimension(self) -> int:
        return len(self.bias)

    def __call__(self, vectors: NDArray[np.floating]) -> Vectors:
        return unit(vectors @ self.weight.T + self.bias)


def check_backbone(data: bytes, identity: str) -> None:
    """Raise `Conflict` unless the weights were trained on the backbone `identity`."""
    stored_identity = _read_header(data).get("__metadata__", {}).get("backbone", "an unknown backbone")
    if stored_identity != identity:
        raise Conflict(
            "wrong_backbone", f"These weights were trained on {stored_identity} and cannot run on {identity}."
        )


def read_query_head(data: bytes) -> Head | None:
    """Return the query head, which only domain-adapted weights have."""
    return Head.from_weights(data, "query.") if "query.weight" in _read_header(data) else None


def has_blocks(data: bytes) -> bool:
    """Return whether the weights include tower tensors, which requires embedding the images again."""
    return any(name.startswith(TOWER_PREFIX) for name in _read_header(data))


def read_tensors(data: bytes, prefix: str) -> dict[str, NDArray[Any]]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    try:
        return {name.removeprefix(prefix): tensor for name, tensor in load(data).items() if name.startswith(prefix)}
    except (SafetensorError, KeyError) as error:
        raise create_weights_error() from error


def _read_header(data: bytes) -> dict[str, Any]:
    # The safetensors library reads metadata only from a path.
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    except ValueError as error:
        raise create_weights_error() from error
    if not isinstance(header, dict):
        raise create_weights_error()
    return header


def create_weights_error() -> InvalidInput:
    return InvalidInput("bad_weights", "The trained weights are damaged, or were not written by likelens finetune.")
