"""Sinusoidal codes of the patch index."""

from __future__ import annotations

import torch
from torch import Tensor

from medvlm_num.model.codecs import frequencies
from medvlm_num.positions.base import Layout, Position


class Absolute(Position):
    """Numbers the patches row by row, so a row's end and the next row's start look like neighbours."""

    def code(self, layout: Layout) -> Tensor:
        index = layout.row * self.shape.grid + layout.column
        angles = index[..., None] * frequencies(self.shape.width, 1e4).to(index.device)
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2) * layout.is_patch[..., None]
