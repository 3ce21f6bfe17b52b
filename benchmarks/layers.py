"""Whether a point in the core of a layered lesion gives the whole lesion. The lesions are drawn into real scans.

Run `python -m benchmarks.layers RECORDS [--split val] [--model FOLDER]`, with the records of the model's recipe.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks.robustness import from_command_line, places_in
from dicom_tools import Volume

CASES, TOLERANCE = 30, 0.15


class Kind(NamedTuple):
    """A lesion's place, its range of widths, and the HU of its outer part and core; in the liver, above the liver's."""

    place: str
    widths_mm: tuple[int, int]
    outer_hu: int
    core_hu: int


KINDS = {
    "Part-solid nodule": Kind("Plain lung", (14, 28), -620, 20),
    "Cavity in the lung": Kind("Plain lung", (18, 35), 30, -950),
    "Necrotic mass in fat": Kind("Fat", (20, 45), 85, 15),
    "Calcified mass in fat": Kind("Fat", (20, 45), 45, 400),
    "Necrotic liver lesion": Kind("Plain liver", (20, 40), -35, -80),
    "Liver lesion with a bright rim": Kind("Plain liver", (20, 40), 45, -50),
    "Aneurysm with thrombus": Kind("Aorta", (38, 60), 40, 250),
    "Control: an even liver lesion": Kind("Plain liver", (10, 30), -50, -50),
    "Control: an even mass in fat": Kind("Fat", (10, 30), 45, 45),
}


def drawn(rng: np.random.Generator, scan: Volume, voxel: np.ndarray, kind: Kind, width_mm: float) -> Volume:
    """Return the scan with a round lesion whose core, a little off centre, holds the voxel."""
    steps = [(np.arange(n) - at) * mm for n, at, mm in zip(scan.shape, voxel, scan.spacing_mm, strict=True)]
    x, y, z = np.meshgrid(*steps, indexing="ij", sparse=True)
    z = z * (kind.place != "Aorta")
    core_mm = rng.uniform(0.35, 0.7) * width_mm
    dx, dy = rng.uniform(-0.15, 0.15, 2) * (width_mm - core_mm)
    outer, core = (
        np.sqrt((x - dx) ** 2 + (y - dy) ** 2 + z**2) - width_mm / 2,
        np.sqrt(x**2 + y**2 + z**2) - core_mm / 2,
    )
    base = np.median(scan.hu[outer < 0]) if kind.place == "Plain liver" else 0
    grain = 30 * ndimage.gaussian_filter(rng.standard_normal(scan.shape, np.float32), (0.7, 0.7, 0))
    lesion = base + grain + kind.outer_hu + (kind.core_hu - kind.outer_hu) * np.clip(0.5 - core / 2, 0, 1)
    return Volume((scan.hu + np.clip(0.5 - outer / 2, 0, 1) * (lesion - scan.hu)).astype(np.float32), scan.affine)


def main() -> None:
    measurer, records = from_command_line(__doc__)
    rng = np.random.default_rng(0)
    sites: dict[str, list[tuple[Volume, list[list[int]]]]] = {}
    for record in records:
        if record.kind == "scan" and (scan := record.read_scan()).shape[2] > 1:
            for place, voxels in places_in(scan, rng, 10).items():
                sites.setdefault(place, []).extend([(scan, voxels)] * bool(voxels))
        elif record.kind == "vessel":
            mask = record.read_mask(scan := record.read_scan()).hu
            middles = [[*np.argwhere(mask[..., k]).mean(0), k] for k in np.flatnonzero(mask.any((0, 1)))]
            sites.setdefault("Aorta", []).append((scan, middles))
    outcomes = ["Right", "Right, `review`", "Wrong, `review`", "Declined", "Wrong, `measured`"]
    print(f"| Lesion | {' | '.join(outcomes)} |\n{'|---' * 6}|")
    for name, kind in KINDS.items():
        counts: Counter[int] = Counter()
        for n in range(CASES):
            scan, voxels = sites[kind.place][n % len(sites[kind.place])]
            voxel, width_mm = rng.choice(voxels), rng.uniform(*kind.widths_mm)
            finding = measurer.measure(drawn(rng, scan, voxel, kind, width_mm), voxel=voxel)
            right = finding.long_axis and abs(finding.long_axis.value / width_mm - 1) <= TOLERANCE
            counts[{"measured": 0 if right else 4, "review": 1 if right else 2, "declined": 3}[finding.status]] += 1
        print(f"| {name} | {' | '.join(str(counts[n]) for n in range(5))} |", flush=True)


if __name__ == "__main__":
    main()
