"""Synthetic catalogues with known ground truth."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from likelens.common.arrays import unit
from likelens.schemas.training import TrainingOptions
from likelens.training.task import Examples, TrainingTask

DIMENSION = 24


def make_noisy_vectors(labels, seed=0):
    """The label determines 16 dimensions. The other 8 are high-variance noise, like lighting and pose."""
    identities = np.random.default_rng(99).normal(size=(max(labels) + 1, DIMENSION)) * (np.arange(DIMENSION) >= 8)
    noise = np.random.default_rng(seed).normal(size=(len(labels), DIMENSION))
    return unit(identities[labels] + noise * np.where(np.arange(DIMENSION) < 8, 2.5, 0.5))


def make_vector_examples(sizes, seed=0, first_label=0):
    labels = first_label + np.repeat(np.arange(len(sizes)), sizes)
    ids = [f"{seed}/{row}" for row in range(len(labels))]
    return Examples(
        ids, [f"label {label}" for label in labels], make_noisy_vectors(labels, seed), None, [None] * len(ids), ids
    )


def make_overfittable_vectors(labels, seed=0):
    """Labels form clusters of similar labels, in enough dimensions for a head to overfit the training items."""
    labels, identity_rng = np.asarray(labels), np.random.default_rng(99)
    families, identities = identity_rng.normal(size=(2, 200, 96))
    noise = np.random.default_rng(seed).normal(size=(len(labels), 96)) * np.geomspace(4, 0.5, 96)
    return unit(families[labels % 5] + 0.45 * identities[labels] + noise)


def make_overfittable_examples(sizes):
    return replace(
        make_vector_examples(sizes), vectors=make_overfittable_vectors(np.repeat(np.arange(len(sizes)), sizes))
    )


def make_texture_image(label, seed):
    """Return a PNG whose texture depends on `label`, and whose tint and noise depend on `seed`."""
    rng = np.random.default_rng([label, seed])
    pattern = np.tile(np.random.default_rng(label).uniform(-40, 40, (8, 8, 3)), (4, 4, 1))
    pixels = pattern + rng.uniform(90, 160, 3) + rng.normal(0, 8, (32, 32, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def make_task(collection, model=None, queries=None, gallery=None, checkpoints=None, active_model=None, **options):
    identity = model.identity if model else "vectors"
    return TrainingTask(
        model, identity, TrainingOptions(**options), collection, queries, gallery, checkpoints, "cpu", active_model
    )


def get_table_metrics(report, table):
    return {
        row.name: row.values
        for report_table in report.tables
        if report_table.name == table
        for row in report_table.rows
    }
