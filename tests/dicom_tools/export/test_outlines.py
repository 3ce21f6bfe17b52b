import gzip
import io
import json
import shutil
import subprocess
import sysconfig
from dataclasses import replace

import highdicom as hd
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread

from dicom_tools import Finding, Measurement, Outline, Volume, read_volume
from dicom_tools.annotations import read_seg, read_sr_groups
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.export import Algorithm, Group, encode, label_map, layers, measurement_report, segmentation
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume

ALGORITHM = Algorithm("1.0", "a" * 64)


def groups_on(volume):
    """A ball, and a kidney in two pieces with slices between them."""
    axial = volume.axial()
    ball, kidney = axial.hu > 0, np.zeros(axial.shape, bool)
    kidney[2:9, 3:6, 1], kidney[3:5, 2:8, 5] = True, True
    lesion = replace(StandIn().measure(axial, lps=BALL_LPS), tracking_id="Läsion\\1", tracking_uid="2.25.7")
    lesion = replace(lesion, site="lung", outline=Outline.of(ball, axial.affine))
    organ = Finding("measured", kind="left kidney", site="left kidney", key_slice=1, image=axial.sources[1])
    organ = replace(organ, volume=Measurement("volume", 9, 8, 11, "mm3"), outline=Outline.of(kidney, axial.affine))
    return [Group(axial, finding, finding.measurements) for finding in (lesion, organ)]


@pytest.fixture(params=["axial", "coronal", "multi-frame", "missing slice"])
def scan(request, tmp_path):
    volume = ball_volume(spacing_mm=(0.5, 0.8, 2), shape=(63, 55, 11))
    order = [0, 2, 1] if request.param == "coronal" else [0, 1, 2]
    paths = write_ct_series(Volume(volume.hu.transpose(order), volume.affine[:, [*order, 3]]), tmp_path / "ct")
    if request.param == "missing slice":
        paths[4].unlink()
    if request.param == "multi-frame":
        images = [dcmread(path) for path in paths]
        shutil.rmtree(tmp_path / "ct")
        hd.legacy.LegacyConvertedEnhancedCTImage(images, "1.2.3", 1, "1.2.3.4", 1).save_as(tmp_path / "ct")
    return read_volume(tmp_path / "ct")


def write(folder, groups):
    (layer,) = layers(groups)
    seg = segmentation(layer, ALGORITHM)
    (folder / "seg.dcm").write_bytes(encode(seg))
    (folder / "sr.dcm").write_bytes(encode(measurement_report(groups, ALGORITHM, segmentations=[seg])))
    return seg


def stored_mask(group, scan):
    return group.finding.mask(scan) & (scan.source_ks == np.arange(scan.shape[2]))


def test_the_sr_cites_coded_segments_that_lie_on_the_source_frames(scan, tmp_path):
    groups = groups_on(scan)
    seg = write(tmp_path, groups)
    assert seg.SOPInstanceUID == write(tmp_path, groups).SOPInstanceUID
    regions = read_seg(tmp_path / "seg.dcm", scan)
    for region, group in zip(regions, groups, strict=True):
        np.testing.assert_array_equal(region.mask & (scan.source_ks == range(scan.shape[2])), stored_mask(group, scan))
    assert [(r.kind, r.tracking_id) for r in regions] == [("Lesion", "Läsion\\1"), ("Kidney", "left kidney")]
    cited = [(group.tracking_uid, group.segment) for group in read_sr_groups(tmp_path / "sr.dcm")]
    assert cited == [(region.tracking_uid, (seg.SOPInstanceUID, region.number)) for region in regions]
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = scan.sources[round(scan.to_voxel(frame.PlanePositionSequence[0].ImagePositionPatient)[2])]
        image = frame.DerivationImageSequence[0].SourceImageSequence[0]
        cited = image.ReferencedSOPInstanceUID, image.get("ReferencedFrameNumber"), image.SpatialLocationsPreserved
        assert cited == (source.sop_instance_uid, source.frame, "YES")


def test_dcmqi_reads_it_back_voxel_for_voxel_and_dciodvfy_passes_it(scan, tmp_path, need):
    tools = [shutil.which(name, path=sysconfig.get_path("scripts")) for name in ("segimage2itkimage", "tid1500reader")]
    need(all(tools) and shutil.which("dciodvfy"), "dcmqi or dicom3tools is not installed")
    write(tmp_path, groups := groups_on(scan))

    def run(*words):
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=True).stderr

    for name, kind in (("seg.dcm", "Segmentation"), ("sr.dcm", "Comprehensive3DSR")):
        assert kind in (said := run("dciodvfy", name)) and "Error" not in said, said
    run(tools[0], "--inputDICOM", "seg.dcm", "--outputDirectory", ".", "--outputType", "nrrd")
    for number, group in enumerate(groups, 1):
        image = sitk.ReadImage(tmp_path / f"{number}.nrrd")
        points = [image.TransformIndexToPhysicalPoint(v) for v in np.argwhere(sitk.GetArrayFromImage(image).T).tolist()]
        voxels = scan.to_voxel(points)
        assert np.abs(voxels - np.rint(voxels)).max() < 1e-3
        assert sorted(np.rint(voxels).tolist()) == np.argwhere(stored_mask(group, scan)).tolist()
    run(tools[1], "--inputDICOM", "sr.dcm", "--outputMetadata", "sr.json")  # As 3D Slicer fills its table.
    lesion, _ = json.loads((tmp_path / "sr.json").read_text())["Measurements"]
    assert float(lesion["measurementItems"][0]["value"]) == pytest.approx(groups[0].finding.long_axis.value)


def test_outlines_that_overlap_get_label_maps_of_their_own():
    volume = ball_volume()
    ball, kidney = groups_on(volume)
    lung = replace(kidney, finding=replace(kidney.finding, outline=Outline.of(volume.hu < 99, volume.affine)))
    first, second = layers([ball, lung, kidney, replace(ball, finding=replace(ball.finding, outline=None))])
    assert (first.groups, second.groups) == ([ball, kidney], [lung])
    data, names = label_map(first)
    image = nibabel.Nifti1Image.from_stream(io.BytesIO(gzip.decompress(data)))
    np.testing.assert_array_equal(image.dataobj, ball.finding.mask(volume) + 2 * kidney.finding.mask(volume))
    np.testing.assert_allclose(image.affine, volume.affine)
    assert json.loads(names) == {"1": "Läsion\\1", "2": "left kidney"}
