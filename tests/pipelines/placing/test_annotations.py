import shutil
from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from dicom_tools import InputError, Series, read_volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.export import Algorithm, Group, encode, measurement_report
from medvlm_num.study import Observation
from medvlm_num.text import find_measurements, read_report
from pipelines.followup import read_prior
from pipelines.phantoms import Lesion, make_phantom
from pipelines.placing.annotations import annotated_findings
from pipelines.results import ResultFolder, Run
from tests.dicom_tools.drawn import item
from tests.dicom_tools.test_annotations import NEW
from tests.pipelines.threshold_measurer import ThresholdMeasurer

LESION = Lesion((-85, 20, 15), 12, 10)
MEASURER = ThresholdMeasurer()


@pytest.fixture(scope="module")
def phantom():
    return make_phantom([LESION], z_range_mm=(0, 30), size=256)


@pytest.fixture
def study(tmp_path, phantom):
    write_ct_series(phantom, tmp_path / "study")
    volume = read_volume(tmp_path / "study")
    finding = replace(MEASURER.measure(volume, lps=LESION.centre_lps), tracking_id="T1", tracking_uid="1.2.9")
    return tmp_path / "study", volume, finding


def write_sr(folder, volume, finding):
    report = measurement_report([Group(volume, finding, finding.measurements)], Algorithm("1", "hash"))
    (folder / "sr.dcm").write_bytes(encode(report))
    return folder / "sr.dcm"


def write_seg(folder, volume):
    voxels = np.moveaxis(np.indices(volume.shape), 0, -1)
    labels = 1 * (np.linalg.norm(volume.to_lps(voxels) - LESION.centre_lps, axis=-1) < 6)
    labels[100:110, 100:110] = 2
    segments = [
        hd.seg.SegmentDescription(
            1, "a", codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL", tracking_id="T1", tracking_uid="1.2.9"
        ),
        hd.seg.SegmentDescription(2, "liver", codes.SCT.Tissue, codes.SCT.Liver, "MANUAL"),
    ]
    images = [pydicom.dcmread(path) for path in sorted(folder.glob("CT*"))]
    device = dict.fromkeys(
        ["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "x"
    )
    hd.seg.Segmentation(images, labels.T.astype(np.uint8), "BINARY", segments, **NEW, **device).save_as(folder / "seg")
    return folder / "seg"


def test_a_lesion_in_an_sr_and_a_seg_is_measured_once_and_organs_are_not(study):
    folder, volume, truth = study
    sr, seg = write_sr(folder, volume, truth), write_seg(folder, volume)
    for files in ([sr], [seg], [sr, seg]):
        (finding,) = annotated_findings(volume, files, MEASURER)
        assert (finding.status, finding.tracking_id, finding.tracking_uid) == ("measured", "T1", "1.2.9")
        assert finding.long_axis.value == pytest.approx(12, abs=1.5)
        assert (finding.long_axis == truth.long_axis) == (files == [sr])  # Our own SR is no person's.
    assert find_measurements(read_report(sr))[0].values[0] == pytest.approx(truth.long_axis.value, abs=0.01)
    for path in (folder, sr):
        prior_volume, (finding,) = read_prior(path, MEASURER)
        assert (prior_volume.series, finding.tracking_uid) == (volume.series, "1.2.9")


def test_an_rtstruct_gives_its_tumour_but_no_margin(study):
    folder, volume, _ = study
    square = np.add(LESION.centre_lps, 9 * np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]))
    contour = item(ContourGeometricType="CLOSED_PLANAR", ContourData=square.ravel().tolist())
    names, frame = ["Lung_R", "PTV tumor", "GTV_node", "Lungs-GTV"], volume.series.frame_of_reference_uid
    item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame) for n, name in enumerate(names)
        ],
        ROIContourSequence=[item(ReferencedROINumber=n, ContourSequence=[contour]) for n in range(4)],
    ).save_as(folder / "rt", implicit_vr=True)
    (finding,) = annotated_findings(volume, [folder / "rt"], MEASURER)
    assert (finding.tracking_id, finding.site) == ("GTV_node", "lymph node")
    assert finding.long_axis.value == pytest.approx(18 * 2**0.5)


def test_a_mark_on_another_scan_is_listed_not_measured(study, phantom, tmp_path):
    folder, volume, truth = study
    write_ct_series(phantom, tmp_path / "other", patient_id="other")
    files = [write_sr(folder, volume, truth), write_seg(folder, volume)]
    findings = annotated_findings(read_volume(tmp_path / "other"), files, MEASURER)
    assert [(finding.status, finding.long_axis) for finding in findings] == [("declined", None)] * 2


def test_earlier_lesions_from_points_and_from_results(study, tmp_path):
    folder, volume, truth = study
    with pytest.raises(InputError, match="no SR, SEG or RTSTRUCT"):
        read_prior(folder, MEASURER)
    (tmp_path / "points.csv").write_text("Study;X;Y;Z;Label\nstudy;-85,5;20;15;RLL\n")
    _, (finding,) = read_prior(tmp_path / "points.csv", MEASURER)
    assert (finding.tracking_id, finding.long_axis) == ("RLL", truth.long_axis)

    with ResultFolder(tmp_path / "out") as out:
        for label, patient, date in [("a", "p", "2020-01-01"), ("b", "p", "2020-06-01"), ("c", "q", "2020-07-01")]:
            write_ct_series(volume, tmp_path / label, patient_id=patient, study_date=date)
            own = read_volume(tmp_path / label)
            finding = MEASURER.measure(own, lps=truth.point_lps, label=label)
            out.store.record(
                out.store.enrol(own.series, str(tmp_path / label)).key, [Observation("point", finding)], Run()
            )
    later = Series(patient_id="p", study_date="2021-01-01")
    assert [finding.label for finding in read_prior(tmp_path / "out", MEASURER, before=later)[1]] == ["b"]
    with pytest.raises(InputError, match="3 studies"):
        read_prior(tmp_path / "out", MEASURER)

    archive = shutil.make_archive(str(tmp_path / "zipped"), "zip", folder.parent, folder.name)
    with ResultFolder(tmp_path / "of_zip") as out:
        out.store.record(
            out.store.enrol(volume.series, f"{archive}/{folder.name}").key, [Observation("point", truth)], Run()
        )
    assert read_prior(tmp_path / "of_zip", MEASURER)[0].shape == volume.shape
