"""A backbone of new weights that reads its numbers off the image: that of grounding, and of format 1 checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from medvlm_num.model.backbones.base import Embedded, with_slices
from medvlm_num.model.backbones.decoder import Cache, causal_bias
from medvlm_num.model.backbones.projector import Projector
from medvlm_num.model.backbones.slice_encoder import SliceEncoder, Stacks
from medvlm_num.model.backbones.words import WordBackbone
from medvlm_num.model.prompt import Prompt
from medvlm_num.positions import Layout, Shape, edge_weights, make_position

CONTEXT = 64


class CompactBackbone(WordBackbone):
    """A convolutional slice encoder, a projector and a small Llama decoder.

    Args:
        words: The vocabulary, besides the reserved tokens.
        channels: The encoder's three widths.
        width, layers, heads: The decoder's size.
        grid: Each slice gives `grid`² patch tokens and one pooled token.
        positions: One of `medvlm_num.positions.POSITIONS`, on top of the learned codes and RoPE.
        edge_weight: How much more the loss weighs numbers about an object at a view's edge.
    """

    has_map = True

    def __init__(
        self,
        *,
        words: Sequence[str] = (),
        channels: Sequence[int] = (32, 64, 96),
        width: int = 128,
        layers: int = 3,
        heads: int = 4,
        grid: int = 2,
        positions: str | None = None,
        edge_weight: float = 0.0,
    ) -> None:
        super().__init__(words, width)
        self.slice_tokens = grid**2 + 1
        self.context = nn.Sequential(nn.Linear(width + 2, CONTEXT), nn.GELU())
        self.encoder = SliceEncoder(channels, CONTEXT)
        self.projector = Projector(channels[1], channels[2], width, grid)
        self.patch_code = nn.Parameter(torch.randn(self.slice_tokens, width) / 2)
        self.build_decoder(layers, heads)
        self.position = make_position(positions, Shape(width, layers, heads, grid)) if positions else None
        self.edge_weight = edge_weight

    def tokens_per_slice(self, prompt: Prompt) -> int:
        return self.slice_tokens

    def embed(self, ids: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt]) -> Embedded:
        text = self.embed_tokens(ids)
        is_slice = (ids == self.slice_id) & in_prompt
        is_word = (in_prompt & (ids >= self.vocabulary.first_word_id))[..., None]
        topic = (text * is_word).sum(1) / is_word.sum(1).clamp(min=1).sqrt()
        scale = torch.tensor([(prompt.pixel_mm, prompt.step_mm) for prompt in prompts], dtype=torch.float32).log()
        context = self.context(torch.cat([topic, scale.to(ids.device, non_blocking=True)], 1))
        seen: dict[int, tuple[Tensor, Tensor]] = {}
        for size in {prompt.images.shape[-1] for prompt in prompts}:
            rows = [row for row, prompt in enumerate(prompts) if prompt.images.shape[-1] == size]
            images = [prompts[row].images for row in rows]
            seen.update(zip(rows, self._see(images, torch.stack([context[row] for row in rows])), strict=True))
        tokens, focus = zip(*(seen[row] for row in range(len(prompts))), strict=True)
        slice_index = torch.where(is_slice, (is_slice.cumsum(1) - 1) // self.slice_tokens, -1)
        embedded = Embedded(with_slices(text, is_slice, torch.cat(tokens)), slice_index, list(focus))
        if self.position:
            embedded.extras["layout"] = layout = Layout.of(slice_index, mask, in_prompt, prompts, self.projector.grid)
            embedded.embeddings = embedded.embeddings + self.position.code(layout)
        if self.edge_weight:
            embedded.extras["weights"] = torch.from_numpy(edge_weights(prompts, self.edge_weight)).to(ids.device)
        return embedded

    @torch.no_grad()
    def position_codes(self, slices: int = 4) -> np.ndarray:
        """Return what is added to each token of a stack of 48 px slices at 1 mm to tell its place, [tokens, width]."""
        index = torch.arange(slices * self.slice_tokens, device=self.patch_code.device) // self.slice_tokens
        codes = self.patch_code.repeat(slices, 1) + self.projector.place_code(index)
        if self.position:
            every, stack = (index >= 0)[None], Prompt(np.empty((slices, 4, 48, 48)), "")
            codes = codes + self.position.code(Layout.of(index[None], every, every, [stack], self.projector.grid))
        return codes.reshape(-1, self.width).cpu().numpy()

    def _see(self, images: Sequence[np.ndarray], context: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the tokens and attention logits of stacks whose slices have one size."""
        sizes = [len(stack) for stack in images]
        stacks = Stacks.of(sizes, context.device)
        pixels = torch.from_numpy(np.concatenate(images)).to(context.device, non_blocking=True)
        coarse, middle, logits = self.encoder(pixels, context[stacks.owner], stacks)
        tokens = self.projector(coarse, middle, logits, stacks) + self.patch_code
        return list(zip(tokens.split(sizes), logits.split(sizes), strict=True))

    def decode(
        self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Cache | None, embedded: Embedded
    ) -> Tensor:
        if not self.position:
            return super().decode(embeddings, positions, mask, cache, embedded)
        new, layout = embeddings.shape[1], embedded.extras["layout"].grown(mask.shape[1])
        biases = causal_bias(mask, new)[None] + self.position.bias(layout, new)
        return self.decoder(embeddings, positions, cycle(biases), cache)
