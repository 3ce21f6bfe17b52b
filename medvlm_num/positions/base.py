"""The interface: a position encoding adds a code to slice tokens, or a bias to attention. RoPE and MODIX stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.prompt import Prompt


@dataclass(frozen=True)
class Shape:
    """The decoder's size, and the side of a slice's grid of patch tokens."""

    width: int
    layers: int
    heads: int
    grid: int


@dataclass(frozen=True)
class Layout:
    """Where each token lies. Tensors are [batch, length]; those that describe patches are zero for other tokens.

    Attributes:
        is_patch, is_text: A slice's pooled token is neither.
        column, row, slice: A patch's place, from 0.
        size_px, pixel_mm, step_mm: Its slice's side, pixel size and distance from the next.
        order: A token's place in the sequence, from 0.
        progress: That place as a share of the prompt; 1 in the answer, whose length is not known in advance.
    """

    is_patch: Tensor
    is_text: Tensor
    column: Tensor
    row: Tensor
    slice: Tensor
    size_px: Tensor
    pixel_mm: Tensor
    step_mm: Tensor
    order: Tensor
    progress: Tensor

    @classmethod
    def of(cls, slice_index: Tensor, mask: Tensor, in_prompt: Tensor, prompts: Sequence[Prompt], grid: int) -> Layout:
        """Describe a batch in which each slice is `grid`² patch tokens, row by row, and then a pooled token."""
        is_slice = slice_index >= 0
        cell = (is_slice.cumsum(1) - 1) % (grid**2 + 1)
        is_patch, order = is_slice & (cell < grid**2), (mask.cumsum(1) - 1).clamp(min=0)
        scale = torch.tensor([(p.images.shape[-1], p.pixel_mm, p.step_mm) for p in prompts], dtype=torch.float32)
        places = cell % grid, cell // grid, slice_index, *scale.to(mask.device, non_blocking=True).T[..., None]
        column, row, index, size_px, pixel_mm, step_mm = (place * is_patch for place in places)
        progress = (order / in_prompt.sum(1, keepdim=True)).clamp(max=1)
        return cls(is_patch, ~is_slice, column, row, index, size_px, pixel_mm, step_mm, order, progress)

    def grown(self, length: int) -> Layout:
        """Append generated text, up to `length` tokens in all."""
        more = length - self.order.shape[1]
        grown = {
            item.name: functional.pad(getattr(self, item.name), (0, more), value=item.name in ("is_text", "progress"))
            for item in fields(self)
        }
        grown["order"][:, length - more :] = self.order[:, -1:] + torch.arange(1, more + 1, device=self.order.device)
        return Layout(**grown)

    def centred(self, grid: int) -> Tensor:
        """Return the patches' centres [batch, length, 2], with the slice spanning -1 to 1."""
        return (torch.stack([self.column, self.row], -1) + 0.5) * 2 / grid - 1

    def offsets(self, new: int) -> tuple[Tensor, Tensor]:
        """Return (x, y) from the last `new` tokens to all, [batch, new, length, 2], and where both are patches."""
        cells = torch.stack([self.column, self.row], -1)
        return cells[:, None] - cells[:, -new:, None], self.is_patch[:, None] & self.is_patch[:, -new:, None]

    def crossing(self, new: int) -> Tensor:
        """Tell, as [batch, new, length], where one of the last `new` tokens and another are a patch and text."""
        text, patch = self.is_text, self.is_patch
        return (text[:, -new:, None] & patch[:, None]) | (patch[:, -new:, None] & text[:, None])


class Position(nn.Module):
    """The base of the position options. It adds nothing itself: an option overrides `code` or `bias`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def code(self, layout: Layout) -> Tensor | float:
        """Return what to add to the embeddings [batch, length, width]."""
        return 0.0

    def bias(self, layout: Layout, new: int) -> Tensor:
        """Return the last `new` tokens' attention bias, which broadcasts to [layers, batch, heads, new, length]."""
        return layout.progress.new_zeros(1, 1, 1, 1, 1)
