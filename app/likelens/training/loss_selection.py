"""Selects the loss for `--loss auto`, and explains the selection."""

import numpy as np

from likelens.common.arrays import Integers
from likelens.schemas.training import LossName, TrainingOptions
from likelens.training.losses.centres import MAX_NEGATIVE_CLASSES

MIN_IMAGES_PER_CENTRE = 4


def select_loss(options: TrainingOptions, labels: Integers, is_augmented: bool) -> tuple[LossName, str]:
    if options.loss != "auto":
        return options.loss, f"The loss is {options.loss}, as asked."
    if options.miner != "semi-hard" or options.squared:
        return "triplet", "The loss is triplet, since its settings were given."
    if options.margin is not None or options.easy_margin or options.sub_centres > 1:
        return "arcface", "The loss is arcface, since its settings were given."
    if is_augmented:
        return "infonce", "The loss is infonce, which learns from pairs of views."
    label_sizes = np.bincount(labels)
    median_size = int(np.median(label_sizes))
    summary = (
        f"There are {len(label_sizes):,} labels, typically with {median_size:,} image{'s' * (median_size > 1)} each"
    )
    if median_size < MIN_IMAGES_PER_CENTRE:
        return (
            "infonce",
            f"{summary}: too few to place a centre for each, so the loss is infonce, which compares pairs.",
        )
    if len(label_sizes) > MAX_NEGATIVE_CLASSES:
        return "infonce", f"{summary}: too many centres to learn quickly, so the loss is infonce, which needs none."
    return "arcface", f"{summary}: enough to learn a centre for each, so the loss is arcface."
