"""The bundled model on drawn scans, which show that the plumbing works. test_accuracy.py has the real ones."""

import numpy as np
import pytest
from scipy import ndimage

from dicom_tools import InputError, Volume
from pipelines.phantoms import BODY_DEPTH_MM, BODY_WIDTH_MM, Lesion, make_phantom

NODULE, MASS = Lesion((-85, 10, 20), 14, 10, 30), Lesion((-80, -5, -110), 42, 33, 110, hu=45)
AORTA_LPS = (21, 32, 25)


@pytest.fixture(scope="module")
def scan():
    return make_phantom([NODULE, MASS], z_range_mm=(-145, 45))


def cut(scan, i=slice(None), j=slice(None), k=slice(None)):
    affine = scan.affine.copy()
    parts = [range(size)[part] for size, part in zip(scan.shape, (i, j, k), strict=True)]
    affine[:, 3] = affine @ [*(part.start for part in parts), 1]
    return Volume(scan.hu[i, j, k], affine @ np.diag([*(part.step for part in parts), 1]))


def ball(diameter_mm, *, hu=60, around=-850, pixel_mm=0.8, slice_mm=2.0):
    reach = 0.7 * diameter_mm + 25
    x, y, z = np.meshgrid(*(np.arange(-reach, reach, mm) for mm in (pixel_mm, pixel_mm, slice_mm)), sparse=True)
    z = z - z.flat[z.size // 2]
    inside = np.clip((diameter_mm / 2 - np.sqrt(x**2 + y**2 + z**2)) / pixel_mm + 0.5, 0, 1)
    values = around + (hu - around) * inside + np.random.default_rng(0).normal(0, 8, inside.shape)
    return Volume(values.astype(np.float32), np.diag([pixel_mm, pixel_mm, slice_mm, 1]))


@pytest.mark.parametrize("lesion", [NODULE, MASS])
def test_a_lesion_is_measured_with_calipers_of_the_stated_length(measurer, scan, lesion):
    finding = measurer.measure(scan, lps=np.add(lesion.centre_lps, (2, -1, 2.5)), label="a")
    assert (finding.status, finding.kind, finding.label) == ("measured", "lesion", "a")
    assert finding.long_axis.value == pytest.approx(lesion.long_mm, abs=1.5)
    assert finding.short_axis.value == pytest.approx(lesion.short_mm, abs=1.5)
    assert finding.area.value == pytest.approx(np.pi / 4 * lesion.long_mm * lesion.short_mm, rel=0.2)
    assert all(m.low < m.value < m.high for m in finding.measurements)
    long, short = (np.array(axis.endpoints_lps) for axis in (finding.long_axis, finding.short_axis))
    assert np.linalg.norm(long[1] - long[0]) == pytest.approx(finding.long_axis.value)
    assert np.linalg.norm(short[1] - short[0]) == pytest.approx(finding.short_axis.value)
    assert (long[1] - long[0]) @ (short[1] - short[0]) == pytest.approx(0, abs=1e-6)
    assert long.mean(0)[:2] == pytest.approx(lesion.centre_lps[:2], abs=2)
    assert scan.to_voxel([*long, *short])[:, 2] == pytest.approx([finding.key_slice] * 4)
    assert finding.image.number == finding.key_slice + 1
    assert np.mean([finding.box.min_lps, finding.box.max_lps], 0) == pytest.approx(lesion.centre_lps, abs=3)


@pytest.mark.parametrize(("diameter_mm", "slice_mm"), [(5, 0.5), (20, 8), (75, 3), (180, 5)])
def test_small_and_large_lesions_on_thin_and_thick_slices(measurer, diameter_mm, slice_mm):
    volume = ball(diameter_mm, hu=100, around=0, slice_mm=slice_mm, pixel_mm=0.7 + diameter_mm / 200)
    finding = measurer.measure(volume, voxel=np.array(volume.shape) // 2)
    assert finding.long_axis.value == pytest.approx(diameter_mm, abs=1 + 0.06 * diameter_mm)
    assert finding.volume.value == pytest.approx(np.pi / 6 * diameter_mm**3, rel=0.5 if diameter_mm < 25 else 0.15)


def test_storage_order_frame_and_batching_change_nothing(measurer, scan):
    point, back = np.array(NODULE.centre_lps), slice(None, None, -1)
    stored = cut(scan, back, back, back)
    coronal = Volume(scan.hu.transpose(0, 2, 1), scan.affine[:, [0, 2, 1, 3]])
    first, *others = [
        measurer.measure(scan, lps=point),
        measurer.measure(scan, ras=point * (-1, -1, 1)),
        measurer.measure(stored, voxel=stored.to_voxel(point)),
        measurer.measure(coronal, lps=point),
        measurer.measure_many(scan, [MASS.centre_lps, (0, -150, 0), point])[2],
    ]
    for other in others:
        np.testing.assert_allclose(other.long_axis.endpoints_lps, first.long_axis.endpoints_lps, atol=0.02)
        assert other.box.max_lps == pytest.approx(first.box.max_lps, abs=0.02)


def test_a_rough_box_and_a_single_slice(measurer, scan):
    boxed = measurer.measure(scan, box_lps=np.add(MASS.centre_lps, [[-40, -15, -5], [30, 25, 9]]))
    k = round(scan.to_voxel(MASS.centre_lps)[2])
    alone = measurer.measure(cut(scan, k=slice(k, k + 1)), lps=MASS.centre_lps)
    assert [boxed.long_axis.value, alone.long_axis.value] == pytest.approx([MASS.long_mm] * 2, abs=2)


def test_a_vessel_is_named_and_measured_on_the_slice_asked_about(measurer, scan):
    finding = measurer.measure(scan, lps=AORTA_LPS)
    assert (finding.kind, finding.key_slice) == ("vessel", round(scan.to_voxel(AORTA_LPS)[2]))
    assert finding.long_axis.value == pytest.approx(24, abs=2)


@pytest.mark.parametrize(("hu", "around"), [(30, -850), (45, -90), (250, -90)])
@pytest.mark.parametrize("off_mm", [0, 12])
def test_a_large_ball_is_no_vessel_and_gets_its_whole_depth(measurer, hu, around, off_mm):
    volume = ball(36, hu=hu, around=around)
    finding = measurer.measure(volume, lps=volume.to_lps(np.array(volume.shape) // 2) + (0, 0, off_mm))
    assert finding.kind == "lesion"
    assert finding.box.max_lps[2] - finding.box.min_lps[2] == pytest.approx(36, abs=6)


def test_air_fat_and_plain_liver_are_declined_without_numbers(measurer, scan):
    for finding in measurer.measure_many(scan, [(0, -150, 0), (-160, 0, 0), (-95, 45, -135)]):
        assert (finding.status, finding.measurements, finding.box) == ("declined", (), None)
        assert finding.kind == "anatomy" and finding.has("nothing there") and finding.outline is None


@pytest.mark.parametrize("shape", [(512, 512, 30), (200, 200, 12)], ids=["its noise", "all of it"])
def test_a_block_of_plain_tissue_is_never_measured(measurer, shape):
    rng = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), (0.7, 0.7, 0))
    block = Volume(100 + 60 * noise, np.diag([0.75, 0.75, 5, 1]))
    points = block.to_lps(rng.integers((40, 40, 3), np.subtract(shape, (40, 40, 3)), (60, 3)))
    assert "measured" not in {finding.status for finding in measurer.measure_many(block, points)}


def test_a_lesion_cut_by_the_scans_edge_or_end_is_never_measured(measurer, scan):
    i, _, k = scan.to_voxel(MASS.centre_lps).round().astype(int)
    beside = measurer.measure(cut(scan, i=slice(i - 8, None)), lps=MASS.centre_lps)
    above = measurer.measure(cut(scan, k=slice(k + 3, None)), lps=np.add(MASS.centre_lps, (0, 0, 10)))
    assert beside.status == "declined" and beside.has("cut")
    assert above.status != "measured" and above.has("end slice") and above.volume is None


def test_a_point_outside_the_scan_is_an_error(measurer, scan):
    with pytest.raises(InputError, match="outside the scan"):
        measurer.measure(scan, lps=(0, 0, 500))


def test_an_answer_restates_what_it_measured(measurer, scan):
    answer = measurer.ask(scan, "How wide and how deep is the body on image 66?")
    assert (answer.status, answer.image.number) == ("measured", 66)
    assert answer.text.startswith("The body: width") and "on image 66" in answer.text
    assert [m.value for m in answer.measurements] == pytest.approx([BODY_WIDTH_MM, BODY_DEPTH_MM], rel=0.02)
    ends = np.array(answer.measurements[0].endpoints_lps)
    assert np.abs(ends[1] - ends[0]) == pytest.approx([answer.measurements[0].value, 0, 0])
    lungs = measurer.ask(scan, "How wide is each lung on image 72?").measurements
    assert [np.mean(m.endpoints_lps, 0)[0] > 0 for m in lungs] == [True, False]


def test_other_questions_absent_structures_and_cut_bodies_are_declined(measurer, scan):
    other = measurer.ask(scan, "How thick is the wall of the aorta on image 10?")
    assert (other.status, other.measurements) == ("declined", ())
    assert "liver, spleen" in other.text
    assert measurer.ask(scan, "How wide is the trachea on image 2?").status == "declined"
    radius = np.hypot(*np.indices((400, 400)) - 199.5)[..., None]
    narrow = cut(scan, slice(56, 456), slice(56, 456))
    for volume in (narrow, Volume(np.where(radius < 200, narrow.hu, -1024), narrow.affine)):
        assert "cut by the edge" in measurer.ask(volume, "How wide is the body on image 66?").reason
        (depth,) = measurer.ask(volume, "How deep is the body on image 66?").measurements
        assert depth.low < BODY_DEPTH_MM < depth.high < 1.1 * BODY_DEPTH_MM
        both = measurer.ask(volume, "How wide and how deep is the body on image 66?")
        assert (both.status, [m.name for m in both.measurements]) == ("review", ["depth"])
        assert "No width is given" in both.text


def test_the_outline_gives_the_mask_the_volume_and_the_density(measurer, scan):
    finding = measurer.measure(scan, lps=MASS.centre_lps)
    mask = finding.mask(scan)
    assert (mask.shape, mask.dtype, finding.site) == (scan.shape, bool, "liver")
    assert (finding.volume.unit, finding.mean_hu.unit) == ("mm3", "HU")
    assert finding.volume.value == pytest.approx(mask.sum() * scan.spacing_mm.prod())
    assert finding.volume.value == pytest.approx(np.pi / 6 * MASS.long_mm * MASS.short_mm**2, rel=0.15)
    assert finding.mean_hu.value == pytest.approx(scan.hu[mask].mean()) == pytest.approx(MASS.hu, abs=8)
    assert 0 < finding.risk < 0.1


def test_further_points_add_to_a_lesion_and_take_from_it(measurer):
    centre, other = (-85, 10, 20), (-85, 27, 20)
    scan = make_phantom([Lesion(centre, 18, 16), Lesion(other, 18, 16, 90)], z_range_mm=(-5, 45))
    both = measurer.measure(scan, lps=centre, include_lps=[other])
    one = measurer.measure(scan, lps=centre, exclude_lps=[other])
    assert [f.outline.contains(other) for f in (both, one)] == [True, False]
    assert [both.long_axis.value, one.long_axis.value] == pytest.approx([34, 18], abs=3.5)
    for wrong, cause in (([(0, 0, 900)], "outside the scan"), ([centre], "both inside"), ([other] * 65, "at most 64")):
        with pytest.raises(InputError, match=cause):
            measurer.measure(scan, lps=centre, exclude_lps=wrong)


def test_a_box_has_even_normal_tissue_measured_but_only_for_review(measurer, scan):
    finding = measurer.measure(scan, box_lps=[(-104, 36, -140), (-86, 54, -130)])
    assert finding.long_axis and finding.status == "review"


def test_a_survey_and_a_question_agree_and_a_cut_organ_gets_no_volume(measurer, scan):
    survey = {answer.kind: answer for answer in measurer.survey(scan)}
    assert {"liver", "heart", "left lung", "right lung", "descending aorta", "body"} <= survey.keys()
    asked = measurer.ask(scan, "What is the diameter of the descending aorta?")
    (diameter,) = asked.measurements
    assert diameter.value == pytest.approx(survey["descending aorta"].measurements[0].value, abs=0.01)
    assert diameter.value == pytest.approx(24, abs=2.5)
    assert diameter.structure == "descending aorta" and "outer wall" in asked.text
    liver = measurer.ask(scan, "What is the volume of the liver?")
    assert (liver.status, liver.measurements) == ("declined", ()) and liver.findings[0].has("cut")
