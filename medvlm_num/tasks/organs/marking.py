"""From the encoder's answers on a slab to one clean shape per structure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
import torch
from scipy import ndimage

from medvlm_num.model.backbones.anatomy_encoder import FEATURE_STRIDE, FEATURES, AnatomyEncoder
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.geometry import Solid, bounds
from medvlm_num.tasks.organs.looks import CLOSE_SHAPE, FINE_MM, cut_out
from medvlm_num.tasks.organs.slab import Slab

SEEN = FEATURES + 4  # The length of what `Marked.seen` returns.
SURE = 0.85  # A structure is there only if the encoder is this sure of some of it.
GUESS_DOUBT = 0.5  # An organ of which more than this is left open was not found.
MIN_AREA_MM2 = 60.0
PIECE_SHARE = 0.1  # A smaller piece than this share of the largest is a stray.
MIN_TUBE_MM = 10.0
_BATCH, _SPECK_PX = 8, 4
_CLOSE_REACH_PX = 3  # How far a closer look may move an edge outwards.
_RIVALS = tuple(name for name in s.STRUCTURES if name not in (s.MUSCLE, s.FAT, s.BODY))
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Marked:
    """A structure's shape, and how it was seen.

    Attributes:
        doubts: Per slice of the slab, how many pixels' worth the encoder left open, away from the edge.
        softness: Per slice of the slab, the sum of p(1 - p) over its pixels.
        masses: Per slice of the slab, the sum of p.
        features: Per slice of the slab, the encoder's features, summed with p as weights.
    """

    shape: Solid
    doubts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    softness: np.ndarray = field(default_factory=lambda: np.zeros(0))
    masses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    features: np.ndarray = field(default_factory=lambda: np.zeros((0, FEATURES)))

    def doubt(self, places: slice) -> float:
        """Return what was left open on some slices, as a share of the structure there."""
        return float(self.doubts[places].sum() / max(self.masses[places].sum(), 1))

    def seen(self, places: slice) -> np.ndarray:
        """Return the mean features under it on some slices, then its softness, doubt, size and step, each about 1."""
        mass = max(self.masses[places].sum(), 1)
        own = 5 * self.softness[places].sum() / mass, min(5 * self.doubt(places), 3), np.log(mass) / 5
        features = np.log1p(self.features[places].sum(0) / mass)
        return np.concatenate([features, own, [np.log1p(self.shape.step_mm) / 2]]).astype(np.float32)


@torch.inference_mode()
def encode(encoder: AnatomyEncoder, looks: np.ndarray, *, close: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the chances, from 0 to 255, as [structures, count, y, x], and the features, of looks [count, 3, y, x]."""
    logits, features = encoder(torch.from_numpy(looks).to(encoder.rows.weight.device), close=close)
    chances = logits.float().sigmoid_().mul_(255).add_(0.5).to(torch.uint8)
    return chances.cpu().numpy().transpose(3, 0, 1, 2), features.float().cpu().numpy()


class Marking:
    """Runs the encoder over a slab once, and then marks structures as they are asked for."""

    def __init__(self, encoder: AnatomyEncoder, slab: Slab) -> None:
        self.encoder, self.slab = encoder, slab
        small, looks = slab.whole_looks()
        self._chances = np.zeros((len(encoder.structures), len(looks), *small.shape[1:]), np.uint8)
        self._features = np.zeros((len(looks), *np.array(small.shape[1:]) // FEATURE_STRIDE, FEATURES), np.float32)
        for start in range(0, len(looks), _BATCH):
            places = slice(start, start + _BATCH)
            y, x = slab.tight(places)
            self._chances[:, places, y, x], features = encode(encoder, small[:, y, x][looks[places]])
            self._features[places, _cells(y), _cells(x)] = features

    def __call__(self, structure: str) -> Marked | None:
        """Return a structure, or None if it is not on these slices."""
        chances = self._aorta[structure] if structure in s.AORTIC_PARTS else self._row(structure)
        if not (box := bounds(chances > 25, (0, 1, 1))):
            return None
        box = (box[0], *(_widened(side, FEATURE_STRIDE) for side in box[1:]))
        part = np.ascontiguousarray(chances[box])
        inside = part > 127
        if structure in _RIVALS:
            inside &= part >= self._best[box]
        inside[inside.sum((1, 2)) < _SPECK_PX] = False
        kept = self._pieces(structure, part, inside, box[0].start)
        if kept is None:
            return None
        if structure in s.TUBES:
            kept = _each_slice(_largest_piece, kept)
        near, core = (_each_slice(change, kept.view(np.uint8), _SQUARE) for change in (cv2.dilate, cv2.erode))
        shares = np.where(kept, part, np.minimum(part, 127) * near)
        tight = bounds(near, (0, 1, 1))
        fine = np.stack([cv2.resize(image, None, fx=2, fy=2) for image in shares[tight]])
        corner = tuple((a.start + b.start) * zoom for a, b, zoom in zip(box, tight, (1, 2, 2), strict=True))
        if structure in s.TUBES:
            self._look_closer(structure, fine, corner)
        shape = Solid.cut(fine, self.slab.affine_lps, corner)
        if not shape or shape.areas_mm2.max() < MIN_AREA_MM2:
            return None
        open_ = np.where(near, (255 - part) * core, part * (part > 25))
        sums = [
            values.sum((1, 2)) / 255 for values in (open_, (shares.astype(np.uint16) * (255 - shares)) >> 8, shares)
        ]
        pooled = _each_slice(cv2.resize, shares, None, None, *[1 / FEATURE_STRIDE] * 2, cv2.INTER_AREA)
        features = self._features[box[0], _cells(box[1]), _cells(box[2])]
        sums.append(np.einsum("nyx,nyxf->nf", pooled * np.float32(FEATURE_STRIDE**2 / 255), features))
        whole = [np.zeros((len(chances), *values.shape[1:])) for values in sums]
        for into, values in zip(whole, sums, strict=True):
            into[box[0]] = values
        marked = Marked(shape, *whole)
        guessed = structure not in (*s.TUBES, *s.TISSUES) and marked.doubt(slice(None)) > GUESS_DOUBT
        return None if guessed else marked

    def _row(self, structure: str, chances: np.ndarray | None = None) -> np.ndarray:
        chances = self._chances if chances is None else chances
        names = self.encoder.structures
        return chances[names.index(structure)] if structure in names else np.zeros_like(chances[0])

    def _any_aorta(self, chances: np.ndarray) -> np.ndarray:
        """Where one part passes into the next the encoder is sure of neither, so their chances are added."""
        return np.minimum(sum(self._row(name, chances).astype(np.uint16) for name in s.AORTIC_PARTS), 255).astype(
            np.uint8
        )

    @cached_property
    def _best(self) -> np.ndarray:
        best = np.zeros_like(self._chances[0])
        for name in set(_RIVALS) & set(self.encoder.structures):
            np.maximum(best, self._row(name), out=best)
        return best

    @cached_property
    def _aorta(self) -> dict[str, np.ndarray]:
        """Give each cut through the aorta to one part, and pass from descending to abdominal at one height."""
        total = self._any_aorta(self._chances)
        parts = {name: np.zeros_like(total) for name in s.AORTIC_PARTS}
        if not (box := bounds(total > 25, (0, 1, 1))):
            return parts
        own = np.stack([self._row(name)[box] for name in s.AORTIC_PARTS]).astype(np.float32)
        # The ascending aorta may touch the arch on one slice, so the votes are local.
        votes = ndimage.uniform_filter(np.stack([own[0], own[1], own[2] + own[3]]), (0, 0, 7, 7)).argmax(0)
        upwards = 1 if self.slab.affine_lps[2, 2] > 0 else -1
        lead = (own[3] - own[2]).sum((1, 2))[::upwards]
        low = (np.arange(len(lead)) < np.r_[0, lead.cumsum()].argmax())[::upwards, None, None]
        for name, mine in zip(
            s.AORTIC_PARTS, (votes == 0, votes == 1, (votes == 2) & ~low, (votes == 2) & low), strict=True
        ):
            parts[name][box] = total[box] * mine
        return parts

    def _pieces(self, structure: str, chances: np.ndarray, inside: np.ndarray, first: int) -> np.ndarray | None:
        """Keep the largest sure piece, and those that may join it beyond the slab or across a missed slice."""
        pieces, count = ndimage.label(inside)
        labels = pieces[inside]
        sizes = np.bincount(labels, minlength=count + 1)
        sizes *= np.bincount(labels[chances[inside] > 255 * SURE], minlength=count + 1) > 0
        if not sizes.any():
            return None
        keep = sizes >= max(PIECE_SHARE * sizes.max() * (structure not in s.TISSUES), 1)
        boxes, slab = ndimage.find_objects(pieces), self.slab
        for label in np.flatnonzero(keep):
            start, stop = boxes[label - 1][0].start + first, boxes[label - 1][0].stop + first
            at_end = start == 0 or stop == len(slab.ks)
            if structure in s.TUBES:
                length_mm = (stop - start) * slab.ks.step * slab.grid.volume.spacing_mm[2]
                keep[label] = length_mm >= MIN_TUBE_MM or stop - start > len(slab.ks) // 2
            elif structure in s.STRUCTURES and structure not in s.TISSUES:
                keep[label] = at_end or label == sizes.argmax()
        return keep[pieces] if keep.any() else None

    def _look_closer(self, structure: str, shares: np.ndarray, corner: tuple[int, ...]) -> None:
        """Redraw a tube on each slice, in place, from a look with pixels of half the size."""
        places = {}
        for n, image in enumerate(shares):
            x, y, width, height = cv2.boundingRect((image > 127).view(np.uint8))
            if 0 < max(width, height) < 0.7 * CLOSE_SHAPE[0]:
                places[n] = np.array([y + height // 2, x + width // 2]) - np.array(CLOSE_SHAPE) // 2
        reach = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _CLOSE_REACH_PX + 1,) * 2)
        for start in range(0, len(places), 3 * _BATCH):
            batch = list(places.items())[start : start + 3 * _BATCH]
            looks = [self.slab.close_look(n + corner[0], at + corner[1:], CLOSE_SHAPE) for n, at in batch]
            chances = encode(self.encoder, np.stack(looks), close=True)[0]
            own = self._any_aorta(chances) if structure in s.AORTIC_PARTS else self._row(structure, chances)
            for (n, at), image in zip(batch, own, strict=True):
                closer = cut_out(image, -at, shares.shape[1:], 0) * cv2.dilate((shares[n] > 127).view(np.uint8), reach)
                if np.count_nonzero(closer > 127) * FINE_MM**2 > MIN_AREA_MM2 and closer.max() > 255 * SURE:
                    shares[n] = cv2.addWeighted(closer, 0.6, shares[n], 0.4, 0)


def _largest_piece(image: np.ndarray) -> np.ndarray:
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(image.view(np.uint8), connectivity=4)
    return pieces == 1 + stats[1:, cv2.CC_STAT_AREA].argmax() if count > 2 else image


def _cells(side: slice) -> slice:
    return slice(side.start // FEATURE_STRIDE, side.stop // FEATURE_STRIDE)


def _widened(side: slice, multiple: int) -> slice:
    return slice(side.start // multiple * multiple, -(-side.stop // multiple) * multiple)


def _each_slice(change: Callable[..., np.ndarray], images: np.ndarray, *arguments: object) -> np.ndarray:
    return np.stack([change(image, *arguments) for image in images])
