"""Each quantity's definition, on a structure's shape. The model's shapes and reference masks share it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from dicom_tools import Outline
from dicom_tools.mask_geometry import length, long_axis, widest_chord
from dicom_tools.volume import RAS_TO_LPS
from medvlm_num.tasks.organs.looks import FINE_MM

PATH_SMOOTHING_MM = 6.0
STRETCH_MM = 12.0  # A diameter is a median over this much of a tube, so that one branch or bad slice does not set it.
ROUND_WITHIN_MM = 1.5  # A round tube's diameter is its mean one, but never this much less than its longest.
MAX_ELONGATION = 1.35  # Beyond it a round tube is turning or branching, and only its shortest diameter holds.
MAX_PEAK = 1.1  # A tube along the slices is widest through its axis, by up to this over the running median.
_DIRECTIONS = np.random.default_rng(0).standard_normal((400, 3))
_INSCRIBED_ZOOM = 4


@dataclass(frozen=True)
class Size:
    """A value, the place `n` in its shape of the slice that shows it, and its calipers [2, 3] if it is a length."""

    value: float
    n: int
    ends_lps: np.ndarray | None = None


@dataclass(frozen=True)
class Solid:
    """One structure, cut to its box.

    Attributes:
        shares: How much of each `FINE_MM` pixel it fills, from 0 to 255, as [n, y, x]. Its edge lies at a half.
        corner: Where its first pixel lies in the slices that it was cut from, as (n, y, x).
        affine_lps: 4x4 map from its (x, y, n) to LPS millimetres.
    """

    shares: np.ndarray
    corner: tuple[int, ...]
    affine_lps: np.ndarray

    @classmethod
    def cut(cls, shares: np.ndarray, affine_lps: np.ndarray, corner: tuple[int, ...] = (0, 0, 0)) -> Solid | None:
        """Cut shares that start at `corner` of the slices with `affine_lps` to their box. None if they are empty."""
        if not (box := bounds(shares > 127, (0, 2, 2))):
            return None
        start = tuple(side.start + offset for side, offset in zip(box, corner, strict=True))
        moved = affine_lps.copy()
        moved[:, 3] = affine_lps @ [*start[::-1], 1]
        return cls(shares[box], start, moved)

    @cached_property
    def inside(self) -> np.ndarray:
        """The pixels within its edge."""
        return self.shares > 127

    @cached_property
    def areas_mm2(self) -> np.ndarray:
        """Its area on each slice."""
        return np.array([np.count_nonzero(image) for image in self.inside]) * FINE_MM**2

    @cached_property
    def step_mm(self) -> float:
        """The distance between its slices."""
        return float(abs(np.linalg.det(self.affine_lps)) / FINE_MM**2)

    @cached_property
    def outline(self) -> Outline:
        """Its mask in patient space."""
        return Outline.of(self.inside.T, RAS_TO_LPS @ self.affine_lps)

    @cached_property
    def rim(self) -> np.ndarray:
        """The corners of each slice's convex hull, as pixels [count, 3] of (x, y, n)."""
        hulls = {n: _hull(self.inside[n]) for n in np.flatnonzero(self.areas_mm2)}
        return np.concatenate([np.column_stack([hull, np.full(len(hull), n)]) for n, hull in hulls.items()])

    def has(self, place: int) -> bool:
        """Tell whether it is on one of the slices that it was cut from."""
        return 0 <= place - self.corner[0] < len(self.shares) and bool(self.areas_mm2[place - self.corner[0]])

    def contours(self, n: int) -> list[np.ndarray]:
        """Return its closed edges on one slice, each [points, 2] of (x, y), to a fraction of a pixel."""
        padded = cv2.copyMakeBorder(self.shares[n], 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
        return [contour[:, ::-1] - 1 for contour in find_contours(padded, 127.5)]

    def to_lps(self, xy: np.ndarray, n: float | np.ndarray) -> np.ndarray:
        """Map pixels [count, 2] on slice `n` to LPS millimetres."""
        return np.column_stack([xy, np.broadcast_to(n, len(xy)), np.ones(len(xy))]) @ self.affine_lps[:3].T

    def calipers(self, xy: np.ndarray, n: int) -> Size:
        """Return the length between two pixels of one slice."""
        ends = self.to_lps(xy, n)
        return Size(length(ends), n, ends)


def bounds(mask: np.ndarray, margins: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the box of a mask [n, y, x] with margins, or nothing if it is empty."""
    flat = np.asarray(mask.any(0))
    filled = [np.flatnonzero(line) for line in (mask.any((1, 2)), flat.any(1), flat.any(0))]
    if not len(filled[0]):
        return ()
    sides = zip(filled, margins, mask.shape, strict=True)
    return tuple(slice(max(int(at[0]) - more, 0), min(int(at[-1]) + 1 + more, size)) for at, more, size in sides)


def _hull(image: np.ndarray) -> np.ndarray:
    edges = cv2.findContours(image.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.convexHull(np.concatenate(edges)).reshape(-1, 2)


def volume_of(shape: Solid) -> Size:
    """In cubic millimetres."""
    return Size(float(shape.areas_mm2.sum() * shape.step_mm), int(shape.areas_mm2.argmax()))


def longest(shape: Solid) -> Size:
    """The greatest distance between two of its points, in any direction."""
    points = shape.to_lps(shape.rim[:, :2], shape.rim[:, 2])
    outer = points[np.unique((_DIRECTIONS @ points.T).argmax(1))]
    ends = outer[list(divmod(int(((outer[:, None] - outer) ** 2).sum(-1).argmax()), len(outer)))]
    # Those are voxel centres. An organ tapers, so it fills on average half of its end slices' outer halves.
    reach = shape.affine_lps[:3, :3] * (0.5, 0.5, 0.25)
    way = (ends[1] - ends[0] + 1e-6) @ reach
    ends = ends + np.outer([-1, 1], reach @ way / np.linalg.norm(way))
    return Size(length(ends), int(shape.areas_mm2.argmax()), ends)


def box_of(shape: Solid) -> np.ndarray:
    """Its least and greatest LPS coordinates, between outer faces, as [2, 3]."""
    points, half = shape.to_lps(shape.rim[:, :2], shape.rim[:, 2]), np.abs(shape.affine_lps[:3, :3]).sum(1) / 2
    return np.array([points.min(0) - half, points.max(0) + half])


def span(shape: Solid) -> Size:
    """Its extent from head to foot."""
    ends = box_of(shape)
    ends[:, :2] = ends[:, :2].mean(0)
    return Size(length(ends), int(shape.areas_mm2.argmax()), ends)


def area(shape: Solid, n: int | None) -> Size:
    """On slice `n`, or at its largest, as are the lengths below."""
    n = int(shape.areas_mm2.argmax()) if n is None else n
    return Size(float(shape.areas_mm2[n]), n)


def extent(shape: Solid, n: int | None, axis: int) -> Size:
    """From side to side for axis 0, and from front to back for axis 1."""
    if n is None:
        reach = shape.shares.max(1 + axis)
        inside = reach > 127
        pixels = (inside.shape[1] - inside[:, ::-1].argmax(1) - inside.argmax(1)) * inside.any(1)
        n = int((pixels + reach.mean(1) / 256).argmax())
    points = np.concatenate(shape.contours(n))
    ends = points[[points[:, axis].argmin(), points[:, axis].argmax()]]
    ends[:, 1 - axis] = ends[:, 1 - axis].mean()
    return shape.calipers(ends, n)


def axes(shape: Solid, n: int | None, *, short: bool) -> Size:
    """The longest diameter, or the longest chord at right angles to it on the same slice."""
    if n is None:
        rim = shape.rim.astype(float)
        n = int(max(np.flatnonzero(shape.areas_mm2), key=lambda n: length(long_axis([rim[rim[:, 2] == n, :2]]))))
    contours = shape.contours(n)
    ends = long_axis(contours)
    return shape.calipers(widest_chord(contours, ends[1] - ends[0]) if short else ends, n)


def density(shape: Solid, hu: np.ndarray, n: int | None) -> tuple[np.ndarray, float]:
    """Return the HU of its pixels but the outermost, which are partly of its neighbours, and the mean of all."""
    inside, hu = (shape.inside, hu) if n is None else (shape.inside[n], hu[n])
    core = cv2.erode(inside.view(np.uint8).reshape(-1, inside.shape[-1]), np.ones((3, 3), np.uint8))
    return hu[core.view(bool).reshape(inside.shape) if core.any() else inside], float(hu[inside].mean())


def steady(values: np.ndarray, shape: Solid) -> np.ndarray:
    """Return the running median of a value per cut."""
    return ndimage.median_filter(values, 2 * round(STRETCH_MM / 2 / shape.step_mm) + 1, mode="mirror")


def widest(widths: np.ndarray, shape: Solid) -> int:
    """Return the place of the cut whose width is the largest running median."""
    medians = steady(widths, shape)
    return int((np.abs(widths - medians.max()) + medians.max() - medians).argmin())


@dataclass(frozen=True)
class Tube:
    """A tube's cuts, each as the ellipse with its moments, and how wide they are at right angles to its path.

    Attributes:
        ns, centres, spreads: The slices that it is on, and its cut's centre [2] and covariance [2, 2] in pixels.
        across_mm: Its shortest and longest diameters across its path, as [len(ns), 2].
    """

    shape: Solid
    ns: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    across_mm: np.ndarray

    @classmethod
    def of(cls, shape: Solid) -> Tube:
        """Follow a shape from slice to slice."""
        ns, centres, spreads = np.flatnonzero(shape.areas_mm2), [], []
        for n in ns.tolist():
            m = max((cv2.moments(edge.astype(np.float32)) for edge in shape.contours(n)), key=lambda m: m["m00"])
            size = max(m["m00"], 1e-6)
            centres.append(np.array([m["m10"], m["m01"]]) / size)
            spreads.append(np.array([[m["mu20"], m["mu11"]], [m["mu11"], m["mu02"]]]) / size + 1e-6 * np.eye(2))
        path = shape.to_lps(np.array(centres), ns)
        apart = (ns - ns[:, None]).astype(float)
        weights = np.exp(-0.5 * (apart / max(PATH_SMOOTHING_MM / shape.step_mm, 0.7)) ** 2)
        apart -= (weights * apart).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        # The slope of a local straight line. A lone slice has none, and counts as square to the path.
        tangents = (weights * apart) @ path + 1e-6 * np.cross(*shape.affine_lps[:3, :2].T)
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        flatten = (np.eye(3) - tangents[:, :, None] * tangents[:, None]) @ shape.affine_lps[:3, :2]
        variances = np.linalg.eigvalsh(flatten @ spreads @ flatten.transpose(0, 2, 1))[:, 1:]
        return cls(shape, ns, np.array(centres), np.array(spreads), 4 * np.sqrt(variances.clip(min=1e-9)))

    @property
    def elongated(self) -> np.ndarray:
        """Which cuts are far from round."""
        return self.across_mm[:, 1] > MAX_ELONGATION * self.across_mm[:, 0]

    def diameter(self, n: int | None, *, round_: bool) -> Size:
        """On slice `n`, or at its largest. A tube that is not `round_` by nature has its longest diameter."""
        shortest, widths = self.across_mm.T
        if round_:
            mean = np.maximum(self.across_mm.mean(1), widths - ROUND_WITHIN_MM)
            widths = np.where(self.elongated, shortest, mean)
        at = widest(widths, self.shape) if n is None else int(np.searchsorted(self.ns, n))
        # The calipers are the chord of the slice's own ellipse, through its centre, that has this length.
        variances, ways = np.linalg.eigh(self.spreads[at])
        half = widths[at] / FINE_MM / 2
        share = np.clip((1 / variances[0] - 4 / half**2) / max(1 / variances[0] - 1 / variances[1], 1e-9), 0, 1)
        way = ways @ np.sqrt([1 - share, share])
        return self.shape.calipers(self.centres[at] + np.outer([-half, half], way), int(self.ns[at]))


def inscribed(shape: Solid, n: int | None) -> Size:
    """The diameter of the largest circle within a cut: the width of a tube that runs along the slice."""
    sizes = []
    for at in np.flatnonzero(shape.areas_mm2).tolist() if n is None else [n]:
        zoomed = cv2.resize(np.pad(shape.shares[at], 1), None, fx=_INSCRIBED_ZOOM, fy=_INSCRIBED_ZOOM) > 127
        depth = cv2.distanceTransform(zoomed.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        centre = (np.array(cv2.minMaxLoc(depth)[3]) + 0.5) / _INSCRIBED_ZOOM - 1.5
        offsets = np.concatenate(shape.contours(at)) - centre
        sizes.append(shape.calipers(centre + np.outer([-1, 1], offsets[(offsets**2).sum(1).argmin()]), at))
    widths = np.array([size.value for size in sizes])
    return sizes[int((widths * (widths <= MAX_PEAK * steady(widths, shape))).argmax())]


def chest_width(right: Solid, left: Solid, places: range) -> Size | None:
    """The greatest distance between the lungs' outer edges. Its `n`, like `places`, counts the uncut slices."""
    shared = [n for n in places if right.has(n) and left.has(n)]
    if not shared:
        return None

    def outer(lung: Solid, n: int, side: int) -> np.ndarray:
        points = np.concatenate(lung.contours(n - lung.corner[0]))
        return points[(side * points[:, 0]).argmax()] + lung.corner[:0:-1]

    def pixels(n: int) -> int:
        first, last = (np.flatnonzero(lung.inside[n - lung.corner[0]].any(0)) for lung in (right, left))
        return int(last[-1] - first[0])

    n = max(shared, key=pixels)
    ends = np.array([outer(right, n, -1), outer(left, n, 1)]) - right.corner[:0:-1]
    ends[:, 1] = ends[:, 1].mean()
    return replace(right.calipers(ends, n - right.corner[0]), n=n)
