"""A finding's pictures, turned as radiologists read them: the patient's left on the right, the back at the bottom."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from functools import cache
from itertools import cycle

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dicom_tools import Finding, Measurement, Outline, Volume
from dicom_tools.windows import WINDOWS
from medvlm_num.views import shows_lung
from pipelines.results import Picture

SHEET_WINDOWS = list(WINDOWS)[:3]  # The offline page has each slice in these.
_BONE_HU, _BONE_SHARE = 300, 0.25  # Set by hand: with this much bone round it, a lesion is shown in the bone window.
CALIPER_COLOURS = ((255, 213, 74), (79, 216, 255))
OUTLINE_COLOUR = (120, 240, 140)
PANEL_PX = 512
CAPTION_PX = 48
# A sheet holds every slice through a lesion and a margin beyond it, at the scan's own resolution.
MARGIN_MM, FEWEST_NEIGHBOURS = 6, 5
SMALLEST_TILE_PX, LARGEST_TILE_PX = 96, 1024
SHEET_PX, SHEET_PIXELS = 32_000, 24_000_000  # Browsers decode no wider picture, and tablets none much larger.
SPREAD_SLICES = 24  # Through the whole scan, for a report's finding that names no image.
CLOSE_UP_MM = 180  # A larger field is a structure's, which gets one slice, unless it is a lesion's.
FIELDS_MM = (50, 80, 120, 180, 260, 340, 420, 500, 640)

GREY = (170, 178, 189)
AMBER = (255, 170, 60)
_SUBPIXEL_BITS = 4


class ScreenPlane:
    """Millimetres in an axial slice, with x to the right of the screen and y down it."""

    def __init__(self, volume: Volume) -> None:
        steps = volume.affine_lps[:3, :2]
        across = int(abs(steps[0, 1]) / volume.spacing_mm[1] > abs(steps[0, 0]) / volume.spacing_mm[0])
        self.from_voxel = np.zeros((2, 2))
        for screen_axis, voxel_axis in enumerate((across, 1 - across)):
            sign = math.copysign(1, steps[screen_axis, voxel_axis])
            self.from_voxel[screen_axis, voxel_axis] = sign * volume.spacing_mm[voxel_axis]
        self._volume = volume
        size = np.array(volume.shape[:2])
        self.centre = self.from_voxel @ ((size - 1) / 2)
        self.field_mm = float(max(size * volume.spacing_mm[:2]))

    def locate(self, points_lps: object) -> np.ndarray:
        """Map LPS points [..., 3] to this plane's millimetres [..., 2]."""
        return self._volume.to_voxel(np.asarray(points_lps))[..., :2] @ self.from_voxel.T

    def contours(self, outline: Outline, k: int) -> list[np.ndarray]:
        """Return the closed lines, in this plane's millimetres, in which slice `k` cuts an outline."""
        return [edge @ self.from_voxel.T for edge in edges(outline.slice(self._volume, k))]

    def sample(self, hu: np.ndarray, centre: np.ndarray, field_mm: float, size: int) -> np.ndarray:
        """Cut a square of `size` pixels, as [row, column], from a slice [i, j]."""
        to_voxel, step = np.linalg.inv(self.from_voxel), field_mm / size
        matrix = np.column_stack([to_voxel * step, to_voxel @ (centre - step * (size - 1) / 2)])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(np.asarray(hu.T, np.float32), matrix, (size, size), flags=flags, borderValue=(-1024,))


def edges(mask: np.ndarray) -> list[np.ndarray]:
    """Return a 2D mask's closed contours, each [points, 2] in array indices."""
    from dicom_tools.mask_geometry import outlines  # scikit-image is slow to import.

    return outlines(mask)


def draw_finding(
    volume: Volume, finding: Finding, measurements: Sequence[Measurement], *, stem: str, verified: bool = False
) -> tuple[Picture | None, dict[str, bytes]]:
    """Draw a finding, or the place where nothing was measured.

    Without a place in the scan there is no picture, unless a report quotes it: then the reader gets whole slices.

    Args:
        stem: The files' path in the result folder, without an ending.
        verified: A reader has signed it.
    """
    volume = volume.axial()
    plane = ScreenPlane(volume)
    key = finding.key_slice
    if key is None and finding.point_lps and volume.contains(finding.point_lps):
        key = int(np.clip(round(volume.to_voxel(finding.point_lps)[2]), 0, volume.shape[2] - 1))
    if key is None and not finding.reported:
        return None, {}
    count, ks = volume.shape[2], list[int]()
    if key is None:
        ks = list(range(count)[:: math.ceil(count / SPREAD_SLICES)])
        key = ks[len(ks) // 2]
    lengths = [m for m in measurements if m.endpoints_lps and m.key_slice in (None, key)]
    contours = plane.contours(finding.outline, key) if finding.outline else []
    ends = plane.locate([m.endpoints_lps for m in lengths]) if lengths else np.empty((0, 2, 2))
    extent = np.concatenate([ends.reshape(-1, 2), *contours])
    size_mm = max([*(m.value for m in lengths), *np.ptp(extent, axis=0).tolist()]) if len(extent) else 10.0
    field_mm: float = next((f for f in FIELDS_MM if f >= min(2 * size_mm, size_mm + 60)), FIELDS_MM[-1])
    if len(extent):
        centre = (extent.min(axis=0) + extent.max(axis=0)) / 2
    elif finding.point_lps:
        centre = plane.locate(finding.point_lps)
    else:
        centre, field_mm = plane.centre, plane.field_mm
    tile_px = int(np.clip(8 * math.ceil(field_mm / volume.spacing_mm[:2].min() / 8), SMALLEST_TILE_PX, LARGEST_TILE_PX))
    hu, window = volume.slice(key), 1
    is_lesion = bool(finding.point_lps and (field_mm <= CLOSE_UP_MM or finding.tracking_uid))
    if is_lesion:
        window = _choose_window(plane.sample(hu, centre, size_mm + 12, 32))
    elif finding.reported and finding.reported.site == "lung":
        window = 0
    if not ks:
        ks = _slices_round(volume, finding, key, size_mm, tile_px) if is_lesion or finding.reported else [key]
    ks.sort(reverse=bool(volume.normal_lps[2] > 0))  # From the head down.

    tiles = np.hstack([plane.sample(volume.slice(k), centre, field_mm, tile_px) for k in ks])
    stack = Image.fromarray(np.vstack([grey(tiles, n) for n in range(len(SHEET_WINDOWS))]))
    canvas = _panels(plane, hu, window, centre, field_mm, ends, contours, marked=finding.point_lps is not None)
    _caption(canvas, finding, lengths, volume.sources[key].number, window, field_mm, verified=verified)
    picture = Picture(
        file=f"{stem}.jpg",
        stack=f"{stem}-slices.jpg",
        field_mm=field_mm,
        images=tuple(volume.sources[k].number for k in ks),
        key=ks.index(key),
        window=window,
        step_mm=float(volume.spacing_mm[2] * (abs(ks[1] - ks[0]) if len(ks) > 1 else 1)),
        calipers=tuple(map(tuple, (ends - centre).reshape(-1, 4).round(3).tolist())),
    )
    return picture, {picture.file: jpeg(canvas, subsampling="4:2:2"), picture.stack: jpeg(stack)}


def _slices_round(volume: Volume, finding: Finding, key: int, size_mm: float, tile_px: int) -> list[int]:
    """Return every slice through a lesion and a little beyond; the nearest to `key`, if a sheet cannot hold all."""
    step_mm = volume.spacing_mm[2]
    reach = max(FEWEST_NEIGHBOURS, math.ceil((size_mm / 2 + MARGIN_MM) / step_mm))
    first, last = key - reach, key + reach
    if box := finding.box:
        low, high = sorted(volume.to_voxel([box.min_lps, box.max_lps])[:, 2])
        first, last = min(first, round(low - MARGIN_MM / step_mm)), max(last, round(high + MARGIN_MM / step_mm))
    most = min(SHEET_PX // tile_px, SHEET_PIXELS // (len(SHEET_WINDOWS) * tile_px**2))
    return sorted(range(max(first, 0), min(last + 1, volume.shape[2])), key=lambda k: abs(k - key))[:most]


def _choose_window(hu: np.ndarray) -> int:
    """Return the place in SHEET_WINDOWS of the window for a patch that just holds the lesion."""
    if shows_lung(hu):
        return 0
    return 2 if (hu > _BONE_HU).mean() > _BONE_SHARE else 1


def grey(hu: np.ndarray, window: int) -> np.ndarray:
    level, width = WINDOWS[SHEET_WINDOWS[window]]
    return cv2.addWeighted(hu, 255 / width, hu, 0, 255 * (0.5 - level / width), dtype=cv2.CV_8U)


def _panels(
    plane: ScreenPlane,
    hu: np.ndarray,
    window: int,
    centre: np.ndarray,
    field_mm: float,
    ends: np.ndarray,
    contours: Sequence[np.ndarray],
    *,
    marked: bool,
) -> Image.Image:
    """Draw the whole slice on the left, and the close-up with its outline and calipers on the right."""
    whole, close = (
        cv2.cvtColor(grey(plane.sample(hu, at, side_mm, PANEL_PX), window), cv2.COLOR_GRAY2RGB)
        for at, side_mm in ((plane.centre, plane.field_mm), (centre, field_mm))
    )
    middle = (PANEL_PX - 1) / 2
    if field_mm < plane.field_mm / 2:
        corners = centre + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]]) * field_mm / 2
        line(whole, (corners - plane.centre) * PANEL_PX / plane.field_mm + middle, CALIPER_COLOURS[0])
    for contour in contours:
        line(close, (contour - centre) * PANEL_PX / field_mm + middle, OUTLINE_COLOUR)
    for pair, colour in zip((ends - centre) * PANEL_PX / field_mm + middle, cycle(CALIPER_COLOURS)):
        along = (pair[1] - pair[0]) / max(float(np.linalg.norm(pair[1] - pair[0])), 1e-6)
        tick = 6 * np.array([[-along[1], along[0]], [along[1], -along[0]]])
        for points in (pair, pair[0] + tick, pair[1] + tick):
            line(close, points, colour)
    if marked and not len(ends):
        for arm in np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]):
            line(close, middle + np.outer([10, 26], arm), AMBER)
    bar_px = _scale_bar_mm(field_mm) * PANEL_PX / field_mm
    line(close, np.array([[16, 494], [16, 500], [16 + bar_px, 500], [16 + bar_px, 494]]), (255, 255, 255))
    close[:, :2] = 0
    return Image.fromarray(np.vstack([np.hstack([whole, close]), np.zeros((CAPTION_PX, 2 * PANEL_PX, 3), np.uint8)]))


def _scale_bar_mm(field_mm: float) -> int:
    return 10 if field_mm <= CLOSE_UP_MM else 100


def line(panel: np.ndarray, points: np.ndarray, colour: tuple[int, int, int]) -> None:
    """Draw a thin line with a dark edge, so that it shows on white and on black."""
    fixed = [np.round(points * 2**_SUBPIXEL_BITS).astype(np.int32)]
    cv2.polylines(panel, fixed, False, (20, 20, 20), 2, cv2.LINE_AA, _SUBPIXEL_BITS)
    cv2.polylines(panel, fixed, False, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _caption(
    canvas: Image.Image,
    finding: Finding,
    lengths: Sequence[Measurement],
    image: int | None,
    window: int,
    field_mm: float,
    *,
    verified: bool,
) -> None:
    draw = ImageDraw.Draw(canvas)

    def write(x: float, y: float, text: str, colour: tuple[int, int, int] = GREY, anchor: str = "lm") -> None:
        draw.text((x, y), text, colour, font(), anchor)

    for x, y, side in ((10, 256, "R"), (PANEL_PX - 10, 256, "L"), (256, 12, "A")):
        write(x, y, side, anchor="mm")
    draw.text(
        (PANEL_PX + 22, 486), f"{_scale_bar_mm(field_mm)} mm", "white", font(), "lm", stroke_width=1, stroke_fill=0
    )
    series = finding.image and finding.image.series_number
    name = finding.tracking_id or finding.kind
    place = [name[:24] if name.isascii() and name.isprintable() else ""]  # The font has no other letters.
    place += [f"series {series}" if series else "", f"image {image}" if image is not None else ""]
    top, bottom = PANEL_PX + 14, PANEL_PX + 35
    write(10, top, ", ".join(filter(None, [*place, f"{SHEET_WINDOWS[window]} window"])), (235, 238, 242))
    write(10, bottom, f"{'Signed' if verified else 'Unverified'}. Research use only. Brackets give 90% intervals.")
    for n, m in enumerate(lengths):
        text = f"{m.name} {m.value:.1f} mm" + f" ({m.low:.1f} to {m.high:.1f})" * (m.low < m.high)
        write(
            PANEL_PX - 60 * (len(lengths) > 2) + 10 + 270 * (n // 2), (top, bottom)[n % 2], text, CALIPER_COLOURS[n % 2]
        )
    if finding.status != "measured":
        warning = "NEEDS REVIEW" if finding.status == "review" else "NOT MEASURED"
        draw.rectangle((2 * PANEL_PX - 128, 0, 2 * PANEL_PX, 26), "black")
        write(2 * PANEL_PX - 64, 13, warning, AMBER, "mm")


@cache
def font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(15)


def jpeg(image: Image.Image, **options: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88, **options)
    return buffer.getvalue()
