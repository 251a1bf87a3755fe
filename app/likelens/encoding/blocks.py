"""An image tower cut in two for fine-tuning: a frozen front, whose output can be cached, and the trainable rest."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from likelens.encoding.models import Model
from likelens.encoding.shortcuts import skip_unpooled_tokens
from likelens.encoding.towers import ImageTower
from likelens.errors import InvalidInput

KEPT_TOKENS = 0.25
"""Training sees this share of an image's patches (PatchDropout; Liu et al., 2023), which is far quicker and as good."""


class LastBlocks(nn.Module):
    """`self(self.front(pixels))` is what the whole tower gives. Its parameters are only those that train."""

    def __init__(self, model: Model, count: int, device: str = "cpu") -> None:
        super().__init__()
        tower = ImageTower(model).to(device)
        family = model.family
        part: Callable[[str], Any] = tower.backbone.get_submodule
        blocks = list(part(family.blocks))
        if count > len(blocks):
            raise InvalidInput("bad_option", f"Cannot train {count} blocks: this model has {len(blocks)}.")
        # Plain lists and a bound method, so that torch does not count the frozen part among this module's parameters.
        self._stem = [tower.normalised, *map(part, family.stem)]
        self._frozen = blocks[:-count]
        self.blocks = nn.ModuleList(blocks[-count:])
        self.finish = nn.Sequential(*map(part, family.finish))
        own = {id(parameter) for parameter in self.parameters()}
        self._by_tower_name = {name: tensor for name, tensor in tower.named_parameters() if id(tensor) in own}
        self._pools_first_token = family.pools_first_token
        if self._pools_first_token:
            skip_unpooled_tokens(self.blocks, slice(0, 1))
        self.eval()

    @torch.no_grad()
    def front(self, pixels: Tensor) -> Tensor:
        tokens = pixels
        for step in self._stem:
            tokens = step(tokens)
        for block in self._frozen:
            tokens = block(tokens, None)
        return tokens

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = (_drop_patches(tokens) if self.training else tokens).float()
        for block in self.blocks:
            hidden = block(hidden, None)
        return normalize(self.finish(hidden[:, 0] if self._pools_first_token else hidden).float(), dim=-1)

    def tower_tensors(self) -> dict[str, Tensor]:
        """The trainable tensors, by their names in `ImageTower.state_dict()`."""
        return {name: tensor.detach() for name, tensor in self._by_tower_name.items()}


def _drop_patches(tokens: Tensor) -> Tensor:
    draws = torch.rand(tokens.shape[:2])
    draws[:, 0] = -1  # the class token, where there is one, stays first
    kept = draws.argsort(1)[:, : max(2, round(KEPT_TOKENS * tokens.shape[1]))].to(tokens.device)
    return tokens[torch.arange(len(tokens), device=tokens.device)[:, None], kept]
