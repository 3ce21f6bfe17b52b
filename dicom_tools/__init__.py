"""Patient space: CT volumes in, findings out. Imports neither torch nor MONAI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dicom_tools.errors import InputError
from dicom_tools.finding import Answer, Box, Change, Finding, Measurement, Objection, Reported
from dicom_tools.outline import Outline
from dicom_tools.volume import Series, SourceImage, Volume

if TYPE_CHECKING:
    from dicom_tools.reading import read_volume, read_volumes

__all__ = [
    "Answer",
    "Box",
    "Change",
    "Finding",
    "InputError",
    "Measurement",
    "Objection",
    "Outline",
    "Reported",
    "Series",
    "SourceImage",
    "Volume",
    "read_volume",
    "read_volumes",
]


def __getattr__(name: str) -> Any:
    if name in ("read_volume", "read_volumes"):  # Exported on first use, since pydicom is slow to import.
        return getattr(import_module("dicom_tools.reading"), name)
    raise AttributeError(f"module 'dicom_tools' has no attribute {name!r}")
