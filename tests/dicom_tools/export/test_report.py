import io
import json
import shutil
import subprocess
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from dicom_tools import Volume, read_volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.export import Algorithm, Group, can_reference, encode, key_image, measurement_report, slicer_markups
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume

ALGORITHM = Algorithm("1.0", "a" * 64)


def group_of(folder):
    volume = read_volume(folder).axial()
    finding = StandIn().measure(volume, lps=BALL_LPS)
    finding = replace(finding, status="review", reason="faint", tracking_id="Läsion 肺", tracking_uid="2.25.7")
    return Group(volume, finding, finding.measurements)


@pytest.fixture(params=["axial", "tilted", "coronal"])
def folder(request, tmp_path):
    volume = ball_volume(spacing_mm=(0.5, 0.8, 2))
    if request.param == "tilted":
        volume.affine[1, 2] = 0.3
    order = [0, 2, 1] if request.param == "coronal" else [0, 1, 2]
    write_ct_series(Volume(volume.hu.transpose(order), volume.affine[:, [*order, 3]]), tmp_path, patient_name="Ærø^Åse")
    return tmp_path


def jpeg():
    Image.new("RGB", (32, 16), "yellow").save(buffer := io.BytesIO(), "JPEG", subsampling="4:2:2")
    return buffer.getvalue()


def test_a_viewer_finds_the_same_lengths_in_the_same_places(folder):
    group = group_of(folder)
    report = hd.sr.srread(io.BytesIO(encode(measurement_report([group], ALGORITHM))))
    images = {image.SOPInstanceUID: image for image in map(dcmread, folder.iterdir())}
    source = next(iter(images.values()))
    assert (report.StudyInstanceUID, report.PatientName) == (source.StudyInstanceUID, "Ærø^Åse")
    assert (report.VerificationFlag, report.SoftwareVersions) == ("UNVERIFIED", ["1.0", "a" * 64])
    (read,) = report.content.get_image_measurement_groups()
    assert (read.tracking_identifier, read.tracking_uid) == ("Läsion 肺", "2.25.7")
    assert read[0].ContentSequence[-1].TextValue == "Needs review: faint"
    numbers = read.get_measurements()
    assert [number.name.value for number in numbers] == ["103339001", "103340004", "42798000"]
    assert [number.value for number in numbers] == [m.value for m in group.measurements]
    for number, axis in zip(numbers[:2], group.measurements, strict=False):
        above, below, line = number[0].ContentSequence
        assert (above.value, below.value) == pytest.approx((1.5, 1))
        ends = line.value
        if line.ValueType == "SCOORD":
            image = images[line.ContentSequence[0].referenced_sop_instance_uid]
            ends = hd.spatial.ImageToReferenceTransformer.for_image(image)(ends)
        assert ends == pytest.approx(np.array(axis.endpoints_lps), abs=1e-3)


def test_dciodvfy_finds_no_error(folder, need):
    need(shutil.which("dciodvfy"), "dicom3tools is not installed")
    group = group_of(folder)
    report = measurement_report([group], ALGORITHM)
    for dataset in (report, key_image(jpeg(), group, report, number=1)):
        (folder / "ours.dcm").write_bytes(encode(dataset))
        said = subprocess.run(["dciodvfy", folder / "ours.dcm"], capture_output=True).stderr.decode(errors="replace")
        assert ("Comprehensive3DSR" in said or "SCImage" in said) and "Error" not in said, said
    assert np.abs(dcmread(folder / "ours.dcm").pixel_array[8, 8] - (255, 255, 0)).max() < 4


def test_uids_follow_the_content(tmp_path):
    write_ct_series(ball_volume(), tmp_path)
    group = group_of(tmp_path)
    first, again, retrained, changed = (
        measurement_report([g], algorithm)
        for g, algorithm in (
            (group, ALGORITHM),
            (group_of(tmp_path), ALGORITHM),
            (group, Algorithm("1.0", "b" * 64)),
            (replace(group, measurements=group.measurements[:1]), ALGORITHM),
        )
    )
    assert (first.SOPInstanceUID, first.SeriesInstanceUID) == (again.SOPInstanceUID, again.SeriesInstanceUID)
    assert len({report.SOPInstanceUID for report in (first, retrained, changed)}) == 3


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_an_anonymisers_leftovers_neither_stop_the_report_nor_show_in_a_warning(tmp_path, recwarn):
    for file in write_ct_series(ball_volume(), tmp_path):
        image = dcmread(file)
        del image.PatientID, image.StudyID, image.AccessionNumber
        image.PatientName, image.PatientSex, image.PatientBirthDate = "Zzyzx", "U", "00000000"
        image.save_as(file)
    report = measurement_report([group_of(tmp_path)], ALGORITHM)
    assert (report.PatientName, report.PatientSex, report.PatientID) == ("Zzyzx", "", "")
    assert not any("Zzyzx" in str(warning.message) for warning in recwarn)


def test_images_without_uids_of_their_own_cannot_be_referenced(tmp_path):
    files = write_ct_series(ball_volume(), tmp_path)
    assert can_reference(read_volume(tmp_path)) and not can_reference(ball_volume())
    for file in files:
        image = dcmread(file)
        image.SOPInstanceUID = "1.2.3"
        image.save_as(file)
    assert not can_reference(read_volume(tmp_path))


def test_markups_hold_one_line_for_each_length():
    volume = ball_volume()
    finding = StandIn().measure(volume, lps=BALL_LPS, label="T1")
    long, short = json.loads(slicer_markups([Group(volume, finding, finding.measurements)]))["markups"]
    assert (long["type"], long["coordinateSystem"], short["name"]) == ("Line", "LPS", "T1: short axis")
    assert [tuple(point["position"]) for point in long["controlPoints"]] == list(finding.long_axis.endpoints_lps)
