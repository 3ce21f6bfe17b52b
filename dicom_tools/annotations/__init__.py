"""What others have drawn and written: SEG and RTSTRUCT onto a volume, and text and measurements from SR."""

from dicom_tools.annotations.region import Drawing, EmptyRegion, Region, WrongVolume
from dicom_tools.annotations.rtstruct import read_rtstruct, rtstruct_drawings
from dicom_tools.annotations.seg import read_seg, seg_drawings
from dicom_tools.annotations.sr import Graphic, MeasurementGroup, SrMeasurement, read_sr_groups, read_sr_text

__all__ = [
    "Drawing",
    "EmptyRegion",
    "Graphic",
    "MeasurementGroup",
    "Region",
    "SrMeasurement",
    "WrongVolume",
    "read_rtstruct",
    "read_seg",
    "read_sr_groups",
    "read_sr_text",
    "rtstruct_drawings",
    "seg_drawings",
]
