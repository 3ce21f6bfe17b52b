"""Rivals that spell a number out, one token for each digit. None gives an interval."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from medvlm_num.model.codecs.base import Codec
from medvlm_num.model.prompt import NUM

NTL_WEIGHT = 0.3
MAX_PLACES = 16

_NUMBER = re.compile(r"(-?)(\d+(?:\.\d+)?)")


class DigitCodec(Codec):
    """Numbers as text, to one decimal."""

    order = 1  # Or -1 to write the last digit first.

    def write(self, text: str, values: Sequence[float]) -> tuple[str, Sequence[float]]:
        first, *rest = text.split(NUM)
        spelt = ("-" * bool(value < 0) + f"{abs(value):.1f}"[:: self.order] for value in values)
        return first + "".join(number + piece for number, piece in zip(spelt, rest, strict=True)), ()

    def read(self, text: str, numbers: np.ndarray) -> tuple[str, np.ndarray]:
        text = text.replace(NUM, "")
        values = np.array([float(sign + digits[:: self.order]) for sign, digits in _NUMBER.findall(text)])
        return _NUMBER.sub(NUM, text), np.repeat(values[:, None], 3, axis=1)

    def decode(self, hidden: Tensor, key: Tensor) -> Tensor:
        return hidden.new_zeros(len(hidden), 3)

    def loss(self, hidden: Tensor, key: Tensor, values: Tensor, progress: float) -> Tensor:
        return values.new_zeros(len(values))


class NumberTokenLossCodec(DigitCodec):
    """Number Token Loss: a wrong digit also costs its expected distance from the right one."""

    def digit_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        ids, digits = self.digit_ids[:10], torch.arange(10.0, device=logits.device)
        # A target that is no digit matches none of them, and so gets a row of zeros.
        distances = (targets[:, None] == ids).float() @ (digits[:, None] - digits).abs()
        return NTL_WEIGHT * (logits[:, ids].softmax(-1) * distances).sum()


class AbacusCodec(DigitCodec):
    """Abacus: the last digit comes first, and each digit gains a learned embedding of its place in the number."""

    order = -1

    def build(self) -> None:
        self.place_code = nn.Embedding(MAX_PLACES, self.width, padding_idx=0)
        nn.init.zeros_(self.place_code.weight)

    def encode_digits(self, embeddings: Tensor, ids: Tensor) -> Tensor:
        is_digit = (ids[..., None] == self.digit_ids).any(-1)
        count = is_digit.cumsum(1)
        places = (count - (count * ~is_digit).cummax(1).values)[:, -embeddings.shape[1] :]
        return embeddings + self.place_code(places.clamp(max=MAX_PLACES - 1)).to(embeddings.dtype)
