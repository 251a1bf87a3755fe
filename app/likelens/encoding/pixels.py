"""From a decoded picture to a model's input, by the steps in the model's own processor config."""

from typing import Any, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from likelens.common.arrays import Pixels

LONGEST_TO_CROP = 1.51  # a camera's 3:2, with room for rounding


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True)

    width: int
    height: int
    short_side: int | None  # resize to this and crop the centre; None squashes the whole picture
    resample: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # Whether a longer picture is squashed, as the crop would drop most of it. It is no part of a converted model.
    keeps_ends: bool = Field(default=False, repr=False, exclude_if=lambda value: not value)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        size = config["size"]
        short_side = size if isinstance(size, int) else size.get("shortest_edge")
        final = config["crop_size"] if short_side else size
        if not short_side and config.get("do_center_crop") and config["crop_size"] != size:
            raise ValueError("its processor both squashes and crops")
        width, height = (final, final) if isinstance(final, int) else (final["width"], final["height"])
        normalised = config.get("do_normalize", True)
        return cls(
            width=width,
            height=height,
            short_side=short_side,
            resample=config.get("resample", Image.Resampling.BICUBIC),
            mean=config["image_mean"] if normalised else (0, 0, 0),
            std=config["image_std"] if normalised else (1, 1, 1),
            keeps_ends=bool(short_side),
        )


def to_pixels(image: Image.Image, steps: Preprocessing) -> Pixels:
    """Height x width x RGB bytes. Scaling by mean and deviation is part of the compiled model."""
    # Resizing only the part that the crop keeps is quicker, and a thin image cannot balloon.
    return np.asarray(image.resize((steps.width, steps.height), steps.resample, kept_part(image.size, steps)))


def kept_part(size: tuple[int, int], steps: Preprocessing) -> tuple[float, float, float, float]:
    """The box, in pixels, of what the model sees of a picture."""
    width, height = size
    if not steps.short_side or (steps.keeps_ends and max(size) > LONGEST_TO_CROP * min(size)):
        return 0, 0, width, height
    resized = [steps.short_side * side // min(size) for side in size]
    x, y = width / resized[0], height / resized[1]
    left, top = max(0, resized[0] - steps.width) // 2, max(0, resized[1] - steps.height) // 2
    return left * x, top * y, min(width, (left + steps.width) * x), min(height, (top + steps.height) * y)
