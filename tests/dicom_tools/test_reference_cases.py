"""Every case in the reference data gives the outcome in its expected.json."""

import hashlib
import json
import tarfile

import numpy as np
import pytest
import SimpleITK as sitk

from dicom_tools import InputError, read_volume, read_volumes
from dicom_tools.annotations import read_seg, read_sr_groups, read_sr_text
from dicom_tools.discovery import find_studies, index_studies

OUTCOMES = [
    *("load", "load_sheared", "load_lossy", "load_or_refuse", "irregular", "split"),
    *("refuse", "not_hu", "not_a_volume", "index", "headers", "report", "seg"),
]
NAMED = {
    "syn_no_pixel_spacing": "PixelSpacing",
    "syn_no_rescale": "RescaleIntercept",
    "syn_truncated_file": r"\d+\.dcm is cut short",
    "syn_not_hu": "RescaleType 'MGML'",
    "enhanced_nema_perfusion": "RescaleType 'US'",
    "siemens_bolus_monitor": "ImagePositionPatient",
}


@pytest.fixture(scope="module")
def cases(reference_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    with tarfile.open(reference_data / "dicom" / "cases.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return {path.parent.name: path.parent for path in folder.rglob("expected.json")}


def check_slice(volume, expected, hu, *, lossy):
    """Check where one stored image lies and, unless it was resampled away, what it holds."""
    rows, columns = expected["shape"] if hu is None else hu.shape
    corners = np.array([[0, 0], [columns - 1, 0], [0, rows - 1], [columns - 1, rows - 1]])
    points = expected["ipp"] + (corners * expected["ps"][::-1]) @ np.reshape(expected["iop"], (2, 3))
    k = round(volume.to_voxel(expected["ipp"])[2])
    if "file" in expected:
        assert str(volume.files[k]).endswith(expected["file"])
        assert (volume.sources[k].frame or 1) == expected["frame"] + 1
    voxels = np.column_stack([corners, [volume.source_ks[k]] * 4])
    assert np.abs(volume.to_lps(voxels) - points).max() < 0.05
    if abs(volume.source_ks[k] - k) > 1e-6:
        return
    values = volume.slice(k).T.astype(np.float32)
    if hu is not None:
        np.testing.assert_allclose(values, hu, atol=0.01)
    elif lossy:
        unit = float(volume.header(k).RescaleSlope)
        found = values.min(), values.max(), values.mean()
        assert found == pytest.approx([expected[key] for key in ("hu_min", "hu_max", "hu_mean")], abs=unit + 0.01)
    else:
        assert hashlib.sha256(values.tobytes()).hexdigest() == expected["hu_f32_sha256"]


def check_volumes(folder, expected, volumes):
    arrays = np.load(folder / "expected_hu.npz") if (folder / "expected_hu.npz").exists() else {}
    for index, slices in enumerate(expected["volumes"]):
        hu = arrays.get(f"v{index}")
        for n, image in enumerate(slices):
            named = [v for v in volumes if any(str(f).endswith("/" + image.get("file", "")) for f in v.files)]
            (volume,) = named or [volumes[index]]
            check_slice(volume, image, None if hu is None else hu[n], lossy=expected["outcome"] == "load_lossy")
    assert sum(len(set(zip(v.files, v.sources, strict=True))) for v in volumes) == sum(map(len, expected["volumes"]))
    for volume in volumes:
        by_slice = np.stack([volume.slice(k) for k in range(volume.shape[2])], axis=-1)
        np.testing.assert_array_equal(volume.hu, by_slice)


def check_case(folder, expected):
    outcome, path = expected["outcome"], folder / "in"
    studies = find_studies(path)
    assert [entry.load().problem for entry in index_studies(path)] == [study.problem for study in studies]
    if outcome.startswith("load"):
        volume = read_volume(path)
        check_volumes(folder, expected, [volume])
        assert ("lossy" in str(volume.notes)) == (outcome == "load_lossy")
        assert ("tilt" in str(volume.notes)) == (outcome == "load_sheared")
    elif outcome in ("irregular", "split", "index"):
        volumes = read_volumes(path)
        check_volumes(folder, expected, volumes)
        if outcome == "irregular":
            assert all("resampled" in str(v.notes) or "split at a gap" in str(v.notes) for v in volumes)
        if outcome == "split":
            assert len(volumes) == len(expected["volumes"])
        if len(volumes) > 1:
            with pytest.raises(InputError, match=f"there are {len(volumes)} CT volumes"):
                read_volume(path)
    elif outcome in ("refuse", "not_hu", "not_a_volume"):
        for read in (read_volume, read_volumes):
            with pytest.raises(InputError, match=NAMED[folder.name]):
                read(path)
    elif outcome == "headers":
        names = {study.identity.patient_name for study in studies}
        assert names >= {"Buc^Jérôme", "Διονυσιος", "Wang^XiaoDong=王^小东", "Yamada^Tarou=山田^太郎=やまだ^たろう"}
        assert names >= {"قباني^لنزار", "שרון^דבורה", "Hong^Gildong=洪^吉洞=홍^길동"}
    else:
        listed = [f for study in studies for f in (study.reports if outcome == "report" else study.segmentations)]
        marker = "seg" if outcome == "seg" else ("sr", "SR", "report")
        marked = [p.name for p in path.iterdir() if any(m in p.name for m in np.atleast_1d(marker))]
        assert sorted(file.name for file in listed) == sorted(marked) != []


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_cases_give_their_outcome(cases, outcome, subtests):
    expected = {name: json.loads((folder / "expected.json").read_text()) for name, folder in sorted(cases.items())}
    assert {case["outcome"] for case in expected.values()} == set(OUTCOMES)
    for name, case in expected.items():
        if case["outcome"] == outcome:
            with subtests.test(name):
                check_case(cases[name], case)


def test_frames_that_are_not_byte_aligned_match_their_mask(cases):
    folder = cases["seg_odd_size"]
    (region,) = read_seg(folder / "in" / "label.seg", read_volume(folder / "in"))
    np.testing.assert_array_equal(region.mask.T, sitk.GetArrayFromImage(sitk.ReadImage(folder / "ref" / "label.nrrd")))


def test_reports_of_other_writers_are_read(cases):
    assert "A mass of\nDiameter: 30 mm" in read_sr_text(cases["sr_text"] / "in" / "test-SR.dcm")
    (viewer,) = read_sr_groups(cases["sr_tid1500_dcmjs"] / "in" / "sample-sr.dcm")
    assert [(m.name, len(m.graphics)) for m in viewer.measurements] == [("long axis", 1), ("short axis", 1)]
    (tumour,) = read_sr_groups(cases["sr_tid1500_dcmqi"] / "in" / "sr.dcm")
    assert (tumour.tracking_id, tumour.segment[1]) == ("primary tumor", 1)


def test_a_dicomdir_stands_for_its_tree(cases):
    assert len(find_studies(cases["dicomdir"] / "in" / "DICOMDIR")) == 6


def test_padding_is_reported(cases):
    assert read_volume(cases["syn_padding"] / "in").padding_hu == -3024
