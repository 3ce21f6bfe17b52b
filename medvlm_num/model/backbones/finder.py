"""The bundled model's finder: it marks where on a slice the lesion of a given size and description lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones.resnet import WIDTHS, ResNet, new_conv

MULTIPLE, STRIDE = 16, 4  # Of a sweep's sides, and of the cells in which it is answered.
CHANNELS, ORGANS, CONTEXT, SIZES, CUES = 4, 14, 83, 4, 48
_DEEP, _UP, _PLACE, _LOOKS = 128, (64, 96), 64, 8
_PRIOR_LOGIT, _CUE_GAIN = -5.0, 5.0
_ALONE_WEIGHT, _OUTLINE_WEIGHT = 0.15, 0.5


@dataclass(frozen=True)
class Sweep:
    """Part of a slice, at a scale that suits the size sought, and what is said of the lesion.

    Attributes:
        image: [CHANNELS, height, width].
        context: What lies in and round each cell, as [height / STRIDE, width / STRIDE, CONTEXT] from 0 to 255. The
            first `ORGANS` say which organ it is in.
        sizes, cues: [SIZES] and [CUES].
    """

    image: np.ndarray
    context: np.ndarray
    sizes: np.ndarray
    cues: np.ndarray


@dataclass(frozen=True)
class FindingExample:
    """Sweeps for one description. The first holds the lesion, and the others what else might be meant.

    Attributes:
        target: How much of each cell the lesion fills, as [sweeps, y, x].
        counted: False for cells that may hold another lesion.
    """

    sweeps: Sequence[Sweep]
    target: np.ndarray
    counted: np.ndarray


class Finder(nn.Module):
    """A U-shaped network that judges how a place looks, and a small one that judges where it lies.

    The words weigh the features of both, so that few examples teach what each word means.
    """

    def __init__(self, dropout: float = 0.15) -> None:
        super().__init__()
        self.resnet = ResNet(CHANNELS)
        # The last block holds half of the weights, and lesions are too few to need it.
        delattr(self.resnet.stages[2], "1")
        self.dropout = nn.Dropout2d(dropout)
        self.organs = new_conv(ORGANS, WIDTHS[1], 1, gain=0.05)
        self.place = nn.Sequential(
            new_conv(CONTEXT, _PLACE, 1, gain=2), nn.GELU(), new_conv(_PLACE, _PLACE, 1, gain=1), nn.GELU()
        )
        self.placed = new_conv(_PLACE, _DEEP, 1, gain=0.05)
        self.scale = nn.Sequential(nn.Linear(SIZES, _DEEP), nn.GELU(), nn.Linear(_DEEP, _DEEP))
        self.early = nn.Linear(_DEEP, WIDTHS[2])
        self.narrow = new_conv(WIDTHS[3], _DEEP, 1, gain=0.5)
        self.deep = nn.Sequential(
            new_conv(_DEEP, _DEEP, 3, gain=1), nn.ReLU(inplace=True), new_conv(_DEEP, _DEEP, 3, gain=0.3)
        )
        self.from_above = nn.ModuleList(new_conv(a, b, 1, gain=0.5) for a, b in zip((_UP[1], _DEEP), _UP, strict=True))
        self.from_beside = nn.ModuleList(new_conv(a, b, 1, gain=0.25) for a, b in zip(WIDTHS[1:3], _UP, strict=True))
        self.rising = nn.ModuleList(new_conv(width, width, 3, gain=1) for width in _UP)
        self.head = new_conv(_UP[0], 2 + _LOOKS, 3, gain=0.1)
        self.cue_head = nn.Linear(CUES, _LOOKS + _PLACE)
        nn.init.zeros_(self.cue_head.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, sweeps: Sequence[Sweep]) -> tuple[Tensor, Tensor]:
        """Return logits [sweeps, height / STRIDE, width / STRIDE] of the lesion's middle, and of any lesion's area."""
        image, context, sizes, cues = (
            torch.from_numpy(np.stack([getattr(sweep, name) for sweep in sweeps])).to(self.head.weight)
            for name in ("image", "context", "sizes", "cues")
        )
        context = context.permute(0, 3, 1, 2) / 255
        place, told = self.dropout(self.place(context)), self.scale(sizes)
        quarter = self.resnet.stages[0](self.resnet.stem(image)[1] + self.organs(context[:, :ORGANS]))
        eighth = self.resnet.stages[1](quarter)
        x = self.narrow(self.dropout(self.resnet.stages[2](eighth + self.early(told)[..., None, None])))
        x = x + told[..., None, None] + self.placed(functional.avg_pool2d(place, MULTIPLE // STRIDE))
        x = (x + self.deep(x)).relu_()
        for level, beside in ((1, eighth), (0, quarter)):
            x = functional.interpolate(self.from_above[level](x), scale_factor=2).add_(self.from_beside[level](beside))
            x = self.rising[level](x.relu_()).relu_()
        middle, area, looks = self.head(x).float().split((1, 1, _LOOKS), 1)
        heeded = self.cue_head(_CUE_GAIN * cues).float()[..., None, None]
        worded = (torch.cat([looks, place.float()], 1) * heeded).sum(1)
        return 2 * middle[:, 0] + worded + _PRIOR_LOGIT, 2 * area[:, 0]

    def loss(self, examples: Sequence[FindingExample]) -> Tensor:
        """Return the mean loss of picking each lesion's middle from all cells and "none", and of outlining it."""
        sweeps = [sweep for example in examples for sweep in example.sweeps]
        middle, area = (logits.unflatten(0, (len(examples), -1)) for logits in self(sweeps))
        target, counted = (
            torch.from_numpy(np.stack([getattr(example, name) for example in examples])).to(middle.device)
            for name in ("target", "counted")
        )
        near = functional.max_pool2d(target, 5, 1, 2) > 0.2
        entropy = functional.binary_cross_entropy_with_logits(area, target, reduction="none")
        outline = (entropy * near).sum((1, 2, 3)) / near.sum((1, 2, 3)).clamp(min=1)
        peak = (target * functional.avg_pool2d(target, 3, 1, 1)).square().flatten(1)
        middle, own = middle.flatten(1), target.flatten(1) > 0
        rivals = functional.softplus(middle.masked_fill(own | ~counted.flatten(1), -1e4).logsumexp(1))
        picking = torch.logaddexp(middle.masked_fill(~own, -1e4).logsumexp(1), rivals)
        picking = picking - (middle * peak).sum(1) / peak.sum(1)
        return (picking + _ALONE_WEIGHT * rivals + _OUTLINE_WEIGHT * outline).mean()
