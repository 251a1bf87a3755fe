"""Calibration scores for a trained space, in which no impostor has a training label."""

import numpy as np

from likelens.recognition.calibration import Simulation
from likelens.recognition.calibration_scores import CalibrationScores, concatenate_scores
from likelens.recognition.threshold_fitting import MIN_LABELS, create_fit_error
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.service.recognition.labelled_sample import LabelledSample
from likelens.store.records import Space
from likelens.store.tables.blobs import Blobs

METADATA_BLOB = "record"  # format 2 stored metadata under this name for some weights that have none
RETRAIN_ADVICE = "Run `likelens finetune` on four labels or more and switch to that space"


def compute_held_out_scores(
    blobs: Blobs, space: Space, sample: LabelledSample, simulation: Simulation
) -> CalibrationScores:
    """Use `simulation` for labels added after training, and the cross-validation scores in the weights for the rest."""
    assert space.weights
    metadata = TrainingMetadata.from_weights(
        blobs.find(space.key, METADATA_BLOB) or blobs.get(space.key, space.weights)
    )
    if metadata is None:
        raise create_fit_error(f"the weights of the space {space.name} have no training metadata", RETRAIN_ADVICE)
    is_seen = metadata.has_seen([item.content for item in sample.items])
    label_hashes = hash_strings(item.label for item in sample.items)
    has_training_label = np.isin(sample.labels, sample.labels[is_seen]) | np.isin(label_hashes, metadata.labels)
    unseen = simulation.exclude_rows(has_training_label)
    scores = [unseen.to_scores(sample.labels)]
    if (stored := metadata.calibration_scores) and len(stored.pair_impostor.distances):
        excluded_count = len(simulation.similarities) - len(unseen.similarities)
        fraction = excluded_count / max(1, len(stored.search_impostor.distances))
        scores.append(CalibrationScores(*(samples.subsample(fraction) for samples in stored)))
    elif len({similarity.label for similarity in unseen.similarities}) < MIN_LABELS:
        reason = f"the space {space.name} was trained on these labels, and its weights have no scores for unseen labels"
        raise create_fit_error(reason, RETRAIN_ADVICE)
    return concatenate_scores(scores)
