"""Cross-modal attention only within a hash bucket."""

from __future__ import annotations

import torch
from torch import Tensor

from medvlm_num.positions.base import Layout, Position


class Hashed(Position):
    """A patch's bucket is (x mod 8)·8 + (y mod 8), and text tokens take the buckets in turn. All see pooled tokens."""

    def bias(self, layout: Layout, new: int) -> Tensor:
        side = min(self.shape.grid, 8)  # A smaller grid fills fewer buckets.
        bucket = torch.where(layout.is_patch, layout.column % side * side + layout.row % side, layout.order % side**2)
        apart = layout.crossing(new) & (bucket[:, -new:, None] != bucket[:, None])
        return torch.where(apart, -1e9, 0.0)[None, :, None]
