"""Rotary number encoding (RNE)."""

from __future__ import annotations

import torch
from torch import Tensor


def frequencies(width: int, base: float = 5e5) -> Tensor:
    """Return ω_j = base^(-2j / width) for each of the width / 2 pairs, in float32."""
    return (base ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)).float()


def as_pairs(x: Tensor) -> Tensor:
    """View [..., width] as width / 2 complex numbers, in float32 whatever the model's precision."""
    return torch.view_as_complex(x.float().contiguous().unflatten(-1, (-1, 2)))


def turns(values: Tensor, omega: Tensor) -> Tensor:
    """Return exp(i m ω_j) for each value m, as [..., width / 2]."""
    angles = values.float()[..., None] * omega
    return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, values: Tensor, omega: Tensor) -> Tensor:
    """Rotate each pair of `x` [..., width] by the angle `values` [...] times its frequency. The norm is kept.

    >>> rotate(torch.tensor([1.0, 0.0]), torch.tensor(torch.pi / 2), frequencies(2)).round().abs().tolist()
    [0.0, 1.0]
    """
    return torch.view_as_real(as_pairs(x) * turns(values, omega)).flatten(-2).to(x.dtype)
