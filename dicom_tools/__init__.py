"""Patient space: CT volumes in, findings out. Imports neither torch nor MONAI."""

from dicom_tools.errors import InputError
from dicom_tools.finding import Answer, Box, Change, Finding, Measurement, Reported
from dicom_tools.volume import Series, SourceImage, Volume

__all__ = [
    "Answer",
    "Box",
    "Change",
    "Finding",
    "InputError",
    "Measurement",
    "Reported",
    "Series",
    "SourceImage",
    "Volume",
]
