"""The grounding model's encoder: it outlines, in one picture, what a label or a part of another picture stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medvlm_num.model.backbones.resnet import WIDTHS, ResNet
from medvlm_num.questions import WordVectors

COLOURS, HINTS, FIGURES = 4, 9, 12  # A scene's layers are its colours and then its hints.
MARK = COLOURS  # The layer that holds a reference's box.
SUMMARY, FEATURE_STRIDE = 48, 4
_FINE, _MIDDLE, _TOLD, _MEANING, _HEADS = 64, 128, 128, 48, 4
_OWN = (48, 64, 96)  # The widths of the answering path, at a quarter, an eighth and a sixteenth of the size.
_WORD_GAIN, _ABSENT_LOGIT = 12.0, -4.0
_NAMING_WEIGHT, _CRITIC_WEIGHT = 1.5, 0.7
_TRUNK_SCALE = 12.0  # About the size of the pretrained features, beside which new ones would be lost.
_FINER, _JOINED_SHARE, _JOINED_CHANCE = 2, 0.2, 0.8


@dataclass(frozen=True)
class Tableau:
    """A square view of a picture, and what to find in it.

    Attributes:
        layers: uint8 [size, size, COLOURS + HINTS].
        figures: `FIGURES` plain facts, such as the kind of question and how well correlation fitted.
        reference: The layers of a view of the other picture, of the same size, if the thing is marked there.
    """

    layers: np.ndarray
    figures: np.ndarray
    label: str = ""
    reference: np.ndarray | None = None


@dataclass(frozen=True)
class Taught:
    """A scene with its truth.

    Attributes:
        target, box: The answer as [size, size] in [0, 1], and its box in the scene's pixels, or zeros.
        names, masks: Other labels that are known here, and theirs as [names, size / 4, size / 4].
    """

    scene: Tableau
    target: np.ndarray
    box: np.ndarray
    names: Sequence[str]
    masks: np.ndarray


class Lesson(Protocol):
    """A question to learn from: a wide view, and then a close one that follows what was outlined in it."""

    def wide(self) -> Taught: ...

    def close(self, outlined: np.ndarray) -> Taught: ...


@dataclass(frozen=True)
class Compared:
    """What the encoder makes of scenes.

    Attributes:
        logits: [scenes, size, size]: the outline.
        meanings: [scenes, size / 4, size / 4, width]: scored against any label's vector.
        summary, quality: [scenes, SUMMARY], and from it the logit of the expected IoU of the outline's box.
    """

    logits: Tensor
    meanings: Tensor
    summary: Tensor
    quality: Tensor


def _conv(inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2 * (kernel != stride))
    nn.init.normal_(conv.weight, std=gain * (inputs * kernel**2) ** -0.5)
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


class _Up(nn.Module):
    """Its weights have the names of the anatomy encoder's rising steps, which the first two start from."""

    def __init__(self, below: int, beside: int, width: int) -> None:
        super().__init__()
        self.below, self.beside, self.mix = (
            _conv(below, width, 1),
            _conv(beside, width, 1),
            _conv(width, width, gain=0.5),
        )

    def forward(self, below: Tensor, beside: Tensor) -> Tensor:
        joined = (functional.interpolate(self.below(below), scale_factor=2) + self.beside(beside)).relu_()
        return (joined + self.mix(joined)).relu_()


class _Everywhere(nn.Module):
    """Lets each place of a coarse map attend to all the others. It starts by changing nothing."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.attend, self.merge = nn.Linear(width, 3 * inner), nn.Linear(inner, width)
        self.place_code = nn.Parameter(0.5 * torch.randn(2, 3 * inner))
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.permute(0, 2, 3, 1).flatten(1, 2)
        steps = torch.linspace(-1.5, 1.5, x.shape[-1], device=x.device)
        mixed = self.attend(functional.rms_norm(tokens, tokens.shape[-1:]))
        mixed = mixed + (torch.cartesian_prod(steps, steps) @ self.place_code).to(mixed.dtype)
        query, key, value = mixed.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = ((query @ key.mT) * query.shape[-1] ** -0.5).softmax(-1) @ value
        return x + self.merge(seen.transpose(1, 2).flatten(2)).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def _two_layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, _TOLD), nn.GELU(), nn.Linear(_TOLD, outputs))


def _mean_under(features: Tensor, weight: Tensor) -> Tensor:
    """Average [count, width, h, w] under weights [count, size, size], to [count, width]."""
    weight = functional.avg_pool2d(weight[:, None], weight.shape[-1] // features.shape[-1]).flatten(2) + 1e-6
    return ((weight / weight.sum(2, keepdim=True)).to(features.dtype) @ features.flatten(2).mT)[:, 0].float()


class ComparingEncoder(nn.Module):
    """One U-shaped network gives both pictures' features. A second, told what to find, draws the outline.

    Args:
        word_width: The size of the vector that stands for a label.
    """

    def __init__(self, word_width: int) -> None:
        super().__init__()
        fine, middle, coarse = _OWN
        self.trunk = ResNet(COLOURS)
        self.hints = _conv(HINTS, WIDTHS[1], 4, stride=4, gain=0.3)
        self.everywhere = _Everywhere(WIDTHS[3], _MIDDLE)
        self.rises = nn.ModuleList([_Up(WIDTHS[3], WIDTHS[2], _MIDDLE), _Up(_MIDDLE, WIDTHS[1], _FINE)])
        self.meaning = _conv(_FINE, _MEANING, 1)
        self.naming = _two_layers(word_width, _MEANING)
        self.likening = _two_layers(_FINE + _MIDDLE, _MEANING)
        self.telling = _two_layers(FIGURES + _MEANING, _TOLD)
        self.early, self.trust_head = nn.Linear(FIGURES, WIDTHS[2]), _two_layers(FIGURES, HINTS)
        nn.init.zeros_(self.early.weight)
        self.told = nn.Linear(_TOLD, sum(_OWN))
        self.fine, self.likeness = _conv(_FINE, fine, 1, gain=0.6), _conv(4, fine)
        self.own_hints = _conv(HINTS, fine, 4, stride=4)
        self.down = nn.ModuleList([_conv(fine, middle, stride=2), _conv(middle, coarse, stride=2)])
        self.middle, self.deep = _conv(_MIDDLE, middle, 1, gain=0.5), _conv(coarse, coarse, gain=0.5)
        self.rivals = _Everywhere(coarse, coarse)
        self.up = nn.ModuleList([_Up(coarse, middle, middle), _Up(middle, fine, fine)])
        self.outline_head = _conv(fine, FEATURE_STRIDE**2, gain=0.1)
        self.critic = nn.Sequential(_two_layers(fine + 2 * coarse + _TOLD + 4, SUMMARY), nn.GELU())
        self.critic_head = nn.Linear(SUMMARY, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _tensor(self, arrays: Sequence[np.ndarray | np.float32]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.early.weight.device)

    def _features(self, layers: Tensor, figures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features at a quarter and an eighth of the size, and the hints as far as they are trusted."""
        colours = layers[..., :COLOURS].permute(0, 3, 1, 2) / 63.75 - 2
        trust = self.trust_head(figures).sigmoid() / 100
        hints = (layers[..., COLOURS:].to(trust.dtype) * trust[:, None, None]).permute(0, 3, 1, 2)
        quarter = self.trunk.stages[0](self.trunk.stem(colours)[1]) + _TRUNK_SCALE * self.hints(hints)
        eighth = self.trunk.stages[1](quarter)
        deep = self.trunk.stages[2](eighth + _TRUNK_SCALE * self.early(figures)[..., None, None])
        middle = self.rises[0](_TRUNK_SCALE * self.everywhere(deep / _TRUNK_SCALE), eighth)
        return self.rises[1](middle, quarter) / _TRUNK_SCALE, middle / _TRUNK_SCALE, hints

    def _vectors(self, labels: Sequence[str], words: WordVectors) -> Tensor:
        distinct = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return self.naming(_WORD_GAIN * words.bag(list(distinct)))[[distinct[label] for label in labels]]

    def forward(self, scenes: Sequence[Tableau], words: WordVectors) -> Compared:
        """Outline what each scene asks for. The scenes are of one size."""
        figures = self._tensor([scene.figures for scene in scenes])
        fine, middle, hints = self._features(self._tensor([scene.layers for scene in scenes]), figures)
        query = self._vectors([scene.label for scene in scenes], words).float()
        alike = fine.new_zeros(len(scenes), 3, *fine.shape[2:])
        references = {row: scene.reference for row, scene in enumerate(scenes) if scene.reference is not None}
        if rows := list(references):
            with (
                torch.no_grad()
            ):  # The labels teach these features, and a second backward pass would cost a third more.
                layers = self._tensor(list(references.values()))
                theirs = self._features(layers, torch.zeros_like(figures[rows]))[:2]
                alike[rows], prototypes = _likeness((fine[rows], middle[rows]), theirs, layers[..., MARK] / 255)
            query[rows] = self.likening(prototypes).float()
        meanings = self.meaning(fine).permute(0, 2, 3, 1)
        named = (meanings.flatten(1, 2) @ query[..., None].to(meanings.dtype)).view(-1, 1, *fine.shape[2:])
        told = self.telling(torch.cat([figures, query], 1))
        biases = self.told(told)[..., None, None].split(_OWN, 1)
        likeness = torch.cat([(named / 4).tanh() * 2, alike.to(named.dtype)], 1).contiguous(
            memory_format=torch.channels_last
        )
        first = (self.fine(fine) + self.likeness(likeness) + self.own_hints(hints) + biases[0]).relu_()
        second = (self.down[0](first) + self.middle(middle) + biases[1]).relu_()
        third = self.rivals((self.down[1](second) + biases[2]).relu_())
        third = (third + self.deep(third)).relu_()
        last = self.up[1](self.up[0](third, second), first)
        has_label = self._tensor([np.float32(bool(scene.label)) for scene in scenes])[:, None, None, None]
        start = functional.interpolate(named.float() * has_label, scale_factor=FEATURE_STRIDE, mode="bilinear")
        logits = (2 * functional.pixel_shuffle(self.outline_head(last), FEATURE_STRIDE) + start)[:, 0] + _ABSENT_LOGIT

        inside = logits.detach().sigmoid()
        mass, squares = inside.sum((1, 2)) + 1, inside.square().sum((1, 2)) + 1e-2
        peak = logits.detach().amax((1, 2))
        plain = torch.stack([(squares / 300).log() / 2, 3 * squares / mass - 2, peak / 4, (peak / 2).tanh()], 1)
        pooled = _mean_under(last, inside.square()), _mean_under(third, inside.square()), third.mean((2, 3)).float()
        summary = self.critic(
            torch.cat([functional.rms_norm(x, x.shape[1:]) for x in (*pooled, told.float())] + [plain], 1)
        )
        return Compared(logits, meanings, summary.float(), self.critic_head(summary)[:, 0].float())

    def losses(self, lessons: Sequence[Lesson], words: WordVectors) -> dict[str, Tensor]:
        """Return the losses `wide`, `close`, `naming` and `critic`, summed over the lessons."""
        outlined, wide = self._losses([lesson.wide() for lesson in lessons], words)
        _, close = self._losses([lesson.close(box) for lesson, box in zip(lessons, outlined, strict=True)], words)
        naming, critic = _NAMING_WEIGHT * (wide[1] + close[1] / 3), _CRITIC_WEIGHT * (wide[2] + close[2])
        return {"wide": wide[0], "close": close[0], "naming": naming, "critic": critic}

    def _losses(self, taught: Sequence[Taught], words: WordVectors) -> tuple[list[np.ndarray], list[Tensor]]:
        seen = self([each.scene for each in taught], words)
        boxes = [outlined_boxes(chances)[0][0] for chances in seen.logits.detach().sigmoid().cpu().numpy()]
        found, true = self._tensor(boxes).float(), self._tensor([each.box for each in taught]).float()
        shared = (found[:, 2:].minimum(true[:, 2:]) - found[:, :2].maximum(true[:, :2])).clamp(min=0).prod(1)
        overlap = shared / (sum((box[:, 2:] - box[:, :2]).prod(1) for box in (found, true)) - shared + 1e-6)
        critic = functional.binary_cross_entropy_with_logits(seen.quality, overlap, reduction="sum")
        outline = _mask_losses(seen.logits.flatten(1), self._tensor([each.target for each in taught]).flatten(1)).sum()
        most = max(1, *(len(each.names) for each in taught))
        names = [name for each in taught for name in [*each.names, *[""] * (most - len(each.names))]]
        vectors = self._vectors(names, words).view(len(taught), most, -1)
        logits = (vectors @ seen.meanings.flatten(1, 2).mT).float() + _ABSENT_LOGIT
        masks = self._tensor([np.pad(each.masks, ((0, most - len(each.names)), (0, 0), (0, 0))) for each in taught])
        given = self._tensor([np.float32(bool(name)) for name in names]).view(len(taught), most)
        return boxes, [outline, (_mask_losses(logits, masks.flatten(2)) * given).sum() / 4, critic]


def _likeness(own: Sequence[Tensor], theirs: Sequence[Tensor], marked: Tensor) -> tuple[Tensor, Tensor]:
    """Compare each place with a reference's marked box.

    Returns:
        Three maps: likeness to the box's mean fine and middle features, and how much nearer the place's best match
        inside the box is than its best outside. And those mean features.
    """
    core = functional.avg_pool2d(marked[:, None], 4).square()
    # A box's corners show other things, so its middle weighs most.
    down, across = (
        side.cumsum(1) * side.flip(1).cumsum(1).flip(1) for side in (core[:, 0].amax(2), core[:, 0].amax(1))
    )
    weight = core[:, 0] * (down[:, :, None] * across[:, None]).square()
    maps, means = [], []
    for mine, other in zip(own, theirs, strict=True):
        centre = (mine.mean((2, 3)) + other.mean((2, 3)))[..., None] / 2
        mean = _mean_under(other, weight / (weight.amax((1, 2), keepdim=True) + 1e-9))
        places = functional.normalize(mine.flatten(2) - centre, dim=1)
        cosine = functional.normalize(mean[:, None] - centre.mT, dim=2).to(places.dtype) @ places
        maps.append(cosine.view(-1, 1, *mine.shape[2:]))
        means.append(functional.rms_norm(mean, mean.shape[1:]))
    pairs = places.mT @ functional.normalize(other.flatten(2) - centre, dim=1)
    within = functional.avg_pool2d(core, 2).flatten(2)
    within = (within / (within.amax(2, keepdim=True) + 1e-9)).to(pairs.dtype)
    nearer = ((pairs + within - 1).amax(2) - (pairs - within).amax(2)).view_as(maps[1])
    coarse = functional.interpolate(torch.cat([maps[1], 2 * nearer], 1).float(), scale_factor=2, mode="bilinear")
    return (2 * torch.cat([maps[0].float(), coarse], 1)).to(own[0].dtype), torch.cat(means, 1)


def _mask_losses(logits: Tensor, target: Tensor) -> Tensor:
    """Return Dice loss, for masks that show something, plus cross-entropy over their size. Pixels are the last axis."""
    inside, size = logits.sigmoid(), target.sum(-1)
    dice = 2 * (inside * target).sum(-1) / (inside.square().sum(-1) + target.square().sum(-1) + 1e-3)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(-1)
    return (1 - dice) * (size > 0) + 0.3 * entropy / (size + 0.02 * target.shape[-1])


def outlined_boxes(chances: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Return the boxes round an outline's parts, the weightiest first, each with its share of the weight.

    Parts that are sure and large count as one, as the two lungs do. There is always a box.
    """
    fine = cv2.resize(chances, None, fx=_FINER, fy=_FINER)
    inside = fine >= fine.max() / 2
    count, parts, stats, _ = cv2.connectedComponentsWithStats(inside.view(np.uint8))
    if count < 2:  # The chances are not numbers: the training has diverged.
        return [(np.array([0.0, 0, *chances.shape]), 1.0)]
    sums, areas = np.bincount(parts[inside], fine[inside])[1:] + 1e-30, stats[1:, 4]
    weights = sums * (sums / areas / (sums / areas).max()) ** 4
    corners = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]) / _FINER
    first, *others = np.argsort(-weights)
    joined = [
        first,
        *(n for n in others if weights[n] > _JOINED_SHARE * weights[first] and sums[n] > _JOINED_CHANCE * areas[n]),
    ]
    union = np.append(corners[joined, :2].min(0), corners[joined, 2:].max(0))
    rest = [(corners[n], weights[n] / weights.sum()) for n in others if n not in joined]
    return [(union, weights[joined].sum() / weights.sum()), *rest]
