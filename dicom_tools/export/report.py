"""The TID 1500 measurement report, in a form that OHIF can edit and 3D Slicer can draw.

OHIF needs a graphic in every group, as its number's only child, and all of a group's graphics on one image. Slicer
draws one line for each group, from a number with the retired code for length, and names it after the person observer.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicom_tools.annotations.viewers import NEEDS_REVIEW, OHIF_TOOLS
from dicom_tools.export.concepts import OWN_SCHEME, UNITS, category_and_type, quantity_code, site_and_side
from dicom_tools.export.group import Group, frame_of_reference
from dicom_tools.export.identity import MANUFACTURER, UTF_8, Algorithm, one_value, study_identity, without_warnings
from dicom_tools.finding import Measurement
from dicom_tools.uids import stable_uid
from dicom_tools.volume import SourceImage

SERIES_NUMBER = 9001
SAME_LENGTH_MM = 0.01  # Calipers that shrink by more when laid on their image do not lie in it.

_ABOVE = Code("371886008", "SCT", "+, range of upper measurement uncertainty")
_BELOW = Code("371885007", "SCT", "-, range of lower measurement uncertainty")
_INTERVALS = Code("INTERVALS", OWN_SCHEME, "90% intervals")
_SLICER_LENGTH = Code("G-D7FE", "SRT", "Length")
_COMMENT = Code("121106", "DCM", "Comment")
_CT = Code("25045-6", "LN", "CT unspecified body region")
_PERSON, _DEVICE = Code("121006", "DCM", "Person"), Code("121007", "DCM", "Device")
_PROCESSING = Code("109102", "DCM", "Processing Equipment")

_Graphic = sr.CoordinatesForMeasurement | sr.CoordinatesForMeasurement3D


@dataclass(frozen=True)
class Signature:
    """Who has verified a report, and when, in ISO 8601."""

    name: str
    time: str


def measurement_report(
    groups: Sequence[Group],
    algorithm: Algorithm,
    *,
    segmentations: Sequence[Dataset] = (),
    signature: Signature | None = None,
) -> Dataset:
    """Make a Comprehensive 3D SR in the study of the groups' volumes, which `can_reference` must accept.

    The UIDs depend on the study and on these arguments alone, so a retry makes the same object.

    Args:
        segmentations: Our SEGs. A group cites the segment that has its tracking UID.
        signature: With one, the report is VERIFIED and FINAL.
    """
    with without_warnings():
        header = groups[0].volume.stored.header(0)
        identity, seg_uids = study_identity(header), [seg.SOPInstanceUID for seg in segmentations]
        content = [(group.finding, group.measurements, group.drawn_by) for group in groups]
        uid = stable_uid("report", identity.StudyInstanceUID, algorithm, content, seg_uids, signature)
        device = sr.DeviceObserverIdentifyingAttributes(
            algorithm.device_uid, manufacturer_name=MANUFACTURER, model_name=MANUFACTURER
        )
        segments = {s.TrackingUID: (seg, s.SegmentNumber) for seg in segmentations for s in seg.SegmentSequence}
        # Slicer pairs the groups with the segments in order.
        parts = [(n, group, part) for group in groups for n, part in enumerate(_parts(group))]
        parts.sort(key=lambda part: bool(part[0]) or part[1].uid not in segments)
        report = sr.MeasurementReport(
            sr.ObservationContext(
                _person(signature.name if signature else "Unverified"),
                sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device),
            ),
            procedure_reported=_CT,
            imaging_measurements=[
                _group(group, part, n, algorithm, None if n else segments.get(group.uid)) for n, group, part in parts
            ],
        )
        equipment = hd.ContributingEquipment(purpose_of_reference=_PROCESSING, **algorithm.equipment)
        equipment.DeviceUID = algorithm.device_uid
        cited = [*groups, *(group.at(measurement) for group in groups for measurement in group.measurements)]
        sources = dict.fromkeys(g.source or g.volume.stored.sources[0] for g in cited)
        document = sr.Comprehensive3DSR(
            evidence=[*(_evidence(identity, source) for source in sources), *segmentations],
            content=report,
            series_instance_uid=stable_uid("series", uid),
            series_number=SERIES_NUMBER,
            sop_instance_uid=uid,
            instance_number=1,
            is_complete=True,
            is_final=bool(signature),
            is_verified=bool(signature),
            verifying_observer_name=_person_name(signature.name) if signature else None,
            verifying_organization=one_value(str(header.get("InstitutionName") or "Unspecified")),
            series_description=f"Measurements, {'verified' if signature else 'unverified'} (research use)",
            content_qualification="RESEARCH",
            specific_character_set=UTF_8,
            contributing_equipment=[equipment],
            **algorithm.equipment,
        )
    if signature:
        signed_at = datetime.fromisoformat(signature.time).strftime("%Y%m%d%H%M%S%z")
        document.VerifyingObserverSequence[0].VerificationDateTime = signed_at
    return document


def _person_name(text: str) -> str:
    name = "^".join(one_value(text, limit=63).replace("=", " ").split("^")[:5]) or "Unknown"
    return name if "^" in name else f"{name}^"


def _person(name: str) -> sr.ObserverContext:
    person = sr.PersonObserverIdentifyingAttributes(_person_name(name))
    return sr.ObserverContext(sr.CodedConcept.from_code(_PERSON), person)


def _evidence(identity: Dataset, source: SourceImage) -> Dataset:
    evidence = Dataset(dict(identity.items()))
    evidence.SeriesInstanceUID = source.series_uid
    evidence.SOPClassUID, evidence.SOPInstanceUID = source.sop_class_uid, source.sop_instance_uid
    return evidence


def _frames(source: SourceImage) -> list[int] | None:
    return [source.frame] if source.frame else None


def _parts(group: Group) -> list[list[Measurement]]:
    """Give each line a group of its own, but for a pair of axes. The first has the numbers without calipers too."""
    lines = [measurement for measurement in group.measurements if measurement.endpoints_lps]
    together = 2 if [line.name for line in lines[:2]] == ["long axis", "short axis"] else 1
    first = [*lines[:together], *(measurement for measurement in group.measurements if not measurement.endpoints_lps)]
    return [first, *([line] for line in lines[together:])]


def _group(
    group: Group, part: Sequence[Measurement], index: int, algorithm: Algorithm, segment: tuple[Dataset, int] | None
) -> sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    finding, first = group.finding, part[0]
    name, uid = (f"{group.name}: {first.name}", stable_uid(group.uid, index)) if index else (group.name, group.uid)
    graphics = [_graphic(group.at(m), m) if m.endpoints_lps or m is first else None for m in part]
    numbers = [_number(quantity_code(m.name), m, graphic) for m, graphic in zip(part, graphics, strict=True)]
    if first.endpoints_lps and isinstance(graphics[0], sr.CoordinatesForMeasurement):
        numbers.append(_number(_SLICER_LENGTH, first, graphics[0]))
    # OHIF lets a reader edit what bears the name of one of its tools. Only a lesion's edits are read back.
    is_editable = finding.kind == "lesion" and first.name == "long axis" and first.endpoints_lps
    tool = "Bidirectional" if part[1:] and part[1].endpoints_lps else "Length"
    (category, kind), (site, side) = category_and_type(finding), site_and_side(finding)
    made_by = sr.AlgorithmIdentification(MANUFACTURER, algorithm.version, [f"model {algorithm.model_hash}"])
    shared = {
        "tracking_identifier": sr.TrackingIdentifier(uid, f"{OHIF_TOOLS}:{tool}:{name}" if is_editable else name),
        "finding_category": category,
        "finding_type": kind,
        "finding_sites": [sr.FindingSite(site, side)] if site else None,
        "algorithm_id": made_by if group.drawn_by is None else None,
    }
    item: sr.MeasurementsAndQualitativeEvaluations | sr.VolumetricROIMeasurementsAndQualitativeEvaluations
    if segment:
        seg, number = segment
        series = sr.SourceSeriesForSegmentation(seg.ReferencedSeriesSequence[0].SeriesInstanceUID)
        cited = sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=series)
        item = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(referenced_segment=cited, **shared)  # type: ignore[arg-type]
    else:
        item = sr.MeasurementsAndQualitativeEvaluations(**shared)  # type: ignore[arg-type]
    content = item[0].ContentSequence
    if group.drawn_by is not None:
        content.extend(_person(group.drawn_by))
    content.extend(number[0] for number in numbers)  # highdicom would take no calipers beside a segment.
    # The first comment is OHIF's label. Whoever reads the number in a viewer must see the doubt too.
    doubt = [f"Needs review: {finding.reason}"] * (finding.status == "review")
    methods = dict.fromkeys(f"{m.name}: {m.method}" for m in part if m.method)
    for comment in (name + NEEDS_REVIEW * len(doubt), *methods, *doubt):
        content.append(sr.TextContentItem(_COMMENT, comment, "CONTAINS"))
    if uncertain := [measurement for measurement in part if measurement.low < measurement.high]:
        content.append(_container(_INTERVALS, [_interval(measurement) for measurement in uncertain]))
    return item


def _number(concept: Code, measurement: Measurement, graphic: _Graphic | None) -> sr.Measurement:
    value, unit = float(measurement.value), UNITS[measurement.unit]
    return sr.Measurement(concept, value, unit, referenced_coordinates=None if graphic is None else [graphic])


def _container(name: Code, items: Sequence[sr.ContentItem]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _interval(m: Measurement) -> sr.ContainerContentItem:
    margins = ((_ABOVE, float(m.high - m.value)), (_BELOW, float(m.value - m.low)))
    items = [sr.NumContentItem(name, size, UNITS[m.unit], relationship_type="CONTAINS") for name, size in margins]
    return _container(quantity_code(m.name), items)


def _graphic(group: Group, measurement: Measurement) -> _Graphic:
    """Return a length's calipers, and for any other number a point in what was measured."""
    volume, source, k = group.volume, group.source, group.finding.key_slice
    ends = measurement.endpoints_lps
    points_lps, shape = (np.array(ends), "POLYLINE") if ends else (_a_point_in(group)[None], "POINT")
    if source and k is not None:
        pixels = volume.lps_to_pixel(points_lps, k)
        length_mm = np.linalg.norm(volume.affine[:3, :2] @ (pixels[-1] - pixels[0]))
        if np.linalg.norm(points_lps[-1] - points_lps[0]) - length_mm < SAME_LENGTH_MM:
            image = sr.SourceImageForRegion(source.sop_class_uid, source.sop_instance_uid, _frames(source))
            # SCOORD counts from the first pixel's outer corner.
            return sr.CoordinatesForMeasurement(shape, pixels + 0.5, image)
    return sr.CoordinatesForMeasurement3D(shape, points_lps, frame_of_reference(volume))


def _a_point_in(group: Group) -> np.ndarray:
    finding, volume = group.finding, group.volume
    if finding.point_lps:
        return np.array(finding.point_lps)
    k = volume.shape[2] // 2 if finding.key_slice is None else finding.key_slice
    inside = np.argwhere(finding.outline.slice(volume, k)) if finding.outline else np.empty((0, 2))
    if not len(inside):
        inside = np.array([volume.shape[:2]]) // 2
    return volume.to_lps([*inside[np.abs(inside - np.mean(inside, axis=0)).sum(axis=1).argmin()], k])
