"""Fourier features of millimetres in the patient."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from medvlm_num.positions.base import Layout, Position, Shape

WAVELENGTHS_MM = (8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0)


class Fourier(Position):
    """Codes a patch's distance from the middle of the view's first slice, so the scanner's origin does not matter."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.to_code = nn.Linear(6 * len(WAVELENGTHS_MM), shape.width, bias=False)

    def code(self, layout: Layout) -> Tensor:
        in_plane_mm = layout.centred(self.shape.grid) * (layout.size_px * layout.pixel_mm / 2)[..., None]
        place_mm = torch.cat([in_plane_mm, (layout.slice * layout.step_mm)[..., None]], -1)
        angles = (2 * torch.pi * place_mm[..., None] / place_mm.new_tensor(WAVELENGTHS_MM)).flatten(-2)
        return self.to_code(torch.cat([angles.sin(), angles.cos()], -1)) * layout.is_patch[..., None]
