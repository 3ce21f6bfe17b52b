"""A relative bias mixed with a copy that is resized to the slice."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from medvlm_num.positions.base import Layout, Shape
from medvlm_num.positions.relative import Relative, look_up

REFERENCE_PX, JITTER = 48, 0.1


class Interpolated(Relative):
    """The copy is read at offsets scaled by the slice's size, which is jittered in training."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.mix = nn.Parameter(torch.zeros(()))

    def bias(self, layout: Layout, new: int) -> Tensor:
        (offsets, both), scale = layout.offsets(new), layout.size_px[:, None, :, None] / REFERENCE_PX
        if self.training:
            scale = scale * scale.new_empty(()).uniform_(1 - JITTER, 1 + JITTER)
        mix = self.mix.sigmoid()
        return (mix * look_up(self.table, offsets) + (1 - mix) * look_up(self.table, offsets * scale)) * both[:, None]
