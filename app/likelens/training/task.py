"""The input and output of the fine-tuning worker. All types are picklable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from likelens.common.arrays import Vectors
from likelens.common.children import ask_parent
from likelens.common.progress import ShareDone
from likelens.encoding.models import Model
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.schemas.training import Report, TrainingOptions


class LazyImages(Sequence[bytes | None]):
    def __init__(self, length: int, read: Callable[[int], bytes | None]) -> None:
        self._length = length
        self._read = read

    @classmethod
    def from_content_hashes(cls, contents: list[str | None]) -> Self:
        """Read each image from the server process, because the worker must not open the store."""
        return cls(len(contents), partial(_request_image, contents))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: Any) -> Any:
        return self._read(int(row))


def _request_image(contents: list[str | None], row: int) -> bytes | None:
    return ask_parent(contents[row]) if contents[row] else None


@dataclass(frozen=True)
class Examples:
    ids: list[str]
    labels: list[str | None]
    vectors: Vectors
    """The untrained backbone's vectors, of unit length."""
    active_vectors: Vectors | None
    """The items' vectors in the active space, or None if that is the backbone."""
    images: Sequence[bytes | None]
    """Stored images, read on demand. None for an item that was sent as a vector."""
    contents: list[str]
    """The hash of each item's file, or of its vector."""


EmbedFunction = Callable[[Examples, ShareDone], Vectors]


@dataclass(frozen=True)
class ActiveModel:
    weights: bytes
    metadata: TrainingMetadata | None
    """None for weights from format 1."""


@dataclass(frozen=True)
class AdaptationData:
    """Users' query images, as backbone vectors."""

    unlabelled_vectors: Vectors
    feedback: Examples
    held_out_feedback: Examples
    title_vectors: dict[str, Vectors]
    """By label. Empty unless the titles are discriminative."""


@dataclass(frozen=True)
class TrainingTask:
    model: Model | None
    """None for a collection of vectors alone."""
    identity: str
    options: TrainingOptions
    collection: Examples
    queries: Examples | None
    gallery: Examples | None
    checkpoint_directory: Path
    """Persistent, so that interrupted block training can resume."""
    device: str
    active_model: ActiveModel | None = None
    """None unless the active space is trained."""
    adaptation_data: AdaptationData | None = None


@dataclass(frozen=True)
class TrainingResult:
    weights: bytes
    report: Report
    html: str
    """The HTML report, with content hashes instead of image data."""
