"""Every loss and margin, as plain torch modules: `loss(embeddings, labels)` gives a scalar.

Vectors need not be of unit length. Labels are integers, from 0 to `classes - 1` where a loss has classes.
"""

from likelens.training.losses.centres import CentreLoss, NormalisedSoftmax, ProxyNCA, Softmax
from likelens.training.losses.factory import build_loss, settings_of
from likelens.training.losses.margins import AdaCos, AirFace, ArcFace, CosFace, SphereFace
from likelens.training.losses.pairs import Contrastive, InfoNCE, Triplet

__all__ = [
    "AdaCos",
    "AirFace",
    "ArcFace",
    "CentreLoss",
    "Contrastive",
    "CosFace",
    "InfoNCE",
    "NormalisedSoftmax",
    "ProxyNCA",
    "Softmax",
    "SphereFace",
    "Triplet",
    "build_loss",
    "settings_of",
]
