"""Relative bias tables shared between layers."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from medvlm_num.positions.base import Shape
from medvlm_num.positions.relative import Relative, new_tables


class Shared(Relative):
    """The lowest quarter of the layers have their own tables; the next scale the one that the rest use as it is."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        quarter = min(max(1, shape.layers // 4), shape.layers // 2)
        self.table = new_tables(quarter + 1, shape.heads, shape.grid - 1)
        self.scale = nn.Parameter(torch.full((quarter, 1, 1, 1), 0.5))

    def tables(self) -> Tensor:
        own, common = self.table[:-1], self.table[-1:]
        return torch.cat([own, self.scale * common, common.expand(self.shape.layers - 2 * len(own), -1, -1, -1)])
