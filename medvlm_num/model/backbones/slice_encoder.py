"""The compact model's vision encoder: a small U-shaped network that shares features between slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Stacks:
    """Which of the packed slices belong together. Each tensor has one entry per slice.

    Attributes:
        owner: The stack that a slice is in.
        place: Its place in that stack, from 0.
        before, after: Its neighbours. An end slice stands in for the one that it lacks.
        size: How many slices its stack has.
        count: The number of stacks.
    """

    owner: Tensor
    place: Tensor
    before: Tensor
    after: Tensor
    size: Tensor
    count: int

    @classmethod
    def of(cls, sizes: Sequence[int], device: torch.device) -> Stacks:
        """Describe stacks of the given sizes, packed one after another."""
        rows = [(owner, place, size) for owner, size in enumerate(sizes) for place in range(size)]
        owner, place, size = torch.tensor(rows).to(device, non_blocking=True).T
        index = torch.arange(len(rows), device=device)
        return cls(owner, place, index - (place > 0).long(), index + (place < size - 1).long(), size, len(sizes))

    def mean(self, x: Tensor) -> Tensor:
        """Give each slice the mean of its stack's rows of `x` [slices, features]."""
        total = x.new_zeros(self.count, x.shape[1]).index_add(0, self.owner, x)
        return total[self.owner] / self.size[:, None]

    def max(self, x: Tensor) -> Tensor:
        """Give each slice the maximum of its stack's rows of `x` [slices, features]."""
        index = self.owner[:, None].expand_as(x)
        return x.new_zeros(self.count, x.shape[1]).scatter_reduce(0, index, x, "amax", include_self=False)[self.owner]

    def neighbours(self, x: Tensor) -> Tensor:
        """Add up each slice's two neighbours, for channels-last `x` [slices, channels, height, width]."""
        rows = x.permute(0, 2, 3, 1)
        return rows.index_select(0, self.before).add_(rows.index_select(0, self.after)).permute(0, 3, 1, 2)


def _conv(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.normal_(conv.weight, std=gain * (2 / (inputs * kernel**2)) ** 0.5)
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


class _Block(nn.Module):
    """A residual block that also sees the neighbouring slices, and is told what is asked for."""

    def __init__(self, channels: int, context: int) -> None:
        super().__init__()
        self.first = _conv(channels, channels)
        self.across = _conv(channels, channels, 1, gain=0.25)
        self.shift = nn.Linear(context, channels)
        self.second = _conv(channels, channels, gain=0.25)

    def forward(self, x: Tensor, context: Tensor, stacks: Stacks) -> Tensor:
        inner = self.first(x).add_(stacks.neighbours(self.across(x))).add_(self.shift(context)[..., None, None])
        return self.second(inner.relu_()).add_(x).relu_()


class SliceEncoder(nn.Module):
    """Turns slices into features and an attention map of the object asked about.

    It has no normalisation layers, so a slice's features do not depend on what else is in the batch.

    Args:
        channels: The widths at a half, a quarter and an eighth of the image's size.
        context: The width of the vector that describes the question and the scale.
    """

    def __init__(self, channels: Sequence[int], context: int) -> None:
        super().__init__()
        fine, middle, coarse = channels
        self.stem = _conv(6, fine, 4, stride=2)
        self.fine = _Block(fine, context)
        self.to_middle = _conv(fine, middle, stride=2)
        self.middle = _Block(middle, context)
        self.to_coarse = _conv(middle, coarse, stride=2)
        self.coarse = _Block(coarse, context)
        self.overview = nn.Linear(2 * coarse, context)
        self.deepest = _Block(coarse, context)
        self.from_coarse = _conv(coarse, middle, 1, gain=0.5)
        self.middle_up = _conv(middle, middle, gain=0.7)
        self.from_middle = _conv(middle, fine, 1, gain=0.5)
        self.fine_up = _conv(fine, fine, gain=0.7)
        self.focus = _conv(fine, 4, gain=0.1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, context: Tensor, stacks: Stacks) -> tuple[Tensor, Tensor, Tensor]:
        """Encode packed slices [slices, 4, size, size], with size a multiple of 8.

        Returns:
            Coarse features at an eighth of the size, middle features at a quarter, and attention logits
            [slices, size, size].
        """
        ramp = torch.linspace(-1, 1, images.shape[-1], device=images.device)
        where = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")).expand(len(images), -1, -1, -1)
        x = torch.cat([images, where], 1).contiguous(memory_format=torch.channels_last)
        fine = self.fine(self.stem(x).relu_(), context, stacks)
        middle = self.middle(self.to_middle(fine).relu_(), context, stacks)
        coarse = self.coarse(self.to_coarse(middle).relu_(), context, stacks)
        summary = coarse.mean((2, 3)).float()
        context = context + self.overview(torch.cat([summary, stacks.mean(summary)], 1)).relu()
        coarse = self.deepest(coarse, context, stacks)
        middle = self.middle_up(middle + functional.interpolate(self.from_coarse(coarse), scale_factor=2)).relu_()
        fine = self.fine_up(fine + functional.interpolate(self.from_middle(middle), scale_factor=2)).relu_()
        # Logits start low, as most of a view is background, and are scaled so that they can become decisive.
        return coarse, middle, 2 * functional.pixel_shuffle(self.focus(fine), 2)[:, 0].float() - 3
