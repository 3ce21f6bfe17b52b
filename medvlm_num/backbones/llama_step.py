"""A pass through a small Llama with a cache. At this width, starting an operation costs more than running it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Cache


def llama_step(decoder: Any, hidden: Tensor, positions: Tensor, biases: Iterable[Tensor], cache: Cache) -> Tensor:
    """Return what a `LlamaModel`'s layers and norm give, in fewer operations. `biases` has each layer's mask."""
    config = decoder.config
    width, eps, half = hidden.shape[-1:], config.rms_norm_eps, config.head_dim // 2
    cos, sin = (part[:, None] for part in decoder.rotary_emb(hidden, positions))
    sin[..., :half].neg_()
    for layer, bias in zip(decoder.layers, biases, strict=False):
        attention, mlp = layer.self_attn, layer.mlp
        x = functional.rms_norm(hidden, width, layer.input_layernorm.weight, eps)
        heads = torch.cat([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)], -1)
        heads = heads.unflatten(-1, (-1, 2 * half)).transpose(1, 2)
        turned, values = heads.split(2 * config.num_attention_heads, 1)
        queries, keys = torch.addcmul(turned * cos, turned.roll(half, -1), sin).chunk(2, 1)
        seen = functional.scaled_dot_product_attention(queries, *cache.update(keys, values, attention.layer_idx), bias)
        hidden = hidden + attention.o_proj(seen.transpose(1, 2).flatten(2))
        x = functional.rms_norm(hidden, width, layer.post_attention_layernorm.weight, eps)
        hidden = hidden + mlp.down_proj(functional.silu(mlp.gate_proj(x)) * mlp.up_proj(x))
    return functional.rms_norm(hidden, width, decoder.norm.weight, eps)
