"""A drawn chest and upper abdomen, whose lesions have sizes that are known exactly. All places are in LPS mm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dicom_tools import Series, Volume
from dicom_tools.finding import Point
from dicom_tools.volume import RAS_TO_LPS

BODY_WIDTH_MM = 336.0
BODY_DEPTH_MM = 232.0
FIELD_MM = 384.0

_AIR, _LUNG, _FAT, _MUSCLE, _BLOOD, _LIVER, _MARROW, _CORTEX = -1000, -850, -100, 50, 170, 110, 220, 700
_BLUR_MM = 0.45
_SQUARENESS = 2.5  # Of the trunk, where an ellipse has 2.
_FINE = 2  # Anatomy is drawn this many times finer than the pixels, then averaged.
_BITS = 4  # OpenCV's fractional bits.
_TURN = np.linspace(0, 2 * np.pi, 96, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])

_HIATUS_MM = -120  # Below this the aorta is abdominal.

# Ellipsoids in the order in which they are drawn: centre, half-axes, HU and the structure that each belongs to.
_ORGANS = (
    ((0, 0, -260), (260, 200, 200), _FAT, "fat"),  # Under the diaphragm.
    ((2, 8, 0), (27, 110, 900), _FAT, "fat"),  # Mediastinum.
    ((18, -28, -8), (66, 56, 62), _FAT, "fat"),
    ((18, -28, -8), (60, 50, 56), 85, "heart"),
    ((38, -30, -12), (26, 24, 34), _BLOOD, "heart"),
    ((-10, -36, -8), (25, 27, 36), 150, "heart"),
    ((6, 2, 10), (28, 15, 24), _BLOOD, "heart"),
    ((-6, -32, 70), (16, 16, 60), _BLOOD, "ascending aorta"),
    ((20, -20, 62), (14, 19, 26), _BLOOD, "main pulmonary artery"),
    ((-3, 8, 150), (9, 9, 105), _AIR, "trachea"),
    ((66, 0, -130), (80, 90, 84), _FAT, "fat"),
    ((-70, 0, -125), (76, 88, 88), _LIVER, "liver"),
    ((-14, -46, -110), (60, 34, 42), _LIVER, "liver"),
    ((-48, 8, -122), (12, 5, 9), _BLOOD, "liver"),
    ((-92, 38, -104), (4, 6, 24), _BLOOD, "liver"),
    ((-34, -34, -108), (4, 3, 20), _BLOOD, "liver"),
    ((96, 38, -116), (30, 44, 52), 120, "spleen"),
    ((66, -28, -108), (30, 32, 44), 65, "stomach"),
    ((66, -27, -108), (25, 26, 38), 10, "stomach"),
    ((66, -44, -108), (15, 8, 24), _AIR, "stomach"),
    ((-22, 20, -120), (11, 9, 110), 140, "vena cava"),
    ((21, 32, 0), (12, 12, 900), _BLOOD, "descending aorta"),
    ((1, 26, 20), (6, 5, 110), 40, ""),
)
_TISSUES = {_AIR: "", _LUNG: "lung", _FAT: "fat", _MUSCLE: "muscle", _MARROW: "bone", _CORTEX: "bone"}
_NAMES = tuple(dict.fromkeys([*_TISSUES.values(), *(organ[3] for organ in _ORGANS)]))


@dataclass(frozen=True)
class Lesion:
    """An ellipsoid to draw into a phantom.

    Attributes:
        centre_lps: Its centre, in LPS millimetres.
        long_mm, short_mm: The exact axes of its axial cut through the centre. No other cut is longer.
        angle_deg: The direction of its long axis within the slice.
        hu: Its density.
    """

    centre_lps: Point
    long_mm: float
    short_mm: float
    angle_deg: float = 0
    hu: float = 35


def make_phantom(
    lesions: Sequence[Lesion] = (),
    *,
    z_range_mm: tuple[float, float] = (-140, 70),
    slice_mm: float = 2.5,
    size: int = 512,
    shift_mm: Point = (0, 0, 0),
    seed: int = 0,
    series: Series | None = None,
) -> Volume:
    """Return a made-up CT of a chest and upper abdomen with these lesions, with blur, partial volume and noise.

    The lungs lie around x = ±80 above z = -30, and the liver around (-70, 0, -110).

    Args:
        size: Pixels across the field of view.
        shift_mm: How far the patient, with the lesions, lies from the usual place.
        seed: Sets the noise. The anatomy is always the same.
    """
    pixel_mm = FIELD_MM / size
    zs = np.arange(z_range_mm[0], z_range_mm[1] + slice_mm / 2, slice_mm)
    first_mm = (pixel_mm - FIELD_MM) / 2
    origin = first_mm - np.array(shift_mm[:2])  # The first pixel's centre, in the patient's own frame.
    vessels = np.array([vessel for vessel in _lung_vessels() if all(_is_clear(vessel, lesion) for lesion in lesions)])
    random = np.random.default_rng(seed)
    hu = np.empty((len(zs), size, size), np.int16)
    for k, z in enumerate(zs - shift_mm[2]):
        canvas = _Canvas(size * _FINE, pixel_mm / _FINE, origin - (pixel_mm - pixel_mm / _FINE) / 2)
        _draw_anatomy(canvas, z, slice_mm, vessels)
        image = cv2.resize(canvas.hu, (size, size), interpolation=cv2.INTER_AREA).astype(np.float32)
        for lesion in lesions:
            _add_lesion(image, lesion, origin, pixel_mm, z, slice_mm)
        noise = cv2.GaussianBlur(random.standard_normal((size, size), np.float32), (0, 0), 0.7)
        hu[k] = np.clip(cv2.GaussianBlur(image, (0, 0), _BLUR_MM / pixel_mm) + 28 * noise, -1024, None).round()
    affine_lps = np.diag([pixel_mm, pixel_mm, slice_mm, 1])
    affine_lps[:3, 3] = first_mm, first_mm, zs[0]
    return Volume(hu.transpose(2, 1, 0), RAS_TO_LPS @ affine_lps, series=series)


def phantom_masks(phantom: Volume) -> dict[str, np.ndarray]:
    """Return the true mask [i, j, k] of each structure in a scan that `make_phantom` made without a shift."""
    size, pixel_mm, first = phantom.shape[0], phantom.spacing_mm[0], phantom.to_lps((0, 0, 0))
    zs = first[2] + np.arange(phantom.shape[2]) * phantom.spacing_mm[2]
    codes = np.empty(phantom.shape, np.uint8, order="F")
    for k, z in enumerate(zs):
        canvas = _Canvas(size * 3, pixel_mm / 3, first[:2] - pixel_mm / 3, named=True)
        _draw_anatomy(canvas, z, phantom.spacing_mm[2], np.zeros((0, 7)))
        codes[:, :, k] = canvas.hu[1::3, 1::3].T
    masks = {name: codes == code for code, name in enumerate(_NAMES) if name}
    y = first[1] + pixel_mm * np.arange(size)[:, None]
    x = first[0] + pixel_mm * np.arange(size)[:, None, None]
    lung, aorta = masks.pop("lung"), masks["descending aorta"]
    body = np.abs(2 * x / BODY_WIDTH_MM) ** _SQUARENESS + np.abs(2 * y / BODY_DEPTH_MM) ** _SQUARENESS < 1
    sides = {"right lung": lung & (x < 0), "left lung": lung & (x >= 0), "body": np.broadcast_to(body, codes.shape)}
    return (
        masks | sides | {"descending aorta": aorta & (zs >= _HIATUS_MM), "abdominal aorta": aorta & (zs < _HIATUS_MM)}
    )


class _Canvas:
    """One slice as [row, column], drawn on in millimetres. A `named` one takes places in `_NAMES` for HU."""

    def __init__(self, size: int, pixel_mm: float, origin: np.ndarray, *, named: bool = False) -> None:
        self._pixel_mm, self._origin, self._named = pixel_mm, origin, named
        self.hu = np.full((size, size), self._ink(_AIR)[0], np.int16)

    def _ink(self, hu: float, name: str | None = None) -> tuple[float]:
        return (_NAMES.index(_TISSUES.get(int(hu), "") if name is None else name) if self._named else hu,)

    def _fixed(self, points: np.ndarray) -> np.ndarray:
        return np.round((points - self._origin) / self._pixel_mm * 2**_BITS).astype(np.int32)

    def fill(self, hu: float, *outlines: np.ndarray, name: str | None = None) -> None:
        """Fill an outline, or the ring between two."""
        cv2.fillPoly(self.hu, [self._fixed(outline) for outline in outlines], self._ink(hu, name), shift=_BITS)

    def stroke(self, hu: float, points: np.ndarray, width_mm: float) -> None:
        """Draw a line with round ends."""
        cv2.polylines(
            self.hu, [self._fixed(points)], False, self._ink(hu), max(1, round(width_mm / self._pixel_mm)), shift=_BITS
        )


def _oval(x: float, y: float, half_x: float, half_y: float, *, squareness: float = 2) -> np.ndarray:
    return np.sign(_CIRCLE) * np.abs(_CIRCLE) ** (2 / squareness) * (half_x, half_y) + (x, y)


def _draw_anatomy(canvas: _Canvas, z: float, slice_mm: float, vessels: np.ndarray) -> None:
    def trunk(half_x: float, half_y: float) -> np.ndarray:
        return _oval(0, 0, half_x, half_y, squareness=_SQUARENESS)

    taper = math.sqrt(max(1 - (max(z + 30, 0) / 210) ** 2, 0.05))
    half_x, half_y = 138 * taper, 88 * (1 + taper) / 2
    canvas.fill(_LUNG, trunk(half_x, half_y))
    _draw_vessels(canvas, z, slice_mm, vessels)
    for (x, y, centre_z), (a, b, c), hu, name in _ORGANS:
        if (squared := 1 - ((z - centre_z) / c) ** 2) > 0:
            canvas.fill(hu, _oval(x, y, a * math.sqrt(squared), b * math.sqrt(squared)), name=name)

    skin = trunk(BODY_WIDTH_MM / 2, BODY_DEPTH_MM / 2)
    canvas.fill(_AIR, trunk(400, 400), skin)
    canvas.fill(20, skin, trunk(half_x, half_y))
    canvas.fill(_FAT, trunk(BODY_WIDTH_MM / 2 - 2, BODY_DEPTH_MM / 2 - 2), trunk(half_x, half_y))
    canvas.fill(_MUSCLE, trunk(half_x + 16, half_y + 14), trunk(half_x, half_y))
    ribs = trunk(half_x + 6, half_y + 6)
    for side in (-1, 1):
        canvas.fill(_MUSCLE, _oval(side * 22, 90, 24, 17))
        for rib in range(5):  # Ribs slope, so each lies further forward in a lower slice.
            start = round(20 - (rib * 8 - z * 0.3) % 40)
            arc = ribs[np.arange(start - 2, start + 1)] * (side, 1)
            canvas.stroke(_CORTEX, arc, 7)
            canvas.stroke(_MARROW, arc, 3.5)
    canvas.stroke(_CORTEX, np.array([[0, 82], [0, 102]]), 5)
    canvas.fill(_CORTEX - 150, _oval(0, 77, 14, 12), name="bone")
    canvas.fill(25, _oval(0, 76, 8, 7))
    is_disc = z % 27 < 5
    canvas.fill(130 if is_disc else _CORTEX, _oval(0, 53, 19, 16))
    canvas.fill(90 if is_disc else _MARROW, _oval(0, 53, 17.5, 14.5))
    if z > -50:  # The sternum.
        canvas.fill(_CORTEX, _oval(0, -half_y - 6, 14, 5))
        canvas.fill(_MARROW, _oval(0, -half_y - 6, 12.5, 3.5))
    table_x = np.linspace(-180, 180, 25)
    for y in (128, 146):
        canvas.stroke(150, np.column_stack([table_x, y - table_x**2 / 1800]), 2)


def _lung_vessels() -> Iterator[tuple[float, ...]]:
    """Yield the straight pieces of two branching trees, as start, end and diameter."""
    random = np.random.default_rng(7)
    trunks = [(side, y, z) for side in (-1, 1) for y in (-0.9, 0, 0.9) for z in (-1, -0.1, 1.1)]
    stack = [(np.array([26.0 * way[0], 12, 28]), np.array(way), 5.5) for way in trunks]
    while stack:
        start, way, diameter = stack.pop()
        way = way / np.linalg.norm(way)
        end = start + way * (8 + 3.4 * diameter) * random.uniform(0.7, 1.2)
        yield (*start, *end, diameter)
        if diameter > 0.8:
            bend = random.normal(0, 0.36, 3)
            stack += [(end, way + bend, diameter * 0.72), (end, way - bend, diameter * 0.64)]


def _is_clear(vessel: Sequence[float], lesion: Lesion) -> bool:
    """Tell whether a vessel keeps off a lesion, whose outline would otherwise be in doubt."""
    gap = np.linalg.norm(np.linspace(vessel[:3], vessel[3:6], 12) - lesion.centre_lps, axis=1).min()
    return bool(gap > (lesion.long_mm + vessel[6]) / 2 + 2)


def _draw_vessels(canvas: _Canvas, z: float, slice_mm: float, vessels: np.ndarray) -> None:
    start, way, diameter = vessels[:, :3], vessels[:, 3:6] - vessels[:, :3], vessels[:, 6]
    reach = np.outer((slice_mm + diameter / 2) / 2, [-1, 1])
    spans = np.clip((z + reach - start[:, 2:]) / way[:, 2:], 0, 1)  # The part of each piece inside the slice.
    for n in sorted(np.flatnonzero(spans[:, 0] != spans[:, 1]), key=diameter.__getitem__):
        share = min(1, diameter[n] / (slice_mm + 1))
        canvas.stroke(_LUNG + share * (60 - _LUNG), start[n, :2] + np.outer(spans[n], way[n, :2]), diameter[n] * 0.8)


def _add_lesion(
    image: np.ndarray, lesion: Lesion, origin: np.ndarray, pixel_mm: float, z: float, slice_mm: float
) -> None:
    """Mix the lesion into each pixel by the share of the voxel that it fills."""
    centre, (a, b) = np.array(lesion.centre_lps), (lesion.long_mm / 2, lesion.short_mm / 2)
    if abs(z - centre[2]) > b + slice_mm / 2:
        return
    low, high = (
        np.clip((centre[:2] + r - origin) // pixel_mm, 0, len(image)).astype(int) for r in (-a, a + 2 * pixel_mm)
    )
    samples = 4
    x, y = (
        origin[n] + ((np.arange(low[n] * samples, high[n] * samples) + 0.5) / samples - 0.5) * pixel_mm - centre[n]
        for n in (0, 1)
    )
    cos, sin = math.cos(math.radians(lesion.angle_deg)), math.sin(math.radians(lesion.angle_deg))
    radial = ((x * cos + y[:, None] * sin) / a) ** 2 + ((y[:, None] * cos - x * sin) / b) ** 2
    half_height = b * np.sqrt(np.maximum(1 - radial, 0))
    top, bottom = z - centre[2] + slice_mm / 2, z - centre[2] - slice_mm / 2
    filled = np.maximum(np.minimum(half_height, top) - np.maximum(-half_height, bottom), 0) / slice_mm
    patch = image[low[1] : high[1], low[0] : high[0]]
    patch += filled.reshape(patch.shape[0], samples, patch.shape[1], samples).mean((1, 3)) * (lesion.hu - patch)
