import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dicom_tools import InputError, Volume
from medvlm_num.tasks.organs import reference_anatomy


def scene(shape=(110, 100, 40), spacing=(-1.2, -1.2, 3), turn_deg=0):
    affine = np.diag([*spacing, 1.0])
    affine[:3] = Rotation.from_euler("z", turn_deg, degrees=True).as_matrix() @ affine[:3]
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    scan = Volume(np.full(shape, -1000, np.int16), affine)
    return scan, scan.to_lps(np.moveaxis(np.indices(shape), 0, -1))


def measured(scan, **masks):
    for mask in masks.values():
        scan.hu[mask] = 60
    return reference_anatomy(scan, {name.replace("_", " "): mask for name, mask in masks.items()})


def ellipsoid(points, half, centre=(0, 0, 0)):
    return np.linalg.norm((points - centre) / half, axis=-1) < 1


def tube(points, radius, tilt_deg=0, way_deg=0):
    axis = Rotation.from_euler("yz", [tilt_deg, way_deg], degrees=True).apply([0, 0, 1])
    return np.linalg.norm(np.cross(points, axis), axis=-1) < radius


@settings(max_examples=8)
@given(st.tuples(*[st.sampled_from([-1, 1])] * 3), st.sampled_from([0, 25, 90]), st.floats(25, 40))
def test_an_ellipsoids_sizes_do_not_depend_on_how_it_is_stored(signs, turn_deg, half_x):
    scan, points = scene(spacing=np.multiply(signs, (1.2, 1.0, 3)), turn_deg=turn_deg)
    anatomy = measured(scan, spleen=ellipsoid(points, (half_x, 20, 48)))
    expected = {"length": 96, "span": 96, "width": 2 * half_x, "depth": 40, "long axis": 2 * half_x, "short axis": 40}
    for quantity, mm in expected.items():
        draft = anatomy.draft("spleen", quantity)
        assert draft.value == pytest.approx(mm, abs=2.5) and not draft.objections
        assert np.linalg.norm(np.diff(draft.ends_lps, axis=0)) == pytest.approx(draft.value)
    assert anatomy.draft("spleen", "volume").value == pytest.approx(4 / 3 * np.pi * half_x * 20 * 48, rel=0.02)
    assert anatomy.draft("spleen", "area").value == pytest.approx(np.pi * half_x * 20, rel=0.03)
    assert anatomy.draft("spleen", "mean density").value == pytest.approx(60, abs=25)
    assert anatomy.draft("spleen", "box").ends_lps[1] == pytest.approx((half_x, 20, 48), abs=1.6)
    assert anatomy.outline("spleen").mask(scan).sum() == pytest.approx((scan.hu > 0).sum(), rel=0.03)


def test_a_slanting_kidney_is_longer_than_its_span():
    scan, points = scene()
    kidney = ellipsoid(points @ Rotation.from_euler("y", 35, degrees=True).as_matrix(), (22, 22, 55))
    anatomy = measured(scan, left_kidney=kidney)
    assert anatomy.draft("left kidney", "length").value == pytest.approx(110, abs=2)
    assert anatomy.draft("left kidney", "span").value == pytest.approx(93.6, abs=3)


@settings(max_examples=10)
@given(st.floats(8, 22), st.floats(0, 40), st.floats(0, 360))
def test_an_aortas_diameter_is_taken_across_its_path(radius, tilt_deg, way_deg):
    scan, points = scene((110, 110, 20))
    anatomy = measured(scan, abdominal_aorta=tube(points, radius, tilt_deg, way_deg))
    for k in (None, 9):
        draft = anatomy.draft("abdominal aorta", "diameter", k)
        assert draft.value == pytest.approx(2 * radius, abs=0.8) and not draft.objections
        assert np.linalg.norm(np.diff(draft.ends_lps, axis=0)) == pytest.approx(draft.value)
        assert scan.to_voxel(draft.ends_lps)[:, 2] == pytest.approx([draft.key_slice] * 2)
        assert draft.method.startswith("abdominal aorta, outer wall to outer wall, at right angles")


def test_an_aneurysm_sets_the_diameter_and_one_bad_slice_does_not():
    scan, points = scene()
    aorta = tube(points, 10) | ellipsoid(points, (24, 24, 36), (0, 0, -15))
    aorta[:, :, 35] = tube(points, 30)[:, :, 35]
    anatomy = measured(scan, abdominal_aorta=aorta)
    assert anatomy.draft("abdominal aorta", "diameter").value == pytest.approx(48, abs=1)
    assert anatomy.members("aorta") == ("abdominal aorta",)


def test_a_one_sided_bulge_is_sent_for_review():
    scan, points = scene()
    anatomy = measured(scan, abdominal_aorta=tube(points, 10) | ellipsoid(points, (24, 9, 30), (12, 0, 0)))
    assert [o.code for o in anatomy.draft("abdominal aorta", "diameter").objections] == ["not round"]


def test_the_pulmonary_artery_is_measured_across_its_axis_in_the_slice():
    scan, points = scene()
    artery = tube(points, 14, 90, 30) & ellipsoid(points, (45, 45, 45))
    artery[:, :, 15] = tube(points, 20)[:, :, 15]  # One slice strays into the ventricle.
    anatomy = measured(scan, main_pulmonary_artery=artery)
    assert anatomy.draft("main pulmonary artery", "diameter").value == pytest.approx(28, abs=1.5)


def test_the_cardiothoracic_ratio_and_its_two_lengths():
    scan, points = scene()
    lungs = {f"{side}_lung": ellipsoid(points, (14, 30, 50), (x, 0, 0)) for side, x in (("right", -42), ("left", 42))}
    heart = ellipsoid(points, (25, 20, 20))
    ratio = measured(scan, heart=heart, **lungs).draft("heart", "cardiothoracic ratio")
    assert [part.value for part in ratio.parts] == pytest.approx([50, 112], abs=1.5)
    assert ratio.value == ratio.parts[0].value / ratio.parts[1].value and ratio.unit == "1"
    assert measured(scan, heart=heart).draft("heart", "cardiothoracic ratio").declined


@pytest.mark.parametrize("centre", [(0, 0, 45), (0, 0, -45), (55, 0, 0)])
def test_a_cut_organ_has_a_density_but_no_volume_or_length(centre):
    scan, points = scene()
    anatomy = measured(scan, liver=ellipsoid(points, (30, 30, 30), centre))
    assert anatomy.is_cut("liver") and [draft.quantity for draft in anatomy.survey()["liver"]] == ["mean density"]
    for quantity in ("volume", "length", "span", "box"):
        draft = anatomy.draft("liver", quantity)
        assert np.isnan(draft.value) and [o.code for o in draft.objections] == ["cut"]


def test_a_round_field_of_view_cuts_too():
    scan, points = scene((100, 100, 40))
    liver = ellipsoid(points, (25, 25, 25), (30, 30, 0)) & tube(points, 60)
    assert measured(scan, liver=liver).is_cut("liver")


def test_a_density_outside_a_clipped_scans_window_is_declined():
    scan, points = scene()
    masks = {"left lung": ellipsoid(points, (20,) * 3, (30, 0, 0)), "liver": ellipsoid(points, (20,) * 3, (-30, 0, 0))}
    scan.hu[:], scan.hu[masks["liver"]], scan.hu[50:55, 50:55] = -125, 90, 275
    anatomy = reference_anatomy(scan, masks)
    assert anatomy.draft("left lung", "mean density").declined
    assert anatomy.draft("liver", "mean density").value == pytest.approx(90, abs=2)


def test_what_cannot_be_answered_says_why():
    scan, points = scene()
    anatomy = measured(scan, liver=ellipsoid(points, (20, 20, 20)))
    for asked, code in {
        ("liver", "diameter"): "not measured",
        ("liver", "volume", 20): "not measured",
        ("liver", "width", 2): "not found",
        ("spleen", "volume"): "not found",
        ("aorta", "diameter"): "not found",
    }.items():
        assert [(o.status, o.code) for o in anatomy.draft(*asked).objections] == [("declined", code)]
    with pytest.raises(InputError, match="no slice 40"):
        anatomy.draft("liver", "width", 40)
    with pytest.raises(InputError, match="longer than any patient"):
        reference_anatomy(Volume(np.zeros((2, 2, 1001)), np.diag([1, 1, 5, 1])), {}).outline("liver")
    with pytest.raises(InputError, match="check the pixel size"):
        reference_anatomy(Volume(scan.hu, np.diag([700, 700, 3, 1])), {})
