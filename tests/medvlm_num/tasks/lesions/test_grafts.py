from dataclasses import replace

import numpy as np
import pytest

from dicom_tools import Volume
from medvlm_num.tasks.lesions.examples import grafts
from medvlm_num.tasks.lesions.examples.places import Place
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Real
from medvlm_num.views import View

SIDE, RADIUS_MM = 300, 10


def scan_of(hu, slices=1):
    return Volume(np.repeat(np.float32(hu)[..., None], slices, 2), np.diag([1, 1, 2, 1]))


@pytest.fixture
def source():
    """A disc of 40 HU in an organ of 100."""
    disc = np.hypot(*(np.indices((SIDE, SIDE)) - 120)) < RADIUS_MM
    return Real.of(CroppedMask(scan_of(np.where(disc, 40, 100)), disc[..., None]))


@pytest.mark.parametrize("seed", range(5))
def test_a_graft_keeps_its_contrast_takes_its_new_size_and_ends(source, seed):
    host, rng = scan_of(np.full((SIDE, SIDE), 150), 41), np.random.default_rng(seed)
    scene = grafts.grafted(rng, source, Place(host, host.to_lps((150, 150, 20))), np.eye(2) / 1.5)
    view = replace(View.around(host, scene.centre_lps, field_mm=64, size=64), ks=tuple(range(41)))
    hu, mask = scene.render(view)
    areas = mask.sum((1, 2))
    assert 2 * np.sqrt(areas.max() / np.pi) == pytest.approx(2 * 1.5 * RADIUS_MM, abs=1)
    assert np.median(hu[mask > 0.5]) == pytest.approx(60, abs=2)
    assert (hu[[0, -1]] == 150).all()
    assert set(scene.ks[1:-1]) <= set(np.flatnonzero(areas))


def test_a_graft_goes_where_the_surroundings_are_like_its_own_and_never_where_it_would_not_show(source):
    rng, hu = np.random.default_rng(0), np.full((SIDE, SIDE), -100)
    assert grafts.place_for(rng, source, scan_of(hu), np.eye(2)) is None
    hu[150:] = 110
    place = grafts.place_for(rng, source, scan_of(hu), np.eye(2))
    assert place.scan.to_voxel(place.point_lps)[0] > 150 + RADIUS_MM
    faint = Real.of(CroppedMask(scan_of(np.full((SIDE, SIDE), 100)), source.scan.hu < 50))
    assert grafts.grafted(rng, faint, place, np.eye(2)) is None
