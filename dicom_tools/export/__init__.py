"""Findings out: a TID 1500 measurement report, outlines as SEG or NIfTI, key images, and 3D Slicer markups."""

from dicom_tools.export.group import Group, can_reference
from dicom_tools.export.identity import MANUFACTURER, Algorithm, encode
from dicom_tools.export.key_image import key_image
from dicom_tools.export.markups import slicer_markups
from dicom_tools.export.outlines import Layer, label_map, layers, segmentation
from dicom_tools.export.report import Signature, measurement_report

__all__ = [
    "MANUFACTURER",
    "Algorithm",
    "Group",
    "Layer",
    "Signature",
    "can_reference",
    "encode",
    "key_image",
    "label_map",
    "layers",
    "measurement_report",
    "segmentation",
    "slicer_markups",
]
