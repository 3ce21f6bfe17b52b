import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import Finding, InputError, Objection, Outline, Volume

AFFINE = np.array([[-0.7, 0, 0, 31], [0, -0.7, 0.3, 12], [0, 0, 2.5, -80], [0, 0, 0, 1]])


@given(st.integers(0, 1000))
def test_a_mask_comes_back_voxel_for_voxel_in_any_axis_order(seed):
    mask = np.zeros((13, 11, 7), bool)
    mask[2:, 3:9, :5] = np.random.default_rng(seed).random((11, 6, 5)) < 0.4
    outline = Outline.of(mask, AFFINE)
    assert (outline.mask(Volume(mask, AFFINE)) == mask).all()
    turned = Volume(mask.transpose(2, 0, 1), AFFINE[:, [2, 0, 1, 3]])
    assert (outline.mask(turned) == turned.hu).all()
    assert all(outline.contains(turned.to_lps(v)) == turned.hu[v] for v in ((0, 2, 3), (4, 12, 8), (6, 0, 0)))


def test_a_coarse_outline_keeps_its_volume_on_a_finer_grid():
    ball = np.linalg.norm(np.indices((21, 21, 21)) - 10, axis=0) < 9
    fine = Volume(np.zeros((70, 70, 70)), np.eye(4))
    assert Outline.of(ball, np.diag([3, 3, 3, 1])).mask(fine).sum() == pytest.approx(27 * ball.sum(), rel=0.02)


def test_the_gravest_objections_set_status_and_reason():
    doubt, stop = Objection("review", "unsure", "look"), Objection("declined", "cut", "rescan")
    finding = Finding("measured").objected(doubt)
    assert (finding.status, finding.reason) == ("review", "look")
    finding = finding.objected(stop, doubt)
    assert (finding.status, finding.reason, finding.has("unsure")) == ("declined", "rescan", True)
    with pytest.raises(InputError, match="no outline"):
        finding.mask(Volume(np.zeros((2, 2, 2)), AFFINE))
