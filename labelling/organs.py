"""Outline organs: from boxes with SAM 2.1, and from an anatomy encoder's proposals.

python -m labelling.organs RECORDS OUTLINES boxes CASE...
python -m labelling.organs RECORDS OUTLINES propose CASE... --weights FILE
python -m labelling.organs RECORDS OUTLINES sheet CASE... --out FILE.png
python -m labelling.organs RECORDS OUTLINES reject CASE --slices K... --structures NAME...
python -m labelling.organs RECORDS OUTLINES interpolate CASE... --structures NAME...
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from scipy import ndimage

from dicom_tools import Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.records import read_records
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.looks import FINE_MM, Upright, cut_out
from medvlm_num.tasks.organs.marking import Marking
from medvlm_num.tasks.organs.slab import Slab
from pipelines.data.organs import IN_BODY, OrganOutlines, read_organs, write_organs

if TYPE_CHECKING:
    from labelling.sam import Sam

BOXES = Path(__file__).with_name("organ_boxes.json")
BOXED = (*s.STRUCTURES[: s.STRUCTURES.index(s.BLADDER) + 1], s.TRACHEA)
SOLID = (s.LIVER, s.SPLEEN, *s.KIDNEYS, s.PANCREAS)
ROUND = (*s.AORTIC_LEVELS, s.CAVA)
SAM_PX, MIN_CROP_MM = 512, 200
NOT_FAT_HU, AIRWAY_HU = -25, -400


def value_of(name: str) -> int:
    """Return a structure's label."""
    return s.STRUCTURES.index(name) + 1


def _ellipse(shape: Sequence[int], centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    offsets = np.moveaxis(np.indices(shape)[::-1], 0, -1) - centre
    return ((offsets @ np.linalg.inv(spread)) * offsets).sum(-1) < 4


def _large_pieces(mask: np.ndarray) -> np.ndarray:
    pieces = ndimage.label(mask)[0]
    sizes = np.bincount(pieces[mask], minlength=1)
    return (sizes > 0.12 * sizes.max())[pieces]


def outline_slice(sam: Sam, hu: np.ndarray, marks: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """Label an upright slice from each structure's box [2, 2] or polygon [corners, 2]. Small ones lie on top."""
    clipped, labels = hu.min() >= 0, np.zeros(hu.shape, np.uint8)
    if not marks:
        return labels
    points = np.concatenate([corners for _, corners in marks])
    side = int(max(1.15 * np.ptp(points, axis=0).max(), MIN_CROP_MM / FINE_MM))
    origin = ((points.min(0) + points.max(0) - side) / 2).astype(int)
    low, high = (-15, 225) if clipped else (-130, 230)
    image = sam.embed(np.clip((cut_out(hu, origin[::-1], (side, side), low) - low) / (high - low), 0, 1))
    solid = cv2.GaussianBlur(hu, (0, 0), 0.8) > (6 if clipped else NOT_FAT_HU)
    masks = []
    for name, corners in marks:
        centre, spread = corners.mean(0), np.diag(np.ptp(corners, axis=0) ** 2 / 16)
        oval = _ellipse(hu.shape, centre, spread)
        if len(corners) > 2:
            mask = cv2.fillPoly(np.zeros_like(labels), [(corners * 16).astype(np.int32)], (1,), shift=4) > 0
        elif name == s.TRACHEA:
            mask = ndimage.binary_dilation(oval) & (hu < AIRWAY_HU)
        else:
            mask = cut_out(image.outline(corners - origin) > 0, -origin[::-1], hu.shape, 0)
            near = (
                np.abs(np.moveaxis(np.indices(hu.shape)[::-1], 0, -1) - centre) < np.ptp(corners, axis=0) / 2 + 1
            ).all(-1)
            mask = _large_pieces(ndimage.binary_fill_holes(mask & near))
            if name in ROUND:  # SAM draws small round things square, so its moments are averaged with the box's.
                pixels = np.argwhere(mask if (mask & oval).sum() > 0.7 * (mask | oval).sum() else oval)[:, ::-1]
                mask = _ellipse(hu.shape, (pixels.mean(0) + centre) / 2, (np.cov(pixels.T) + spread) / 2)
        if name in SOLID:
            mask = _large_pieces(ndimage.binary_opening(mask & solid))
            mask = ndimage.binary_fill_holes(mask) if clipped or name in (s.LIVER, s.SPLEEN) else mask
        masks.append((name, mask))
    for name, mask in sorted(masks, key=lambda pair: -pair[1].sum()):
        labels[mask] = value_of(name)
    return labels


def on_every_slice(outlined: OrganOutlines | None, grid: Upright) -> OrganOutlines:
    """Return the outlines with a place for each of the scan's slices."""
    depth = grid.volume.shape[2]
    whole = OrganOutlines(
        np.arange(depth), np.zeros((depth, *grid.shape), np.uint8), np.zeros((depth, len(s.STRUCTURES)), bool)
    )
    if outlined:
        whole.labels[outlined.slices], whole.known[outlined.slices] = outlined.labels, outlined.known
    return whole


def labelled_only(whole: OrganOutlines) -> OrganOutlines:
    """Undo `on_every_slice`."""
    keep = whole.known.any(1)
    return OrganOutlines(whole.slices[keep], whole.labels[keep], whole.known[keep])


def propose(encoder: AnatomyEncoder, grid: Upright, whole: OrganOutlines) -> None:
    """Fill in what is unlabelled with the encoder's outlines. A structure stays absent between slices without it."""
    slab = Slab(grid, range(0, grid.volume.shape[2], grid.stride))
    marking, ks = Marking(encoder, slab), np.array(slab.ks)
    for name in s.STRUCTURES:
        row = value_of(name) - 1
        marked, known = marking(name), np.flatnonzero(whole.known[:, row])
        there = np.array([(whole.labels[k] % IN_BODY == row + 1).any() for k in known])
        for n, k in enumerate(ks):
            if whole.known[k, row] or name == s.FAT:
                continue
            whole.known[k, row], after = True, np.searchsorted(known, k)
            if name in BOXED and 0 < after < len(known) and not there[after - 1 : after + 1].any():
                continue
            if marked and 0 <= (at := n - marked.shape.corner[0]) < len(marked.shape.shares):
                mask = cut_out(marked.shape.inside[at], -slab.corner - marked.shape.corner[1:], grid.shape, 0)
                free = name == s.BODY or whole.labels[k] % IN_BODY == 0
                whole.labels[k][mask & free] += IN_BODY if name == s.BODY else row + 1
    whole.known[:, value_of(s.FAT) - 1] = whole.known[:, value_of(s.MUSCLE) - 1]


def interpolate(whole: OrganOutlines, names: Sequence[str]) -> None:
    """Fill the slices between labelled ones by blending signed distances. It needs no network, as references must not.

    The levels of the aorta are blended as one, and change halfway.
    """
    for name in names:
        same = [value_of(other) for other in (s.DESCENDING, s.ABDOMINAL)] if name in (s.DESCENDING, s.ABDOMINAL) else []
        row, values = value_of(name) - 1, same or [value_of(name)]
        for low, high in pairwise(np.flatnonzero(whole.known[:, row])):
            ends = [np.isin(whole.labels[k] % IN_BODY, values) for k in (low, high)]
            whole.known[low:high, np.array(values) - 1] = True
            if high == low + 1 or not np.any(ends):
                continue
            masks = [end if end.any() else other for end, other in zip(ends, ends[::-1], strict=True)]
            depths = [ndimage.distance_transform_edt(m) - ndimage.distance_transform_edt(~m) for m in masks]
            depths = [depth - depth.max() * (not end.any()) for depth, end in zip(depths, ends, strict=True)]
            # A vessel may move by its own width between two slices.
            move = np.subtract(*(np.argwhere(m).mean(0) for m in masks[::-1])) * (name in s.TUBES)
            for k in range(low + 1, high):
                t = (k - low) / (high - low)
                depth = (1 - t) * ndimage.shift(depths[0], t * move, order=1, mode="nearest")
                depth += t * ndimage.shift(depths[1], (t - 1) * move, order=1, mode="nearest")
                nearest = (whole.labels[low if t < 0.5 else high] % IN_BODY)[ends[int(t >= 0.5)]]
                value = nearest[0] if len(nearest) else values[0]
                whole.labels[k][(depth > 0) & (whole.labels[k] % IN_BODY == 0)] += np.uint8(value)


def reject(whole: OrganOutlines, ks: Sequence[int], names: Sequence[str]) -> None:
    """Make structures unlabelled again on some slices."""
    for k in ks:
        for name in names:
            whole.known[k, value_of(name) - 1] = False
            if name == s.BODY:
                whole.labels[k] %= IN_BODY
            else:
                whole.labels[k][whole.labels[k] % IN_BODY == value_of(name)] -= value_of(name)


def tile(grid: Upright, k: int, labels: np.ndarray, caption: str) -> np.ndarray:
    """Draw a slice's outlines, on the middle 384 mm of its grid."""
    corner = np.array(grid.shape) // 2 - 128
    hu, labels = (cut_out(image, corner, (256, 256), 0) for image in (grid.sample(grid.volume.slice(k)), labels))
    picture = cv2.cvtColor(np.clip((hu + 130) / 360 * 255, 0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)
    colours = np.random.default_rng(1).integers(60, 256, (IN_BODY, 3)).tolist()
    for value in np.unique(labels % IN_BODY)[1:]:
        edges = cv2.findContours((labels % IN_BODY == value).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        cv2.drawContours(picture, edges, -1, colours[value])
    return cv2.putText(picture, caption, (2, 12), cv2.FONT_HERSHEY_PLAIN, 0.9, (0, 255, 255))


def _from_boxes(grid: Upright, whole: OrganOutlines, slices: dict[str, dict], sam: Sam) -> None:
    for k, entry in slices.items():
        marks = [(name, np.reshape(corners, (-1, 2))) for name, *corners in entry["marks"]]
        whole.labels[int(k)] = outline_slice(sam, grid.sample(grid.volume.slice(int(k))), marks)
        whole.known[int(k)] = np.isin(s.STRUCTURES, BOXED)
        reject(whole, [int(k)], entry["unlabelled"])


def main() -> None:
    """Change the archive in place, or draw it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", help="made by `medvlm data`; they give each case's scan")
    parser.add_argument("outlines", type=Path)
    parser.add_argument("step", choices=("boxes", "propose", "sheet", "reject", "interpolate"))
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--weights", help="an anatomy encoder's state dict")
    parser.add_argument("--slices", type=int, nargs="+", default=[0])
    parser.add_argument("--structures", nargs="+", choices=s.STRUCTURES, default=s.STRUCTURES)
    parser.add_argument("--out", default="sheet.png")
    args = parser.parse_args()
    records, archive = {record.case: record for record in read_records(args.records)}, read_organs(args.outlines)
    if args.step == "boxes":
        from labelling.sam import Sam

        sam, boxes = Sam(SAM_PX), json.loads(BOXES.read_text())
    elif args.step == "propose":
        if any(records[case].split != "train" for case in args.cases):
            parser.error("proposals are for train patients only: a reference must not come from the network")
        encoder = AnatomyEncoder(s.STRUCTURES)
        encoder.load_state_dict(torch.load(args.weights, weights_only=True))
    tiles = []
    for case in args.cases:
        scan: Volume = records[case].read_scan()
        whole = on_every_slice(archive.get(case), grid := Upright(scan))
        if args.step == "boxes":
            _from_boxes(grid, whole, boxes[case], sam)
        elif args.step == "propose":
            propose(encoder, grid, whole)
        elif args.step == "reject":
            reject(whole, args.slices, args.structures)
        elif args.step == "interpolate":
            interpolate(whole, [name for name in args.structures if name in BOXED])
        archive[case] = kept = labelled_only(whole)
        tiles += [tile(grid, k, labels, f"{case} {k}") for k, labels in zip(kept.slices, kept.labels, strict=True)]
    if args.step == "sheet":
        tiles += [0 * tiles[0]] * (-len(tiles) % 5)
        cv2.imwrite(args.out, np.vstack([np.hstack(tiles[n : n + 5]) for n in range(0, len(tiles), 5)]))
    else:
        write_organs({case: outlined for case, outlined in archive.items() if len(outlined.slices)}, args.outlines)


if __name__ == "__main__":
    main()
