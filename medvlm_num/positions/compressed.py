"""Relative bias tables as low-rank int8 factors."""

from __future__ import annotations

import torch
from torch import Tensor

from medvlm_num.positions.relative import Relative

RANK = 16


def compress(matrix: Tensor, rank: int = RANK) -> tuple[Tensor, Tensor, Tensor]:
    """Return int8 `u`, float `s` and int8 `v` such that `u * s @ v` is near the matrix."""
    u, s, v = torch.linalg.svd(matrix.float(), full_matrices=False)
    u, s, v = u[:, :rank], s[:rank], v[:rank]
    u_step, v_step = u.abs().amax(0) / 127, v.abs().amax(1) / 127
    return (u / u_step).round().to(torch.int8), s * u_step * v_step, (v / v_step[:, None]).round().to(torch.int8)


class Compressed(Relative):
    """Trains whole tables, and answers with what their compressed form keeps."""

    def tables(self) -> Tensor:
        if self.training:
            return self.table
        u, s, v = compress(self.table.detach().flatten(0, 1).flatten(1))
        return (u * s @ v.float()).view_as(self.table)
