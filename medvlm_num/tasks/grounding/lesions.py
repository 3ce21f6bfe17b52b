"""Copies of chest scans with generated tumours, of which the masks hold too few."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from medvlm_num.tasks.grounding.cases import Exam
from medvlm_num.tasks.grounding.labels import with_wider

LUNG_NAMES = ("lung tumor", "lung nodule", "lung mass")
_SPACED_MM, _RADII_MM = 45.0, (7.0, 32.0)


def with_lesions(case: Exam, rng: np.random.Generator) -> Exam:
    """Return a copy with solid lesions in the lungs, one above another. The case must have labelled lungs."""
    lungs, spacing_mm = np.isin(case.labels, case.values["lung"]), np.array(case.spacing_mm)
    hu, labels = case.voxels.copy(), case.labels.astype(np.uint16)
    names, sources = dict(case.names), dict(case.sources)
    for z in np.flatnonzero(lungs.any((1, 2)))[:: max(1, round(_SPACED_MM / spacing_mm[0]))]:
        centre = np.array([z, *np.unravel_index(rng.choice(np.flatnonzero(lungs[z])), hu.shape[1:])])
        radii = np.exp(rng.uniform(*np.log(_RADII_MM)) + rng.uniform(-0.3, 0.3, 3)) / spacing_mm
        low, high = np.maximum(centre - 1.6 * radii, 0).astype(int), np.minimum(centre + 1.6 * radii + 1, hu.shape)
        where = tuple(slice(start, int(end)) for start, end in zip(low, high, strict=True))
        offsets = (np.mgrid[where].T - centre) / radii
        bumps = ndimage.map_coordinates(rng.normal(0, 0.18, (6, 6, 6)), 1.5 * offsets.T + 2.5, order=1, mode="nearest")
        weight = ((1 + bumps - np.linalg.norm(offsets, axis=-1).T) * radii[2] / 1.5 + 0.5).clip(0, 1)
        weight *= lungs[where] | (hu[where] < -300)  # It stops at the pleura, as most real ones do.
        hu[where] = hu[where] + weight * (rng.uniform(10, 70) + rng.normal(0, 14, weight.shape) - hu[where])
        labels[where][weight > 0.5] = value = max(names) + 1
        names[value], sources[value] = with_wider(LUNG_NAMES[rng.integers(len(LUNG_NAMES))]), "generated"
    return replace(case, voxels=hu, labels=labels, names=names, sources=sources, patient="")
