"""What every codec offers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from medvlm_num.codecs.rotary import frequencies, rotate
from medvlm_num.settings import CodecSettings


class Codec(nn.Module):
    """Encodes by RNE; subclasses decode. `anchor` is always the unrotated embedding of `[NUM]`, [width]."""

    omega: Tensor

    def __init__(self, settings: CodecSettings, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("omega", frequencies(width, settings.base), persistent=False)

    def candidates(self, step: float) -> Tensor:
        """Return evenly spaced values that span the codec's range."""
        low, high = self.settings.low, self.settings.high
        return torch.linspace(low, high, round((high - low) / step) + 1)

    def write(self, text: str, values: Sequence[float]) -> tuple[str, Sequence[float]]:
        """Return the text to tokenise, and the values of the `[NUM]` tokens left in it."""
        return text, values

    def read(self, text: str, numbers: np.ndarray) -> tuple[str, np.ndarray]:
        """Undo `write` for a generated text."""
        return text, numbers

    def encode(self, embeddings: Tensor, values: Tensor) -> Tensor:
        """Return the embeddings [..., width] of `[NUM]` tokens that carry `values` [...]."""
        return rotate(embeddings, values, self.omega)

    def decode(self, hidden: Tensor, anchor: Tensor) -> Tensor:
        """Return [count, 3]: the value, and its 5% and 95% quantile, for hidden states [count, width]."""
        raise NotImplementedError

    def loss(self, hidden: Tensor, anchor: Tensor, values: Tensor, progress: float) -> Tensor:
        """Return each number's loss [count]. `progress` runs from 0 to 1 over the training."""
        raise NotImplementedError
