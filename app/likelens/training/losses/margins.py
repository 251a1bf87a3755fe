"""Normalised softmax losses with a margin on the target logit, or with an adaptive scale."""

import math

import torch
from torch import Tensor

from likelens.training.losses.centres import CentreLoss, NormalisedSoftmax


class MarginSoftmax(NormalisedSoftmax):
    def __init__(
        self, classes: int, dimension: int, scale: float = 16.0, margin: float = 0.3, sub_centres: int = 1
    ) -> None:
        super().__init__(classes, dimension, scale, sub_centres)
        self.margin = margin

    def logits(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.scale * self.other_score(scores).scatter(1, targets, self.own_score(scores.gather(1, targets)))

    def own_score(self, cosines: Tensor) -> Tensor:
        raise NotImplementedError

    def other_score(self, cosines: Tensor) -> Tensor:
        return cosines


class SphereFace(MarginSoftmax):
    """s·cos(mθ), continued as (-1)^k·cos(mθ) - 2k so that it keeps falling (Liu et al., 2017)."""

    def __init__(
        self, classes: int, dimension: int, scale: float = 16.0, margin: float = 1.35, sub_centres: int = 1
    ) -> None:
        super().__init__(classes, dimension, scale, margin, sub_centres)

    def own_score(self, cosines: Tensor) -> Tensor:
        angles = self.margin * _compute_angles(cosines)
        half_turns = (angles.detach() / math.pi).floor()
        return (1 - 2 * (half_turns % 2)) * angles.cos() - 2 * half_turns


class CosFace(MarginSoftmax):
    """s·(cos θ - m), also published as AM-Softmax (H. Wang et al., 2018; F. Wang et al., 2018)."""

    def __init__(
        self, classes: int, dimension: int, scale: float = 16.0, margin: float = 0.2, sub_centres: int = 1
    ) -> None:
        super().__init__(classes, dimension, scale, margin, sub_centres)

    def own_score(self, cosines: Tensor) -> Tensor:
        return cosines - self.margin


class ArcFace(MarginSoftmax):
    """s·cos(θ + m), with m in radians (Deng et al., 2019).

    cos(θ + m) rises again past θ = π - m, so from there it is cos θ - m·sin m. With `easy_margin`, there is instead
    no margin where cos θ <= 0.
    """

    def __init__(
        self,
        classes: int,
        dimension: int,
        scale: float = 16.0,
        margin: float = 0.3,
        sub_centres: int = 1,
        easy_margin: bool = False,
    ) -> None:
        super().__init__(classes, dimension, scale, margin, sub_centres)
        self.easy_margin = easy_margin

    def own_score(self, cosines: Tensor) -> Tensor:
        angles = _compute_angles(cosines) + self.margin
        if self.easy_margin:
            return torch.where(cosines > 0, angles.cos(), cosines)
        return torch.where(angles <= math.pi, angles.cos(), cosines - self.margin * math.sin(self.margin))


class AirFace(MarginSoftmax):
    """s·(π - 2(θ + m))/π against s·(π - 2θ)/π: linear in the angle, so it has no rising tail (Li et al., 2019)."""

    def own_score(self, cosines: Tensor) -> Tensor:
        return self.other_score(cosines) - 2 * self.margin / math.pi

    def other_score(self, cosines: Tensor) -> Tensor:
        return 1 - 2 * _compute_angles(cosines) / math.pi


class AdaCos(CentreLoss):
    """s·cos θ with s = √2·ln(C - 1), which each training batch then adjusts if `dynamic` (Zhang et al., 2019)."""

    LOWEST_SCALE = math.sqrt(2) * math.log(2)
    """The scale for three classes. For two, the formula gives 0, which has no gradient."""

    running_scale: Tensor

    def __init__(self, classes: int, dimension: int, sub_centres: int = 1, dynamic: bool = True) -> None:
        super().__init__(classes, dimension, sub_centres)
        self.dynamic = dynamic
        self.register_buffer("running_scale", torch.tensor(math.sqrt(2) * math.log(max(classes - 1, 2))))

    def logits(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.dynamic and self.training:
            cosines = scores.detach()
            negative_logits = (self.running_scale * cosines).scatter(1, targets, -torch.inf)
            log_negative_sum = negative_logits.logsumexp((0, 1)) - math.log(len(cosines))
            median_angle = _compute_angles(cosines.gather(1, targets)).median().clamp_max(math.pi / 4)
            self.running_scale = (log_negative_sum / median_angle.cos()).clamp_min(self.LOWEST_SCALE)
        return self.running_scale * scores


def _compute_angles(cosines: Tensor) -> Tensor:
    limit = 1 - torch.finfo(cosines.dtype).eps  # the slope of acos is infinite at ±1
    return cosines.clamp(-limit, limit).acos()
