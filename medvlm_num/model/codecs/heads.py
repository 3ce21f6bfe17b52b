"""Rivals that read a number with a linear head, and differ in how they encode it. None gives an interval."""

from __future__ import annotations

from torch import Tensor, nn

from medvlm_num.model.codecs.base import Codec


class LinearCodec(Codec):
    """RNE in."""

    def build(self) -> None:
        self.head = nn.Linear(self.width, 1)
        self.unit = (self.settings.high - self.settings.low) / 8

    def decode(self, hidden: Tensor, key: Tensor) -> Tensor:
        return (self.head(hidden.float()) * self.unit).expand(-1, 3)

    def loss(self, hidden: Tensor, key: Tensor, values: Tensor, progress: float) -> Tensor:
        return 4 * (self.decode(hidden, key)[:, 0] - values).abs() / self.unit


class XValCodec(LinearCodec):
    """xVal: the value scales the embedding."""

    def encode(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return embeddings * (values[..., None] / (2 * self.unit)).to(embeddings.dtype)


class AddedCodec(LinearCodec):
    """The raw value is added to every dimension of the embedding."""

    def encode(self, embeddings: Tensor, values: Tensor) -> Tensor:
        return embeddings + values[..., None].to(embeddings.dtype)


class IndividualCodec(LinearCodec):
    """Each candidate value has a learned embedding of its own, which starts as that of `[NUM]`."""

    def build(self) -> None:
        super().build()
        self.value_code = nn.Embedding(len(self.candidates(self.settings.step)), self.width)
        nn.init.zeros_(self.value_code.weight)

    def encode(self, embeddings: Tensor, values: Tensor) -> Tensor:
        nearest = ((values - self.settings.low) / self.settings.step).round().long()
        return embeddings + self.value_code(nearest.clamp(0, self.value_code.num_embeddings - 1)).to(embeddings.dtype)
