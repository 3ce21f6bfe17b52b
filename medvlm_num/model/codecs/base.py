"""What every codec offers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from medvlm_num.model.codecs.rotary import frequencies, rotate
from medvlm_num.settings import CodecSettings

DIGITS = "0123456789."


class Codec(nn.Module):
    """Encodes by RNE; subclasses decode.

    Args:
        width: The size of an embedding.
        digit_ids: The backbone's token for each of `DIGITS`, for codecs that spell numbers out.
    """

    omega: Tensor
    digit_ids: Tensor

    def __init__(self, settings: CodecSettings, width: int, digit_ids: Sequence[int]) -> None:
        super().__init__()
        self.settings, self.width = settings, width
        self.register_buffer("omega", frequencies(width, settings.base), persistent=False)
        self.register_buffer("digit_ids", torch.tensor(digit_ids, dtype=torch.long), persistent=False)
        self.build()

    def build(self) -> None:
        """Make the codec's own tables and layers."""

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

    def encode_digits(self, embeddings: Tensor, ids: Tensor) -> Tensor:
        """Return the embeddings [batch, new, width] of the last tokens of `ids` [batch, length]."""
        return embeddings

    def key(self, anchor: Tensor) -> Tensor:
        """Return what `decode` and `loss` need of the unrotated embedding of `[NUM]`. It serves a whole answer."""
        return anchor

    def decode(self, hidden: Tensor, key: Tensor) -> Tensor:
        """Return [count, 3]: the value, and its 5% and 95% quantile, for hidden states [count, width]."""
        raise NotImplementedError

    def loss(self, hidden: Tensor, key: Tensor, values: Tensor, progress: float) -> Tensor:
        """Return each number's loss [count]. `progress` runs from 0 to 1 over the training."""
        raise NotImplementedError

    def digit_loss(self, logits: Tensor, targets: Tensor) -> Tensor | float:
        """Return what to add to the summed cross-entropy of the answers' tokens `targets` [count]."""
        return 0.0
