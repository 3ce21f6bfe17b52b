"""Fit the weights that rank the places which a report may mean, on patients that the model was not trained on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dicom_tools.mask_geometry import measure_mask
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.records import Record
from medvlm_num.tasks.finding.sheets import WHOLE_MM
from medvlm_num.tasks.lesions import finder
from medvlm_num.training.choices import choice_weights, cut_off

Choice = tuple[finder.Description, list[finder.Suspect], int | None]  # The last says which is right, if any.


def fit_placing(backbone: OutlineBackbone, lesions: Sequence[Record], *, fewest: int) -> dict[str, float]:
    """Return the finder's part of `Settings.calibration`, or nothing if under `fewest` lesions are in whole slices."""
    choices = [choice for choice in _choices(backbone, lesions) if choice[1]]
    if len(choices) < fewest:
        return {}
    weights = choice_weights([([each.signs for each in found], right) for _, found, right in choices], 1)
    doubts, wrong = np.zeros((2, len(choices)))
    for n, (description, found, right) in enumerate(choices):
        best = finder.ranked(found, description, weights | {finder.CLEAR_FROM: 1})[0]
        doubts[n], wrong[n] = 1 - best.chance, right is None or best.signs is not found[right].signs
    return weights | {finder.CLEAR_FROM: 1 - cut_off(doubts, (wrong + doubts) / 2)}


def _choices(backbone: OutlineBackbone, lesions: Sequence[Record]) -> Iterator[Choice]:
    """Describe each lesion by its own words and image, and in turn by one size and by two."""
    for number, record in enumerate(lesions):
        if (scan := record.read_scan()).field_mm < WHOLE_MM:
            continue
        mask = record.read_mask(scan).hu > 0
        drawn = measure_mask(mask, scan.affine)
        sizes_mm = record.long_mm or drawn.long_mm, record.short_mm or drawn.short_mm
        quoted = sizes_mm if number % 2 else (sizes_mm[record.site == "lymph node"],)
        description = finder.Description(record.words, quoted, record.site)
        found = finder.candidates(backbone, scan, description, drawn.key_slice)
        voxels = np.rint([scan.to_voxel(each.point_lps) for each in found]).astype(int)
        right = [bool(mask[tuple(voxel.clip(0, np.array(scan.shape) - 1))]) for voxel in voxels]
        kept = [each for n, each in enumerate(found) if not (right[n] and any(right[:n]))]
        yield description, kept, right.index(True) if any(right) else None
