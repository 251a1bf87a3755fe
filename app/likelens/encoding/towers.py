"""The models as torch modules: the reference, the source of every conversion, and what a GPU runs."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from likelens.encoding.families import Family
from likelens.encoding.models import Model
from likelens.errors import InvalidInput

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _load(model: Model, class_name: str) -> Any:
    overrides = {option: model.dimension} if (option := model.family.size_option) else {}
    backbone, report = getattr(transformers, class_name).from_pretrained(
        model.folder(),
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        **overrides,
    )
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise InvalidInput("unsupported_model", f"{model.source} lacks weights such as {min(report['missing_keys'])}.")
    return backbone


class ImageTower(nn.Module):
    """Batch x height x width x RGB bytes in, unit vectors out. `weights` is a fine-tune's safetensors file."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Model, weights: Path | None = None) -> None:
        super().__init__()
        self.backbone = _load(model, model.family.image_class)
        self.output = model.family.image_output
        for name, values in (("mean", model.preprocessing.mean), ("std", model.preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1), persistent=False)
        if weights:
            own = self.state_dict()
            for name, tensor in load_file(weights).items():
                if name.startswith("tower."):
                    own[name.removeprefix("tower.")].copy_(tensor)
        self.eval()

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def forward(self, pixels: Tensor) -> Tensor:
        return normalize(self.backbone(pixel_values=self.normalised(pixels))[self.output].float(), dim=-1)

    def with_tokens(self, pixels: Tensor, norm: str) -> Tensor:
        """Each vector, and after it what enters the last layer norm of that name."""
        seen: list[Tensor] = []
        module = [module for name, module in self.named_modules() if name.endswith(f".{norm}")][-1]
        with module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return torch.cat([self(pixels), seen[0].flatten(1).float()], 1)


class TokenHead(nn.Module):
    """The rest of the image tower, for single tokens. It takes a part of a picture into the space of whole ones."""

    def __init__(self, tower: ImageTower, family: Family) -> None:
        super().__init__()
        self.family, self.block = family.name, tower.backbone.get_submodule(family.blocks)[-1]
        self.finish = nn.Sequential(*map(tower.backbone.get_submodule, family.finish))
        self.eval()

    def forward(self, tokens: Tensor) -> Any:
        block: Any = self.block
        if self.family == "dinov2":
            return self.finish(tokens + block.layer_scale2(block.mlp(block.norm2(tokens))))
        if self.family == "clip":
            # Only a patch's value agrees with phrases, and its residual is noise (Lan et al., 2024, "ClearCLIP").
            return self.finish(block.self_attn.out_proj(block.self_attn.v_proj(block.layer_norm1(tokens))))
        head: Any = self.finish[1]
        attention = head.attention
        # Attention over one token gives that token's value.
        values = linear(
            self.finish[0](tokens), attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
        )
        attended = attention.out_proj(values)
        return attended + head.mlp(head.layernorm(attended))


class TextTower(nn.Module):
    """Takes rows of the token table rather than token ids, so the table can stay on disk."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        assert model.family.text_class
        whole = _load(model, model.family.text_class)
        text = getattr(whole, "text_model", whole)
        self.causal = model.family.causal_text
        self.token_table = text.embeddings.token_embedding.weight.detach().numpy()
        self.positions = text.embeddings.position_embedding.weight
        self.layers = text.encoder.layers
        self.final_norm = text.final_layer_norm
        self.projection = whole.text_projection if self.causal else text.head
        self.eval()

    def forward(self, tokens: Tensor) -> Tensor:
        """Pools the last token: CLIP's end mark, as its phrases are not padded, or SigLIP's last padding."""
        length = tokens.shape[1]
        hidden = tokens + self.positions[:length]
        mask = torch.full((1, 1, length, length), -1e9).triu(1) if self.causal else None
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return normalize(self.projection(self.final_norm(hidden[:, -1])), dim=-1)
