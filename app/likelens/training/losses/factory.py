"""Builds a loss from `TrainingOptions`. The defaults come from each loss's signature."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from likelens.errors import InvalidInput
from likelens.schemas.training import TrainingOptions
from likelens.training.losses.centres import NormalisedSoftmax, ProxyNCA, Softmax
from likelens.training.losses.margins import AdaCos, AirFace, ArcFace, CosFace, SphereFace
from likelens.training.losses.pairs import Contrastive, InfoNCE, Triplet

LOSSES: dict[str, Callable[..., nn.Module]] = {
    "contrastive": Contrastive,
    "triplet": Triplet,
    "infonce": InfoNCE,
    "proxynca": ProxyNCA,
    "softmax": Softmax,
    "normsoftmax": NormalisedSoftmax,
    "sphereface": SphereFace,
    "cosface": CosFace,
    "arcface": ArcFace,
    "airface": AirFace,
    "adacos": AdaCos,
    "adacos-fixed": partial(AdaCos, dynamic=False),
}
SETTINGS = ("scale", "margin", "miner", "squared", "easy_margin", "sub_centres")
MARGIN_RANGES = {"sphereface": (1, 4), "cosface": (0, 1), "arcface": (0, math.pi / 2), "airface": (0, math.pi / 2)}


def settings_of(options: TrainingOptions) -> dict[str, Any]:
    """Return the settings of `options.loss` with defaults filled in. Raise if an unsupported one is set."""
    parameters = inspect.signature(LOSSES[options.loss]).parameters
    overrides = options.model_dump(include=set(SETTINGS), exclude_defaults=True)
    if unsupported := sorted(overrides.keys() - parameters.keys()):
        raise InvalidInput("bad_option", f"The loss {options.loss} takes no {' or '.join(unsupported)}.")
    min_margin, max_margin = MARGIN_RANGES.get(options.loss, (0, math.inf))
    if not min_margin <= overrides.get("margin", min_margin) <= max_margin:
        raise InvalidInput(
            "bad_option",
            f"The margin of {options.loss} must be from {min_margin} to {max_margin:.3g}, not {options.margin}.",
        )
    return {name: parameters[name].default for name in SETTINGS if name in parameters} | overrides


def build_loss(options: TrainingOptions, classes: int, dimension: int) -> nn.Module:
    """Build the loss named by `options.loss`, which must not be "auto"."""
    loss_factory = LOSSES[options.loss]
    has_centres = "classes" in inspect.signature(loss_factory).parameters
    return (
        loss_factory(classes, dimension, **settings_of(options))
        if has_centres
        else loss_factory(**settings_of(options))
    )
