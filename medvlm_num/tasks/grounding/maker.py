"""The eight tasks, made from scans and pictures."""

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
from medvlm_num.tasks.grounding import edits, wording
from medvlm_num.tasks.grounding.cases import CT, Exam, Structure
from medvlm_num.tasks.grounding.framing import MAX_SIZE_PX, Frame, Plane, Style, noisy
from medvlm_num.tasks.grounding.labels import PAIRS, said
from medvlm_num.tasks.grounding.lungs import largest_piece
from medvlm_num.tasks.grounding.pictures import box_of, grey, resized
from medvlm_num.tasks.grounding.pools import Pools
from medvlm_num.tasks.grounding.questions import TASKS
from medvlm_num.tasks.grounding.wording import Box, Understood

T = TypeVar("T")

ATTEMPTS, _LACKING_ATTEMPTS = 400, 30
MIN_SIZE_PX = 128
MIN_SIDE, MAX_SHIFT = 9 / 336, 20 / 336  # As shares of the picture: the smallest box, and the benchmark's shift.
_ONE_PIECE = 0.8  # The least share of a structure that its largest piece must hold.
_VISIBLE, _PLAIN = 6, 8.0  # In grey levels: the least change that counts, and the least spread of a crop.


@dataclass(frozen=True)
class Made:
    """A question with its truth. `phrasing.worded` puts it into words.

    Attributes:
        pictures: uint8, grey or RGB.
        image, mask: The picture that holds the answer, and the answer's pixels in it.
        source: Where the answer comes from: "mask", "threshold" or "generated".
        frames: Where those pictures that show a case unaltered lie in it.
        text: Its own words, if it was read from a file.
    """

    pictures: list[np.ndarray]
    request: Understood
    image: int
    mask: np.ndarray
    source: str = "generated"
    frames: dict[int, Frame] | None = None
    text: str = ""

    @property
    def box(self) -> Box:
        """The answer."""
        return box_of(self.mask)


class _Unusable(Exception):
    """A draw gave no fair question, so another is needed."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unusable


def _pick(rng: Generator, options: Sequence[T] | np.ndarray) -> T:
    _require(len(options))
    return options[int(rng.integers(len(options)))]


class TaskMaker:
    """Draws questions from cases.

    Args:
        size: A picture's longer side in pixels. It changes the resolution, not the field of view.
    """

    def __init__(self, cases: Sequence[Exam], *, size: int = 336) -> None:
        if not MIN_SIZE_PX <= size <= MAX_SIZE_PX:
            raise InputError(f"pictures are {MIN_SIZE_PX} to {MAX_SIZE_PX} pixels wide, got {size}")
        self.cases, self.size, self.pools = cases, size, Pools(cases)
        makers = partial(self._difference, shift=0.0), partial(self._difference, shift=MAX_SHIFT), self._multi_view
        others = self._tracking, self._concept, self._patch, self._cross_modal, self._referring
        self._makers: dict[str, Any] = dict(zip(TASKS, (*makers, *others), strict=True))

    def make(self, task: str, rng: Generator) -> Made:
        """Draw one question of one of `TASKS`."""
        for _ in range(ATTEMPTS):
            with suppress(_Unusable):
                return self._makers[task](rng)
        raise InputError(f"these scans give no {task} question: add volumes with named masks, of chest and abdomen")

    def can_make(self, task: str) -> bool:
        """Tell whether the scans give questions of a task."""
        with suppress(InputError):
            return bool(self.make(task, np.random.default_rng(0)))
        return False

    def _any_picture(self, rng: Generator) -> np.ndarray:
        case: Exam = _pick(rng, _pick(rng, self.pools.families))
        z = int(rng.integers(len(case.labels)))
        _require(case.bodies[z, 2:].min() >= 16)
        return replace(Style.random(case, rng), noise=0).picture(Frame.random(Plane(case, z), self.size, rng), rng)

    def _structure(self, rng: Generator, pool: str) -> tuple[Structure, Plane]:
        structure = self.pools.draw(pool, rng)
        _require(structure)
        assert structure is not None
        return structure, Plane(structure.case, int(_pick(rng, structure.slices)))

    def _shown(self, structure: Structure, frame: Frame, least: float = MIN_SIDE) -> np.ndarray:
        """Return a structure's mask in a frame that holds nearly all of it, at a size worth asking about."""
        outline = structure.within(frame.plane.of(structure.case.labels))
        if structure.name not in PAIRS.values():
            whole, outline = np.count_nonzero(outline), largest_piece(outline.view(bool))
            _require(np.count_nonzero(outline) >= _ONE_PIECE * whole > 0)
        mask = frame.mask(outline)
        x1, y1, x2, y2 = box_of(mask)
        _require(x2 - x1 >= max(least * frame.size[0], 3) and y2 - y1 >= max(least * frame.size[1], 3))
        kept = np.count_nonzero(mask) * abs(np.linalg.det(frame.to_plane[:, :2])) / np.count_nonzero(outline)
        _require(kept > 0.85)
        return mask

    def _style(self, structure: Structure, plane: Plane, rng: Generator, **options: float) -> Style:
        """Draw a style in which the structure can be seen."""
        case, shows = structure.case, 50.0
        if case.modality == CT:
            in_lung = any("lung" in name for name in case.names[structure.values[0]])
            shows = -800 if in_lung else shows
        return Style.random(case, rng, shows=shows, **options)

    def _difference(self, rng: Generator, shift: float) -> Made:
        plain = self._any_picture(rng)
        edited, mask = edits.changed(plain, rng)
        visible = (grey(cv2.absdiff(plain, edited)) >= _VISIBLE).view(np.uint8) & mask
        (x1, y1, x2, y2), seen = box_of(mask), box_of(visible)
        _require(visible.sum() > 0.45 * mask.sum() and np.abs(np.subtract(seen, (x1, y1, x2, y2))).max() <= 1)
        first, second = (plain, edited) if rng.random() < 0.5 else (edited, plain)
        if shift:
            moves, rough = rng.uniform(-shift, shift, 2) * self.size, rng.random() < 0.3
            border = _pick(rng, (cv2.BORDER_CONSTANT, cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT))
            moves, degrees = (moves, rng.normal(0, 1.5) * rng.integers(2)) if rough else (moves.round(), 0.0)
            moved = edits.shifted(mask, moves, cv2.BORDER_CONSTANT, degrees)
            _require(moved.sum() > 0.97 * mask.sum())
            if rng.random() < 0.5:
                second, mask = edits.shifted(second, moves, border, degrees), moved
            else:
                first = edits.shifted(first, moves, border, degrees)
        if rng.random() < 0.25:
            first = cv2.addWeighted(first, rng.uniform(0.9, 1.1), first, 0, rng.uniform(-8, 8))
        sigma = np.exp(rng.uniform(0, 2.1)) * (rng.random() < 0.55)
        pictures, image = [noisy(first, sigma, rng), noisy(second, sigma, rng)], int(rng.random() > 0.06)
        return Made(pictures[:: 2 * image - 1], Understood(wording.DIFFERENCE, image, 1 - image), image, mask)

    def _marked(
        self, kind: str, shots: Sequence[tuple[Frame, Style]], pair: Sequence[Structure], image: int, rng: Generator
    ) -> Made:
        """Ask for the counterpart, in `image`, of the first picture's structure."""
        reference, mask = box_of(self._shown(pair[0], shots[0][0])), self._shown(pair[1], shots[image][0])
        pictures = [style.picture(frame, rng) for frame, style in shots]
        way = rng.random()  # The box is drawn, written, or both.
        pictures[0] = edits.with_box(pictures[0], reference, rng) if way < 0.93 else pictures[0]
        request = Understood(kind, image, box=reference if way > 0.45 else None)
        return Made(pictures, request, image, mask, pair[1].source, {image: shots[image][0]})

    def _multi_view(self, rng: Generator) -> Made:
        structure, axial = self._structure(rng, "solid")
        case, outline = structure.case, structure.within(axial.of(structure.case.labels))
        depth = cv2.distanceTransform(outline, cv2.DIST_L1, 3)
        point = axial.index, *divmod(int(_pick(rng, np.flatnonzero(depth >= 0.5 * depth.max()))), depth.shape[1])
        # The views share a block of the scan, along z, y and x.
        extent_mm = np.multiply(case.labels.shape, case.spacing_mm)
        field_mm = extent_mm * (1 if rng.random() < 0.5 else rng.uniform((0.4, 0.65, 0.65), 1.05))
        centre_mm = extent_mm / 2 + (extent_mm - field_mm) * rng.uniform(-0.5, 0.5, 3)
        if rng.random() < 0.4:
            field_mm[1:] = field_mm[1:].max()
        pixels, way = np.full(3, self.size), rng.random()
        if way < 0.6:  # A scan of few slices gives thin cuts.
            pixels[0] *= 1 / 6 if way < 0.35 else np.clip(field_mm[0] / field_mm[1:].max(), 1 / 6, 1)
        signs = np.where(rng.random(3) < (0.35, 0.04, 0.04), -1, 1)
        style, shots, apart = self._style(structure, axial, rng), [], rng.random() < 0.15
        order: list[int] = [0, *rng.permutation([1, 2])] if rng.random() < 0.75 else rng.permutation(3).tolist()
        for axis in order[: 3 if rng.random() < 0.7 else 2]:
            centre, field, size = (np.delete(each, axis)[::-1] for each in (centre_mm, field_mm * signs, pixels))
            frame = Frame(Plane(case, point[axis], axis), centre, field, (int(size[0]), int(size[1])))
            if axis and rng.random() < 0.12:
                frame = replace(frame, field_mm=field * (-1, 1))
            if axis and rng.random() < 0.06:
                frame = replace(frame, field_mm=frame.field_mm[::-1], size=frame.size[::-1], angle=np.pi / 2)
            shots.append((frame.moved(rng, 0.1, 0.2) if apart else frame, style))
        return self._marked(wording.VIEW, shots, (structure, structure), int(rng.integers(1, len(shots))), rng)

    def _tracking(self, rng: Generator) -> Made:
        if rng.random() < 0.1 and self.pools.has("followed"):
            return self._counterpart(rng, "followed")
        structure, plane = self._structure(rng, "solid" if rng.random() < 0.88 else "any")
        case, style, count = structure.case, self._style(structure, plane, rng), int(rng.integers(2, 7))
        step = _pick(rng, (-1, 1)) * max(1, round(rng.uniform(1, 6) / case.spacing_mm[0])) * (len(case.labels) > 1)
        _require(0 <= plane.index + step * (count - 1) < len(case.labels))
        frames = [Frame.random(plane, self.size, rng)]
        motion = rng.uniform(0.2, 1) * (not step or rng.random() < 0.5)
        for _ in range(count - 1):
            moved = frames[-1].moved(rng, 0.06 * motion, 0.05 * motion, 0.05 * motion)
            frames.append(replace(moved, plane=Plane(case, moved.plane.index + step)))
        shots = [(frame, style) for frame in frames]
        return self._marked(wording.MATCH, shots, (structure, structure), int(rng.integers(1, count)), rng)

    def _cross_modal(self, rng: Generator) -> Made:
        way = rng.random()
        if way < 0.75 and self.pools.has(pool := "rescanned" if way < 0.35 else "shared"):
            return self._counterpart(rng, pool)
        structure, plane = self._structure(rng, "any")
        frames = [Frame.random(plane, self.size, rng)]
        for _ in range(rng.integers(1, 4)):
            frames.append(frames[0].moved(rng, *np.multiply((0.15, 0.2, 0.15), rng.random())))
        shots = [(frame, self._style(structure, plane, rng, simulated=0.45)) for frame in frames]
        return self._marked(wording.MATCH, shots, (structure, structure), int(rng.integers(1, len(shots))), rng)

    def _counterpart(self, rng: Generator, pool: str) -> Made:
        """Show one structure in other scans: of the same patient, or for the pool "shared" of others."""
        first, plane = self._structure(rng, pool)
        partners, level = self.pools.partners(first, pool), np.searchsorted(first.slices, plane.index) + 0.5
        structures = [first, *(_pick(rng, partners) for _ in range(_pick(rng, (1, 1, 2, 3))))]
        shots = []
        for structure in structures:
            share = level / len(first.slices) + rng.normal(0, 0.15) * (pool == "shared" and structure is not first)
            at = int(np.clip(share * len(structure.slices), 0, len(structure.slices) - 1))
            own = Plane(structure.case, int(structure.slices[at]))
            style = self._style(structure, own, rng, simulated=0.15 * (pool == "shared"))
            shots.append((Frame.random(own, self.size, rng, turned=0.06), style))
        image = int(rng.integers(1, len(shots)))
        return self._marked(wording.MATCH, shots, (first, structures[image]), image, rng)

    def _concept(self, rng: Generator) -> Made:
        structure, plane = self._structure(rng, "any")
        frame, style = Frame.random(plane, self.size, rng), self._style(structure, plane, rng)
        mask, picture = self._shown(structure, frame), style.picture(frame, rng)
        source = style.drifted(rng).picture(frame, rng) if rng.random() < 0.3 else picture
        piece, image = edits.cut_out(source, mask, rng), int(rng.random() > 0.06)
        _require(edits.detail(piece) > 1)
        request = Understood(wording.CUTOUT, image, 1 - image)
        return Made([piece, picture][:: 2 * image - 1], request, image, mask, structure.source, {image: frame})

    def _patch(self, rng: Generator) -> Made:
        source = self._any_picture(rng)
        size, way = np.array(source.shape[1::-1]), rng.random()
        sides = rng.uniform(0.12, 0.55, (15, 2 if rng.random() < 0.7 else 1)) * (1, 1)
        corners = rng.random((15, 2)) * (1 - sides)
        boxes = (np.hstack([corners, corners + sides]) * np.tile(size, 2)).round().astype(int)
        crops = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes]
        crops = [crop for crop in crops if edits.detail(source[crop]) > _PLAIN][: rng.integers(1, 5)]
        chosen, sigma = _pick(rng, range(len(crops))), rng.uniform(1, 6) * (rng.random() < 0.4)
        pictures = [source]
        for crop in crops:
            own = np.array(source[crop].shape[1::-1])
            zoomed = own * min(np.exp(rng.uniform(-0.3, 1)), (size / own).min())
            pictures.append(resized(source[crop], *(own if way < 0.35 else zoomed if way < 0.6 else size)))
        mask = np.zeros(source.shape[:2], np.uint8)
        mask[crops[chosen]] = 1
        return Made([noisy(each, sigma, rng) for each in pictures], Understood(wording.PATCH, 0, chosen + 1), 0, mask)

    def _referring(self, rng: Generator) -> Made:
        structure, plane = self._structure(rng, "named")
        frame = Frame.random(plane, self.size, rng, turned=0.22)
        mask = self._shown(structure, frame)
        shots = []
        for _ in range(2):
            case, zs = self._lacking(structure.name, rng)
            other = Frame.random(Plane(case, int(_pick(rng, zs))), self.size, rng, turned=0.22)
            shots.append((other, Style.random(case, rng, shows=_pick(rng, (50, 50, 50, -800)))))
        shots.insert(image := int(rng.integers(3)), (frame, self._style(structure, plane, rng)))
        pictures, frames = [style.picture(own, rng) for own, style in shots], dict(enumerate(own for own, _ in shots))
        request = Understood(wording.LABEL, None, label=said(structure.name, rng))
        return Made(pictures, request, image, mask, structure.source, frames)

    def _lacking(self, name: str, rng: Generator) -> tuple[Exam, np.ndarray]:
        """Return a case, and its slices that are known not to show a structure."""
        for _ in range(_LACKING_ATTEMPTS):
            case: Exam = _pick(rng, _pick(rng, self.pools.families))
            if len(zs := case.slices_without(name)):
                return case, zs
        raise _Unusable
