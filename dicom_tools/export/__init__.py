"""Findings out: a TID 1500 measurement report, key images, and 3D Slicer markups."""

from dicom_tools.export.identity import MANUFACTURER, Algorithm, encode
from dicom_tools.export.key_image import key_image
from dicom_tools.export.markups import slicer_markups
from dicom_tools.export.report import Group, can_reference, measurement_report

__all__ = [
    "MANUFACTURER",
    "Algorithm",
    "Group",
    "can_reference",
    "encode",
    "key_image",
    "measurement_report",
    "slicer_markups",
]
