import struct
import zlib

import highdicom as hd
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import packbits_encode
from pydicom.encaps import encapsulate
from pydicom.sr.codedict import codes
from skimage.measure import find_contours, points_in_poly

from dicom_tools import InputError, Volume, read_volume
from dicom_tools.annotations import WrongVolume, read_rtstruct, read_seg, read_sr_groups, read_sr_text
from dicom_tools.annotations.rtstruct import fill_polygons
from dicom_tools.annotations.slicer import read_slicer_segments
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.discovery import find_studies
from tests.dicom_tools.drawn import item
from tests.dicom_tools.scans import make_volume

RING = np.zeros((13, 13, 6), bool)
RING[2:11, 1:8, 2:4] = True
RING[5:8, 3:6] = False
NEW = {"series_instance_uid": "1.2.3", "series_number": 9, "sop_instance_uid": "1.2.3.4", "instance_number": 1}


@pytest.fixture
def scan(tmp_path):
    paths = write_ct_series(make_volume(shape=RING.shape[:2]), tmp_path / "ct")
    return read_volume(tmp_path / "ct"), [pydicom.dcmread(path) for path in paths]


def write_seg(path, images, kind="BINARY", **options):
    nodule = hd.seg.SegmentDescription(
        1, "ring", codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL", tracking_id="T1", tracking_uid="1.2.9"
    )
    pixels = RING.T * 0.6 + 0.2 if kind == "FRACTIONAL" else RING.T.astype(np.uint8)
    device = dict.fromkeys(
        ["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "x"
    )
    hd.seg.Segmentation(images, pixels, kind, [nodule], **NEW, **device, **options).save_as(path)
    return path


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", pydicom.uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", pydicom.uid.ImplicitVRLittleEndian),
        ("LABELMAP", pydicom.uid.RLELossless),
    ],
)
def test_seg_lands_on_its_voxels(tmp_path, scan, kind, syntax):
    volume, images = scan
    write_seg(tmp_path / "seg.dcm", images, kind, transfer_syntax_uid=syntax)
    (region,) = read_seg(find_studies(tmp_path)[0].segmentations[0], volume)
    np.testing.assert_array_equal(region.mask, RING)
    assert (region.label, region.kind, region.tracking_uid, region.clipped) == ("ring", "Nodule", "1.2.9", False)
    assert RING[tuple(np.rint(volume.to_voxel(region.point_lps)).astype(int))]


@pytest.mark.parametrize("layout", ["padded", "packed RLE", "unpacked RLE", "deflated"])
def test_one_bit_frames_as_other_writers_lay_them_out(tmp_path, scan, layout):
    volume, images = scan
    seg = pydicom.dcmread(write_seg(tmp_path / "seg.dcm", images, omit_empty_frames=False))
    frames = [
        np.packbits(frame, bitorder="little") if layout != "unpacked RLE" else frame.ravel()
        for frame in seg.pixel_array
    ]
    if layout == "padded":
        seg.PixelData = b"".join(frames)
    elif layout == "deflated":
        seg.PixelData = encapsulate([zlib.compress(frame, wbits=-15) for frame in frames])
    else:
        seg.PixelData = encapsulate(
            [struct.pack("<16I", 1, 64, *[0] * 14) + packbits_encode(f.tobytes()) for f in frames]
        )
    if "RLE" in layout or layout == "deflated":
        seg.file_meta.TransferSyntaxUID, seg["PixelData"].is_undefined_length = pydicom.uid.RLELossless, True
    seg.save_as(path := tmp_path / "seg.dcm")
    if layout == "deflated":  # pydicom writes no such file.
        data = path.read_bytes().replace(b"\x14\x001.2.840.10008.1.2.5\0", b"\x16\x001.2.840.10008.1.2.8.1\0")
        path.write_bytes(data)
    np.testing.assert_array_equal(read_seg(path, volume)[0].mask, RING)


@pytest.mark.parametrize("fault", ["too long", "mirrored", "undescribed", "faint"])
def test_a_seg_that_breaks_the_standard_gives_no_wrong_mask(tmp_path, scan, fault):
    volume, images = scan
    seg = pydicom.dcmread(write_seg(tmp_path / "seg.dcm", images, "FRACTIONAL" if fault == "faint" else "BINARY"))
    first, second = seg.PerFrameFunctionalGroupsSequence[:2]
    if fault == "mirrored":
        first.PlanePositionSequence, second.PlanePositionSequence = (
            second.PlanePositionSequence,
            first.PlanePositionSequence,
        )
    elif fault == "undescribed":
        first.SegmentIdentificationSequence = [item(ReferencedSegmentNumber=2)]
    else:
        seg.PixelData = seg.PixelData + bytes(22) if fault == "too long" else b"\1" * len(seg.PixelData)
    seg.save_as(tmp_path / "seg.dcm")
    with pytest.raises(InputError, match="seg.dcm has"):
        read_seg(tmp_path / "seg.dcm", volume)


def test_slicers_layers_are_placed_though_cropped_and_flipped(tmp_path, scan):
    volume, _ = scan
    layers = np.stack([RING * 3, RING & (np.arange(6) == 2)]).astype(np.uint8)[:, 10:1:-1, 1:, 2:5]
    steps, origin = volume.affine[:3, :3].T * [[-1], [1], [1]], volume.affine_from((10, 1, 2))[:3, 3]
    vectors = ["(" + ",".join(map(str, vector)) + ")" for vector in (*steps, origin)]
    head = f"""NRRD0004
type: uchar
dimension: 4
sizes: 2 9 12 3
encoding: raw
space: right-anterior-superior
kinds: list domain domain domain
space directions: none {" ".join(vectors[:3])}
space origin: {vectors[3]}
"""
    for n, (name, value) in enumerate([("tumour", 3), ("node", 1)]):
        head += f"Segment{n}_Name:={name}\nSegment{n}_LabelValue:={value}\nSegment{n}_Layer:={n}\n"
    (tmp_path / "a.seg.nrrd").write_bytes(f"{head}\n".encode() + layers.tobytes("F"))
    tumour, node = read_slicer_segments(tmp_path / "a.seg.nrrd", volume)
    assert (tumour.label, node.label, node.mask.sum()) == ("tumour", "node", RING[:, :, 2].sum())
    np.testing.assert_array_equal(tumour.mask, RING)


def test_seg_on_another_grid_and_on_another_scan(tmp_path, scan):
    volume, images = scan
    path = write_seg(tmp_path / "seg.dcm", images)
    thirds = volume.affine @ [[-1, 0, 0, 12], [0, 1, 0, 0], [0, 0, 1 / 3, -1 / 3], [0, 0, 0, 1]]
    (region,) = read_seg(path, Volume(np.zeros((13, 13, 18)), thirds, series=volume.series))
    np.testing.assert_array_equal(region.mask, RING[::-1].repeat(3, axis=2))
    (region,) = read_seg(path, Volume(volume.hu[:, :, :3], volume.affine))
    assert region.clipped
    write_ct_series(volume, tmp_path / "other", patient_id="another")
    with pytest.raises(WrongVolume, match="seg.dcm belongs to another scan"):
        read_seg(path, read_volume(tmp_path / "other"))


def test_a_cut_seg_and_a_file_of_another_kind_are_refused(tmp_path, scan):
    volume, images = scan
    path = write_seg(tmp_path / "seg.dcm", images)
    with pytest.raises(InputError, match="seg.dcm is not RTSTRUCT but SEG"):
        read_rtstruct(path, volume)
    data = path.read_bytes()
    for length in range(0, len(data), 197):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="seg.dcm"):
            read_seg(path, volume)


def test_rtstruct_keeps_holes_and_points(tmp_path, scan):
    volume, images = scan
    cited = [item(ReferencedSOPInstanceUID=images[2].SOPInstanceUID)]

    def contour(kind, voxels):
        data = volume.to_lps(voxels).round(3).ravel().tolist()
        return item(ContourGeometricType=kind, ContourData=data, ContourImageSequence=cited)

    lines = [np.insert(line, 2, k, axis=1) for k in (2, 3) for line in find_contours(RING[:, :, k], 0.5)]
    drawn = [[contour("CLOSED_PLANAR", line) for line in lines], [contour("POINT", [(1.2, 2, 4.3)])]]
    item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(["ring", "mark"])],
        ROIContourSequence=[item(ReferencedROINumber=n, ContourSequence=c) for n, c in enumerate(drawn)],
        RTROIObservationsSequence=[item(ReferencedROINumber=0, RTROIInterpretedType="GTV")],
    ).save_as(tmp_path / "rt", implicit_vr=True)
    ring, mark = read_rtstruct(tmp_path / "rt", volume)
    np.testing.assert_array_equal(ring.mask, RING)
    assert (ring.label, ring.kind) == ("ring", "GTV")
    assert np.argwhere(mark.mask).tolist() == [[1, 2, 4]]


@given(seed=st.integers(0, 10_000), corners=st.integers(3, 12))
def test_polygons_fill_as_scikit_image_does(seed, corners):
    polygon = np.random.default_rng(seed).uniform(-5, 25, (corners, 2))
    mask, corner = fill_polygons([polygon], (20, 20))
    centres = np.argwhere(np.ones((22, 22))) - 1
    expected = centres[points_in_poly(centres, polygon)]
    assert sorted((np.argwhere(mask.T) + corner).tolist()) == expected.tolist()


def test_sr_gives_text_sizes_and_calipers(tmp_path, scan):
    volume, images = scan
    source = hd.sr.SourceImageForRegion.from_source_image(images[3])
    line = hd.sr.CoordinatesForMeasurement("POLYLINE", np.array([[2.5, 4.5], [8.5, 4.5]]), source)
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier("1.2.9", "T1"),
        finding_type=codes.SCT.Nodule,
        finding_sites=[hd.sr.FindingSite(codes.SCT.Lung)],
        measurements=[
            hd.sr.Measurement(codes.SCT.LongAxis, 0.42, codes.UCUM.Centimeter, referenced_coordinates=[line])
        ],
    )
    person = hd.sr.ObserverContext(codes.DCM.Person, hd.sr.PersonObserverIdentifyingAttributes("Secret^Name"))
    report = hd.sr.MeasurementReport(hd.sr.ObservationContext(person), codes.LN.CTUnspecifiedBodyRegion, [group])
    report[0].ContentSequence.append(hd.sr.TextContentItem(codes.DCM.Finding, "Größe 4 mm", "CONTAINS"))
    document = hd.sr.Comprehensive3DSR(images, report[0], **NEW, manufacturer="x", specific_character_set="ISO_IR 192")
    document.save_as(tmp_path / "sr.dcm")
    (path,) = find_studies(tmp_path)[0].reports
    text = read_sr_text(path)
    assert "Long axis: 4.2 mm" in text and "Größe 4 mm" in text and "Secret" not in text
    (found,) = read_sr_groups(path)
    assert (found.tracking_id, found.tracking_uid, found.finding, found.site) == ("T1", "1.2.9", "Nodule", "Lung")
    assert [(m.name, m.value, m.unit) for m in found.measurements] == [("long axis", pytest.approx(4.2), "mm")]
    np.testing.assert_allclose(found.point_lps(volume), volume.to_lps((5, 4, 3)))
    with pytest.raises(WrongVolume):
        found.point_lps(make_volume())
