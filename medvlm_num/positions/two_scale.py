"""A coarse global bias and a fine local one, mixed by a gate."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from medvlm_num.positions.base import Layout, Position, Shape
from medvlm_num.positions.relative import look_up, new_tables

TEMPERATURE = 0.2


class TwoScale(Position):
    """The coarse table spans the slice in steps of two patches; the fine one reaches a patch's neighbours."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.coarse = new_tables(shape.layers, shape.heads, shape.grid // 2)
        self.fine = new_tables(shape.layers, shape.heads, 1)
        self.gate = nn.Parameter(torch.zeros(shape.layers, 1, shape.heads, 1, 1))

    def bias(self, layout: Layout, new: int) -> Tensor:
        (offsets, both), gate = layout.offsets(new), (self.gate / TEMPERATURE).sigmoid()
        return (gate * look_up(self.fine, offsets) + (1 - gate) * look_up(self.coarse, offsets / 2)) * both[:, None]
