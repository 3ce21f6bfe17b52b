"""A finding's picture as a Secondary Capture, for viewers that draw nothing from an SR."""

from __future__ import annotations

import io

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.uid import JPEGBaseline8Bit

from dicom_tools.export.group import Group
from dicom_tools.export.identity import MANUFACTURER, study_identity, without_warnings
from dicom_tools.export.report import SERIES_NUMBER
from dicom_tools.uids import stable_uid

_FROM_REPORT = "ManufacturerModelName SoftwareVersions ContentDate ContentTime"
_TO_THE_LEFT_AND_BACK = ("L", "P")  # Our pictures show axial slices as a viewer does.


def key_image(jpeg: bytes, group: Group, report: Dataset, *, number: int) -> Dataset:
    """Make a colour JPEG image `number` of the key-image series that goes with `report`."""
    with without_warnings():
        identity = study_identity(report)
        image = hd.sc.SCImage.from_ref_dataset(
            identity,
            np.asarray(Image.open(io.BytesIO(jpeg))),
            "YBR_FULL_422",
            bits_allocated=8,
            coordinate_system="PATIENT",
            series_instance_uid=stable_uid("key images", report.SOPInstanceUID),
            series_number=SERIES_NUMBER + 1,
            sop_instance_uid=stable_uid("key image", report.SOPInstanceUID, number),
            instance_number=number,
            manufacturer=MANUFACTURER,
            patient_orientation=_TO_THE_LEFT_AND_BACK,
            transfer_syntax_uid=JPEGBaseline8Bit,
            series_description=f"Key images, {report.VerificationFlag.lower()} (research use)",
        )
    image.update(identity)  # highdicom leaves out the ID's issuer, and what an anonymiser says of its work.
    image.Laterality = ""
    for keyword in _FROM_REPORT.split():
        image.add(report[keyword])
    if source := group.source:
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.sop_class_uid
        reference.ReferencedSOPInstanceUID = source.sop_instance_uid
        if source.frame:
            reference.ReferencedFrameNumber = source.frame
        image.SourceImageSequence = [reference]
    return image
