"""How the bundled model's answers hold when the scan changes, and how often it declines where it should.

Run `python -m benchmarks.robustness RECORDS [--split val] [--model FOLDER]`, with the records of its recipe.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicom_tools import Volume
from medvlm_num import Measurer
from medvlm_num.records import Record, read_records

POINTS_PER_SCAN = 25
Change = Callable[[Volume, np.ndarray], Volume]  # From a scan and the voxel asked about.


def regridded(scan: Volume, matrix: np.ndarray, offset: Sequence[float], shape: Sequence[int]) -> Volume:
    """Resample onto the grid whose voxel v is the scan's `matrix @ v + offset`."""
    hu = ndimage.affine_transform(scan.hu.astype(np.float32), matrix, offset, tuple(shape), order=3, mode="nearest")
    return Volume(hu, scan.affine @ np.vstack([np.c_[matrix, offset], [0, 0, 0, 1]]))


def slices(scan: Volume, ks: range) -> Volume:
    affine = scan.affine @ np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, ks.step, ks.start], [0, 0, 0, 1]])
    return Volume(scan.slices(ks), affine)


def three_slices(scan: Volume, voxel: np.ndarray) -> Volume:
    first = max(min(voxel[2] - 1, scan.shape[2] - 3), 0)
    return slices(scan, range(first, min(first + 3, scan.shape[2])))


def every_other_slice(scan: Volume, voxel: np.ndarray) -> Volume:
    return slices(scan, range(voxel[2] % 2, scan.shape[2], 2))


def pixels_scaled(factor: float) -> Change:
    return lambda scan, _: regridded(
        scan, np.diag([factor, factor, 1]), [0, 0, 0], [*(np.array(scan.shape[:2]) / factor).astype(int), scan.shape[2]]
    )


def patient_turned(degrees: float) -> Change:
    """Turn the anatomy about the point, as if the patient lay askew and the headers did not say so."""

    def change(scan: Volume, voxel: np.ndarray) -> Volume:
        turn, pivot = np.eye(4), scan.affine[:3] @ [*voxel, 1]
        turn[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
        turn[:3, 3] = pivot - turn[:3, :3] @ pivot
        return Volume(scan.hu, turn @ scan.affine)

    return change


def in_field(corner: int) -> Change:
    """Put the crop into an otherwise empty 512 px field."""

    def change(scan: Volume, _: np.ndarray) -> Volume:
        padding = [(corner, 512 - corner - size) for size in scan.shape[:2]] + [(0, 0)]
        return Volume(np.pad(scan.hu, padding, constant_values=-1000), scan.affine_from((-corner, -corner, 0)))

    return change


CHANGES: dict[str, Change] = {
    "Unchanged": lambda scan, _: scan,
    "Cut to three slices round the point": three_slices,
    "Every other slice dropped": every_other_slice,
    "Pixels 1.3 times as large": pixels_scaled(1.3),
    "Pixels 0.7 times as large": pixels_scaled(0.7),
    "Patient turned by 25 degrees": patient_turned(25),
    "Patient turned by 90 degrees": patient_turned(90),
    "At the centre of a 512 px field": in_field(234),
    "In its corner": in_field(3),
}


def changed_scans(measurer: Measurer, nodules: Sequence[Record]) -> None:
    print("| Scan | Answered | Error, mm | Moved from unchanged, mm |\n|---|---|---|---|")
    scans, truths, first = [r.read_scan() for r in nodules], np.array([r.long_mm for r in nodules]), None
    for name, change in CHANGES.items():
        values = np.full(len(nodules), np.nan)
        for n, (scan, record) in enumerate(zip(scans, nodules, strict=True)):
            changed = change(scan, scan.to_voxel(record.point_lps).round().astype(int))
            if axis := measurer.measure(changed, lps=record.point_lps).long_axis:
                values[n] = axis.value
        first = values if first is None else first
        error, moved = np.nanmean(np.abs(values - truths)), np.nanmean(np.abs(values - first))
        print(f"| {name} | {np.isfinite(values).mean():.1%} | {error:.2f} | {moved:.2f} |", flush=True)


def plain_places(hu: np.ndarray, pixel_mm: float, *, has_liver: bool) -> dict[str, np.ndarray]:
    """Return how deep each pixel of a slice [i, j] in RAS order lies in each kind of place, in mm."""
    smooth = ndimage.gaussian_filter(hu.astype(np.float32), 1.2 / pixel_mm)
    body = ndimage.binary_fill_holes(smooth > -500)
    solid = ndimage.distance_transform_edt((smooth > 40) & (smooth < 200)) * pixel_mm > 20
    solid[: len(hu) * 3 // 5] = False  # The patient's right.
    typical = np.median(smooth[solid]) if has_liver and solid.any() else np.inf
    masks = {
        "Air": ~body,
        "Plain lung": body & (smooth < -700) & (smooth > -950),
        "Fat": body & (smooth > -140) & (smooth < -60),
        "Plain liver": ndimage.binary_dilation(solid, iterations=round(14 / pixel_mm)) & (abs(smooth - typical) < 18),
    }
    return {name: ndimage.distance_transform_edt(mask) * pixel_mm for name, mask in masks.items()}


def places_in(scan: Volume, rng: np.random.Generator, clear_mm: float) -> dict[str, list[list[int]]]:
    """Return voxels of ten slices by kind of place, each `clear_mm` or more from anything else."""
    found: dict[str, list[list[int]]] = {}
    for k in rng.permutation(scan.shape[2])[:10]:
        tissue = scan.slice(k) > -500
        has_liver = scan.shape[2] > 1 and tissue.sum() > 0.8 * ndimage.binary_fill_holes(tissue).sum()
        for name, depth_mm in plain_places(scan.slice(k), scan.spacing_mm[0], has_liver=has_liver).items():
            found.setdefault(name, []).extend([*pixel, k] for pixel in np.argwhere(depth_mm > clear_mm)[::37])
    return found


def empty_places(measurer: Measurer, scans: Sequence[Record]) -> None:
    rng, declined = np.random.default_rng(0), {}
    for record in scans:
        scan = record.read_scan()
        for name, voxels in places_in(scan, rng, 3).items():
            if len(voxels) > POINTS_PER_SCAN:
                count = POINTS_PER_SCAN if scan.shape[2] > 1 else POINTS_PER_SCAN // 5
                findings = measurer.measure_many(scan, scan.to_lps(rng.choice(voxels, count, replace=False)))
                declined.setdefault(name, []).append([finding.status == "declined" for finding in findings])
    print("\n| Point in | Points | Patients | Declined |\n|---|---|---|---|")
    for name, by_scan in declined.items():
        every = np.concatenate(by_scan)
        print(f"| {name} | {len(every)} | {len(by_scan)} | {every.mean():.1%} |")


def from_command_line(description: str | None) -> tuple[Measurer, Sequence[Record]]:
    """Return the model and the records that the arguments name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("records")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model")
    args = parser.parse_args()
    return Measurer(args.model), read_records(args.records, args.split)


def main() -> None:
    measurer, records = from_command_line(__doc__)
    changed_scans(measurer, [record for record in records if record.name == "lung nodule"])
    empty_places(measurer, [record for record in records if record.kind == "scan"])


if __name__ == "__main__":
    main()
