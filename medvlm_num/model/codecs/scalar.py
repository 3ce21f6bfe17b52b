"""Rotary number decoding as published: one scalar score per number."""

from __future__ import annotations

from torch import Tensor

from medvlm_num.model.codecs.base import Codec
from medvlm_num.model.codecs.rotary import as_pairs


class ScalarCodec(Codec):
    """Decodes to the candidate m whose score S(m, p) is nearest to the hidden state's S(x̂, p).

    The score cannot tell m from -m, so the candidates start at zero, and it gives no interval.
    """

    grid: Tensor
    cosines: Tensor

    def build(self) -> None:
        grid = self.candidates(self.settings.step)
        self.register_buffer("grid", grid[grid >= 0], persistent=False)
        self.register_buffer("cosines", (self.grid[:, None] * self.omega).cos(), persistent=False)

    def _score(self, hidden: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
        """Return S(x̂, p) / S(0, p), and the weights that turn cos(mω) into S(m, p) / S(0, p)."""
        x, emphasis = as_pairs(anchor), self.omega**-self.settings.p
        energy = emphasis * (x * x.conj()).real
        return (as_pairs(hidden) * x.conj()).real @ emphasis / energy.sum(), energy / energy.sum()

    def decode(self, hidden: Tensor, key: Tensor) -> Tensor:
        score, weights = self._score(hidden, key)
        nearest = (score[:, None] - self.cosines @ weights).abs().argmin(-1)
        return self.grid[nearest, None].expand(-1, 3)

    def loss(self, hidden: Tensor, key: Tensor, values: Tensor, progress: float) -> Tensor:
        score, weights = self._score(hidden, key)
        return progress * (score - (values[:, None] * self.omega).cos() @ weights).square()
