"""Copies of scans with generated lesions, so that training meets more shapes than the masks hold."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from medvlm_num.tasks.grounding.cases import Case

_LUNG_NAMES = ("lung tumor", "lung tumor", "lung nodule", "lung mass")


def with_lesions(case: Case, rng: np.random.Generator) -> Case:
    """Return a copy whose only labels are generated: named solid lesions in the lungs, and unnamed ones elsewhere."""
    hu, labels, spacing_mm = case.hu.copy(), np.zeros(case.hu.shape, np.uint8), np.array(case.spacing_mm)
    count = 1 + int(len(hu) * spacing_mm[0] / 100)
    for place, values in ((case.lungs > 0, [1] * count), (case.hu > -150, range(2, 2 * count))):
        voxels = np.flatnonzero(place)
        for value in values if len(voxels) else ():
            centre = np.array(np.unravel_index(rng.choice(voxels), hu.shape))
            radii = np.exp(rng.uniform(np.log(8), np.log(32)) + rng.uniform(-0.3, 0.3, 3)) / spacing_mm
            low, high = np.maximum(centre - 1.6 * radii, 0).astype(int), np.minimum(centre + 1.6 * radii + 1, hu.shape)
            where = tuple(slice(start, int(end)) for start, end in zip(low, high, strict=True))
            offsets = (np.mgrid[where].T - centre) / radii
            bumps = ndimage.map_coordinates(
                rng.normal(0, 0.18, (6, 6, 6)), 1.5 * offsets.T + 2.5, order=1, mode="nearest"
            )
            weight = ((1 + bumps - np.linalg.norm(offsets, axis=-1).T) * radii[2] / 1.5 + 0.5).clip(0, 1)
            if value == 1:  # It stops at the pleura, as most real ones do.
                weight, density = weight * (place[where] | (hu[where] < -150)), rng.uniform(10, 70)
            else:
                density = np.median(hu[where]) + rng.uniform(40, 160) * rng.choice((-1, 1))
            hu[where] = hu[where] + weight * (density + rng.normal(0, 14, weight.shape) - hu[where])
            labels[where][weight > 0.5] = value
    name = _LUNG_NAMES[rng.integers(len(_LUNG_NAMES))]
    return replace(case, hu=hu, labels=labels, names={1: name}, lungs=case.lungs * (labels == 0))
