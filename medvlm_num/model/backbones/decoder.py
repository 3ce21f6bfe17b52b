"""The small backbones' decoder, for training and for answering: Llama's layers, at positions that need not be whole.

Its weights have the names of transformers' `LlamaModel`, and give its results. That class takes longer to import than
a whole study takes to measure.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

ROPE_BASE, NORM_EPSILON = 10_000.0, 1e-6  # Llama's own.
_WEIGHT_SPREAD, _EMBEDDING_SPREAD = 0.05, 0.5  # Of new weights. Words start as large as the slices' tokens.

Cache = dict[nn.Module, tuple[Tensor, Tensor]]  # Each attention's keys and values so far.


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=_WEIGHT_SPREAD)
    return layer


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (_linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor, cache: Cache | None) -> Tensor:
        heads = torch.cat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], -1)
        turned, values = heads.unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).split(2 * self.heads, 1)
        queries, keys = torch.addcmul(turned * cos, turned.roll(turned.shape[-1] // 2, -1), sin).chunk(2, 1)
        if cache is not None:
            if self in cache:
                keys, values = torch.cat([cache[self][0], keys], 2), torch.cat([cache[self][1], values], 2)
            cache[self] = keys, values
        # At these lengths this trains faster than the fused kernel.
        seen = torch.add(bias, queries @ keys.mT, alpha=keys.shape[-1] ** -0.5).softmax(-1) @ values
        return self.o_proj(seen.transpose(1, 2).flatten(2))


class _FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = _linear(width, 3 * width), _linear(width, 3 * width)
        self.down_proj = _linear(3 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.self_attn, self.mlp = _Attention(width, heads), _FeedForward(width)
        self.input_layernorm, self.post_attention_layernorm = (nn.RMSNorm(width, NORM_EPSILON) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor, cache: Cache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, bias, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    """A table of `words` embeddings, and `layers` of attention with RoPE."""

    frequencies: Tensor

    def __init__(self, words: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(words, width)
        nn.init.normal_(self.embed_tokens.weight, std=_EMBEDDING_SPREAD)
        self.layers = nn.ModuleList(_Layer(width, heads) for _ in range(layers))
        self.norm = nn.RMSNorm(width, NORM_EPSILON)
        exponents = torch.arange(0, width // heads, 2) / (width // heads)
        self.register_buffer("frequencies", 1 / ROPE_BASE**exponents, persistent=False)

    def forward(self, x: Tensor, positions: Tensor, biases: Iterable[Tensor], cache: Cache | None = None) -> Tensor:
        """Return the hidden states [batch, new, width] of new tokens.

        Args:
            x: Their embeddings.
            positions: [batch, new].
            biases: For each layer, what is added to the attention scores [batch, heads, new, cached + new].
            cache: Is read, and gains the new tokens.
        """
        angles = positions[:, None, :, None].float() * self.frequencies
        cos, sin = angles.cos().repeat(1, 1, 1, 2), torch.cat([-angles.sin(), angles.sin()], -1)
        for layer, bias in zip(self.layers, biases, strict=False):
            x = layer(x, cos, sin, bias, cache)
        return self.norm(x)


def causal_bias(mask: Tensor, new: int) -> Tensor:
    """Return the bias [batch, 1, new, length] that hides padding and later tokens from the last `new` of `mask`."""
    visible = mask[:, None, None]
    if new > 1:  # Padding sees itself, so that no row is empty.
        order = torch.arange(mask.shape[1], device=mask.device)
        visible = (visible & (order <= order[-new:, None])) | (order == order[-new:, None])
    return torch.where(visible, 0.0, -1e9)
