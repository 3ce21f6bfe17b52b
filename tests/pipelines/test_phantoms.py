import math

import numpy as np
import pytest
from scipy import ndimage

from dicom_tools.mask_geometry import measure_mask
from pipelines.phantoms import BODY_DEPTH_MM, BODY_WIDTH_MM, Lesion, make_phantom


def test_a_lesion_has_its_stated_size_and_place():
    shift = (6, -4, 5)
    volume = make_phantom([Lesion((-84, 28, 20), 22, 16, 30)], z_range_mm=(10, 40), slice_mm=1, shift_mm=shift)
    centre = np.add((-84, 28, 20), shift)
    labels, _ = ndimage.label(volume.hu > -408)
    mask = labels == labels[tuple(volume.to_voxel(centre).astype(int))]
    geometry = measure_mask(mask, volume.affine)
    assert (geometry.long_mm, geometry.short_mm) == pytest.approx((22, 16), abs=0.75)
    assert mask.sum() * volume.spacing_mm.prod() == pytest.approx(math.pi / 6 * 22 * 16 * 16, rel=0.03)
    assert volume.to_lps(np.argwhere(mask).mean(axis=0)) == pytest.approx(centre, abs=0.1)


def test_the_body_has_its_stated_size():
    volume = make_phantom(z_range_mm=(-100, -100))
    i, j, _ = np.nonzero(volume.hu[:, :412] > -490)  # The table lies beyond.
    assert (np.ptp(i[(j > 200) & (j < 300)]) + 1) * 0.75 == pytest.approx(BODY_WIDTH_MM, abs=1.5)
    assert (np.ptp(j[(i > 240) & (i < 270)]) + 1) * 0.75 == pytest.approx(BODY_DEPTH_MM, abs=1.5)
