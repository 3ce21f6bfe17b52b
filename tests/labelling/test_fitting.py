import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelling.fitting import RAYS, UNIT_CIRCLE, axes, in_box, through_ends, traced, with_axes

LOBED = UNIT_CIRCLE * (1 + 0.06 * np.cos(5 * RAYS))[:, None]


def turned(points, angle):
    return points @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] + (50, 70)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(angle=st.floats(0, 7), short=st.floats(6, 14), scale=st.sampled_from([0.9, 1.1, 3]))
def test_calipers_outrank_the_candidate(angle, short, scale):
    ends = turned(np.array([[-10, 0], [10, 0], [1, -0.45 * short], [1, 0.55 * short]]), angle)
    polygon, by_candidate = through_ends([turned(LOBED * (10, short / 2) * scale, angle)], ends)
    assert np.linalg.norm(polygon[:, None] - ends, axis=-1).min(0) == pytest.approx([0] * 4, abs=1e-6)
    assert axes(polygon)[0] == pytest.approx(20, rel=0.01) and axes(polygon)[1] == pytest.approx(short, rel=0.07)
    assert not (by_candidate and scale == 3)


def test_an_outline_reaches_its_box_and_takes_known_axes():
    box = np.array([[40.0, 64], [60, 76]])
    for scale, trusted in ((0.85, True), (0.3, False)):
        polygon, by_candidate = in_box([turned(LOBED * (10, 6) * scale, 0)], box)
        assert by_candidate == trusted
        assert np.array([polygon.min(0), polygon.max(0)]) == pytest.approx(box)
        assert axes(with_axes(polygon, (24, 10))) == pytest.approx((24, 10), rel=0.02)


def test_tracing_keeps_the_largest_parts_outer_edge():
    y, x = np.indices((60, 80))
    radius = np.hypot(x - 50, y - 25)
    edge = traced(np.where((radius < 15) & (radius > 5) | (np.hypot(x - 8, y - 50) < 5), 9.0, -9.0))
    assert np.linalg.norm(edge - (50, 25), axis=1) == pytest.approx(15, abs=0.5)  # The disc is made of pixels.
    assert traced(np.full((9, 9), -9.0)) is None
