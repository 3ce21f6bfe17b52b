"""Layered lesions: the cross-check on drawn outlines, and the bundled model from a point in the core."""

import numpy as np
import pytest
from scipy import ndimage

from dicom_tools import Volume
from medvlm_num.tasks.measuring.outer_layer import outer_layer
from medvlm_num.views import View

MIDDLE = (80, 80, 20)
# The surroundings' HU, then the width and HU of the outer part and of the core.
LAYERED = {
    "part-solid nodule": (-850, (25, -620), (10, 20)),
    "necrotic mass": (-90, (45, 80), (26, 15)),
    "calcified mass": (-90, (35, 45), (12, 500)),
    "necrotic liver lesion": (110, (35, 75), (18, 25)),
    "liver lesion with a bright rim": (100, (30, 150), (20, 50)),
    "aneurysm": (-90, (55, 40), (30, 250)),
}


def drawn(around, *layers, tube=False, noise=12, seed=0):
    x, y, z = np.meshgrid(np.arange(-80, 80) * 0.75, np.arange(-80, 80) * 0.75, np.arange(-20, 20) * 2, indexing="ij")
    hu = np.full(x.shape, around, np.float32)
    for width_mm, value in layers:
        hu[np.sqrt(x**2 + y**2 + (z * (not tube)) ** 2) < width_mm / 2] = value
    hu = ndimage.gaussian_filter(hu, (0.8, 0.8, 0.3)) + np.random.default_rng(seed).normal(0, noise, hu.shape)
    return Volume(hu.astype(np.float32), np.diag([0.75, 0.75, 2, 1]))


def beyond(volume, width_mm, voxel=MIDDLE):
    view = View.around(volume, volume.to_lps(voxel), field_mm=2 * width_mm, size=48)
    turn = np.linspace(0, 2 * np.pi, 40)
    return outer_layer(view, voxel[2], [50 + 25 * np.c_[np.cos(turn), np.sin(turn)]])


@pytest.mark.parametrize("name", LAYERED)
def test_a_layer_is_found_round_the_core_and_none_round_the_whole(name):
    around, outer, core = LAYERED[name]
    volume = drawn(around, outer, core)
    layer = beyond(volume, core[0])
    assert (layer.width_mm, layer.may_be_organ) == (pytest.approx(outer[0], abs=3), False)
    assert core[0] < 2 * np.linalg.norm(layer.point_lps - volume.to_lps(MIDDLE)) < outer[0]
    assert beyond(volume, outer[0]) is None


def test_rounding_does_not_move_the_point_in_the_layer():
    volume = drawn(*LAYERED["necrotic mass"])
    points = [beyond(volume, 26 + 1e-6 * n).point_lps for n in range(12)]
    assert np.ptp(points, axis=0).max() < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_noise_and_the_blur_of_a_border_are_no_layer(seed):
    rng = np.random.default_rng(seed)
    around, width_mm = rng.choice([-850, -90, 50, 110, 200]), rng.uniform(5, 40)
    volume = drawn(around, (width_mm, around + rng.uniform(40, 800)), noise=rng.uniform(0, 70), seed=seed)
    assert beyond(volume, width_mm) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("half", [9, 20])
def test_the_edge_of_a_crop_is_no_layer(half):
    whole, part = drawn(110, (12, 50)), slice(80 - half, 80 + half)
    assert beyond(Volume(whole.hu[part, part], whole.affine), 12, (half, half, 20)) is None


@pytest.mark.parametrize("name", LAYERED)
def test_a_point_in_the_core_gives_the_whole(measurer, name):
    around, outer, core = LAYERED[name]
    finding = measurer.measure(drawn(around, outer, core, tube=name == "aneurysm"), voxel=MIDDLE)
    assert finding.long_axis.value == pytest.approx(outer[0], rel=0.12)


def test_a_cyst_is_not_measured_as_the_kidney_round_it(measurer):
    finding = measurer.measure(drawn(-90, (50, 180), (18, 8)), voxel=MIDDLE)
    assert (finding.status, finding.long_axis.value) == ("review", pytest.approx(18, abs=2))
    assert "core of something" in finding.reason
