"""A cross-modal bias from a patch's polar coordinates and a word's place in the text."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from medvlm_num.positions.base import Layout, Position, Shape

HIDDEN = 16


class Polar(Position):
    """A two-layer network of r, the direction of θ and the text's progress, with an output per layer and head."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.of_patch, self.of_text = nn.Linear(3, HIDDEN), nn.Linear(1, HIDDEN)
        self.to_bias = nn.Linear(HIDDEN, shape.layers * shape.heads)

    def bias(self, layout: Layout, new: int) -> Tensor:
        xy = layout.centred(self.shape.grid)
        radius = xy.norm(dim=-1, keepdim=True)
        patch = self.of_patch(torch.cat([radius, xy / radius.clamp(min=1e-6)], -1))
        own = torch.where(layout.is_patch[..., None], patch, self.of_text(layout.progress[..., None]))
        bias = self.to_bias((own[:, -new:, None] + own[:, None]).relu()) * layout.crossing(new)[..., None]
        return bias.unflatten(-1, (self.shape.layers, -1)).permute(3, 0, 4, 1, 2)
