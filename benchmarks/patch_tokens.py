"""A million realistic vectors: one for each patch of real photos. Random vectors would say nothing about recall."""

import itertools
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps

from harness.processes import DATA, MODELS
from likelens.common.arrays import unit
from likelens.common.pipelines import batched
from likelens.encoding.models import resolve
from likelens.encoding.pixels import to_pixels

CACHE = MODELS / "benchmarks"
STORED, QUERY_PHOTOS, QUERIES_A_PHOTO = 1_000_000, 250, 4
TOKENS_A_PHOTO = {"dinov2-small": 256, "siglip2": 196}
DEFAULT_MODEL = "dinov2-small"


def patch_tokens(model: str = DEFAULT_MODEL) -> tuple[np.ndarray, np.ndarray]:
    """The vectors to store, photo by photo, and queries from other photos."""
    stored, queries = CACHE / f"{model}-tokens.npy", CACHE / f"{model}-queries.npy"
    CACHE.mkdir(parents=True, exist_ok=True)
    if not stored.exists():
        paths = sorted(DATA.glob("grocery/gallery/*/*")) + sorted(DATA.glob("captions/images/*"))
        # There are too few photos for a million tokens, so some are used again, mirrored.
        mirrored = (ImageOps.mirror(Image.open(path)) for path in paths[::2] + paths[1::2])
        photos = itertools.islice(
            itertools.chain(map(Image.open, paths), mirrored), STORED // TOKENS_A_PHOTO[model] + 1
        )
        np.save(stored, np.concatenate(list(tokens_of(model, photos)))[:STORED])
    if not queries.exists():
        random, paths = np.random.default_rng(0), sorted(DATA.glob("grocery/queries/*/*"))
        development = set(random.choice(paths, QUERY_PHOTOS, replace=False))  # tuning's margins were chosen on these
        chosen = random.choice([path for path in paths if path not in development], QUERY_PHOTOS, replace=False)
        tokens = tokens_of(model, map(Image.open, chosen))
        np.save(queries, np.concatenate([random.choice(each, QUERIES_A_PHOTO, replace=False) for each in tokens]))
    return np.load(stored, mmap_mode="r"), np.load(queries)


def tokens_of(name: str, images: Iterable[Image.Image]) -> Iterator[np.ndarray]:
    import openvino as ov
    import torch

    from likelens.encoding.towers import ImageTower

    model, example = resolve(name), torch.zeros(2, 224, 224, 3, dtype=torch.uint8)

    class Patches(ImageTower):
        def forward(self, pixels):
            tokens = self.backbone(pixel_values=self.normalised(pixels)).last_hidden_state
            if model.family.pools_first_token:
                return tokens[:, 1:]
            # SigLIP's head pools each token alone, so that phrases can be compared with the result.
            head = getattr(self.backbone, "vision_model", self.backbone).head
            return head(tokens.flatten(0, 1)[:, None]).view_as(tokens)

    with warnings.catch_warnings(action="ignore"):
        converted = ov.convert_model(Patches(model), example_input=example, input=[[-1, 224, 224, 3]])
    compiled = ov.compile_model(converted, "CPU")
    for batch in batched(images, 8):
        pixels = np.stack([to_pixels(image.convert("RGB"), model.preprocessing) for image in batch])
        yield from unit(compiled(pixels)[0])
