"""Selects, concatenates and augments `Examples`. Images are read only on demand."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image

from likelens.common.arrays import Integers
from likelens.common.progress import ShareDone
from likelens.errors import InvalidInput
from likelens.recognition.sampling import sample_indices, take_rows
from likelens.training.augmentation import augment_image
from likelens.training.task import EmbedFunction, Examples, LazyImages

MAX_AUGMENTED_IMAGES = 400
VIEWS_PER_IMAGE = 3
MIN_PAIRED_ITEMS = 50


def select_rows(examples: Examples, rows: Integers) -> Examples:
    return Examples(
        [examples.ids[row] for row in rows],
        [examples.labels[row] for row in rows],
        take_rows(examples.vectors, rows),
        None if examples.active_vectors is None else take_rows(examples.active_vectors, rows),
        LazyImages(len(rows), lambda index: examples.images[int(rows[index])]),
        [examples.contents[row] for row in rows],
    )


def concatenate_examples(first: Examples, second: Examples) -> Examples:
    first_count = len(first.ids)
    return Examples(
        first.ids + second.ids,
        first.labels + second.labels,
        np.concatenate([first.vectors, second.vectors]),
        None
        if first.active_vectors is None or second.active_vectors is None
        else np.concatenate([first.active_vectors, second.active_vectors]),
        LazyImages(
            first_count + len(second.ids),
            lambda row: first.images[row] if row < first_count else second.images[row - first_count],
        ),
        first.contents + second.contents,
    )


def encode_labels(examples: Examples) -> Integers:
    """Encode labels as contiguous integers from 0. Each unlabelled item gets a unique code."""
    codes: dict[str | int, int] = {}
    keys = (row if label is None else label for row, label in enumerate(examples.labels))
    return np.array([codes.setdefault(key, len(codes)) for key in keys], dtype=np.int64)


def find_labelled_rows(examples: Examples) -> Integers:
    return np.flatnonzero([label is not None for label in examples.labels])


def load_image(examples: Examples, row: int) -> Image.Image:
    data = examples.images[int(row)]
    if data is None:
        raise InvalidInput(
            "no_image", f"{examples.ids[row]!r} was sent as a vector, and training blocks needs every item's image."
        )
    return Image.open(io.BytesIO(data)).convert("RGB")


def list_paired_label_sizes(examples: Examples) -> list[int]:
    """Return the sizes of the labels that have at least two items."""
    return [size for label, size in Counter(examples.labels).items() if label is not None and size > 1]


def needs_augmentation(examples: Examples) -> bool:
    sizes = list_paired_label_sizes(examples)
    return len(sizes) < 2 or sum(sizes) < min(MIN_PAIRED_ITEMS, len(examples.ids) / 2)


def sample_augmentation_rows(examples: Examples, seed: int) -> Integers:
    rows = sample_indices(len(examples.ids), MAX_AUGMENTED_IMAGES, np.random.default_rng(seed))
    return np.array([row for row in rows.tolist() if examples.images[row] is not None], dtype=np.int64)


def add_augmented_views(originals: Examples, embed: EmbedFunction, seed: int, progress: ShareDone) -> Examples:
    """Append `VIEWS_PER_IMAGE` views of each image. An unlabelled item's id is used as its label."""
    rng = np.random.default_rng(seed)
    labels: list[str | None] = [
        label or item_id for label, item_id in zip(originals.labels, originals.ids, strict=True)
    ]
    images: list[bytes | None] = []
    for row in list(range(len(labels))) * VIEWS_PER_IMAGE:
        augment_image(load_image(originals, row), rng).save(file := io.BytesIO(), "JPEG", quality=90)
        images.append(file.getvalue())
    ids, contents = originals.ids * VIEWS_PER_IMAGE, originals.contents * VIEWS_PER_IMAGE
    views = Examples(ids, labels * VIEWS_PER_IMAGE, originals.vectors[:0], None, images, contents)
    return concatenate_examples(replace(originals, labels=labels), replace(views, vectors=embed(views, progress)))
