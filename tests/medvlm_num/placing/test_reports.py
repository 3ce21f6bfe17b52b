import numpy as np
import pytest

from dicom_tools import InputError, Series, Volume
from medvlm_num.placing.reports import measure_report
from pipelines.phantoms import Lesion, make_phantom
from tests.pipelines.threshold_measurer import ThresholdMeasurer

# Image n lies at z = 2.5 (n - 1).
RIGHT = Lesion((-85, 20, 15), 12, 10)
TWINS = [Lesion((-90, -20, 45), 10, 9), Lesion((90, 25, 45), 10, 9)]


@pytest.fixture(scope="module")
def scan():
    return make_phantom([RIGHT, *TWINS], z_range_mm=(0, 90), size=320, series=Series(number=3))


def findings(scan, text):
    return [finding for _, finding in measure_report([scan], text, ThresholdMeasurer())]


def test_places_a_finding_once_and_leaves_out_what_is_no_current_size(scan):
    text = (
        "5 mm slices. A 1.1 x 0.9 cm nodule in the right lung (series 3, image 7), previously 8 mm, 40 HU. "
        "No nodes over 10 mm. Tube 4 cm above the carina.\nIMPRESSION: 11 mm right lung nodule."
    )
    (finding,) = findings(scan, text)
    assert (finding.status, finding.label, finding.reported.values_mm) == ("measured", "right lung", (11, 9))
    assert np.linalg.norm(np.subtract(finding.point_lps, RIGHT.centre_lps)) < 4
    assert finding.long_axis.value == pytest.approx(12, abs=1.3)


@pytest.mark.parametrize(
    ("text", "flag"),
    [("22 mm right lung nodule (3:7)", "size: the report says 22"), ("12 mm LUL nodule (3:7)", "side")],
)
def test_flags_a_disagreement(scan, text, flag):
    (finding,) = findings(scan, text)
    assert finding.status == "review" and finding.reported.disagreement.startswith(flag)
    assert finding.long_axis.value == pytest.approx(findings(scan, "12 mm lung nodule (3:7)")[0].long_axis.value)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("9 mm lymph node", "names no image"),
        ("9 mm lung nodule (series 5, image 7)", "no usable CT series 5"),
        ("9 mm lung nodule (image 700)", "no image 700"),
        ("9 mm lung nodule (image 30)", "nothing on that image"),
        ("10 mm lung nodule (image 19)", "several things"),
    ],
)
def test_lists_what_it_cannot_place(scan, text, why):
    (finding,) = findings(scan, text)
    assert finding.status == "declined" and why in finding.reason
    assert finding.long_axis is None and finding.reported.values_mm


def test_the_side_chooses_between_twins(scan):
    left, right = findings(scan, "A 10 mm left lung nodule (image 19) and a 10 mm right lung nodule (image 19).")
    assert left.point_lps[0] > 80 and right.point_lps[0] < -80


def test_one_lesion_does_not_serve_two_findings(scan):
    small, large = findings(scan, "Right lung nodules of 5 and 12 mm (image 7).")
    assert (small.status, large.status) == ("declined", "measured")


def test_measures_on_the_series_named(scan):
    other = Volume(np.full((64, 64, 9), -1000), np.eye(4), series=Series(number=2))
    ((volume, finding),) = measure_report([other, scan], "12 mm lung nodule (3:7)", ThresholdMeasurer())
    assert volume is scan and finding.status == "measured"


def test_refuses_many_reports_in_one(scan):
    with pytest.raises(InputError, match="more than 200"):
        findings(scan, "9 mm. " * 201)


def test_the_bundled_model_places_a_nodule_and_a_liver_lesion(measurer):
    lesions = [Lesion((-85, 20, 15), 14, 11), Lesion((-80, -10, -110), 30, 24, hu=50)]
    scan = make_phantom(lesions, z_range_mm=(-135, 40), size=384)
    text = "A 14 mm nodule in the right lung (image 61). A 3.0 x 2.4 cm liver lesion (image 11)."
    for lesion, (_, finding) in zip(lesions, measure_report([scan], text, measurer), strict=True):
        assert np.linalg.norm(np.subtract(finding.point_lps, lesion.centre_lps)) < lesion.short_mm / 2
        assert not finding.reported.disagreement


def test_with_no_image_the_organ_is_searched_and_an_organs_own_size_is_checked(measurer):
    lesion = Lesion((-80, -10, -110), 30, 24, hu=50)
    scan = make_phantom([lesion], z_range_mm=(-215, 40), slice_mm=5, size=256)
    text = "A 3 cm lesion in the liver. The descending aorta measures 2.4 cm. The spleen measures 16 cm in length."
    found, aorta, spleen = (finding for _, finding in measure_report([scan], text, measurer))
    assert found.outline.contains(lesion.centre_lps) and found.has("placing")
    assert (aorta.kind, aorta.reported.disagreement) == ("descending aorta", "")
    assert spleen.has("size differs") and spleen.measurements[0].value == pytest.approx(104, rel=0.15)
