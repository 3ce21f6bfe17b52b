"""Place report findings and follow lesions in simulated cases, and place the real outlined lesions.

python -m benchmarks.followup REFERENCE_DATA [--only reports|pairs] [--quick]
"""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

from benchmarks.simulation import LaterScan, Nodule, paste, random_place, read_nodules, read_scans, with_noise
from dicom_tools import Finding, Volume, read_volume
from dicom_tools.mask_geometry import measure_mask
from medvlm_num import Measurer
from medvlm_num.placing.reports import measure_report
from pipelines.followup import follow_up

# Liver lesions take their shapes from lung nodules, which are smaller.
SCALES = {"lung": 1.0, "liver": 1.8}
REPORT_CASES = (
    ("lung", "right as written", 142),
    ("lung", "size doubled", 20),
    ("lung", "wrong side", 20),
    ("lung", "no lesion there", 30),
    ("liver", "right as written", 30),
)
PAIRS = {"lung": 12, "liver": 3}
LESIONS_PER_PAIR = 6


def is_at(finding: Finding, point_lps: np.ndarray) -> bool:
    """Tell whether a finding's box holds a point, give or take a millimetre and a half."""
    box = finding.box
    return bool(box and (np.abs(point_lps - np.clip(point_lps, box.min_lps, box.max_lps)) <= 1.5).all())


def report_case(
    scan: Volume, nodule: Nodule, site: str, case: str, random: np.random.Generator
) -> tuple[Volume, str, np.ndarray]:
    """Return a scan with a pasted lesion, a report that gives one radiologist's size for it, and its place."""
    point = random_place(scan, site, nodule.long_mm * SCALES[site], random)
    volume = Volume(scan.hu.copy(order="F"), scan.affine)
    if case != "no lesion there":
        paste(volume.hu, volume, nodule, point, site, SCALES[site])
    is_left = point[0] > scan.to_lps(np.array(scan.shape) / 2)[0]
    where = f"{'left' if is_left != (case == 'wrong side') else 'right'} lung" if site == "lung" else "liver"
    size = nodule.read_mm * SCALES[site] * (2 if case == "size doubled" else 1)
    return volume, f"{size:.0f} mm lesion in the {where} (image {round(scan.to_voxel(point)[2]) + 1}).", point


def score_reports(data: Path, split: str, share: float, measurer: Measurer) -> None:
    print(
        "| Report | Cases | Placed on the lesion | Of those, flagged | Wrong object: measured | Wrong object: review |"
    )
    print("|---|---|---|---|---|---|")
    for seed, (site, case, count) in enumerate(REPORT_CASES):
        random, counts = np.random.default_rng(seed), Counter[str]()
        nodules = read_nodules(data, split, round(count * share), random)
        for scan, nodule in zip(cycle(read_scans(data, site, split)), nodules):
            volume, text, point = report_case(scan, nodule, site, case, random)
            ((_, finding),) = measure_report([volume], text, measurer)
            if finding.status != "declined":
                right = case != "no lesion there" and is_at(finding, point)
                counts["placed" if right else finding.status] += 1
                counts["flagged"] += bool(right and finding.reported and finding.reported.disagreement)
                counts["called measured"] += finding.status == "measured"
        print(
            f"| {site}, {case} | {len(nodules)} | {counts['placed']} ({counts['placed'] / len(nodules):.0%}) "
            f"| {counts['flagged']} | {counts['measured']} of {counts['called measured']} | {counts['review']} |",
            flush=True,
        )


def real_lesions(data: Path) -> Iterator[tuple[str, Volume, str, np.ndarray, float]]:
    """Yield each outlined lesion's name, scan, a report of it, its middle and its long axis."""
    for name in ("lidc_0314", "4dlung_113"):
        volume = read_volume(data / f"ct/volumes/{name}.nii.gz")
        labels = np.asarray(nibabel.load(data / f"ct/volumes/{name}_labels.nii.gz").dataobj)
        for value, label in json.loads((data / f"ct/volumes/{name}_labels.json").read_text()).items():
            pieces, count = ndimage.label(labels == int(value))
            for piece in range(1, count + 1):
                drawn = measure_mask(pieces == piece, volume.affine)
                middle = drawn.long_axis_lps.mean(axis=0)
                side = "left" if middle[0] > volume.to_lps(np.array(volume.shape) / 2)[0] else "right"
                text = f"{drawn.long_mm:.0f} x {drawn.short_mm:.0f} mm {side} {label} (image {drawn.key_slice + 1})"
                yield f"{name}, {label}", volume, text, middle, drawn.long_mm


def score_real_lesions(data: Path, measurer: Measurer) -> None:
    print("| Real lesion | Outlined long axis | Result | Status |\n|---|---|---|---|")
    for name, volume, text, middle, long_mm in real_lesions(data):
        ((_, finding),) = measure_report([volume], text, measurer)
        result = "not placed"
        if finding.long_axis:
            result = f"{finding.long_axis.value:.1f} mm" if is_at(finding, middle) else "wrong object"
        print(f"| {name} | {long_mm:.1f} mm | {result} | {finding.status} |", flush=True)


def make_pair(
    scan: Volume, nodules: Iterator[Nodule], site: str, random: np.random.Generator
) -> tuple[Volume, Volume, list[tuple[np.ndarray, np.ndarray, float | None]]]:
    """Return two scans, and each lesion's two places and true change: None for the last, which is gone."""
    later = LaterScan(scan, random)
    first, second = (Volume(with_noise(volume, random), volume.affine) for volume in (scan, later.volume))
    lesions: list[tuple[np.ndarray, np.ndarray, float | None]] = []
    for number in range(LESIONS_PER_PAIR + 1):
        nodule, growth = next(nodules), random.uniform(0.7, 1.4)
        long_mm = nodule.long_mm * SCALES[site]
        places = (random_place(scan, site, long_mm, random) for _ in range(200))
        point = next((p for p in places if all(np.linalg.norm(p - q) > 30 + long_mm / 2 for q, *_ in lesions)), None)
        if point is not None:
            gone = number == LESIONS_PER_PAIR
            paste(first.hu, first, nodule, point, site, SCALES[site])
            if not gone:
                paste(second.hu, second, nodule, later.place_of(point), site, SCALES[site] * growth)
            lesions.append((point, later.place_of(point), None if gone else (growth - 1) * long_mm))
    return first, second, lesions


def score_pairs(data: Path, split: str, share: float, measurer: Measurer) -> None:
    print(
        "| Site | Lesions | Measured at first | Found again | Wrong object | Called gone | Mean error of the change "
        "| The same where neither needs review | Interval holds it | Gone lesions: gone, not found, found "
        "| CPU seconds a pair |"
    )
    print("|---|---|---|---|---|---|---|---|---|---|---|")
    for seed, (site, pairs) in enumerate(PAIRS.items()):
        random, counts, errors, sound, seconds = np.random.default_rng(seed), Counter[str](), [], [], []
        pairs = max(round(pairs * share), 1)
        nodules = cycle(read_nodules(data, split, pairs * (LESIONS_PER_PAIR + 1), random))
        for scan, _ in zip(cycle(read_scans(data, site, split)), range(pairs)):
            first, second, lesions = make_pair(scan, nodules, site, random)
            priors = measurer.measure_many(first, [point for point, _, _ in lesions])
            start = time.process_time()
            findings = follow_up(second, first, priors, measurer)
            seconds.append(time.process_time() - start)
            for (_, place, truth), prior, finding in zip(lesions, priors, findings, strict=True):
                if not (finding.change and second.contains(place)):
                    continue
                counts["lesions"] += truth is not None
                if prior.status == "declined":
                    continue
                outcome, change = finding.change.outcome, finding.change.long_axis
                if truth is None:
                    counts[f"gone: {outcome}"] += 1
                    continue
                counts["followed"] += 1
                counts[outcome if not change or is_at(finding, place) else "wrong"] += 1
                if change and is_at(finding, place):
                    errors.append(abs(change.value - truth))
                    sound.append(prior.status == finding.status == "measured")
                    counts["held"] += change.low <= truth <= change.high
        gone = ", ".join(str(counts[f"gone: {outcome}"]) for outcome in ("gone", "not found", "found"))
        print(
            f"| {site} | {counts['lesions']} | {counts['followed']} "
            f"| {counts['found']} ({counts['found'] / max(counts['followed'], 1):.0%}) | {counts['wrong']} "
            f"| {counts['gone']} | {np.mean(errors):.2f} mm | {np.mean(errors, where=sound):.2f} mm ({sum(sound)}) "
            f"| {counts['held'] / max(len(errors), 1):.0%} | {gone} "
            f"| {np.mean(seconds):.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_data", type=Path)
    parser.add_argument("--only", choices=["reports", "pairs"])
    parser.add_argument("--split", choices=["val", "train"], default="val")
    parser.add_argument("--model", help="a bundle folder; the shipped model by default")
    parser.add_argument("--quick", action="store_true", help="a quarter of the cases")
    args = parser.parse_args()
    measurer, share = Measurer(args.model, device="cpu"), 0.25 if args.quick else 1
    if args.only != "pairs":
        score_reports(args.reference_data, args.split, share, measurer)
        print()
        score_real_lesions(args.reference_data, measurer)
        print()
    if args.only != "reports":
        score_pairs(args.reference_data, args.split, share, measurer)


if __name__ == "__main__":
    main()
