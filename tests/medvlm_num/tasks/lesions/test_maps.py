from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import Volume
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.tasks.lesions.judging import box_of, sizes_of
from medvlm_num.tasks.lesions.maps import SURE, Map, outline_of
from medvlm_num.tasks.measuring.examples.appearance import pixel_centres
from medvlm_num.views import View

SCAN = Volume(np.zeros((120, 120, 21)), [[-0.5, 0, 0, 30], [0, -0.5, 0.2, 28], [0, 0, 2, -20], [0, 0, 0, 1]])
CENTRE = SCAN.to_lps((60, 60, 10))
VIEW = View.around(SCAN, CENTRE, field_mm=48, size=64, slices=21)


def ellipsoid(view, half_axes_mm, centre=CENTRE):
    places = np.stack([view.to_lps(pixel_centres(view.size), k) for k in view.ks])
    depth = (1 - np.linalg.norm((places - centre) / half_axes_mm, axis=-1)) * min(half_axes_mm)
    return Map(view, (3 * depth).clip(-SURE, SURE).astype(np.float32))


@given(st.floats(8, 18), st.floats(0.5, 0.95))
def test_sizes_box_and_mask_are_those_of_the_shape(long, share):
    outline = ellipsoid(VIEW, (long, share * long, 9))
    assert sizes_of(outline) == pytest.approx([2 * long, 2 * share * long, (np.pi * share) ** 0.5 * long], abs=0.35)
    assert box_of(outline).mean(0) == pytest.approx(CENTRE, abs=0.5)
    logits, first = outline.on_grid()
    drawn = measure_mask(outline_of(logits, SCAN.affine_from(first)).mask(SCAN), SCAN.affine)
    assert drawn.long_mm == pytest.approx(2 * long, abs=0.8) and drawn.min_lps == pytest.approx(
        box_of(outline)[0], abs=1
    )


@given(st.floats(0, 6.3), st.sampled_from([1, -1]))
def test_a_turned_and_thinned_look_lands_where_an_upright_one_does(angle, mirror):
    turn = np.array([[mirror * np.cos(angle), mirror * np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    other = replace(VIEW, ks=VIEW.ks[::2], step=2).warped(1.1 * turn)
    shape = (14, 8, 13), CENTRE + (3, -2, 0)
    moved, own = ellipsoid(other, *shape).on(VIEW) > 0, ellipsoid(VIEW, *shape).inside
    assert 2 * (moved & own).sum() / (moved.sum() + own.sum()) > 0.95


def test_the_part_at_a_point_has_its_cavity_and_not_its_neighbour():
    ring = np.minimum(ellipsoid(VIEW, (10, 10, 10)).logits, -ellipsoid(VIEW, (4, 4, 4)).logits)
    beside = CENTRE + (17, 0, 0)
    both = Map(VIEW, np.maximum(ring, ellipsoid(VIEW, (4, 4, 4), beside).logits))
    part = both.part_at([CENTRE + (0, 7, 0)])
    assert part.inside[part.index_of(CENTRE)] and not part.inside[part.index_of(beside)]
    assert part.core_lps == pytest.approx(CENTRE, abs=0.5)
    assert both.part_at([CENTRE + (0, 7, 0), beside]).width_mm == pytest.approx(31, abs=1)
