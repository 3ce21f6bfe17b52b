"""A learned attention bias for each 2D offset between patches."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.positions.base import Layout, Position, Shape


def new_tables(count: int, heads: int, reach: int) -> nn.Parameter:
    """Return `count` tables [heads, rows, columns] for offsets from -`reach` to `reach`."""
    return nn.Parameter(0.02 * torch.randn(count, heads, 2 * reach + 1, 2 * reach + 1))


def look_up(tables: Tensor, offsets: Tensor) -> Tensor:
    """Read tables at offsets [batch, new, length, 2], giving [layers, batch, heads, new, length].

    Fractional offsets are interpolated, and those beyond a table give zero.
    """
    layers, heads, side, _ = tables.shape
    places = (2 * offsets / side).flatten(0, 1)[None]
    read = functional.grid_sample(tables.flatten(0, 1)[None], places, align_corners=False)
    return read.view(layers, heads, *offsets.shape[:3]).transpose(1, 2)


class Relative(Position):
    """One table per layer and head."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.table = new_tables(shape.layers, shape.heads, shape.grid - 1)

    def tables(self) -> Tensor:
        """Return each layer's table."""
        return self.table

    def bias(self, layout: Layout, new: int) -> Tensor:
        offsets, both = layout.offsets(new)
        return look_up(self.tables(), offsets) * both[:, None]
