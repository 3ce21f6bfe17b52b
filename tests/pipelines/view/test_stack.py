import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations

from dicom_tools import InputError, Outline, Volume
from pipelines.view.stack import PageSeries


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_however_a_scan_is_stored_its_own_pixels_are_shown_as_radiologists_read_them(order, flips):
    hu = np.random.default_rng(0).integers(-1024, 3000, (7, 6, 5)).astype(np.int16)
    plain = Volume(hu, np.diag([-0.5, -0.75, -2, 1]))  # Towards the left, the back and the feet.
    change = np.column_stack([order, flips])
    affine = plain.affine @ orientations.inv_ornt_aff(change, hu.shape)
    stack = PageSeries(Volume(orientations.apply_orientation(hu, change), affine))

    assert np.array_equal([stack.image(n) for n in range(5)], hu.T)
    assert np.allclose(stack.geometry()["to_lps"], plain.affine_lps[:3])
    assert np.array_equal(stack.section(0, 2), hu[2].T) and np.array_equal(stack.section(1, 3), hu[:, 3].T)
    mask = np.zeros(hu.shape, bool)
    mask[1:3, 2:5, 1] = True
    (contour,) = stack.contours(Outline.of(mask, plain.affine), 1)
    assert [contour.min(0).tolist(), contour.max(0).tolist()] == [[0.5, 1.5], [2.5, 4.5]]


def test_fractions_are_rounded_and_a_slice_beyond_the_ends_is_refused():
    stack = PageSeries(Volume(np.array([[[39.6]], [[1e6]], [[np.nan]]]), np.diag([-1, -1, 1, 1])))
    assert stack.image(0).tolist() == [[40, 32767, -1024]]
    for n in (-1, 1):
        with pytest.raises(InputError, match="no such slice"):
            stack.image(n)
