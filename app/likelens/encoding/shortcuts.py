"""Rewrites of a torch tower that give the same vectors with less work."""

from typing import Any

import torch
from torch import Tensor, nn

from likelens.encoding.towers import ImageTower

MIDDLE_GREY = 128


def skip_unpooled_tokens(tower: nn.Module, pooled: slice) -> None:
    """The last block's MLP matters only for the token that is pooled; its output is broadcast to the others."""
    norms = [module for name, module in tower.named_modules() if name.endswith("norm2")]
    norms[-1].register_forward_pre_hook(lambda _, inputs: (inputs[0][:, pooled],))


def use_exact_gelu(tower: nn.Module) -> None:
    """The form with tanh differs from it by less than 0.0005, and takes OpenVINO longer."""
    for name, module in list(tower.named_modules()):
        if type(module).__name__ == "GELUTanh":
            tower.set_submodule(name, nn.GELU())


def attend_without_mask(tower: ImageTower) -> None:
    """While it is exported, transformers gives attention a mask that hides nothing."""
    [encoder] = [module for name, module in tower.named_modules() if name.endswith(".encoder")]
    encoder.register_forward_pre_hook(
        lambda _, inputs, options: (inputs, options | {"attention_mask": None}), with_kwargs=True
    )


def embed_patches_as_rows(tower: ImageTower) -> None:
    [(name, convolution)] = [(name, module) for name, module in tower.named_modules() if isinstance(module, nn.Conv2d)]
    tower.set_submodule(name, PatchRows(convolution, tower.mean, tower.std))
    tower.normalised = lambda pixels: pixels.permute(0, 3, 1, 2).float()  # type: ignore[method-assign]


def fold_pooling(tower: ImageTower) -> None:
    head = getattr(tower.backbone, "vision_model", tower.backbone).head
    head.attention = FoldedPooling(head.attention, head.probe)


class PatchRows(nn.Module):
    """The patch convolution as one matrix product on the pixels as they lie, with their scaling in its weights."""

    def __init__(self, convolution: nn.Conv2d, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        scaled = convolution.weight.detach() / std
        self._side = convolution.kernel_size[0]
        self.weight = scaled.permute(0, 2, 3, 1).flatten(1).contiguous()
        # Centred bytes are exact in bfloat16, and keep the rounding of the weights from adding up.
        self.bias = (scaled * (MIDDLE_GREY - mean)).sum((1, 2, 3))
        if convolution.bias is not None:
            self.bias += convolution.bias.detach()

    def forward(self, pixels: Tensor) -> Tensor:
        side = self._side
        down, across = (int(length) // side for length in pixels.shape[2:])
        if pixels.shape[2:] != (down * side, across * side):
            pixels = pixels[:, :, : down * side, : across * side]
        patches = pixels.permute(0, 2, 3, 1).reshape(-1, down, side, across, 3 * side).transpose(2, 3)
        rows = patches.reshape(-1, down * across, 3 * side * side) - MIDDLE_GREY
        return nn.functional.linear(rows, self.weight, self.bias).transpose(1, 2)


class FoldedPooling(nn.Module):
    """SigLIP pools with one constant query, so no token needs its own key or value: project after the sum."""

    def __init__(self, attention: nn.MultiheadAttention, probe: Tensor) -> None:
        super().__init__()
        heads, size = attention.num_heads, attention.head_dim
        to_query, to_key, self.to_value = attention.in_proj_weight.detach().view(3, heads, size, -1)
        query_bias, _, self.value_bias = attention.in_proj_bias.detach().view(3, heads, size)
        query = (to_query @ probe.detach().flatten() + query_bias) / size**0.5
        self.to_score = torch.einsum("hs,hsw->wh", query, to_key)  # the key's bias cancels in the softmax
        self.out_proj = attention.out_proj

    def forward(self, _: Tensor, tokens: Tensor, *__: Any, **___: Any) -> tuple[Tensor, None]:
        pooled = (tokens @ self.to_score).transpose(1, 2).softmax(-1) @ tokens
        values = (pooled.transpose(0, 1) @ self.to_value.transpose(1, 2)).transpose(0, 1) + self.value_bias
        return self.out_proj(values.flatten(1))[:, None], None
