import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations
from PIL import Image

from dicom_tools import Finding, Reported, Volume
from pipelines.outputs.pictures import PANEL_PX, SHEET_WINDOWS, draw_finding
from pipelines.phantoms import Lesion, make_phantom
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_however_a_scan_is_stored_left_is_on_the_right_and_calipers_meet_the_edge(order, flips):
    plain = ball_volume(20, spacing_mm=(0.5, 0.75, 2), shape=(100, 70, 11))
    plain.hu[-8:, :8] = 1000  # Bone at the patient's front left.
    change = np.column_stack([order, flips])
    hu, affine = orientations.apply_orientation(plain.hu, change), orientations.inv_ornt_aff(change, plain.shape)
    volume = Volume(hu, plain.affine @ affine)
    finding = StandIn().measure(volume, lps=BALL_LPS)

    picture, files = draw_finding(volume, finding, finding.measurements, stem="p")

    whole = np.array(Image.open(io.BytesIO(files[picture.file])).convert("L"))[:PANEL_PX, :PANEL_PX]
    assert whole[30, -40] > 240 and max(whole[30, 40], whole[-30, -40]) < 120
    sheet = np.array(Image.open(io.BytesIO(files[picture.stack])))
    side = len(sheet) // len(SHEET_WINDOWS)
    edge = side // 5
    bright = np.argwhere(sheet[edge : side - edge, picture.key * side :][:, edge : side - edge] > 160)
    size_mm = (np.ptp(bright, axis=0) + 1) * picture.field_mm / side
    assert size_mm == pytest.approx([20, 20], abs=1)
    for (x1, y1, x2, y2), axis in zip(picture.calipers, finding.measurements, strict=False):
        assert np.hypot(x2 - x1, y2 - y1) == pytest.approx(axis.value, abs=0.01)


@pytest.mark.parametrize(
    ("point", "window"),
    [
        ((-84, 28, 20), "Lung"),
        ((-88, -14, -100), "Soft tissue"),
        ((-160, 0, -100), "Soft tissue"),
        ((0, 80, 20), "Bone"),
    ],
)
def test_the_window_suits_the_place(point, window):
    volume = make_phantom([Lesion((-84, 28, 20), 14, 12)], z_range_mm=(point[2], point[2]))
    picture, _ = draw_finding(volume, Finding("declined", point_lps=point), (), stem="p")
    assert SHEET_WINDOWS[picture.window] == window.lower()


def test_a_finding_without_a_place_has_no_picture():
    assert draw_finding(ball_volume(), Finding("declined"), (), stem="p") == (None, {})


def test_the_sheet_holds_every_slice_through_a_lesion_at_the_scans_resolution():
    volume = ball_volume(30, spacing_mm=(0.3, 0.3, 1), shape=(200, 200, 61))
    finding = StandIn().measure(volume, lps=BALL_LPS)
    picture, files = draw_finding(volume, finding, finding.measurements, stem="p")
    assert set(np.diff(picture.images)) == {-1} and len(picture.images) > 40 and picture.step_mm == 1
    assert picture.field_mm / (Image.open(io.BytesIO(files[picture.stack])).height / len(SHEET_WINDOWS)) <= 0.3


@pytest.mark.parametrize(("key", "images"), [(20, range(27, 14, -1)), (None, range(61, 0, -3))])
def test_a_reports_finding_that_was_not_placed_gets_whole_slices(key, images):
    finding = Finding("declined", key_slice=key, reported=Reported((12,), "lung"))
    picture, _ = draw_finding(ball_volume(shape=(64, 56, 61)), finding, (), stem="p")
    assert (picture.images, picture.field_mm, picture.window) == (tuple(images), 64, 0)
