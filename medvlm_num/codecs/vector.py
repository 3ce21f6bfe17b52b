"""Full-vector rotary number decoding: a distribution over candidates, with no new parameters."""

from __future__ import annotations

import torch
from torch import Tensor

from medvlm_num.codecs.base import Codec
from medvlm_num.codecs.rotary import as_pairs, turns
from medvlm_num.settings import CodecSettings

MAX_FINE_CANDIDATES = 2048
COARSE_STEP = 1.0  # No frequency exceeds one radian per unit, so no peak hides between such candidates.
REFINED_CANDIDATES = 512


class VectorCodec(Codec):
    """Scores each candidate m by ⟨x̂, R(mΩ)x⟩, and answers with the softmax's median and quantiles."""

    grid: Tensor
    table: Tensor
    levels: Tensor

    def __init__(self, settings: CodecSettings, width: int) -> None:
        super().__init__(settings, width)
        self.refines = (settings.high - settings.low) / settings.step > MAX_FINE_CANDIDATES
        self.register_buffer("grid", self.candidates(COARSE_STEP if self.refines else settings.step), persistent=False)
        self.register_buffer("table", self._table(self.grid), persistent=False)
        self.register_buffer("levels", torch.tensor([0.5, 0.05, 0.95]), persistent=False)

    def _table(self, grid: Tensor) -> Tensor:
        return torch.view_as_real(turns(grid, self.omega)).flatten(-2)

    def _phases(self, hidden: Tensor, anchor: Tensor) -> Tensor:
        """Fold the anchor into the hidden state, so that the table stays valid while the anchor trains."""
        anchor = anchor.float()
        scaled = anchor * (self.settings.gain * anchor.square().mean().rsqrt())
        return torch.view_as_real(as_pairs(hidden) * as_pairs(scaled).conj()).flatten(-2)

    def decode(self, hidden: Tensor, anchor: Tensor) -> Tensor:
        phases = self._phases(hidden, anchor)
        scores, grid = phases @ self.table.T, self.grid.expand(len(hidden), -1)
        if self.refines:
            low, high = _quantiles(scores, grid, self.levels.new_tensor([1e-3, 1 - 1e-3])).T[..., None]
            low, high = (low - 2).clamp(min=self.settings.low), (high + 2).clamp(max=self.settings.high)
            grid = torch.lerp(low, high, torch.linspace(0, 1, REFINED_CANDIDATES, device=grid.device))
            scores = (self._table(grid) @ phases[..., None])[..., 0]
        return _quantiles(scores, grid, self.levels)

    def loss(self, hidden: Tensor, anchor: Tensor, values: Tensor, progress: float) -> Tensor:
        sigma = max(self.settings.sigma, COARSE_STEP / 2) if self.refines else self.settings.sigma
        target = (-0.5 * ((self.grid - values[:, None]) / sigma).square()).softmax(-1)
        scores = self._phases(hidden, anchor) @ self.table.T
        return torch.nn.functional.cross_entropy(scores, target, reduction="none")


def _quantiles(scores: Tensor, grid: Tensor, levels: Tensor) -> Tensor:
    """Quantiles of softmax(scores), each candidate's mass spread over its cell so that they vary smoothly."""
    mass = scores.softmax(-1)
    cumulative = mass.cumsum(-1)
    cell = torch.searchsorted(cumulative, levels.repeat(len(scores), 1)).clamp(max=grid.shape[1] - 1)
    overshoot = (cumulative.gather(1, cell) - levels) / mass.gather(1, cell)
    return grid.gather(1, cell) + (0.5 - overshoot) * (grid[:, 1:2] - grid[:, :1])
