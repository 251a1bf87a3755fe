"""Image augmentation."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


def augment_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Apply a random crop, rotation, colour jitter and blur. Flips and hue shifts would change the product."""
    crop_size = rng.uniform(0.55, 0.95, 2)
    crop_origin = rng.uniform(0, 1 - crop_size)
    left, top, right, bottom = np.concatenate([crop_origin, crop_origin + crop_size]) * np.tile(image.size, 2)
    rotated = image.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR, fillcolor=image.getpixel((0, 0)))
    view = rotated.resize(image.size, Image.Resampling.BILINEAR, (left, top, right, bottom))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        view = enhancer(view).enhance(rng.uniform(0.7, 1.3))
    return view.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.004) * min(image.size)))
