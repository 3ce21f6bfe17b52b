"""A U-shaped network that marks named structures on axial slices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dicom_tools import InputError
from medvlm_num.model.backbones.resnet import WIDTHS, ResNet

MULTIPLE = 16  # Of a look's height and width.
FEATURES = 64  # Of the features that `forward` returns.
FEATURE_STRIDE = 4
SOFT_WINDOW_HU, WIDE_WINDOW_HU = (-125, 275), (-1000, 1000)
_CHANNELS, _LAST = 5, 32
_ABSENT_LOGIT = -4.0
_CROSS_ENTROPY_WEIGHT = 20.0
_JOINED_WEIGHT = 0.2
_DICE_SMOOTHING_PX = 8.0
_LOSS_STRIDE = 3  # Every third pixel teaches as much as all, and the loss would otherwise cost as much as the network.


@dataclass(frozen=True)
class AnatomyExample:
    """One look with its labels.

    Attributes:
        hu: The slice between its two neighbours, as [3, y, x], with the patient's front at the top.
        close: Whether it is a closer look, at half the pixel size.
        shares: How much of each pixel each structure fills, from 0 to 255, as [y, x, structures].
        known: Per structure, whether it is labelled here. The others cost nothing, whatever is predicted.
        parts: Rows that are parts of one thing, whose sum is learnt too: its edge is clear where its level is not.
    """

    hu: np.ndarray
    close: bool
    shares: np.ndarray
    known: np.ndarray
    parts: tuple[int, ...] = ()


class _Rise(nn.Module):
    def __init__(self, below: int, beside: int, width: int) -> None:
        super().__init__()
        self.below, self.beside = nn.Conv2d(below, width, 1), nn.Conv2d(beside, width, 1)
        self.mix = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, below: Tensor, beside: Tensor) -> Tensor:
        x = self.beside(beside).add_(functional.interpolate(self.below(below), scale_factor=2)).relu_()
        return self.mix(x).add_(x).relu_()


class AnatomyEncoder(nn.Module):
    """Gives each pixel one logit per structure. The logits are independent, so structures may overlap.

    Args:
        structures: The names of the output's rows, in order.
    """

    def __init__(self, structures: Sequence[str]) -> None:
        super().__init__()
        if not structures or len(set(structures)) < len(structures):
            raise InputError("the anatomy encoder needs at least one structure, and each name only once")
        self.structures = tuple(structures)
        self.trunk = ResNet(_CHANNELS)
        widths = (WIDTHS[3], 128, FEATURES, 48)
        self.rises = nn.ModuleList(map(_Rise, widths, WIDTHS[2::-1], widths[1:]))
        # Both make the features of four pixels at once, which is cheaper than convolving at full size.
        self.coarse, self.edges = nn.Conv2d(widths[-1], 4 * _LAST, 1), nn.Conv2d(_CHANNELS, 4 * _LAST, 4, 2, 1)
        self.rows = nn.Linear(_LAST, len(structures))
        nn.init.constant_(self.rows.bias, _ABSENT_LOGIT)
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, hu: Tensor, *, close: bool = False) -> tuple[Tensor, Tensor]:
        """Return logits [count, y, x, structures] and features [count, y / 4, x / 4, FEATURES].

        Args:
            hu: Looks [count, 3, y, x], as in `AnatomyExample`. Both sides are multiples of `MULTIPLE`.
        """
        middle = hu[:, 1:2]
        channels = _windowed(hu, SOFT_WINDOW_HU), _windowed(middle, WIDE_WINDOW_HU), torch.full_like(middle, close)
        images = torch.cat(channels, 1).to(self.rows.weight.dtype).contiguous(memory_format=torch.channels_last)
        half, quarter, eighth, x = self.trunk(images)
        features = self.rises[1](self.rises[0](x, eighth), quarter)
        x = self.coarse(self.rises[2](features, half)).add_(self.edges(images)).relu_().permute(0, 2, 3, 1)
        logits = self.rows(x.unflatten(-1, (2, 2, _LAST))).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return logits, features.permute(0, 2, 3, 1)

    def loss(self, examples: Sequence[AnatomyExample]) -> Tensor:
        """Return cross entropy plus the batch's Dice loss, over the structures that each example labels."""
        groups = defaultdict(list)
        for example in examples:
            groups[example.close, example.hu.shape].append(example)
        sums, entropies, joined = [], [], []
        for (close, _), group in groups.items():
            hu, shares, known = (
                torch.from_numpy(np.stack([getattr(example, name) for example in group])).to(self.rows.weight.device)
                for name in ("hu", "shares", "known")
            )
            logits = self(hu, close=close)[0].flatten(1, 2)[:, ::_LOSS_STRIDE].float()
            target = shares.flatten(1, 2)[:, ::_LOSS_STRIDE] / 255
            entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
            entropies.append(entropy.mean(1) * known)
            # With squares, Dice is least at the true share of an edge pixel, which places edges within a pixel.
            chance = logits.sigmoid()
            sums.append(_overlap(chance, target, known) * (0.25 if close else 1))
            if rows := list(group[0].parts):
                chance, target = (values[..., rows].sum(-1, keepdim=True) for values in (chance, target))
                joined.append(_dice_loss(_overlap(chance, target, known[:, rows].all(1, keepdim=True))))
        entropy = _CROSS_ENTROPY_WEIGHT * torch.cat(entropies).mean()
        return entropy + _dice_loss(torch.cat(sums)) + _JOINED_WEIGHT * sum(joined)

    @torch.no_grad()
    def with_structures(self, structures: Sequence[str]) -> AnatomyEncoder:
        """Return a copy with these rows. Names that it has keep their weights, and new ones start as absent."""
        other = AnatomyEncoder(structures).to(self.rows.weight.device)
        for row, name in enumerate(structures):
            if name in self.structures:
                own = self.structures.index(name)
                other.rows.weight[row], other.rows.bias[row] = self.rows.weight[own], self.rows.bias[own]
            else:
                other.rows.weight[row] = 0
        other.load_state_dict(self.state_dict() | other.rows.state_dict(prefix="rows."))
        return other


def _overlap(chance: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Return Dice's numerator and denominator as [count, 2, rows], from [count, pixels, rows]."""
    sizes = (chance * chance).sum(1) + (target * target).sum(1)
    return torch.stack([2 * (chance * target).sum(1), sizes], 1) * known[:, None]


def _dice_loss(overlaps: Tensor) -> Tensor:
    shared, sizes = overlaps.sum(0) + _DICE_SMOOTHING_PX
    return (1 - shared / sizes).mean()


def _windowed(hu: Tensor, window: tuple[int, int]) -> Tensor:
    low, high = window
    return (hu.clamp(low, high) - (low + high) / 2) * (4 / (high - low))
