"""The compact model's projector: a few tokens per slice, one of which says how far the attention map reaches."""

from __future__ import annotations

import math
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones.slice_encoder import Stacks
from medvlm_num.model.codecs import frequencies, rotate
from medvlm_num.views import SLICE_UNITS

DIRECTIONS = 24
_LEVELS = ((4.0, 24.0), (1.5, 8.0))  # A crisp and a soft pooling: the map's power, and the pull towards the rim.
_REACH_FEATURES = len(_LEVELS) * (4 + DIRECTIONS // 2 + 3) + 3


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _rim_weights(size: int, pull: float, device: torch.device) -> Tensor:
    """Return exp(pull u·x) for each pixel x in [-1, 1]² and direction u, as [pixels, DIRECTIONS]."""
    centres = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
    pixels = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).flatten(0, 1)
    angles = torch.arange(DIRECTIONS, device=device) * 2 * math.pi / DIRECTIONS
    return (pull * pixels @ torch.stack([angles.cos(), angles.sin()])).exp() * (48 / size) ** 2


def reach(logits: Tensor) -> Tensor:
    """Pool attention logits [slices, size, size] into a differentiable account of their extent.

    A soft maximum of u·x under the map gives its reach in each direction u. Average pooling would lose this, and
    a decoder this small cannot recover sub-pixel edges from patch tokens.
    """
    log_map = functional.logsigmoid(logits.flatten(1))
    features = []
    for power, pull in _LEVELS:
        weights = _rim_weights(logits.shape[-1], pull, logits.device)
        support = ((power * log_map).clamp(min=-50).exp() @ weights + math.exp(-pull)).log() / pull
        widths = support.unflatten(1, (2, -1)).sum(1)
        widest, direction = widths.max(1, keepdim=True)
        across = widths.gather(1, (direction + DIRECTIONS // 4) % (DIRECTIONS // 2))
        features += [support[:, :: DIRECTIONS // 4], widths, widest, across, widths.amin(1, keepdim=True)]
    weight = log_map.exp()
    mass, doubt = weight.mean(1, keepdim=True), (weight * (1 - weight)).mean(1, keepdim=True)
    features += [2 * (mass + 1e-6).sqrt(), 4 * (doubt + 1e-6).sqrt(), weight.amax(1, keepdim=True)]
    return torch.cat(features, 1)


class Projector(nn.Module):
    """Makes `grid`² patch tokens and one attention-pooled token per slice."""

    omega: Tensor

    def __init__(self, middle: int, coarse: int, width: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.patch = nn.Linear(coarse, width)
        self.extent = nn.Linear(2 * _REACH_FEATURES, 2 * width)
        self.look = nn.Linear(middle, 2 * width)
        self.pooled = nn.Linear(2 * width, width)
        self.slice_code = nn.Parameter(torch.randn(width) / 2)
        self.register_buffer("omega", frequencies(width), persistent=False)

    def forward(self, coarse: Tensor, middle: Tensor, logits: Tensor, stacks: Stacks) -> Tensor:
        """Return the tokens [slices, grid² + 1, width]."""
        patches = self.patch(functional.adaptive_avg_pool2d(coarse, self.grid).flatten(2).mT)
        weight = functional.avg_pool2d(logits.detach().sigmoid()[:, None], 4).flatten(2)
        inside = ((weight / (weight.sum(2, keepdim=True) + 0.1)) @ middle.flatten(2).mT)[:, 0]
        with torch.autocast(logits.device.type, enabled=False):  # bfloat16 would round edges to half a pixel.
            own = reach(logits)
            whole = stacks.max(own)
            hidden = self.extent(3 * torch.cat([whole - 0.5, (own - whole).tanh()], 1)) + self.look(inside.float())
            pooled = self.pooled(functional.gelu(hidden))
        return torch.cat([patches.float(), pooled[:, None]], 1) + self.place_code(stacks.place)[:, None]

    def place_code(self, place: Tensor) -> Tensor:
        """Return the codes [slices, width] of slices' places in their stacks, from 0."""
        return rotate(self.slice_code, (place + 1) * SLICE_UNITS, self.omega)
