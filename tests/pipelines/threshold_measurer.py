"""A stand-in for the model that measures solid things in lung by threshold, so that tests of plumbing are exact."""

import numpy as np
from scipy import ndimage

from dicom_tools import Box, Finding, Measurement
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.tasks.lesions.finder import CLEAR_FROM, Suspect, ranked


def _axis(name, mm, ends_lps):
    return Measurement(name, mm, mm - 1, mm + 1, "mm", tuple(map(tuple, ends_lps.tolist())))


class ThresholdMeasurer:
    def measure(self, volume, *, lps, label=""):
        point = tuple(volume.point_lps(lps=lps).tolist())
        voxel, reach = np.rint(volume.to_voxel(lps)).astype(int), np.ceil(18 / volume.spacing_mm).astype(int)
        low = np.maximum(voxel - reach, 0)
        pieces, _ = ndimage.label(volume.hu[tuple(map(slice, low, voxel + reach + 1))] > -400)
        mask = pieces == (pieces[tuple(voxel - low)] or -1)
        nothing = Finding("declined", "nothing there", "nothing", label, 0.0, point)
        if not mask.any() or mask.sum() != mask[1:-1, 1:-1, 1:-1].sum():
            return nothing
        affine = volume.affine.copy()
        affine[:, 3] = affine @ [*low, 1]
        drawn = measure_mask(mask, affine)
        if drawn.short_mm < 5.5:
            return nothing
        key = low[2] + drawn.key_slice
        return Finding(
            "measured",
            label=label,
            confidence=0.99,
            point_lps=point,
            key_slice=int(key),
            image=volume.sources[key],
            long_axis=_axis("long axis", drawn.long_mm, drawn.long_axis_lps),
            short_axis=_axis("short axis", drawn.short_mm, drawn.short_axis_lps),
            box=Box(tuple(drawn.min_lps), tuple(drawn.max_lps), (1, 1, 1)),
        )

    def measure_many(self, volume, points_lps):
        return [self.measure(volume, lps=point) for point in points_lps]

    def _solids(self, volume, k):
        pieces, count = ndimage.label(volume.slice(k) > -400)
        small = [n for n, area in enumerate(np.bincount(pieces.ravel())) if 12 < area * volume.spacing_mm[0] ** 2 < 900]
        points = [volume.to_lps([*at, k]) for at in ndimage.center_of_mass(pieces > 0, pieces, small)]
        return [finding for finding in self.measure_many(volume, points) if finding.long_axis]

    def locate(self, volume, description, k=None):
        found = []
        for each in [] if k is None else self._solids(volume, k):
            miss = abs(np.log(each.long_axis.value / description.sizes_mm[0]))
            side = "left" if each.point_lps[0] > 0 else "right"
            found.append(Suspect(np.array(each.point_lps), {"placing": 1, "placing by size": -miss}, side))
        return ranked(found, description, {"placing": 3.5, "placing by size": 9, CLEAR_FROM: 0.6})

    def lesions_near(self, volume, point_lps, *, size_mm, reach_mm):
        points = [np.array(each.point_lps) for each in self._solids(volume, round(volume.to_voxel(point_lps)[2]))]
        return [point for point in points if np.linalg.norm(point - point_lps) <= reach_mm]
