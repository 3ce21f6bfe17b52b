"""A finding's picture as a Secondary Capture, for viewers that draw nothing from an SR."""

from __future__ import annotations

import io

from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, SecondaryCaptureImageStorage

from dicom_tools.export.group import Group
from dicom_tools.export.identity import study_identity, without_warnings
from dicom_tools.export.report import SERIES_NUMBER
from dicom_tools.uids import stable_uid

_FROM_REPORT = "Manufacturer ManufacturerModelName SoftwareVersions ContentDate ContentTime"


def key_image(jpeg: bytes, group: Group, report: Dataset, *, number: int) -> Dataset:
    """Wrap a baseline colour JPEG as image `number` of the key-image series that goes with `report`."""
    with without_warnings():
        image = study_identity(report)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    image.SOPClassUID = SecondaryCaptureImageStorage
    image.SOPInstanceUID = stable_uid("key image", report.SOPInstanceUID, number)
    image.SeriesInstanceUID = stable_uid("key images", report.SOPInstanceUID)
    image.SeriesNumber, image.InstanceNumber = SERIES_NUMBER + 1, number
    image.SeriesDescription = f"Key images, {report.VerificationFlag.lower()} (research use)"
    image.Modality, image.ConversionType, image.ImageType = "OT", "WSD", ["DERIVED", "SECONDARY"]
    image.Laterality = image.PatientOrientation = ""
    for keyword in _FROM_REPORT.split():
        image.add(report[keyword])
    if source := group.source:
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.sop_class_uid
        reference.ReferencedSOPInstanceUID = source.sop_instance_uid
        if source.frame:
            reference.ReferencedFrameNumber = source.frame
        image.SourceImageSequence = [reference]
    image.Columns, image.Rows = Image.open(io.BytesIO(jpeg)).size
    image.SamplesPerPixel, image.PhotometricInterpretation, image.PlanarConfiguration = 3, "YBR_FULL_422", 0
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 8, 8, 7, 0
    image.LossyImageCompression, image.LossyImageCompressionMethod = "01", "ISO_10918_1"
    image.add_new("PixelData", "OB", encapsulate([jpeg]))
    return image
