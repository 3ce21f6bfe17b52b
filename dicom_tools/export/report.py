"""The TID 1500 measurement report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicom_tools.export.identity import MANUFACTURER, UTF_8, Algorithm, study_identity, without_warnings
from dicom_tools.finding import Finding, Measurement
from dicom_tools.uids import stable_uid
from dicom_tools.volume import SourceImage, Volume

SERIES_NUMBER = 9001

_CONCEPTS = {
    "long axis": Code("103339001", "SCT", "Long axis"),
    "short axis": Code("103340004", "SCT", "Short axis"),
    "area": Code("42798000", "SCT", "Area"),
    "width": Code("103355008", "SCT", "Width"),
    "depth": Code("131197000", "SCT", "Depth"),
    "length": Code("410668003", "SCT", "Length"),
    "diameter": Code("81827009", "SCT", "Diameter"),
    "volume": Code("118565006", "SCT", "Volume"),
    "mean density": Code("112031", "DCM", "Attenuation Coefficient"),
}
_OWN_SCHEME = "99MEDVLM"
_UNITS = {
    "mm": Code("mm", "UCUM", "millimeter"),
    "mm2": Code("mm2", "UCUM", "square millimeter"),
    "mm3": Code("mm3", "UCUM", "cubic millimeter"),
    "HU": Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    "1": Code("1", "UCUM", "no units"),
}
_FINDING_TYPES = {
    "lesion": Code("52988006", "SCT", "Lesion"),
    "vessel": Code("59820001", "SCT", "Blood vessel"),
    "body": Code("38266002", "SCT", "Entire body"),
}
_ABOVE = Code("371886008", "SCT", "+, range of upper measurement uncertainty")
_BELOW = Code("371885007", "SCT", "-, range of lower measurement uncertainty")
_COMMENT = Code("121106", "DCM", "Comment")
_CT = Code("25045-6", "LN", "CT unspecified body region")
_DEVICE = Code("121007", "DCM", "Device")
_PROCESSING = Code("109102", "DCM", "Processing Equipment")


@dataclass(frozen=True)
class Group:
    """One measured thing. `finding` gives its identifiers, status and source image."""

    volume: Volume
    finding: Finding
    measurements: tuple[Measurement, ...]

    @property
    def name(self) -> str:
        """What people call it."""
        return self.finding.tracking_id or self.finding.label or self.finding.kind

    @property
    def source(self) -> SourceImage | None:
        """The stored image that holds the calipers. There is none where axial slices were cut from other planes."""
        image = self.finding.image
        return image if image and image.sop_instance_uid else None

    def at(self, measurement: Measurement) -> Group:
        """Return it with the slice on which one of its measurements was taken."""
        if measurement.key_slice is None:
            return self
        return replace(self, finding=replace(self.finding, key_slice=measurement.key_slice, image=measurement.image))


def can_reference(volume: Volume) -> bool:
    """Tell whether a volume is DICOM, with UIDs by which a viewer can find each of its images."""
    stored = volume.stored
    references = {(s.sop_instance_uid, s.frame) for s in stored.sources if s.sop_instance_uid and s.series_uid}
    return bool(stored.files and stored.series and stored.series.study_uid) and len(references) == len(
        set(stored.source_ks)
    )


def measurement_report(groups: Sequence[Group], algorithm: Algorithm) -> Dataset:
    """Make an unverified Comprehensive 3D SR in the study of the groups' volumes, which `can_reference` must accept.

    The UIDs depend on the study, the algorithm and the findings alone, so a retry makes the same object.
    """
    with without_warnings():
        identity = study_identity(groups[0].volume.stored.header(0))
        uid = stable_uid("report", identity.StudyInstanceUID, algorithm, [(g.finding, g.measurements) for g in groups])
        device = sr.DeviceObserverIdentifyingAttributes(
            algorithm.device_uid, manufacturer_name=MANUFACTURER, model_name=MANUFACTURER
        )
        content = sr.MeasurementReport(
            sr.ObservationContext(
                observer_device_context=sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device)
            ),
            procedure_reported=_CT,
            imaging_measurements=[_group(group, algorithm) for group in groups],
        )
        equipment = hd.ContributingEquipment(purpose_of_reference=_PROCESSING, **algorithm.equipment)
        equipment.DeviceUID = algorithm.device_uid
        cited = [*groups, *(group.at(measurement) for group in groups for measurement in group.measurements)]
        sources = dict.fromkeys(g.source or g.volume.stored.sources[0] for g in cited)
        return sr.Comprehensive3DSR(
            evidence=[_evidence(identity, source) for source in sources],
            content=content,
            series_instance_uid=stable_uid("series", uid),
            series_number=SERIES_NUMBER,
            sop_instance_uid=uid,
            instance_number=1,
            is_complete=True,
            series_description="Measurements, unverified (research use)",
            content_qualification="RESEARCH",
            specific_character_set=UTF_8,
            contributing_equipment=[equipment],
            **algorithm.equipment,
        )


def _evidence(identity: Dataset, source: SourceImage) -> Dataset:
    evidence = Dataset(dict(identity.items()))
    evidence.SeriesInstanceUID = source.series_uid
    evidence.SOPClassUID, evidence.SOPInstanceUID = source.sop_class_uid, source.sop_instance_uid
    return evidence


def _frames(source: SourceImage) -> list[int] | None:
    return [source.frame] if source.frame else None


def _group(group: Group, algorithm: Algorithm) -> sr.MeasurementsAndQualitativeEvaluations:
    finding, source = group.finding, group.source
    uid = finding.tracking_uid or stable_uid("tracking", group.volume.stored.sources[0], group.name)
    images = []
    if source:
        images.append(sr.SourceImageForMeasurementGroup(source.sop_class_uid, source.sop_instance_uid, _frames(source)))
    item = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid, " ".join(group.name.split())),
        finding_type=_FINDING_TYPES.get(finding.kind),
        algorithm_id=sr.AlgorithmIdentification(MANUFACTURER, algorithm.version, [f"model {algorithm.model_hash}"]),
        measurements=[_measurement(group, measurement) for measurement in group.measurements],
        source_images=images,
    )
    if finding.status == "review":  # Whoever reads the number in a viewer must see the doubt too.
        item[0].ContentSequence.append(sr.TextContentItem(_COMMENT, f"Needs review: {finding.reason}", "CONTAINS"))
    return item


def _measurement(group: Group, measurement: Measurement) -> sr.Measurement:
    unit, value = _UNITS[measurement.unit], float(measurement.value)
    calipers = [_calipers(group.at(measurement), np.array(ends))] if (ends := measurement.endpoints_lps) else None
    concept = _CONCEPTS.get(measurement.name) or Code(measurement.name[:16], _OWN_SCHEME, measurement.name[:64])
    item = sr.Measurement(concept, value, unit, referenced_coordinates=calipers)
    # highdicom's own MeasurementProperties would give these two no unit.
    margins = ((_ABOVE, float(measurement.high) - value), (_BELOW, value - float(measurement.low)))
    interval = [sr.NumContentItem(name, size, unit, relationship_type="HAS PROPERTIES") for name, size in margins]
    item[0].ContentSequence = [*interval, *item[0].get("ContentSequence", [])]
    return item


def _calipers(group: Group, ends_lps: np.ndarray) -> sr.CoordinatesForMeasurement | sr.CoordinatesForMeasurement3D:
    volume, source, k = group.volume, group.source, group.finding.key_slice
    if source and k is not None:
        image = sr.SourceImageForRegion(source.sop_class_uid, source.sop_instance_uid, _frames(source))
        # SCOORD counts from the first pixel's outer corner.
        return sr.CoordinatesForMeasurement("POLYLINE", volume.lps_to_pixel(ends_lps, k) + 0.5, image)
    frame_uid = (volume.series and volume.series.frame_of_reference_uid) or stable_uid("frame", volume.sources[0])
    return sr.CoordinatesForMeasurement3D("POLYLINE", ends_lps, frame_uid)
