"""The eight tasks, made from CT."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from dicom_tools import InputError
from medvlm_num.tasks.grounding.cases import Case, Structure
from medvlm_num.tasks.grounding.framing import MAX_SIZE_PX, WINDOWS, Frame, Window, resample_hu, resample_mask
from medvlm_num.tasks.grounding.questions import TASKS
from medvlm_num.tasks.grounding.wording import ORDINALS, Box, box_text

T = TypeVar("T")

ATTEMPTS = 300
MIN_SIZE_PX = 128
MIN_SIDE = 10 / 336  # The smallest box, as a share of the picture.


@dataclass(frozen=True)
class Made:
    """A question with its truth.

    Attributes:
        pictures: uint8, grey or RGB.
        image, mask: The picture that holds the answer, and the answer's pixels in it.
        source: Where the answer comes from: "mask", "threshold" or "generated".
    """

    pictures: list[np.ndarray]
    text: str
    image: int
    mask: np.ndarray
    source: str = "generated"

    @property
    def box(self) -> Box:
        """The answer."""
        return box_of(self.mask)


class _Unusable(Exception):
    """A draw gave no fair question, so another is needed."""


def box_of(mask: np.ndarray) -> Box:
    """Return the outer edges of a mask's pixels."""
    x, y, width, height = cv2.boundingRect(mask)
    return x, y, x + width, y + height


def _require(condition: object) -> None:
    if not condition:
        raise _Unusable


def _pick(rng: Generator, options: Sequence[T]) -> T:
    _require(len(options))
    return options[int(rng.integers(len(options)))]


class TaskMaker:
    """Draws questions from scans.

    Where a task needs a structure, half of its questions are about the masks' structures, and half about lungs
    found by thresholding. If the scans offer only one of the two, all are about that.

    Args:
        size: The side of a square picture in pixels. It changes the resolution, not the field of view.
    """

    def __init__(self, cases: Sequence[Case], *, size: int = 336) -> None:
        if not MIN_SIZE_PX <= size <= MAX_SIZE_PX:
            raise InputError(f"pictures are {MIN_SIZE_PX} to {MAX_SIZE_PX} pixels wide, got {size}")
        self.cases, self.size = cases, size
        self.structures = [structure for case in cases for structure in case.structures()]
        given = [structure for structure in self.structures if not structure.thresholded]
        lungs = [[s for s in self.structures if s.thresholded and s.case is case] for case in cases]
        self._pools: list[Sequence[Sequence[Structure]]] = [
            pool for pool in ([given] if given else [], [own for own in lungs if own]) if pool
        ]
        self._without: dict[str, list[tuple[Case, np.ndarray]]] = {}
        makers = partial(self._difference, shift=0.0), partial(self._difference, shift=20 / 336), self._multi_view
        others = self._tracking, self._concept, self._patch, self._cross_modal, self._referring
        self._makers: dict[str, Any] = dict(zip(TASKS, (*makers, *others), strict=True))

    def make(self, task: str, rng: Generator, prefer: Sequence[Structure] = ()) -> Made:
        """Draw one question of one of `TASKS`; if it needs a structure, about one of `prefer` where that can be."""
        pools = [[prefer]] * bool(prefer) + self._pools[:: rng.choice((-1, 1))]
        for pool in pools or [[]]:
            for _ in range(ATTEMPTS):
                with suppress(_Unusable):
                    return self._makers[task](pool, rng)
        raise InputError(f"these scans give no {task} question: add volumes with named masks, of chest and abdomen")

    def can_make(self, task: str) -> bool:
        """Tell whether the scans give questions of a task."""
        with suppress(InputError):
            return bool(self.make(task, np.random.default_rng(0)))
        return False

    def _any_slice(self, rng: Generator) -> tuple[Case, int]:
        case = _pick(rng, self.cases)
        z = int(rng.integers(len(case.hu)))
        _require(case.bodies[z, 2:].min() >= 16)
        return case, z

    def _shown(self, frame: Frame, outline: np.ndarray) -> np.ndarray:
        """Return an outline in a frame that holds all of it, at a size worth asking about."""
        mask = frame.mask(outline)
        x1, y1, x2, y2 = box_of(mask)
        _require(min(x2 - x1, y2 - y1) >= MIN_SIDE * self.size and min(x1, y1) > 0 and max(x2, y2) < self.size)
        return mask

    def _difference(self, _: object, rng: Generator, shift: float) -> Made:
        case, z = self._any_slice(rng)
        frame, window = Frame.random(case, z, self.size, rng), Window.random(rng, "soft", "wide", "lung")
        plain = case.hu[z].astype(np.float32)
        edited = _edited(plain, case, z, frame.field_mm, window, rng)
        first, second = (plain, edited) if rng.random() < 0.5 else (edited, plain)
        shown = frame.hu(second)
        changed = cv2.absdiff(window.grey(shown), window.grey(frame.hu(first))) > 10
        mask = cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        x1, y1, x2, y2 = box_of(mask)
        _require(min(x2 - x1, y2 - y1) >= MIN_SIDE * self.size and mask.sum() > 0.4 * (x2 - x1) * (y2 - y1))
        margin = shift * self.size  # The change must lie in both pictures.
        _require(min(x1, y1) > margin and max(x2, y2) < self.size - margin)
        pictures = [window.drifted(rng).grey(frame.moved(rng, shift).hu(first), rng), window.grey(shown, rng)]
        return Made(pictures, "One region differs between these two images. Give its box in the second image.", 1, mask)

    def _multi_view(self, pool: Sequence[Sequence[Structure]], rng: Generator) -> Made:
        structure = _pick(rng, _pick(rng, pool))
        case, z, window = structure.case, structure.z, _window_for(structure, rng)
        _require(len(case.hu) >= 8)
        frame, outline = Frame.random(case, z, self.size, rng, turn=0), structure.outline()
        reference = box_of(self._shown(frame, outline))
        depth = cv2.distanceTransform(outline, cv2.DIST_L1, 3)
        y, x = np.unravel_index(_pick(rng, np.flatnonzero(depth >= 0.6 * depth.max()).tolist()), depth.shape)
        # As in a real scan, the cuts share the axial picture's axes, and are as tall as the slab that was scanned.
        step = frame.pixel_mm / case.spacing_mm[0]
        height = min(round(self.size * rng.uniform(0.17, 1)), int((len(case.hu) - 1) / step))
        top = np.clip(z - step * height * rng.uniform(0.05, 0.95), 0, len(case.hu) - 1 - step * height)
        axes, image = rng.permutation(2), int(rng.integers(1, 3))
        pictures = [_marked(window.grey(frame.hu(case.hu[z]), rng), reference)]
        for axis in axes:
            cut = np.s_[:, :, x] if axis else np.s_[:, y]
            to_cut = np.array([[frame.to_slice[axis, axis], 0, frame.to_slice[axis, 2]], [0, step, top]])
            _require(height >= MIN_SIDE * self.size)
            pictures.append(window.grey(resample_hu(case.hu[cut], to_cut, (self.size, height)), rng))
            if len(pictures) == image + 1:
                _, pieces = cv2.connectedComponents((structure.labels[cut] == structure.value).astype(np.uint8))
                piece = (pieces == pieces[z, y if axis else x]).view(np.uint8)
                mask = resample_mask(piece, to_cut, (self.size, height))
        _require(min(cv2.boundingRect(mask)[2:]) >= MIN_SIDE * self.size)
        text = (
            f"These are three views of one scan. The red box in the first image, {box_text(reference)}, marks a "
            f"structure. Give its box in the {ORDINALS[image]} image."
        )
        return Made(pictures, text, image, mask, _source(structure))

    def _tracking(self, pool: Sequence[Sequence[Structure]], rng: Generator) -> Made:
        structure = _pick(rng, _pick(rng, pool))
        case, window, count = structure.case, _window_for(structure, rng), int(rng.integers(3, 7))
        zs = structure.z + np.arange(count) * _pick(rng, (-1, 1)) * max(1, round(3 / case.spacing_mm[0]))
        _require(zs.min() >= 0 and zs.max() < len(case.hu))
        frames, image = [Frame.random(case, structure.z, self.size, rng)], int(rng.integers(1, count))
        for _ in zs[1:]:
            frames.append(frames[-1].moved(rng, 0.05, 0.03, 0.03))
        first, last = structure.outline(), structure.outline(zs[image])
        whole = np.count_nonzero(structure.labels[zs[image]] == structure.value)
        _require((first & last).any() and np.count_nonzero(last) >= 0.9 * whole)
        reference, mask = box_of(self._shown(frames[0], first)), self._shown(frames[image], last)
        pictures = [window.grey(frame.hu(case.hu[z]), rng) for frame, z in zip(frames, zs, strict=True)]
        text = (
            f"These are successive slices. Follow the structure in the red box of the first image, "
            f"{box_text(reference)}, and give its box in the {ORDINALS[image]} image."
        )
        return Made([_marked(pictures[0], reference), *pictures[1:]], text, image, mask, _source(structure))

    def _concept(self, pool: Sequence[Sequence[Structure]], rng: Generator) -> Made:
        structure = _pick(rng, _pick(rng, pool))
        case, window, outline = structure.case, _window_for(structure, rng), structure.outline()
        frame = Frame.random(case, structure.z, self.size, rng)
        mask = self._shown(frame, outline)
        x, y, width, height = cv2.boundingRect(outline)
        elsewhere = replace(frame, centre_mm=np.multiply((x + width / 2, y + height / 2), case.spacing_mm[:0:-1]))
        elsewhere = elsewhere.moved(rng, 0.4, 0.12)
        kept = self._shown(elsewhere, outline)
        cutout = window.drifted(rng).grey(elsewhere.hu(case.hu[structure.z]), rng).clip(1) * kept
        text = "The first image shows one structure on its own. Give its box in the second image."
        return Made([cutout, window.grey(frame.hu(case.hu[structure.z]), rng)], text, 1, mask, _source(structure))

    def _patch(self, _: object, rng: Generator) -> Made:
        case, z = self._any_slice(rng)
        window, hu = Window.random(rng, "soft", "wide", "lung"), Frame.random(case, z, self.size, rng).hu(case.hu[z])
        sides = rng.uniform(0.15, 0.5, (15, 2))
        corners = rng.random((15, 2)) * (1 - sides)
        boxes = (np.hstack([corners, corners + sides]) * self.size).round().astype(int)
        crops = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes]
        crops = [crop for crop in crops if (hu[crop] > -950).mean() > 0.5][: rng.integers(2, 5)]
        _require(len(crops) > 1)
        pictures, chosen = [window.grey(hu, rng)], int(rng.integers(len(crops)))
        for crop in crops:
            zoom = rng.uniform(0.85, 1.18)
            pictures.append(window.drifted(rng).grey(cv2.resize(hu[crop], None, fx=zoom, fy=zoom), rng))
        mask = np.zeros(hu.shape, np.uint8)
        mask[crops[chosen]] = 1
        text = f"A source image is followed by crops of it. Give the box of the {ORDINALS[chosen]} crop in the source."
        return Made(pictures, text, 0, mask)

    def _cross_modal(self, pool: Sequence[Sequence[Structure]], rng: Generator) -> Made:
        structure = _pick(rng, _pick(rng, pool))
        case, outline, count = structure.case, structure.outline(), int(rng.integers(2, 5))
        first, image = Frame.random(case, structure.z, self.size, rng), int(rng.integers(1, count))
        frames = [first, *(first.moved(rng, 0.18, 0.15, 0.1) for _ in range(count - 1))]
        reference, mask = box_of(self._shown(first, outline)), self._shown(frames[image], outline)
        windows = [Window.random(rng, name) for name in rng.permutation(list(WINDOWS))]
        pictures = [w.grey(frame.hu(case.hu[structure.z]), rng) for frame, w in zip(frames, windows, strict=False)]
        text = (
            "These images show one CT slice in several windows. The red box in the first image marks a structure. "
            f"Give its box in the {ORDINALS[image]} image."
        )
        return Made([_marked(pictures[0], reference), *pictures[1:]], text, image, mask, _source(structure))

    def _referring(self, pool: Sequence[Sequence[Structure]], rng: Generator) -> Made:
        structure = _pick(rng, _pick(rng, pool))
        _require(structure.name)
        if structure.name not in self._without:
            lacking = ((case, case.slices_without(structure.name)) for case in self.cases)
            self._without[structure.name] = [(case, zs) for case, zs in lacking if len(zs)]
        others = [_pick(rng, self._without[structure.name]) for _ in range(2)]
        slices, image = [(case, int(rng.choice(zs))) for case, zs in others], int(rng.integers(3))
        slices.insert(image, (structure.case, structure.z))
        frames = [Frame.random(case, z, self.size, rng) for case, z in slices]
        mask = self._shown(frames[image], structure.outline())
        pictures = [
            _window_for(structure, rng).grey(frame.hu(case.hu[z]), rng)
            for frame, (case, z) in zip(frames, slices, strict=True)
        ]
        text = f"Say which image shows <|object_ref_start|>{structure.name}<|object_ref_end|>, and give its box."
        return Made(pictures, text, image, mask, _source(structure))


def _source(structure: Structure) -> str:
    return "threshold" if structure.thresholded else "mask"


def _window_for(structure: Structure, rng: Generator) -> Window:
    """Pick a window in which the structure can be seen."""
    hu = structure.case.hu[structure.z][structure.labels[structure.z] == structure.value].mean()
    return Window.random(rng, *(("lung",) if hu < -400 else ("soft", "wide") if hu > 200 else ("soft",)))


def _marked(grey: np.ndarray, box: Box) -> np.ndarray:
    """Draw a red line just inside a box."""
    picture, (x1, y1, x2, y2) = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), map(int, box)
    for inset in range(max(1, round(len(grey) / 200))):
        cv2.rectangle(picture, (x1 + inset, y1 + inset), (x2 - 1 - inset, y2 - 1 - inset), (255, 0, 0))
    return picture


def _edited(plane: np.ndarray, case: Case, z: int, field_mm: float, window: Window, rng: Generator) -> np.ndarray:
    """Blend tissue from elsewhere, or a change of density, into a soft-edged blob anywhere in the body."""
    radius_mm = field_mm * np.exp(rng.uniform(np.log(0.025), np.log(0.1)))
    half = np.ceil(1.8 * radius_mm / np.array(case.spacing_mm[:0:-1])).astype(int)
    padded = cv2.copyMakeBorder(plane, half[1], half[1], half[0], half[0], cv2.BORDER_REPLICATE)
    (x, y), (from_x, from_y) = case.bodies[z, :2] + (rng.random((2, 2)) * case.bodies[z, 2:]).astype(int)
    _require(min(plane[y, x], plane[from_y, from_x]) > -950)
    u, v = np.meshgrid(*(np.linspace(-1.8, 1.8, 2 * side + 1, dtype=np.float32) for side in half))
    angle = np.arctan2(v, u)
    rim = 1 + sum(rng.uniform(0, 0.5 / n) * np.cos(n * angle + rng.uniform(0, 7)) for n in (2, 3, 5))
    weight = ((rim - np.hypot(u, v)) / 0.3 + 0.5).clip(0, 1)
    region = padded[y : y + len(u), x : x + u.shape[1]]
    donor = padded[from_y : from_y + len(u), from_x : from_x + u.shape[1]]
    _require((np.minimum(region, donor)[weight > 0] > -980).mean() > 0.98)  # A dent in the skin would give it away.
    if rng.random() < 0.5:
        region += weight * (donor - region)
    else:
        region += weight * window.width * rng.uniform(0.08, 0.25) * _pick(rng, (-1, 1))
    return padded[half[1] : -half[1], half[0] : -half[0]]
