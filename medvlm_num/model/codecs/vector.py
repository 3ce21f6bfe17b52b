"""Full-vector rotary number decoding: a distribution over candidates, with no new parameters."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from medvlm_num.model.codecs.base import Codec
from medvlm_num.model.codecs.rotary import as_pairs, rotate, turns

MAX_FINE_CANDIDATES = 2048
COARSE_STEP = 1.0  # No frequency exceeds one radian per unit, so no peak hides between such candidates.
REFINED_CANDIDATES = 512
# Without a gain, a score is this times the cosine of state and candidate, times the square root of the width. An
# untrained model's scores then scatter alike, whatever its width and the length of its hidden states.
SCATTER = 16.0


class VectorCodec(Codec):
    """Scores each candidate m by ⟨x̂, R(mΩ)x⟩, and answers with the softmax's median and quantiles."""

    grid: Tensor
    table: Tensor
    levels: Tensor

    def build(self) -> None:
        settings = self.settings
        self.refines = (settings.high - settings.low) / settings.step > MAX_FINE_CANDIDATES
        self.register_buffer("grid", self.candidates(COARSE_STEP if self.refines else settings.step), persistent=False)
        self.register_buffer("table", torch.view_as_real(turns(self.grid, self.omega)), persistent=False)
        self.register_buffer("levels", torch.tensor([[0.5], [0.05], [0.95]]), persistent=False)
        self.cell = (settings.high - settings.low) / (len(self.grid) - 1)

    def key(self, anchor: Tensor) -> Tensor:
        """Return R(mΩ)x for every candidate m, [candidates, width], so that a number costs one product."""
        anchor, gain = anchor.float(), SCATTER if self.settings.gain is None else self.settings.gain
        scaled = anchor * (gain * anchor.square().mean().rsqrt())
        return torch.view_as_real(as_pairs(scaled) * torch.view_as_complex(self.table)).flatten(-2)

    def _state(self, hidden: Tensor) -> Tensor:
        return functional.normalize(hidden.float(), dim=-1) if self.settings.gain is None else hidden.float()

    def decode(self, hidden: Tensor, key: Tensor) -> Tensor:
        hidden = self._state(hidden)
        scores, start = functional.linear(hidden, key), self.settings.low - self.cell / 2
        if not self.refines:
            return _cells_below(scores, self.levels).mul_(self.cell).add_(start)
        low, high = (start + self.cell * _cells_below(scores, self.levels.new_tensor([[1e-3], [0.999]]))).T[..., None]
        low, high = (low - 2).clamp(min=self.settings.low), (high + 2).clamp(max=self.settings.high)
        cell = (high - low) / (REFINED_CANDIDATES - 1)
        grid = low + cell * torch.arange(REFINED_CANDIDATES, device=key.device)
        scores = (rotate(key[0], grid - self.settings.low, self.omega) @ hidden[..., None])[..., 0]
        return low + cell * (_cells_below(scores, self.levels) - 0.5)

    def loss(self, hidden: Tensor, key: Tensor, values: Tensor, progress: float) -> Tensor:
        sigma = max(self.settings.sigma, COARSE_STEP / 2) if self.refines else self.settings.sigma
        target = (-0.5 * ((self.grid - values[:, None]) / sigma).square()).softmax(-1)
        return functional.cross_entropy(functional.linear(self._state(hidden), key), target, reduction="none")


def _cells_below(scores: Tensor, levels: Tensor) -> Tensor:
    """Count the cells below each quantile [levels, 1] of softmax(scores), as [count, levels].

    A candidate's mass is spread over its cell, so the count varies smoothly. It takes few operations, since starting
    one costs more than running it.
    """
    mass = scores.softmax(-1).unsqueeze(1).clamp_(min=1e-20)
    return (levels - mass.cumsum(-1)).div_(mass).add_(1).clamp_(0, 1).sum(-1)
