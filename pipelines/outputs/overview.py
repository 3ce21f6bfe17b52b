"""One picture of a survey: the body from the front and in a slice, with each structure's outline and figures."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from dicom_tools import Finding, Measurement, Outline, Volume
from pipelines.outputs.pictures import AMBER, GREY, PANEL_PX, ScreenPlane, edges, font, grey, jpeg, line

TEXT_PX, ROW_PX, MARGIN_PX = 620, 20, 10
FRONT_SLICES = 120  # At most this many are decoded for the view from the front.
LETTERS_PER_ROW = 58
_SOFT_TISSUE = 1
_WHITE = 99  # A percentile, so that metal does not darken the rest.
_GOLDEN = 0.618  # Steps round the colour wheel by this share keep neighbours in the list apart.


def draw_overview(volume: Volume, findings: Sequence[Finding], *, verified: bool = False) -> bytes:
    """Return a JPEG. From the front an outline is the structure's silhouette; in the slice it is its section."""
    volume = volume.axial()
    plane = ScreenPlane(volume)
    shown = [(finding, _colour(n)) for n, finding in enumerate(findings)]
    counted = [(finding, colour) for finding, colour in shown if finding.status != "declined"]
    ks = sorted(finding.key_slice for finding, _ in counted if finding.key_slice is not None)
    key = ks[len(ks) // 2] if ks else volume.shape[2] // 2
    rows = [(finding, colour, _rows(finding)) for finding, colour in shown]
    height = max(PANEL_PX, ROW_PX * sum(len(texts) for *_, texts in rows) + MARGIN_PX) + 2 * ROW_PX
    canvas = Image.new("RGB", (2 * PANEL_PX + TEXT_PX, height))
    canvas.paste(Image.fromarray(_front(volume, plane, key, counted)))
    canvas.paste(Image.fromarray(_slice(volume, plane, key, counted)), (PANEL_PX, 0))
    draw, x, y = ImageDraw.Draw(canvas), 2 * PANEL_PX + MARGIN_PX, MARGIN_PX
    for left in (0, PANEL_PX):
        for side, across in (("R", MARGIN_PX), ("L", PANEL_PX - MARGIN_PX)):
            draw.text((left + across, PANEL_PX / 2), side, GREY, font(), "mm")
    for finding, colour, texts in rows:
        draw.text((x, y), finding.kind.encode("ascii", "replace").decode()[:24], colour, font())
        for text in texts:
            draw.text((x + 175, y), text, (235, 238, 242) if finding.status == "measured" else AMBER, font())
            y += ROW_PX
    number = volume.sources[key].number
    draw.text(
        (MARGIN_PX, height - 30), f"Survey. {'Signed' if verified else 'Unverified'}. Research use only.", GREY, font()
    )
    draw.text((PANEL_PX + MARGIN_PX, height - 30), "" if number is None else f"image {number}", GREY, font())
    return jpeg(canvas, subsampling="4:2:2")


def _colour(n: int) -> tuple[int, int, int]:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.13 + n * _GOLDEN) % 1, 0.6, 1))
    return red, green, blue


def _figure(m: Measurement) -> str:
    if m.unit == "mm3":
        return f"{m.value / 1000:.{int(m.value < 100_000)}f} mL"
    if m.unit == "mm2":
        return f"{m.name} {m.value / 100:.1f} cm2"
    return f"{m.name} {m.value:.2f}" if m.unit == "1" else f"{m.name * (m.unit != 'HU')} {m.value:.0f} {m.unit}".strip()


def _rows(finding: Finding) -> list[str]:
    parts = [*map(_figure, finding.measurements), *["needs review"] * (finding.status == "review")] or ["not measured"]
    rows = parts[:1]
    for part in parts[1:]:
        rows[-1:] = [f"{rows[-1]}, {part}"] if len(rows[-1] + part) < LETTERS_PER_ROW else [f"{rows[-1]},", part]
    return rows


def _slice(
    volume: Volume, plane: ScreenPlane, k: int, shown: Sequence[tuple[Finding, tuple[int, int, int]]]
) -> np.ndarray:
    hu = plane.sample(volume.slice(k), plane.centre, plane.field_mm, PANEL_PX)
    panel = cv2.cvtColor(grey(hu, _SOFT_TISSUE), cv2.COLOR_GRAY2RGB)
    for finding, colour in shown:
        lines = plane.contours(finding.outline, k) if finding.outline else []
        on_slice = (m for m in finding.measurements if k == (finding.key_slice if m.key_slice is None else m.key_slice))
        for points in (*lines, *(plane.locate(m.endpoints_lps) for m in on_slice if m.endpoints_lps)):
            line(panel, (points - plane.centre) * PANEL_PX / plane.field_mm + (PANEL_PX - 1) / 2, colour)
    return panel


def _front(
    volume: Volume, plane: ScreenPlane, key: int, shown: Sequence[tuple[Finding, tuple[int, int, int]]]
) -> np.ndarray:
    """Add the body up from front to back, as a radiograph does."""
    count = volume.shape[2]
    ks = np.unique(np.linspace(0, count - 1, min(count, FRONT_SLICES)).round().astype(int))
    strips = [plane.sample(volume.slice(k), plane.centre, plane.field_mm, PANEL_PX // 2) for k in ks]
    sums = np.array([np.maximum(hu + 1000, 0).mean(axis=0) + np.maximum(hu - 100, 0).mean(axis=0) * 4 for hu in strips])
    up, length_mm = (-1 if volume.normal_lps[2] > 0 else 1), count * volume.spacing_mm[2]
    px_per_mm = PANEL_PX / max(plane.field_mm, length_mm)
    width, height = (max(1, round(mm * px_per_mm)) for mm in (plane.field_mm, length_mm))
    picture = cv2.resize(
        (255 * np.minimum(sums / max(np.percentile(sums, _WHITE), 1), 1) ** 1.5).astype(np.uint8)[::up], (width, height)
    )
    panel, (left, top) = np.zeros((PANEL_PX, PANEL_PX, 3), np.uint8), ((PANEL_PX - n) // 2 for n in (width, height))
    panel[top : top + height, left : left + width] = picture[:, :, None]

    def on_panel(points_lps: np.ndarray) -> np.ndarray:
        down_mm = up * (volume.to_voxel(points_lps)[:, 2] - (count - 1) / 2) * volume.spacing_mm[2]
        return np.column_stack([(plane.locate(points_lps) - plane.centre)[:, 0], down_mm]) * px_per_mm + PANEL_PX / 2

    level = on_panel(volume.to_lps([[0, 0, key]]))[0, 1]
    line(panel, np.array([[left, level], [left + width, level]]), GREY)
    for finding, colour in shown:
        for points in _silhouette(finding.outline) if finding.outline else ():
            line(panel, on_panel(points), colour)
    return panel


def _silhouette(outline: Outline) -> list[np.ndarray]:
    """Return, in LPS, the edges of an outline as seen along its axis that is nearest to front-back."""
    grid = outline.grid
    axis = int(np.argmax(np.abs(grid.affine_lps[1, :3]) / np.linalg.norm(grid.affine_lps[:3, :3], axis=0)))
    middle = (grid.shape[axis] - 1) / 2
    return [grid.to_lps(np.insert(edge, axis, middle, axis=1)) for edge in edges(grid.hu.max(axis))]
