import csv

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from dicom_tools.mask_geometry import length, long_axis, measure_mask, widest_chord


@given(st.floats(4, 80), st.floats(0.2, 0.9), st.floats(0, np.pi))
def test_an_ellipse_has_its_own_axes(long, ratio, angle):
    turn = np.linspace(0, 2 * np.pi, 181)
    rim = long / 2 * (np.cos(turn) + 1j * ratio * np.sin(turn)) * np.exp(1j * angle)
    contours = [np.c_[rim.real, rim.imag]]
    ends = long_axis(contours)
    chord = widest_chord(contours, ends[1] - ends[0])
    assert (length(ends), length(chord)) == pytest.approx((long, long * ratio), rel=2e-3)
    assert (ends[1] - ends[0]) @ (chord[1] - chord[0]) == pytest.approx(0, abs=1e-6)


def test_the_short_axis_is_a_chord_and_not_the_box_side():
    slanted = np.array([[0, 0], [10, 3], [40, 0], [30, -3], [0, 0]], float)
    assert length(widest_chord([slanted], np.array([1.0, 0]))) == pytest.approx(4)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_block_is_measured_on_axial_slices_however_it_is_stored(order):
    mask = np.zeros((12, 9, 30), bool)
    mask[2:10, 3:6, 1:29] = True
    affine = np.diag([0.5, 2.0, 3.0, 1])
    found = measure_mask(mask.transpose(order), affine[:, [*order, 3]])
    assert found.long_mm == pytest.approx(np.hypot(3.5, 6))
    assert found.area_mm2 == pytest.approx(24)
    assert found.max_lps - found.min_lps == pytest.approx([4, 6, 84])
    assert length(found.long_axis_lps) == pytest.approx(found.long_mm)


def test_an_empty_mask_is_refused():
    with pytest.raises(InputError, match="empty"):
        measure_mask(np.zeros((3, 3, 3)), np.eye(4))


def test_the_reference_values_are_reproduced(reference_data):
    with (reference_data / "ct/lesions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["mask"]]
    short_errors = []
    for row in rows:
        mask = nibabel.load(reference_data / "ct" / row["mask"])
        found = measure_mask(np.asarray(mask.dataobj), mask.affine)
        assert found.key_slice == int(row["key_slice"])
        assert found.long_mm == pytest.approx(float(row["long_mm"]), abs=0.006)
        assert found.area_mm2 == pytest.approx(float(row["area_mm2"]), abs=0.06)
        short_errors.append(abs(found.short_mm - float(row["short_mm"])))
    # A few small masks have several long axes of exactly one length, and either short axis is right.
    assert len(rows) == 830 and np.mean(np.array(short_errors) < 0.15) > 0.985
