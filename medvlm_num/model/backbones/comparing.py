"""The grounding model's backbone: a reader of questions, an encoder that outlines, and a decoder that gives the box."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import read_weights
from medvlm_num.model.backbones.base import Embedded, with_slices
from medvlm_num.model.backbones.comparing_encoder import SUMMARY, ComparingEncoder
from medvlm_num.model.backbones.request_reader import RequestReader
from medvlm_num.model.backbones.words import WordBackbone
from medvlm_num.model.prompt import Prompt

LOOK_FIGURES = 28  # A prompt has a row for each look: the encoder's summary, and then these plain figures.
WORDS = ("box", "outline", "match", "difference", "marked", "cutout", "patch", "label")


def shipped_part(bundle: str, prefix: str) -> dict[str, Tensor]:
    """Return the weights of a shipped bundle whose names start with `backbone.` and `prefix`, without that start."""
    start, weights = f"backbone.{prefix}.", read_weights(bundle_path(bundle))
    return {name.removeprefix(start): weight for name, weight in weights.items() if name.startswith(start)}


@cache
def _word_vectors() -> dict[str, Tensor]:
    return shipped_part("ct_measurement", "reader.words")


class ComparingBackbone(WordBackbone):
    """The decoder's image tokens are what the encoder made of each look.

    Args:
        taught: The labels that it was trained on.
        width, layers, heads: The decoder's size.
    """

    def __init__(self, *, taught: Sequence[str] = (), width: int = 128, layers: int = 2, heads: int = 4) -> None:
        super().__init__(WORDS, width)
        self.taught = tuple(taught)
        self.reader = RequestReader(_word_vectors())
        self.comparer = ComparingEncoder(self.reader.words.width)
        self.projector = nn.Sequential(nn.Linear(SUMMARY + LOOK_FIGURES, width), nn.GELU(), nn.Linear(width, width))
        self.build_decoder(layers, heads)

    def tokens_per_slice(self, prompt: Prompt) -> int:
        return 1

    def embed(self, ids: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt]) -> Embedded:
        rows = torch.from_numpy(np.concatenate([prompt.images for prompt in prompts], dtype=np.float32)).to(ids.device)
        summaries = functional.dropout(rows[:, :SUMMARY], 0.3, self.training)
        tokens = self.projector(torch.cat([summaries / 2, rows[:, SUMMARY:]], 1)).float()
        is_slice = (ids == self.slice_id) & in_prompt
        # The last look also goes with the end of the prompt, which every token of the answer can see.
        last = tokens[np.cumsum([len(prompt.images) for prompt in prompts]) - 1]
        is_last = in_prompt & ~functional.pad(in_prompt[:, 1:], (0, 1))
        embeddings = with_slices(self.embed_tokens(ids), is_slice, tokens) + is_last[..., None] * last[:, None]
        return Embedded(embeddings, torch.where(is_slice, is_slice.cumsum(1) - 1, -1))

    def encoder_losses(self, examples: Sequence[Any]) -> dict[str, Tensor]:
        return self.comparer.losses(examples, self.reader.words)
