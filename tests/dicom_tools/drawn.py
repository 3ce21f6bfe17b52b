"""SEGs, RTSTRUCTs and SRs as other programs write them."""

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

DEVICE = dict.fromkeys(["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "x")
OHIF = "Cornerstone3DTools@^0.1.0:"


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def _save(path, image, sop_class, **tags):
    identity = {
        keyword: image.get(keyword) for keyword in ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate")
    }
    uids = {"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "SOPClassUID": sop_class}
    item(**identity, **uids, **tags).save_as(path, implicit_vr=True)
    return path


def circle(centre_lps, diameter_mm, *, tilt=0.0, kind="CLOSED_PLANAR"):
    turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
    rim = np.cos(turn) * [1, 0, 0] + np.sin(turn) * [0, np.cos(tilt), np.sin(tilt)]
    return item(ContourGeometricType=kind, ContourData=(centre_lps + rim * diameter_mm / 2).round(3).ravel().tolist())


def write_rtstruct(path, image, regions, **roi_tags):
    """`regions` holds each one's name, type and contours."""
    roi_tags.setdefault("ReferencedFrameOfReferenceUID", image.FrameOfReferenceUID)
    numbered = list(enumerate(regions, 1))
    return _save(
        path,
        image,
        pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[item(ROINumber=n, ROIName=name, **roi_tags) for n, (name, _, _) in numbered],
        ROIContourSequence=[item(ReferencedROINumber=n, ContourSequence=drawn) for n, (_, _, drawn) in numbered],
        RTROIObservationsSequence=[item(ReferencedROINumber=n, RTROIInterpretedType=r[1]) for n, r in numbered],
    )


def make_seg(images, labels, names, *, kind=codes.SCT.Nodule):
    """`labels` is a map [i, j, k] of the values 1 and up that `names` names."""
    segments = [hd.seg.SegmentDescription(n, name, codes.SCT.Tissue, kind, "MANUAL") for n, name in enumerate(names, 1)]
    uids = generate_uid(), 9, generate_uid(), 1
    return hd.seg.Segmentation(images, labels.T.astype(np.uint8), "BINARY", segments, *uids, **DEVICE)


def entry(kind, value, meaning="", *, inside=None, **tags):
    name = [item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]
    return item(
        ValueType=kind, ConceptNameCodeSequence=name, RelationshipType="CONTAINS", ContentSequence=inside or [], **tags
    )


def finding(meaning, value="CORNERSTONEFREETEXT"):
    return entry("CODE", "121071", "Finding", ConceptCodeSequence=[item(CodeValue=value, CodeMeaning=meaning)])


def graphic(image, shape, points):
    """`points` are pixels, whose centres are whole numbers."""
    cited = [item(ValueType="IMAGE", ReferencedSOPSequence=[item(ReferencedSOPInstanceUID=image.SOPInstanceUID)])]
    return entry("SCOORD", "111030", inside=cited, GraphicType=shape, GraphicData=(np.ravel(points) + 0.5).tolist())


def number(name, value, drawn=None, unit="mm"):
    code = {"Long Axis": "G-A185", "Short Axis": "G-A186"}.get(name, name[:16])
    measured = [item(NumericValue=f"{value:.4f}", MeasurementUnitsCodeSequence=[item(CodeValue=unit)])] if value else []
    return entry("NUM", code, name, inside=[drawn] if drawn else [], MeasuredValueSequence=measured)


def line(name, image, ends):
    mm = np.linalg.norm(np.subtract(*ends) * np.array(image.PixelSpacing, float)[::-1])
    return number(name, mm, graphic(image, "POLYLINE", ends))


def group(tracking_id, *content, label=""):
    names = [entry("TEXT", "112039", TextValue=tracking_id), entry("UIDREF", "112040", UID=generate_uid())]
    comment = [entry("TEXT", "121106", TextValue=label)] * bool(label)
    return entry("CONTAINER", "125007", inside=[*names, *content, *comment])


def write_sr(path, image, *groups, time="120000"):
    content = [entry("PNAME", "121008", PersonName="Doe^Jane"), entry("CONTAINER", "126010", inside=list(groups))]
    return _save(
        path,
        image,
        pydicom.uid.ComprehensiveSRStorage,
        ContentDate="20250101",
        ContentTime=time,
        ContentSequence=content,
    )
