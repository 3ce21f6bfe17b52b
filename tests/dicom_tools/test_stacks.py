import shutil

import numpy as np
import pydicom
import pytest

from dicom_tools import InputError, Volume, read_volume, read_volumes
from dicom_tools.ct_writer import write_ct_series
from tests.dicom_tools.scans import add_series, edit, make_volume

FIRST, SECOND = make_volume(seed=1), make_volume(seed=2)


def assert_holds(folder, *expected):
    volumes = read_volumes(folder)
    assert sorted(v.hu.tobytes() for v in volumes) == sorted(v.hu.tobytes() for v in expected)


@pytest.mark.parametrize(
    "tags",
    [
        {"AcquisitionNumber": 2},
        {"ConvolutionKernel": "B70"},
        {"ContentTime": "101500"},
        {"TemporalPositionIdentifier": 2},
        {"SeriesNumber": 9},
        {"FrameOfReferenceUID": "1.2.3"},
        {"PatientID": "another"},
        {"PixelSpacing": [0.5, 0.5]},
        {"InstanceNumber": lambda n: 7 + n},
    ],
    ids=lambda tags: next(iter(tags)),
)
def test_two_scans_under_the_same_uids_stay_apart(tmp_path, tags):
    paths = write_ct_series(FIRST, tmp_path)
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in paths]
    add_series(tmp_path, SECOND, "b", like=paths[0], SOPInstanceUID=uids.__getitem__, **tags)
    assert_holds(tmp_path, FIRST, SECOND)
    with pytest.raises(InputError, match="2 CT volumes"):
        read_volume(tmp_path)


def test_phases_numbered_alternately_stay_apart(tmp_path):
    paths = edit(write_ct_series(FIRST, tmp_path), InstanceNumber=lambda n: 2 * n + 1)
    add_series(tmp_path, SECOND, "b", like=paths[0], InstanceNumber=lambda n: 2 * n + 2)
    assert_holds(tmp_path, FIRST, SECOND)


@pytest.mark.parametrize(
    ("z", "tags"), [(1.0, {"AcquisitionNumber": 2}), (0.7, {"InstanceNumber": lambda n: 7 + n}), (0.7, {"KVP": 80})]
)
def test_phases_at_interleaved_positions_stay_apart(tmp_path, z, tags):
    paths = write_ct_series(FIRST, tmp_path)
    add_series(tmp_path, make_volume(seed=2, z=z), "b", like=paths[0], **tags)
    assert_holds(tmp_path, FIRST, SECOND)


def test_phases_that_nothing_tells_apart_are_refused(tmp_path):
    add_series(tmp_path, SECOND, "b", like=write_ct_series(FIRST, tmp_path)[0])
    with pytest.raises(InputError, match="no tag tells them apart"):
        read_volumes(tmp_path)


def test_a_slice_that_two_phases_share_is_kept_in_both(tmp_path):
    second = Volume(np.concatenate([FIRST.hu[:, :, :1], SECOND.hu[:, :, 1:]], axis=2), FIRST.affine)
    add_series(tmp_path, second, "b", like=write_ct_series(FIRST, tmp_path)[0], InstanceNumber=lambda n: 7 + n)
    assert_holds(tmp_path, FIRST, second)


@pytest.mark.parametrize("copy", ["same", "new UID", "compressed"])
def test_copies_are_dropped(tmp_path, copy):
    paths = write_ct_series(FIRST, tmp_path)
    (tmp_path / "again").mkdir()
    twin = shutil.copy(paths[2], tmp_path / "again")
    if copy == "new UID":
        edit([twin], SOPInstanceUID="1.2.3")
    elif copy == "compressed":
        image = pydicom.dcmread(twin)
        image.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
        image.save_as(twin)
    assert_holds(tmp_path, FIRST)
    assert read_volume(tmp_path).notes == ["1 duplicate image(s) were dropped"]


@pytest.mark.parametrize("value", ["", "1.2.3", lambda n: f"1.2.{n}"], ids=["empty", "repeated", "each its own"])
def test_anonymised_uids_do_not_matter(tmp_path, value):
    keywords = (
        "SOPInstanceUID",
        "SeriesInstanceUID",
        "FrameOfReferenceUID",
        *["StudyInstanceUID"] * isinstance(value, str),
    )
    edit(write_ct_series(FIRST, tmp_path), **dict.fromkeys(keywords, value))
    np.testing.assert_array_equal(read_volume(tmp_path).hu, FIRST.hu)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"ImageType": ["DERIVED", "SECONDARY"], "SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        {"RescaleType": "MGML"},
    ],
)
def test_what_is_no_slice_is_left_out_with_a_note(tmp_path, tags):
    add_series(tmp_path, make_volume(1, z=12), "b", like=write_ct_series(FIRST, tmp_path)[0], **tags)
    volume = read_volume(tmp_path)
    np.testing.assert_array_equal(volume.hu, FIRST.hu)
    assert "left out" in volume.notes[0]


def test_slabs_and_rounded_orientations_make_one_volume(tmp_path):
    tags = {"AcquisitionNumber": lambda n: n // 2, "ImageOrientationPatient": lambda n: [1, n % 2 * 1e-6, 0, 0, 1, 0]}
    edit(write_ct_series(FIRST, tmp_path), **tags)
    assert_holds(tmp_path, FIRST)
