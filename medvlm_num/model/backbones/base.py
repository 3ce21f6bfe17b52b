"""What the model asks of a backbone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from medvlm_num.model.prompt import Prompt


@dataclass
class Embedded:
    """A batch as the decoder will read it, before numbers are encoded.

    Attributes:
        embeddings: [batch, length, width]: text and slice tokens, merged.
        slice_index: [batch, length]: the slice that a token shows, from 0, or -1 for text.
        focus: Per prompt, the logits [slices, size, size] of the encoder's attention map, if it has one.
        extras: Whatever else the backbone's own `place` and `decode` need.
    """

    embeddings: Tensor
    slice_index: Tensor
    focus: list[Tensor] | None = None
    extras: dict[str, Any] = field(default_factory=dict)


def with_slices(embeddings: Tensor, is_slice: Tensor, tokens: Tensor) -> Tensor:
    """Put slice tokens in their places, as `masked_scatter` does. Its backward pass would wait for the GPU."""
    rank = (is_slice.flatten().cumsum(0) - 1).clamp(min=0)
    spread = tokens.reshape(-1, embeddings.shape[-1]).index_select(0, rank).view_as(embeddings)
    return torch.where(is_slice[..., None], spread, embeddings)


class Backbone(nn.Module, ABC):
    """A vision-language model, cut where RNE and MODIX step in.

    Attributes:
        width: The decoder's hidden size.
        num_id: The token `[NUM]`.
        end_id: The token that ends an answer. It also pads.
        has_map: Whether `embed` gives attention maps.
        origin: Where a pretrained backbone's frozen weights come from, as options that pin them. Empty otherwise.
        adapter: The tensors that were loaded on top of those weights.
    """

    width: int
    num_id: int
    end_id: int
    has_map = False

    def __init__(self) -> None:
        super().__init__()
        self.origin: dict[str, Any] = {}
        self.adapter: dict[str, Tensor] = {}

    @abstractmethod
    def prompt_ids(self, text: str, prompt: Prompt) -> list[int]:
        """Tokenise a question, with placeholders for the prompt's images, up to where the answer starts."""

    @abstractmethod
    def answer_ids(self, text: str) -> list[int]:
        """Tokenise an answer, without the end token."""

    @abstractmethod
    def answer_text(self, ids: Sequence[int]) -> str:
        """Undo `answer_ids`."""

    @abstractmethod
    def embed_tokens(self, ids: Tensor) -> Tensor:
        """Look up text tokens."""

    @abstractmethod
    def embed(self, ids: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt]) -> Embedded:
        """Merge the prompts' images into their left-padded tokens. All tensors are [batch, length]."""

    def encoder_losses(self, examples: Sequence[Any]) -> dict[str, Tensor]:
        """Return named losses, each summed over those of `examples` that teach an encoder alone."""
        raise TypeError(f"this backbone learns from prompts, not from a {type(examples[0]).__name__}")

    def place(self, steps: Tensor, embedded: Embedded) -> Tensor:
        """Turn each token's step (0 for padding) into float32 positions [..., batch, length]."""
        return steps.cumsum(-1) - steps

    @abstractmethod
    def new_cache(self) -> Any:
        """Return an empty cache for `decode`."""

    @abstractmethod
    def decode(self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Any, embedded: Embedded) -> Tensor:
        """Return the last hidden states. `mask` covers the cached tokens and the new ones."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """Score the vocabulary."""
