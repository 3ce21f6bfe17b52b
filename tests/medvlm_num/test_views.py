import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dicom_tools import Volume
from medvlm_num.tasks.measuring.examples.appearance import pixel_centres
from medvlm_num.views import AIR_HU, View, to_channels

GRADIENT = np.array([2.0, -3.0, 1.5])


def ramp(affine, shape=(120, 110, 9)):
    """A scan whose HU tell the position in LPS."""
    grid = Volume(np.zeros(shape), affine)
    return Volume((grid.to_lps(np.moveaxis(np.indices(shape), 0, -1)) @ GRADIENT).astype(np.float32), affine)


@given(
    angles=st.tuples(st.floats(-180, 180), st.floats(-20, 20)),
    spacing=st.tuples(st.floats(0.5, 1), st.floats(-1, -0.5), st.sampled_from([-2.0, 1.0])),
    shear=st.floats(-0.3, 0.3),
    size=st.sampled_from([8, 16, 48]),
)
def test_each_pixel_shows_the_place_that_the_map_names(angles, spacing, shear, size):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("zx", angles, degrees=True).as_matrix() @ np.diag(spacing)
    affine[:3, 2] += shear * affine[:3, 1]
    scan = ramp(affine)
    view = View.around(scan, scan.to_lps([60.3, 54.6, 4]), field_mm=24, size=size, slices=3, stride=2)
    places = np.stack([view.to_lps(pixel_centres(size), k) for k in view.ks])
    np.testing.assert_allclose(view.sample(), places @ GRADIENT, atol=0.4)
    np.testing.assert_allclose(view.xy_of(places[0]), pixel_centres(size), atol=1e-6)
    assert scan.to_voxel(places)[:, 0, 0, 2] == pytest.approx(view.ks)
    assert (np.diff(places[:, 0, 0, 2]) > 0).all()
    assert view.k_of(view.z_of(3.3)) == pytest.approx(3.3)


def test_x_runs_to_the_patients_left_and_y_to_the_back():
    view = View.around(ramp(np.eye(4)), [-60, -55, 4], field_mm=50, size=8)
    assert view.to_lps([100, 100], 4) == pytest.approx([-35, -30, 4])


def test_padding_and_what_lies_beyond_the_scan_are_air():
    hu = np.full((10, 10, 1), 40, np.int16)
    hu[:3] = -3024
    seen = View.around(scan := Volume(hu, np.eye(4)), scan.to_lps([5, 5, 0]), field_mm=40, size=40, slices=5).sample()
    assert (seen.shape, seen.min(), seen.max()) == ((1, 40, 40), AIR_HU, pytest.approx(40))


def test_the_marker_is_at_the_point():
    marker = to_channels(np.zeros((3, 10, 10), np.float32), (25, 75, 30))[:, 3]
    assert np.unravel_index(marker.argmax(), marker.shape) == (2, 7, 2)
