"""Outline DeepLesion's lesions on their key slices: `python -m labelling.key_slices CT_FOLDER OUTLINES`."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np

from labelling.fitting import axes, in_box, through_ends, traced, with_axes
from labelling.sam import Sam, windowed
from medvlm_num.text import read_table
from pipelines.data.key_slices import Bookmark, cases, read_picture, write_outlines

CROP_PX, CROP_PER_BOX, SMALLEST_CROP_PX = 128, 3.0, 32
WINDOW_PERCENTILES, WINDOW_MARGIN_HU, NARROWEST_WINDOW_HU = (1, 99), 10, 120


def crop_of(marks: Bookmark) -> tuple[np.ndarray, np.ndarray]:
    """The 2 x 3 map from a crop to the slice, and the box in that crop. A known long axis lies along its rows."""
    turn, points = np.eye(2), marks.box
    if marks.ends is not None:
        cos, sin = (marks.ends[1] - marks.ends[0]) / np.linalg.norm(marks.ends[1] - marks.ends[0])
        turn, points = np.array([[cos, -sin], [sin, cos]]), marks.ends
    low, high = (points @ turn).min(0), (points @ turn).max(0)
    step = max(CROP_PER_BOX * (high - low).max(), SMALLEST_CROP_PX) / CROP_PX
    origin = (low + high) / 2 - step * (CROP_PX - 1) / 2
    return np.c_[turn * step, turn @ origin], (np.array([low, high]) - origin) / step


def readings(sam: Sam, hu: np.ndarray, marks: Bookmark) -> np.ndarray:
    """SAM's logits for the marks, [4, row, column] on their crop, with its own choice first."""
    to_slice, box = crop_of(marks)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(hu.astype(np.float32), to_slice, (CROP_PX, CROP_PX), flags=flags)
    near = slice(CROP_PX // 4, -CROP_PX // 4)
    low, high = np.percentile(crop[near, near], WINDOW_PERCENTILES)
    margin = max(WINDOW_MARGIN_HU, (NARROWEST_WINDOW_HU - (high - low)) / 2)
    embedded = sam.embed(windowed(crop, max(low - margin, 0), high + margin))
    return np.concatenate([embedded.outline(box)[None], embedded.candidates(box)])


def fitted(logits: np.ndarray, marks: Bookmark) -> tuple[np.ndarray, bool]:
    """The polygon on the slice that agrees with the marks, and whether SAM gave it its shape."""
    to_slice, _ = crop_of(marks)
    candidates = [edge @ to_slice[:, :2].T + to_slice[:, 2] for edge in map(traced, logits) if edge is not None]
    if marks.ends is not None:
        return through_ends(candidates, marks.ends)
    if marks.axes_mm is None:
        return in_box(candidates, marks.box)
    wanted = marks.axes_mm[0] / marks.pixel_mm, marks.axes_mm[1] / marks.pixel_mm
    candidates.sort(key=lambda candidate: np.abs(np.log(np.divide(axes(candidate), wanted))).sum())
    polygon, by_sam = in_box(candidates, marks.box)
    return with_axes(polygon, wanted), by_sam


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct_folder", type=Path)
    parser.add_argument("outlines", type=Path)
    args = parser.parse_args()
    args.outlines.mkdir(parents=True, exist_ok=True)
    sam, polygons, shaped = Sam(), {}, 0
    for case, row in cases(read_table(args.ct_folder / "deeplesion_8bit.csv", required=["image", "box"])):
        marks = Bookmark.from_row(row)
        polygons[case], by_sam = fitted(readings(sam, read_picture(row, args.ct_folder), marks), marks)
        shaped += by_sam
    write_outlines(polygons, args.outlines)
    print(f"SAM shaped {shaped} of {len(polygons)} outlines. The others are plain shapes through the marks.")


if __name__ == "__main__":
    main()
