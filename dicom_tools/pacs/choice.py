"""The protocol that an address names."""

from __future__ import annotations

from dicom_tools.errors import InputError
from dicom_tools.pacs.archive import Archive
from dicom_tools.pacs.classic import DicomNode
from dicom_tools.pacs.web import DicomWeb


def destination(url: str, *, timeout_s: float = 30, move_port: int | None = None) -> Archive:
    """Return the PACS that an address names, without contacting it. See `DicomNode` for `move_port`."""
    if url.lower().startswith("dicom"):
        return DicomNode(url, timeout_s=timeout_s, move_port=move_port)
    if move_port is not None:
        raise InputError("C-MOVE needs an address such as dicom://TITLE@HOST:PORT")
    return DicomWeb(url, timeout_s=timeout_s)
