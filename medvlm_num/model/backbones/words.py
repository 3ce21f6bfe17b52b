"""What the small backbones share: a Llama decoder of a few layers, over a vocabulary of whole words."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from itertools import repeat

from torch import Tensor, nn

from medvlm_num.model.backbones.base import Backbone, Embedded
from medvlm_num.model.backbones.decoder import Cache, Decoder, causal_bias
from medvlm_num.model.backbones.vocabulary import ANSWER, END, SLICE, Vocabulary
from medvlm_num.model.prompt import NUM, Prompt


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
        self.decoder = Decoder(len(self.vocabulary.tokens), self.width, layers, heads)
        self.head = nn.Linear(self.width, len(self.vocabulary.tokens), bias=False)

    @abstractmethod
    def tokens_per_slice(self, prompt: Prompt) -> int:
        """Return how many tokens each of a prompt's slices becomes."""

    def prompt_ids(self, text: str, prompt: Prompt) -> list[int]:
        slices = [self.slice_id] * (self.tokens_per_slice(prompt) * len(prompt.images))
        return [*self.vocabulary.encode(text), *slices, self.vocabulary.ids[ANSWER]]

    def answer_ids(self, text: str) -> list[int]:
        return self.vocabulary.encode(text)

    def answer_text(self, ids: Sequence[int]) -> str:
        return self.vocabulary.decode(ids)

    def embed_tokens(self, ids: Tensor) -> Tensor:
        return self.decoder.embed_tokens(ids)

    def new_cache(self) -> Cache:
        return {}

    def decode(
        self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Cache | None, embedded: Embedded
    ) -> Tensor:
        return self.decoder(embeddings, positions, repeat(causal_bias(mask, embeddings.shape[1])), cache)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)
