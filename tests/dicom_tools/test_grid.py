import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dicom_tools import InputError, Volume, read_volume, read_volumes
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.grid import find_breaks, fit_grid
from tests.dicom_tools.scans import edit, make_volume

UP = np.array([0.0, 0.0, 1.0])


def along(depths, tilt=0.0):
    return np.outer(depths, [0, tilt, 1])


@given(step=st.floats(0.5, 8), start=st.floats(-900, 900), count=st.integers(3, 400), digits=st.integers(1, 3))
@example(step=1.0, start=0.5, count=3, digits=1)
@example(step=1.0, start=0.5, count=5, digits=1)
def test_rounding_is_not_a_gap(step, start, count, digits):
    positions = along(start + step * np.arange(count), 0.3).round(digits)
    grid = fit_grid(positions, UP)
    assert not find_breaks(positions, UP)
    assert (len(grid.places), grid.note) == (count, "")


@given(steps=st.lists(st.floats(0.3, 8), min_size=1, max_size=30), tilt=st.floats(-0.5, 0.5))
def test_every_image_keeps_its_true_position(steps, tilt):
    positions = along(np.cumsum([0, *steps]), tilt)
    grid = fit_grid(positions, UP)
    assert np.abs(grid.origin_lps + np.outer(grid.image_ks, grid.step_lps) - positions).max() < 0.056
    assert len(grid.places) <= 4 * len(positions)


@given(missing=st.integers(1, 197))
def test_a_missing_slice_among_rounded_positions_keeps_the_step(missing):
    grid = fit_grid(along(np.delete(0.625 * np.arange(200), missing)).round(2), UP)
    assert len(grid.places) == 200
    assert grid.step_lps[2] == pytest.approx(0.625, abs=1e-4)


def test_uneven_slices_are_interpolated_at_their_true_depths(tmp_path):
    depths = np.array([0, 2, 4, 5.3, 9, 12.7])
    ramp = Volume(np.broadcast_to(depths * 100, (4, 4, 6)), make_volume().affine)
    edit(write_ct_series(ramp, tmp_path), ImagePositionPatient=lambda n: [0, 0, float(depths[n])])
    volume = read_volume(tmp_path)
    found = volume.to_lps([(0, 0, k) for k in range(volume.shape[2])])[:, 2]
    np.testing.assert_allclose(volume.hu[0, 0], found * 100, atol=0.01)
    np.testing.assert_allclose(volume.pixel_to_lps(4, 2, 1), [1.4, 0.9, 5.3], atol=1e-6)
    np.testing.assert_allclose(volume.lps_to_pixel([1.4, 0.9, 5], volume.slice_of_image(4)), [2, 1], atol=1e-6)
    assert "resampled" in volume.notes[0]


@pytest.mark.parametrize(("lost", "sizes"), [(2, [12]), (3, [4, 5])])
def test_two_missing_slices_are_bridged_and_three_split(tmp_path, lost, sizes):
    for path in write_ct_series(make_volume(12), tmp_path)[4 : 4 + lost]:
        path.unlink()
    assert [volume.shape[2] for volume in read_volumes(tmp_path)] == sizes


def test_a_shifted_field_of_view_splits_and_scattered_positions_are_refused(tmp_path):
    paths = write_ct_series(make_volume(8), tmp_path)
    edit(paths, ImagePositionPatient=lambda n: [3.0 * (n > 2), 0, 2 * n])
    assert [volume.shape[2] for volume in read_volumes(tmp_path)] == [3, 5]
    edit(paths, ImagePositionPatient=lambda n: [n * n % 5, 0, 2 * n])
    with pytest.raises(InputError, match="off one line"):
        read_volume(tmp_path)


def test_axial_cuts_still_map_to_the_stored_images(tmp_path):
    write_ct_series(Volume(make_volume().hu, make_volume().affine[[0, 2, 1, 3]]), tmp_path)
    volume = read_volume(tmp_path)
    cut = volume.axial()
    point = cut.pixel_to_lps(2, 3, 4)
    assert cut.stored is volume
    assert cut.hu[tuple(np.rint(cut.to_voxel(point)).astype(int))] == make_volume().hu[3, 4, 1]
