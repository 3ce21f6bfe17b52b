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

from dicom_tools import Measurement, Volume, read_volume
from dicom_tools.annotations.viewers import OHIF_TOOLS
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.export import (
    Algorithm,
    Group,
    Signature,
    can_reference,
    encode,
    key_image,
    measurement_report,
    slicer_markups,
)
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume

ALGORITHM = Algorithm("1.0", "a" * 64)
SIGNATURE = Signature("Dr. Åse\\Ærø = " + "肺" * 60, "2025-03-01T09:30:00+00:00")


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
    assert (read.tracking_identifier, read.tracking_uid) == (f"{OHIF_TOOLS}:Bidirectional:Läsion 肺", "2.25.7")
    *_, label, doubt, intervals = read[0].ContentSequence
    assert (label.TextValue, doubt.TextValue) == ("Läsion 肺 (needs review)", "Needs review: faint")
    assert [item.value for item in intervals.ContentSequence[0].ContentSequence] == pytest.approx([1.5, 1])
    *numbers, for_slicer = read.get_measurements()
    assert for_slicer[0].ConceptNameCodeSequence[0].CodeValue == "G-D7FE" or not group.source
    numbers += [] if group.source else [for_slicer]
    assert [number.name.value for number in numbers] == ["103339001", "103340004", "42798000"]
    assert [number.value for number in numbers] == [m.value for m in group.measurements]
    for number, axis in zip(numbers[:2], group.measurements, strict=False):
        (line,) = number[0].ContentSequence
        ends = line.value
        if line.ValueType == "SCOORD":
            image = images[line.ContentSequence[0].referenced_sop_instance_uid]
            ends = hd.spatial.ImageToReferenceTransformer.for_image(image)(ends)
        assert ends == pytest.approx(np.array(axis.endpoints_lps), abs=1e-3)


def test_dciodvfy_finds_no_error(folder, need):
    need(shutil.which("dciodvfy"), "dicom3tools is not installed")
    group = group_of(folder)
    report = measurement_report([group], ALGORITHM)
    signed = measurement_report([replace(group, drawn_by="")], ALGORITHM, signature=SIGNATURE)
    for dataset in (report, signed, key_image(jpeg(), group, report, number=1)):
        (folder / "ours.dcm").write_bytes(encode(dataset))
        said = subprocess.run(["dciodvfy", folder / "ours.dcm"], capture_output=True).stderr.decode(errors="replace")
        assert ("Comprehensive3DSR" in said or "SCImage" in said) and "Error" not in said, said
    assert np.abs(dcmread(folder / "ours.dcm").pixel_array[8, 8] - (255, 255, 0)).max() < 4


def test_a_signed_report_is_verified_and_a_persons_calipers_name_no_algorithm(tmp_path):
    write_ct_series(ball_volume(), tmp_path)
    group = replace(group_of(tmp_path), drawn_by="Doe^Jane")
    signed, unsigned = (measurement_report([group], ALGORITHM, signature=s) for s in (SIGNATURE, None))
    assert (signed.VerificationFlag, signed.PreliminaryFlag) == ("VERIFIED", "FINAL")
    (observer,) = dcmread(io.BytesIO(encode(signed))).VerifyingObserverSequence
    assert str(observer.VerifyingObserverName).startswith("Dr. Åse/Ærø")
    assert observer.VerificationDateTime == "20250301093000+0000" and signed.SOPInstanceUID != unsigned.SOPInstanceUID
    assert "Doe^Jane" in str(signed) and "Algorithm Name" not in str(signed)


def test_a_length_that_crosses_slices_keeps_its_length_in_a_group_of_its_own(tmp_path):
    write_ct_series(ball_volume(), tmp_path)
    group, ends = group_of(tmp_path), ((0, 0, 6), (3, 0, 10))
    across = Measurement("length", 5, 4, 6, "mm", ends)
    report = measurement_report([replace(group, measurements=(*group.measurements, across))], ALGORITHM)
    first, second = hd.sr.srread(io.BytesIO(encode(report))).content.get_image_measurement_groups()
    (number,) = second.get_measurements()
    assert first.tracking_uid != second.tracking_uid and number[0].ContentSequence[0].value == pytest.approx(
        np.array(ends)
    )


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
