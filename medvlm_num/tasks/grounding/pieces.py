"""Find a crop or a cut-out in the picture that it came from, however it has been scaled or stretched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np

from medvlm_num.tasks.grounding.matching import placement
from medvlm_num.tasks.grounding.pictures import box_of, resized, sides

CERTAIN = 0.93  # A correlation of fine detail at which no further sizes are tried.
_CELLS = 8  # A piece's side while it is searched for.
_SIZES = np.geomspace(0.036, 0.97, 18)  # As shares of the picture's side.
_MAX_ASPECT, _SMALLEST_CROP = 3.2, 0.08
_ROUNDS = ((20, 10), (44, 3))  # The side at which places are refined, and how many are.
_GROUND_TOLERANCE = 3
_SQUARE = np.ones((3, 3), np.uint8)
_RIM_WEIGHT, _AREA_WEIGHT = 2.5, 0.22  # Small boxes fit by chance more often, so area counts for a cut-out.


def cut_free(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the box round what lies on a plain ground, and within it the object's pixels as 0 and 1."""
    corners = np.sort(picture[[0, 0, -1, -1], [0, -1, 0, -1]]).astype(int)
    ground = corners[np.argmax([(np.abs(corners - each) <= _GROUND_TOLERANCE).sum() for each in corners])]
    own = cv2.absdiff(picture, np.full_like(picture, ground)) > (_GROUND_TOLERANCE if ground else 0)
    own = own if own.any() else ~own
    x1, y1, x2, y2 = map(int, box_of(own))
    # Parts of it may be as dark as the ground.
    joined = cv2.morphologyEx(np.pad(own[y1:y2, x1:x2], 3).view(np.uint8), cv2.MORPH_CLOSE, _SQUARE)
    outlines, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.array([x1, y1, x2, y2]), cv2.drawContours(joined, outlines, -1, (1,), cv2.FILLED)[3:-3, 3:-3]


def _blend_width(piece: np.ndarray, depth: np.ndarray) -> int:
    """Return how many pixels of an enlarged cut-out's rim are blended with its ground."""
    rings = depth.astype(int).ravel()
    means = np.bincount(rings, piece.ravel()) / np.maximum(np.bincount(rings), 1)
    steps = np.abs(np.diff(means[: max(len(means) // 2, 2)]))
    if len(steps) < 3 or steps[1] < 0.3 * steps[0]:
        return 0
    return (
        int(
            np.argmax(np.append(steps[1:] < 0.4 * steps[1:].max(), True) & (np.arange(len(steps)) > steps[1:].argmax()))
        )
        + 1
    )


class _Search:
    """One piece and one picture. `cover` marks the piece's own pixels, unless it is a plain crop."""

    def __init__(self, piece: np.ndarray, cover: np.ndarray | None, picture: np.ndarray) -> None:
        self.is_cut, self.picture = cover is not None, picture.astype(np.float32)
        whole = np.ones(piece.shape, np.float32) if cover is None else cover.astype(np.float32)
        pure = whole
        if cover is not None:
            depth = cv2.distanceTransform(np.pad(cover, 1, "edge"), cv2.DIST_C, 3)[1:-1, 1:-1].clip(0, max(cover.shape))
            blend = _blend_width(piece, depth)
            whole, pure = ((depth > least).astype(np.float32) for least in (blend // 2, blend))
        self.layers = cv2.merge([piece * pure, pure, whole])
        self.template, self.smoothed = cache(self._template), cache(self._smoothed)
        values, weight, _ = self.template(2 * _CELLS, 2 * _CELLS)
        mean = (values * weight).sum()
        spread = ((values - mean) ** 2 * weight).sum() + 100
        self.unlike = 1 - cv2.exp(-np.square(cv2.blur(self.picture, (3, 3)) - mean) / (2 * spread))

    def _template(self, width: int, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return its values, their weights, and weights that set a ring round it against its inside. All are padded."""
        padded = cv2.copyMakeBorder(resized(self.layers, width, height), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        values, pure, cover = cv2.split(padded)
        weight = cv2.erode(cover, _SQUARE) if self.is_cut and min(width, height) > 2 * _CELLS else cover
        weight = (weight**4 + 1e-3) * pure + 1e-9
        ring = cv2.dilate(cover, _SQUARE) * (1 - cover) ** 2 + 1e-9
        weight /= weight.sum()
        return values / np.maximum(pure, 1e-3), weight, ring / ring.sum() - weight

    def _smoothed(self, across: int, down: int) -> tuple[np.ndarray, np.ndarray]:
        first, second = (cv2.blur(each, (across | 1, down | 1)) for each in (self.picture, self.unlike))
        return first, second

    def at_cells(self, size: np.ndarray, cells: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the picture, and its unlikeness to the piece, averaged over about one cell of a piece of `size`."""
        return self.smoothed(*(int(1.6 ** np.round(np.log(max(step, 1)) / np.log(1.6))) for step in size / cells))

    def best_place(self, size: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the score and the box of the best place for a piece of this width and height."""
        values, weight, rim = self.template(_CELLS, _CELLS)
        shape = np.maximum(sides(self.picture)[:2] * _CELLS / size, 1).round().astype(int).tolist()
        smooth, unlike = self.at_cells(size, (_CELLS, _CELLS))
        mean = float((values * weight).sum())
        small, centred = cv2.resize(smooth, shape) - mean, values - mean

        def under(picture: np.ndarray, kernel: np.ndarray) -> np.ndarray:
            sums = cv2.filter2D(picture, -1, kernel, anchor=(1, 1), borderType=cv2.BORDER_REPLICATE)
            return sums[: max(shape[1] - _CELLS + 1, 1), : max(shape[0] - _CELLS + 1, 1)]

        error = under(small * small, weight) - under(small, 2 * weight * centred) + float((weight * centred**2).sum())
        scores = -cv2.log(np.maximum(error, 0) + 12)
        if self.is_cut:
            scores += _RIM_WEIGHT * under(cv2.resize(unlike, shape), rim) + _AREA_WEIGHT * np.log(size.prod())
        _, peak, _, (x, y) = cv2.minMaxLoc(scores)
        return peak, np.array([x, y, x + _CELLS, y + _CELLS]) * sides(self.picture) / np.tile(shape, 2)

    def refined(self, box: np.ndarray, side: int, steps: int = 5) -> tuple[float, float, np.ndarray]:
        """Fit a box's edges by Gauss-Newton steps. Return its score, its correlation in fine detail, and the box."""
        cells = np.minimum(np.minimum(side, self.layers.shape[1::-1]), np.ceil(box[2:] - box[:2])).clip(4).astype(int)
        values, weight, rim = self.template(*cells.tolist())
        smooth, unlike = self.at_cells(box[2:] - box[:2], cells)
        root, best = np.sqrt(weight).ravel(), (np.inf, box, values)
        across, down = ((np.arange(n + 2, dtype=np.float32) - 0.5) / n for n in cells)

        def seen(picture: np.ndarray, box: np.ndarray) -> np.ndarray:
            to_picture = (placement(box, *cells) @ [[1, 0, -1], [0, 1, -1], [0, 0, 1]])[:2]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(picture, to_picture, values.shape[::-1], None, flags, cv2.BORDER_REPLICATE)

        for step in range(steps + 1):
            shown = seen(smooth, box)
            gap = values - shown
            offset = (gap * weight).sum()
            if (error := float(((gap - 0.8 * offset) ** 2 * weight).sum())) >= best[0]:
                break
            best = error, box, shown
            if step < steps:
                dx, dy = (cv2.Sobel(shown, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
                right, low = dx * across, dy * down[:, None]
                design = np.stack([dx - right, dy - low, right, low, np.ones_like(dx)]).reshape(5, -1) * root
                normal = design @ design.T
                normal += np.diag(1e-3 * normal.diagonal() + 1e-2)
                moves = np.linalg.solve(normal, design @ (gap.ravel() * root))[:4].clip(-1.2, 1.2)
                box = box + moves * np.tile((box[2:] - box[:2]) / cells, 2)
        error, box, shown = best
        inside = (weight > 0.3 * weight.max()).astype(np.float32)
        share = cv2.blur(inside, (5, 5)) + 1e-6
        own, other = (((each - cv2.blur(each * inside, (5, 5)) / share) * inside).ravel() for each in (values, shown))
        likeness = float(own @ other / np.sqrt((own @ own + 1) * (other @ other + 1)))
        score = -np.log(error + 6) - np.log(1.05 - likeness) * min(1.0, inside.sum() / 300)
        if self.is_cut:
            score += _RIM_WEIGHT * float((seen(unlike, box) * rim).sum())
            score += _AREA_WEIGHT * np.log(np.abs(box[2:] - box[:2]).prod() + 1)
        return score, likeness, box


def _sizes(own: np.ndarray, picture: np.ndarray, smallest: float) -> Iterator[list[np.ndarray]]:
    """Yield sizes to try, the likeliest first: its own, then others of its shape, then those of any shape."""
    full, shares = sides(picture)[:2], _SIZES[smallest <= _SIZES]
    fills = (own >= 0.97 * full).all()
    if (own <= full).all() and not fills:
        yield [own]
    if not fills:
        yield [own * share * (full / own).min() for share in np.geomspace(smallest, 1, 2 * len(shares))]
    yield [full * pair for pair in product(shares, repeat=2) if max(pair) <= _MAX_ASPECT * min(pair)]


def find_piece(
    piece: np.ndarray, cover: np.ndarray | None, picture: np.ndarray, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return a grey piece's box in a grey picture, and their correlation in fine detail.

    Args:
        cover: The piece's own pixels as 0 and 1, unless it is a plain crop.
        start: A box to try before any search.
    """
    search = _Search(piece, cover, picture)
    found = [] if start is None else [search.refined(start.astype(float), _ROUNDS[-1][0], 0)]
    for sizes in _sizes(sides(piece)[:2], picture, _SMALLEST_CROP if cover is None else _SIZES[0]):
        if found and max(found, key=lambda each: each[0])[1] >= CERTAIN:
            break
        places: list[Any] = [
            search.best_place(size) for size in sizes
        ]  # Each starts with its score and ends with its box.
        for side, count in _ROUNDS:
            places = [search.refined(each[-1], side) for each in sorted(places, key=lambda each: -each[0])[:count]]
        found += places
    _, likeness, box = max(found, key=lambda each: each[0])
    return box, likeness
