"""One measured thing, as every export takes it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dicom_tools.finding import Finding, Measurement
from dicom_tools.uids import stable_uid
from dicom_tools.volume import SourceImage, Volume


@dataclass(frozen=True)
class Group:
    """One measured thing. `finding` gives its identifiers, status, source image and outline.

    Attributes:
        drawn_by: The name of the person whose calipers or outline it is, or "" if that is unknown. None for the model.
    """

    volume: Volume
    finding: Finding
    measurements: tuple[Measurement, ...]
    drawn_by: str | None = None

    @property
    def name(self) -> str:
        """What people call it, on one line."""
        return " ".join((self.finding.tracking_id or self.finding.label or self.finding.kind).split())

    @property
    def uid(self) -> str:
        """Its tracking UID."""
        return self.finding.tracking_uid or stable_uid("tracking", self.volume.stored.sources[0], self.name)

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
    is_dicom = bool(stored.files and stored.series and stored.series.study_uid)
    return is_dicom and len(references) == len(set(stored.source_ks))


def frame_of_reference(volume: Volume) -> str:
    """Return a volume's Frame of Reference UID, or one that stands in where an anonymiser has dropped it."""
    return (volume.series and volume.series.frame_of_reference_uid) or stable_uid("frame", volume.stored.sources[0])
