"""What the small backbones share: a Llama decoder of a few layers, over a vocabulary of whole words."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn
from transformers import Cache, LlamaConfig, LlamaModel

from medvlm_num.backbones.base import Backbone, Embedded
from medvlm_num.backbones.llama_step import llama_step
from medvlm_num.backbones.vocabulary import ANSWER, END, SLICE, Vocabulary
from medvlm_num.prompt import NUM, Prompt


class WordBackbone(Backbone):
    """Subclasses make their encoders, call `build_decoder`, and give `embed`.

    Args:
        words: The vocabulary, besides the reserved tokens.
        width: The decoder's hidden size.
    """

    def __init__(self, words: Sequence[str], width: int) -> None:
        super().__init__()
        self.vocabulary, self.width = Vocabulary(words), width
        self.num_id, self.end_id, self.slice_id = (self.vocabulary.ids[token] for token in (NUM, END, SLICE))

    def build_decoder(self, layers: int, heads: int) -> None:
        """Make the decoder and its head."""
        width = self.width
        size = len(self.vocabulary.tokens)
        self.decoder = LlamaModel(
            LlamaConfig(
                vocab_size=size,
                hidden_size=width,
                intermediate_size=3 * width,
                num_hidden_layers=layers,
                num_attention_heads=heads,
                initializer_range=0.05,
                # At these lengths it trains faster than the fused kernel.
                attn_implementation="eager",  # type: ignore[call-arg]
            )
        )
        nn.init.normal_(self.decoder.embed_tokens.weight, std=0.5)
        self.head = nn.Linear(width, size, bias=False)

    @abstractmethod
    def tokens_per_slice(self, prompt: Prompt) -> int:
        """Return how many tokens each of a prompt's slices becomes."""

    def position_biases(self, embedded: Embedded, total: int, new: int) -> Tensor | float:
        """Return what to add to the attention scores of the last `new` of `total` tokens, per layer."""
        return 0.0

    def prompt_ids(self, text: str, prompt: Prompt) -> list[int]:
        slices = [self.slice_id] * (self.tokens_per_slice(prompt) * len(prompt.images))
        return [*self.vocabulary.encode(text), *slices, self.vocabulary.ids[ANSWER]]

    def answer_ids(self, text: str) -> list[int]:
        return self.vocabulary.encode(text)

    def answer_text(self, ids: Sequence[int]) -> str:
        return self.vocabulary.decode(ids)

    def embed_tokens(self, ids: Tensor) -> Tensor:
        return self.decoder.embed_tokens(ids)

    def decode(
        self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Cache | None, embedded: Embedded
    ) -> Tensor:
        # The layers are called directly: at this size the stock forward's bookkeeping costs as much as they do.
        new, total = embeddings.shape[1], mask.shape[1]
        visible = mask[:, None, None]
        if new > 1:
            order = torch.arange(total, device=mask.device)
            visible = (visible & (order <= order[-new:, None])) | (order == order[-new:, None])
        biases = torch.where(visible, 0.0, -1e9)[None] + self.position_biases(embedded, total, new)
        if cache is not None:
            return llama_step(self.decoder, embeddings, positions, cycle(biases), cache)
        rotary = self.decoder.rotary_emb(embeddings, positions)
        hidden = embeddings
        for layer, bias in zip(self.decoder.layers, cycle(biases)):
            hidden = layer(hidden, attention_mask=bias, position_embeddings=rotary)
        return self.decoder.norm(hidden)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)
