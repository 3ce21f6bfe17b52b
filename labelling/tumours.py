"""Outline the whole scans' tumours from tumour_boxes.json: `python -m labelling.tumours CT_FOLDER OUTLINES`."""

from __future__ import annotations

import argparse
import gzip
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import nibabel
import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from labelling.sam import Sam, windowed
from medvlm_num.records import DOUBTFUL
from pipelines.data.catalogue import TUMOURS

BOXES = Path(__file__).with_name("tumour_boxes.json")
CROP_PX, CROP_PER_BOX, SMALLEST_CROP_VOXELS = 224, 2.4, 24
BOX_SLACK_VOXELS = 2
# Smoothing, as shares of the widest box: small lesions change too fast from slice to slice to bear any.
SMOOTHING_ACROSS, SMOOTHING_ALONG = 0.012, 0.035

Boxes = Sequence[Sequence[float]]


def slice_boxes(boxes: Boxes) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each slice from the first box [k, i0, j0, i1, j1] to the last, with its corners [2, 2]."""
    given = np.array(boxes, float)
    ks = np.arange(int(given[0, 0]), int(given[-1, 0]) + 1)
    corners = PchipInterpolator(given[:, 0], given[:, 1:])(ks) if len(given) > 1 else given[:, 1:]
    yield from zip(ks.tolist(), corners.reshape(-1, 2, 2), strict=True)


def boxed(shape: Sequence[int], boxes: Boxes, *, slack: int = 0) -> np.ndarray:
    """The voxels [i, j, k] in the boxes and between them."""
    inside = np.zeros(shape, bool)
    for k, corners in slice_boxes(boxes):
        (i0, j0), (i1, j1) = np.rint(corners + [[-slack], [slack + 1]]).clip(0).astype(int)
        inside[i0:i1, j0:j1, k] = True
    return inside


def outline_tumour(
    sam: Sam, hu: np.ndarray, spacing_mm: Sequence[float], boxes: Boxes, window_hu: Sequence[float]
) -> np.ndarray:
    """The mask [i, j, k] of one connected tumour, without holes on any slice."""
    vote = np.full(hu.shape, -1, np.float32)
    for k, corners in slice_boxes(boxes):
        step = max(CROP_PER_BOX * np.ptp(corners, axis=0).max(), SMALLEST_CROP_VOXELS) / CROP_PX
        origin = corners.mean(0) - step * (CROP_PX - 1) / 2
        to_slice = np.c_[np.eye(2) * step, origin]
        grey = windowed(hu[:, :, k].T, *window_hu)
        crop = cv2.warpAffine(grey, to_slice, (CROP_PX, CROP_PX), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        logits = sam.embed(crop).outline((corners - origin) / step)
        vote[:, :, k] = cv2.warpAffine(np.tanh(logits), to_slice, hu.shape[:2], borderValue=-1).T
    width_mm = max(np.ptp(corners, axis=0).max() for _, corners in slice_boxes(boxes)) * spacing_mm[0]
    sigma = width_mm * np.array([SMOOTHING_ACROSS, SMOOTHING_ACROSS, SMOOTHING_ALONG]) / spacing_mm
    inside = (ndimage.gaussian_filter(vote, sigma) > 0) & boxed(hu.shape, boxes, slack=BOX_SLACK_VOXELS)
    parts, _ = ndimage.label(inside)
    largest = parts == np.bincount(parts[inside]).argmax()
    return ndimage.binary_fill_holes(largest, axes=(0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct_folder", type=Path)
    parser.add_argument("outlines", type=Path)
    parser.add_argument("cases", nargs="*", help="default: all")
    args = parser.parse_args()
    (folder := args.outlines / TUMOURS).mkdir(parents=True, exist_ok=True)
    sam, prompts = Sam(), json.loads(BOXES.read_text())
    for case in args.cases or prompts:
        scan = nibabel.Nifti1Image.from_filename(args.ct_folder / prompts[case]["image"])
        hu, labels, sites = np.asarray(scan.dataobj), np.zeros(scan.shape, np.uint8), {}
        for boxes in prompts[case]["doubtful"]:
            labels[boxed(hu.shape, boxes)] = DOUBTFUL
        for value, tumour in enumerate(prompts[case]["tumours"], 1):
            labels[outline_tumour(sam, hu, scan.header.get_zooms(), tumour["boxes"], tumour["window_hu"])] = value
            sites[value] = tumour["site"]
        stored = nibabel.Nifti1Image(labels, scan.affine).to_bytes()
        (folder / f"{case}.nii.gz").write_bytes(gzip.compress(stored, mtime=0))
        (folder / f"{case}.json").write_text(json.dumps(sites) + "\n")


if __name__ == "__main__":
    main()
