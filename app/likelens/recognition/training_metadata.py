"""The training items and options that a weights file records, to prevent leakage into evaluation."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Mask
from likelens.recognition.calibration_scores import FOLD_COUNT, LABELS_PER_SAMPLE, CalibrationScores, ScoreSamples
from likelens.recognition.head import create_weights_error, read_tensors
from likelens.schemas.training import TrainingOptions

TENSOR_PREFIX = "record."
# The stored tensor name of each field of CalibrationScores.
SCORE_TENSOR_NAMES = ("search_strangers", "search_matches", "pair_strangers", "pair_matches")


def hash_strings(texts: Iterable[str | None]) -> Integers:
    """Return 64-bit hashes, so that a shared weights file reveals no content hash or label."""
    digests = (hashlib.blake2b((text or "").encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


@dataclass(frozen=True)
class TrainingMetadata:
    options: TrainingOptions
    contents: Integers
    """The hash of each training item."""
    labels: Integers
    """The hash of each item's label at training time."""
    calibration_scores: CalibrationScores | None
    """Cross-validation scores on labels that were excluded from training."""
    query_image_count: int = 0
    """The number of query images used for domain adaptation."""

    def has_seen(self, contents: Sequence[str]) -> Mask:
        return np.isin(hash_strings(contents), self.contents)

    def get_training_labels(self, contents: Sequence[str], labels: Sequence[str | None]) -> Integers:
        """Return the hash of each item's label at training time, or of its entry in `labels` if it is new."""
        content_hashes, label_hashes = hash_strings(contents), hash_strings(labels)
        # Compare (content, label) pairs, because one image can have two labels.
        is_unchanged = np.isin(content_hashes ^ label_hashes, self.contents ^ self.labels)
        training_labels = dict(zip(self.contents.tolist(), self.labels.tolist(), strict=True))
        pairs = zip(content_hashes.tolist(), label_hashes.tolist(), strict=True)
        return np.where(is_unchanged, label_hashes, [training_labels.get(*pair) for pair in pairs])

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        # The options are a tensor because safetensors writes metadata in no fixed order.
        tensors: dict[str, NDArray[Any]] = {
            "options": np.frombuffer(self.options.model_dump_json(exclude={"compare"}).encode(), np.uint8),
            "contents": self.contents,
            "labels": self.labels,
            "guessed": np.array([False]),  # unused, but readers of format 2 require it
        }
        tensors |= {"photos": np.array([self.query_image_count])} if self.query_image_count else {}
        for name, samples in zip(SCORE_TENSOR_NAMES, self.calibration_scores or (), strict=False):
            tensors |= {f"{name}.distances": samples.distances, f"{name}.folds": samples.folds}
        return {TENSOR_PREFIX + name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}

    @classmethod
    def from_weights(cls, data: bytes) -> Self | None:
        tensors = read_tensors(data, TENSOR_PREFIX)
        if not tensors:
            return None
        try:
            names = [name for name in SCORE_TENSOR_NAMES if f"{name}.distances" in tensors]
            samples = [ScoreSamples(tensors[f"{name}.distances"], tensors[f"{name}.folds"]) for name in names]
            contents, labels = np.stack([tensors["contents"], tensors["labels"]]).astype(np.int64, casting="equiv")
            options = TrainingOptions.model_validate_json(tensors["options"].tobytes())
            calibration_scores = CalibrationScores(*samples) if samples else None
            [query_image_count] = tensors.get("photos", [0])
            metadata = cls(options, contents, labels, calibration_scores, int(query_image_count))
        except (KeyError, TypeError, ValueError) as error:
            raise create_weights_error() from error
        if contents.ndim != 1 or not all(map(_is_valid, samples, LABELS_PER_SAMPLE, strict=False)):
            raise create_weights_error()
        return metadata


def _is_valid(samples: ScoreSamples, label_count: int) -> bool:
    is_valid = samples.distances.ndim == 1 and samples.folds.shape == (len(samples.distances), label_count)
    is_valid = is_valid and samples.folds.dtype == np.int8
    return is_valid and bool(np.isfinite(samples.distances).all() and np.isin(samples.folds, range(FOLD_COUNT)).all())
