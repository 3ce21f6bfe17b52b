"""The usual ways to handle numbers, to compare RNED with. None gives an interval of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from medvlm_num.codecs.base import Codec
from medvlm_num.prompt import NUM
from medvlm_num.settings import CodecSettings

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class LinearCodec(Codec):
    """RNE in, and a linear head out."""

    def __init__(self, settings: CodecSettings, width: int) -> None:
        super().__init__(settings, width)
        self.head = nn.Linear(width, 1)
        self.unit = (settings.high - settings.low) / 8

    def decode(self, hidden: Tensor, anchor: Tensor) -> Tensor:
        return (self.head(hidden.float()) * self.unit).expand(-1, 3)

    def loss(self, hidden: Tensor, anchor: Tensor, values: Tensor, progress: float) -> Tensor:
        return 4 * (self.decode(hidden, anchor)[:, 0] - values).abs() / self.unit


class XValCodec(LinearCodec):
    """xVal: the value scales the embedding, and a linear head reads it."""

    def encode(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return embeddings * (values[..., None] / (2 * self.unit)).to(embeddings.dtype)


class DigitCodec(Codec):
    """Numbers spelt out as text, to one decimal."""

    def write(self, text: str, values: Sequence[float]) -> tuple[str, Sequence[float]]:
        first, *rest = text.split(NUM)
        return first + "".join(f"{value:.1f}{piece}" for value, piece in zip(values, rest, strict=True)), ()

    def read(self, text: str, numbers: np.ndarray) -> tuple[str, np.ndarray]:
        text = text.replace(NUM, "")
        values = np.array([float(number) for number in _NUMBER.findall(text)])
        return _NUMBER.sub(NUM, text), np.repeat(values[:, None], 3, axis=1)

    def decode(self, hidden: Tensor, anchor: Tensor) -> Tensor:
        return hidden.new_zeros(len(hidden), 3)

    def loss(self, hidden: Tensor, anchor: Tensor, values: Tensor, progress: float) -> Tensor:
        return values.new_zeros(len(values))
