"""transformers' own processor and float32 model, used as its documentation says."""

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from likelens.common.arrays import unit
from likelens.encoding.models import resolve


class Reference:
    def __init__(self, name):
        self.recipe = resolve(name)
        self.model = transformers.AutoModel.from_pretrained(self.recipe.folder()).eval()
        self.processor = transformers.AutoProcessor.from_pretrained(self.recipe.folder())

    @torch.inference_mode()
    def encode(self, pixels):
        return unit(getattr(self.model, "get_image_features", self.model)(pixel_values=pixels).pooler_output.numpy())

    def images(self, paths):
        upright = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths)
        return np.concatenate(
            [self.encode(self.processor(images=each, return_tensors="pt").pixel_values) for each in upright]
        )

    def tokens(self, phrases):
        length = self.model.config.text_config.max_position_embeddings
        lowered = [phrase.lower() for phrase in phrases]
        return self.processor.tokenizer(
            lowered, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).input_ids

    @torch.inference_mode()
    def phrases(self, phrases):
        return unit(self.model.get_text_features(input_ids=self.tokens(phrases)).pooler_output.numpy())
