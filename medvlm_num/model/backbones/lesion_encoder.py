"""The bundled model's encoder for lesions: it outlines what is at a point, and says what that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones.resnet import WIDTHS, ResNet, new_conv
from medvlm_num.sites import SITES

KINDS = ("lesion", "vessel", "anatomy")
WINDOWS, MARKS = 3, 5  # A look's channels: the image, and then what the user marked.
CONTEXT, SUMMARY = 128, 128
_UP = (32, 64, 96)  # The widths of the rising path, at a half, a quarter and an eighth of the size.
SLICE_FEATURES = 2 * _UP[1]
_KIND_WEIGHT, _SITE_WEIGHT, _QUALITY_WEIGHT = 0.3, 0.08, 0.5
_DROPOUT = 0.12  # Of the deepest features. Without it the encoder learns its few real lesions by heart.
_DIRECTIONS = 12


@dataclass(frozen=True)
class Look:
    """A stack of slices round a point. For training, what they show.

    Attributes:
        images: [slices, WINDOWS + MARKS, size, size].
        clicked: Which of the slices holds the point.
        target: [slices, size, size] in [0, 1], unless the point is in something that has no outline.
        kind, site: One of `KINDS`, and one of `SITES` or empty.
    """

    images: np.ndarray
    clicked: int
    pixel_mm: float
    step_mm: float
    target: np.ndarray | None = None
    kind: str = ""
    site: str = ""


@dataclass(frozen=True)
class Sight:
    """What the encoder makes of looks. The first two have a row per image, and the others one per look.

    Attributes:
        logits: [images, size, size]: the outline.
        features: [images, SLICE_FEATURES]: pooled inside the outline and along its border.
        summary: [looks, SUMMARY]: what the thing is, from which `kinds` and `sites` are scored.
        quality: [looks, 2]: its guesses of the outline's Dice, as a logit, and of the log of the true length over
            the outline's.
    """

    logits: Tensor
    features: Tensor
    summary: Tensor
    kinds: Tensor
    sites: Tensor
    quality: Tensor


def _rows(x: Tensor, index: Tensor) -> Tensor:
    """Pick images of a channels-last tensor without changing its layout."""
    return x.permute(0, 2, 3, 1).index_select(0, index).permute(0, 3, 1, 2)


class _Links:
    """How packed images belong together. An end slice stands in for the neighbour that it lacks."""

    def __init__(self, looks: Sequence[Look], device: torch.device) -> None:
        sizes = np.array([len(look.images) for look in looks])
        starts = np.cumsum(sizes) - sizes
        clicked = starts + [look.clicked for look in looks]
        owner, index = np.repeat(np.arange(len(looks)), sizes), np.arange(sizes.sum())
        place = index - starts[owner]
        arrays = clicked, owner, index - (place > 0), index + (place < sizes[owner] - 1)
        self.clicked, self.owner, self.before, self.after = (torch.from_numpy(array).to(device) for array in arrays)


class _Across(nn.Module):
    """Tells a slice how its neighbours differ from it. A lone slice is left as it is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Conv2d(2 * width, width, 1, bias=False)
        nn.init.normal_(self.change.weight, std=0.1 * width**-0.5)

    def forward(self, x: Tensor, links: _Links) -> Tensor:
        before, after = _rows(x, links.before), _rows(x, links.after)
        # Neither half changes when the stack is turned upside down.
        return x + self.change(torch.cat([before + after - 2 * x, (before - after).abs()], 1))


class LesionEncoder(nn.Module):
    """A U-shaped network on a pretrained ResNet, whose slices share features with their neighbours."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = _UP
        self.resnet = ResNet(WINDOWS)
        self.marks = new_conv(MARKS, WIDTHS[1], 4, stride=4)
        self.across = nn.ModuleList(map(_Across, (WIDTHS[2], CONTEXT, coarse, middle)))
        self.scale = nn.Sequential(nn.Linear(2, CONTEXT), nn.GELU(), nn.Linear(CONTEXT, CONTEXT))
        self.early = nn.Linear(CONTEXT, WIDTHS[2])
        self.narrow = new_conv(WIDTHS[3], CONTEXT, 1, gain=0.5)
        self.surroundings = nn.Linear(2 * CONTEXT, CONTEXT)
        self.anchor = new_conv(CONTEXT, CONTEXT, 1, gain=0.3)
        self.deep = nn.Sequential(
            new_conv(CONTEXT, CONTEXT), nn.ReLU(inplace=True), new_conv(CONTEXT, CONTEXT, gain=0.3)
        )
        above = middle, coarse, CONTEXT
        self.from_above = nn.ModuleList(new_conv(a, b, 1, gain=0.5) for a, b in zip(above, _UP, strict=True))
        self.from_beside = nn.ModuleList(new_conv(a, b, 1, gain=0.25) for a, b in zip(WIDTHS, _UP, strict=False))
        self.rising = nn.ModuleList(new_conv(width, width) for width in _UP)
        self.outline_head = new_conv(fine, 4, gain=0.1)
        self.summary = nn.Sequential(nn.Linear(3 * CONTEXT + coarse + middle, SUMMARY), nn.GELU())
        self.kind_head, self.site_head = nn.Linear(SUMMARY, len(KINDS)), nn.Linear(SUMMARY, len(SITES))
        self.critic = nn.Sequential(nn.Linear(SUMMARY + SLICE_FEATURES + 3, SUMMARY), nn.GELU())
        self.critic_head = nn.Linear(SUMMARY, 2)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.asarray(array, np.float32)).to(self.early.weight.device)

    def _rise(self, level: int, x: Tensor, beside: Tensor, links: _Links | None = None) -> Tensor:
        x = functional.interpolate(self.from_above[level](x), scale_factor=2).add_(self.from_beside[level](beside))
        return self.rising[level](self.across[4 - level](x, links).relu_() if links else x.relu_()).relu_()

    def forward(self, looks: Sequence[Look]) -> Sight:
        """Outline the thing at each look's point, and say what it is."""
        images = self._tensor(np.concatenate([look.images for look in looks]))
        links = _Links(looks, images.device)
        marks = images[:, WINDOWS:].contiguous(memory_format=torch.channels_last)
        scales = [(look.pixel_mm, look.step_mm if len(look.images) > 1 else 1) for look in looks]
        told = self.scale(self._tensor(np.log(scales)))[links.owner]

        half, x = self.resnet.stem(images[:, :WINDOWS])
        quarter = self.resnet.stages[0](x + self.marks(marks))
        eighth = self.resnet.stages[1](quarter)
        x = self.resnet.stages[2](self.across[0](eighth, links) + self.early(told)[..., None, None])
        x = self.narrow(functional.dropout2d(x, _DROPOUT, self.training))

        clicked, near = _rows(x, links.clicked), marks[:, :1].float()
        context = self.surroundings(torch.cat([clicked.mean((2, 3)), _pooled(clicked, near[links.clicked])], 1))
        context = context.to(x.dtype)
        x = self.across[1](x, links) + _rows(self.anchor(clicked), links.owner)
        x = x + (context[links.owner] + told)[..., None, None]
        deep = (x + self.deep(x)).relu_()
        coarse = self._rise(2, deep, eighth, links)
        middle = self._rise(1, coarse, quarter, links)
        logits = 2 * functional.pixel_shuffle(self.outline_head(self._rise(0, middle, half)), 2).float() - 1

        inside = logits.detach().sigmoid()
        features = torch.cat([_pooled(middle, inside), _pooled(middle, 4 * inside * (1 - inside))], 1)
        at_point = [_pooled(_rows(f, links.clicked), near[links.clicked]) for f in (deep, coarse, middle)]
        whole = _pooled(_rows(deep, links.clicked), inside[links.clicked])
        summary = self.summary(torch.cat([*at_point, whole, context.float()], 1))

        mass, doubt = (part.sum((1, 2, 3)) for part in (inside, inside * (1 - inside)))
        rows = torch.cat([mass[:, None] ** 2 * features, torch.stack([mass**2, mass, doubt], 1)], 1)
        sums = rows.new_zeros(len(looks), rows.shape[1]).index_add(0, links.owner, rows)
        squares, mass, doubt = (sums[:, -3:] + 1).T
        sureness = (inside * near)[links.clicked].sum((1, 2, 3)) / near[links.clicked].sum((1, 2, 3))
        figures = torch.stack([(10 * doubt / mass).log(), (squares / mass / 600).log(), 2 * sureness], 1)
        quality = self.critic_head(self.critic(torch.cat([summary, sums[:, :-3] / squares[:, None], figures], 1)))
        about = summary, self.kind_head(summary), self.site_head(summary), quality
        return Sight(logits[:, 0], features, *(part.float() for part in about))

    def look_losses(self, looks: Sequence[Look]) -> dict[str, Tensor]:
        """Return the losses `outline`, `kind` and `quality`, summed over the looks."""
        sight = self(looks)
        sizes = [len(look.images) for look in looks]
        blank = np.zeros((max(sizes), *sight.logits.shape[1:]), np.float32)
        targets = [blank[: len(look.images)] if look.target is None else look.target for look in looks]
        part = torch.arange(len(looks)).repeat_interleave(torch.tensor(sizes)).to(sight.logits.device)
        target = self._tensor(np.concatenate(targets))
        outlined = self._tensor(np.array([look.target is not None for look in looks]))
        dice, log_ratio = _quality(sight.logits > 0, target > 0.5, part)
        misjudged = functional.binary_cross_entropy_with_logits(sight.quality[:, 0], dice, reduction="none")
        misjudged = misjudged + functional.smooth_l1_loss(sight.quality[:, 1], log_ratio, reduction="none", beta=0.02)
        kinds = self._tensor(np.array([KINDS.index(look.kind) for look in looks])).long()
        sites = self._tensor(np.array([SITES.index(look.site) if look.site in SITES else -100 for look in looks]))
        kind = functional.cross_entropy(sight.kinds.float(), kinds, reduction="sum", label_smoothing=0.01)
        site = functional.cross_entropy(sight.sites.float(), sites.long(), reduction="sum", label_smoothing=0.05)
        return {
            "outline": (_overlap_loss(sight.logits, target, part) * outlined).sum(),
            "kind": _KIND_WEIGHT * kind + _SITE_WEIGHT * site,
            "quality": _QUALITY_WEIGHT * (misjudged * outlined).sum(),
        }


def _pooled(features: Tensor, weight: Tensor) -> Tensor:
    """Average [count, width, h, w] under weights [count, 1, size, size], to [count, width]."""
    weight = functional.avg_pool2d(weight, weight.shape[-1] // features.shape[-1]).flatten(2)
    weight = weight / (weight.sum(2, keepdim=True) + 1e-3)
    return (weight.to(features.dtype) @ features.flatten(2).mT)[:, 0].float()


def _overlap_loss(logits: Tensor, target: Tensor, part: Tensor) -> Tensor:
    """Return Dice loss plus cross-entropy over the object's size, for each group of images that `part` numbers."""
    inside = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    sums = torch.stack([x.sum((1, 2)) for x in (inside * target, inside.square(), target.square(), entropy)], 1)
    sums = torch.cat([sums, torch.full_like(sums[:, :1], logits[0].numel())], 1)
    both, own, true, wrong, pixels = sums.new_zeros(int(part[-1]) + 1, 5).index_add(0, part, sums).T
    return 1 - (2 * both + 1) / (own + true + 1) + 0.5 * wrong / (true + 0.05 * pixels)


@torch.no_grad()
def _quality(own: Tensor, true: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
    """Return each group's Dice, and the log of its true longest diameter over its own, for masks [images, y, x]."""
    size, count = own.shape[-1], int(part[-1]) + 1
    along = torch.arange(size, device=own.device)
    angles = torch.arange(_DIRECTIONS, device=own.device) * torch.pi / _DIRECTIONS
    lengths = []
    for mask in (true, own):  # Only each row's two ends can be farthest in a direction.
        ends = torch.stack([along.where(mask, size).amin(2), along.where(mask, -1).amax(2)], 2)
        places = ends[..., None] * angles.cos() + along[:, None, None] * angles.sin()
        filled = mask.any(2)[..., None, None]
        widths = places.where(filled, -2 * size).amax((1, 2)) - places.where(filled, 2 * size).amin((1, 2))
        lengths.append(widths.new_zeros(count).scatter_reduce(0, part, widths.amax(1), "amax") + 1)
    sums = torch.stack([(own & true).sum((1, 2)), own.sum((1, 2)) + true.sum((1, 2))], 1).float()
    both, total = sums.new_zeros(count, 2).index_add(0, part, sums).T
    return 2 * both / total.clamp(min=1), (lengths[0] / lengths[1]).log().clamp(-0.7, 0.7)
