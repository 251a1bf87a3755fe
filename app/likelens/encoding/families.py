"""What differs between model families, one row each, by the `model_type` in a model's config."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    name: str
    image_class: str
    image_output: str
    dimension: Callable[[dict[str, Any]], int]
    stem: tuple[str, ...]  # this and the next two name the image tower's parts inside the transformers model
    blocks: str
    finish: tuple[str, ...]
    token_norm: str  # the tokens that tell of a picture's parts are those that enter the last layer norm of this name
    plain_match: float  # a cosine that unrelated pictures seldom reach
    size_option: str | None = None  # a tower's own config does not always repeat the output size of the whole model
    pools_first_token: bool = True
    text_class: str | None = None
    causal_text: bool = False


_DINOV2 = Family(
    name="dinov2",
    image_class="AutoModel",
    image_output="pooler_output",
    dimension=lambda config: config.get("hidden_size", 768),
    stem=("embeddings",),
    blocks="encoder.layer",
    finish=("layernorm",),
    token_norm="norm2",
    plain_match=0.55,
)

FAMILIES = {
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "clip": Family(
        name="clip",
        image_class="CLIPVisionModelWithProjection",
        image_output="image_embeds",
        dimension=lambda config: config.get("projection_dim", 512),
        stem=("vision_model.embeddings", "vision_model.pre_layrnorm"),
        blocks="vision_model.encoder.layers",
        finish=("vision_model.post_layernorm", "visual_projection"),
        token_norm="layer_norm1",
        plain_match=0.7,
        size_option="projection_dim",
        text_class="CLIPTextModelWithProjection",
        causal_text=True,
    ),
    # SigLIP2's fixed-resolution checkpoints have this type too.
    "siglip": Family(
        name="siglip",
        image_class="SiglipVisionModel",
        image_output="pooler_output",
        dimension=lambda config: config.get("vision_config", {}).get("hidden_size", 768),
        stem=("embeddings",),
        blocks="encoder.layers",
        finish=("post_layernorm", "head"),
        token_norm="post_layernorm",
        plain_match=0.76,
        pools_first_token=False,
        text_class="SiglipTextModel",
    ),
}
