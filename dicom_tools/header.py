"""The few tags that reading needs, taken raw from pydicom's element generator.

Building a pydicom Dataset for every slice would take most of a study's reading time.
"""

from __future__ import annotations

import io
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from pydicom import Dataset, FileMetaDataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.filereader import read_dataset as read_elements
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian
from pydicom.valuerep import PersonName

from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile, File, as_file, expansion_limit
from dicom_tools.header_forms import HeaderForm, Span

MAX_HEADER_BYTES = 64 << 20
MAX_DOCUMENT_BYTES = 1 << 30
_FIRST_READ_BYTES = 16 << 10
_MAX_ITEMS = 500_000  # pydicom spends a kilobyte on each sequence item, however small.

_WANTED = """
    MediaStorageSOPClassUID MediaStorageSOPInstanceUID TransferSyntaxUID SpecificCharacterSet ImageType SOPClassUID
    SOPInstanceUID StudyDate AcquisitionTime ContentTime AccessionNumber Modality SeriesDescription PatientName
    PatientID PatientBirthDate SliceThickness KVP TriggerTime ConvolutionKernel StudyInstanceUID SeriesInstanceUID
    SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient FrameOfReferenceUID
    TemporalPositionIdentifier SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing
    BitsAllocated BitsStored HighBit PixelRepresentation PixelPaddingValue RescaleIntercept RescaleSlope RescaleType
    LossyImageCompression SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence FrameType StackID
    TemporalPositionIndex FrameAcquisitionNumber NominalPercentageOfCardiacPhase PatientSex IssuerOfPatientID
"""
KEYWORDS = {tag_for_keyword(keyword) or 0: keyword for keyword in _WANTED.split()}
_TAGS: list[Any] = list(KEYWORDS)
_AFTER_META, _AFTER_IDENTITY, _PIXEL_GROUP, _PIXEL_DATA = 0x00030000, 0x00200053, 0x7FE00008, 0x7FE00010
_STEERING = (
    *("TransferSyntaxUID", "MediaStorageSOPClassUID", "SOPClassUID", "Modality", "StudyInstanceUID"),
    "SpecificCharacterSet",
)
# The latest forms, by `identity_only`, each with its header's start, encoding and pixels. A series seldom has more.
_FORMS: dict[bool, deque[tuple[HeaderForm, int, bool, tuple[int, int] | None]]] = {
    only: deque(maxlen=12) for only in (False, True)
}

_STORAGE = "1.2.840.10008.5.1.4.1.1."
CT_CLASSES = (_STORAGE + "2", _STORAGE + "2.1", _STORAGE + "2.2")
DICOMDIR = "1.2.840.10008.1.3.10"
SECONDARY_CAPTURE = _STORAGE + "7"
_KINDS = {
    _STORAGE + "66.4": "SEG",
    _STORAGE + "66.7": "SEG",
    _STORAGE + "481.3": "RTSTRUCT",
    _STORAGE + "88.59": "key object selection",
    _STORAGE + "88.67": "dose report",
}


def code(value: bytes | None) -> str:
    """Return a raw value that the standard keeps to ASCII, without its padding."""
    return value.decode("latin-1").strip(" \0") if value else ""


@dataclass(slots=True)
class Header:
    """What one file's header says.

    Attributes:
        raw: Undecoded values by keyword; the functional groups are pydicom elements.
        is_dicom: False if the file does not begin as DICOM does.
        damage: Why the header could not be read to its end, as a phrase that follows the file's name.
        start: Where the data set begins in the file.
        pixels: The offset and stated length of the pixel data, in the stream of `open_data`.
    """

    file: File
    raw: dict[str, Any] = field(default_factory=dict)
    is_dicom: bool = True
    damage: str = ""
    start: int = 0
    implicit: bool = False
    pixels: tuple[int, int] | None = None

    def code(self, keyword: str) -> str:
        """Return an ASCII value, or "" if it is absent."""
        return code(self.raw.get(keyword))

    def text(self, keyword: str) -> str:
        """Return a value decoded by the file's character set, or "" if it is absent."""
        value = self.raw.get(keyword) or b""
        if value.isascii() and b"\x1b" not in value:
            return code(value)
        encodings = convert_encodings(self.code("SpecificCharacterSet").split("\\"))
        if keyword == "PatientName":
            return str(PersonName(value.rstrip(b" \0")).decode(encodings))
        return decode_bytes(value, encodings, set()).strip(" \0")

    @property
    def syntax(self) -> str:
        """The transfer syntax UID, or "" for a file without file meta information."""
        return self.code("TransferSyntaxUID")

    @property
    def sop_class(self) -> str:
        """The SOP class UID."""
        return self.code("SOPClassUID") or self.code("MediaStorageSOPClassUID")

    @property
    def kind(self) -> str:
        """One of "CT", "SR", "SEG", "RTSTRUCT", another modality or object, or "" if the file does not say."""
        sop_class, modality = self.sop_class, self.code("Modality").upper()
        if sop_class in CT_CLASSES:
            return "CT" if modality in ("", "OT") else modality
        if sop_class in _KINDS:
            return _KINDS[sop_class]
        if sop_class.startswith(_STORAGE + "88."):
            return "SR"
        if sop_class.startswith(_STORAGE) and not sop_class.startswith(SECONDARY_CAPTURE):
            return modality if modality not in ("", "CT", "SR") else "another kind of object"
        return modality


@contextmanager
def open_data(file: File, syntax: str, start: int) -> Iterator[IO[bytes]]:
    """Open a file at its data set, which begins at `start`. A deflated one is inflated as it is read."""
    with file.open() as stream:
        stream.seek(start)
        if syntax != DeflatedExplicitVRLittleEndian:
            yield stream
            return
        # zipfile holds the standard library's only seekable reader of a bare deflate stream.
        entry = zipfile.ZipInfo()
        entry.compress_type, entry.compress_size = zipfile.ZIP_DEFLATED, file.size() - start
        entry.file_size = expansion_limit(entry.compress_size)
        entry.CRC = None  # type: ignore[assignment]
        yield zipfile.ZipExtFile(stream, "r", entry)  # type: ignore[misc]


def read_header(file: File, *, identity_only: bool = False) -> Header:
    """Read a CT image's header up to its pixels, and any other's up to its frame of reference. Never raises."""
    size = _FIRST_READ_BYTES
    while True:
        header = Header(file)
        try:
            with file.open() as stream:
                head = stream.read(size)
        except Exception as error:  # zipfile and zlib raise several kinds on a damaged member.
            header.is_dicom, header.damage = False, f"cannot be read ({getattr(error, 'strerror', '') or 'damaged'})"
            return header
        if head[128:132] != b"DICM" and not (head[:2] in (b"\2\0", b"\x08\0") and head[3:4] == b"\0"):
            header.is_dicom = False
            header.damage = "" if head[:132].strip(b"\0") else "is empty or blank"
            return header
        for form, start, implicit, pixels in tuple(_FORMS[identity_only]):
            if raw := form.read(head):
                return Header(file, raw, start=start, implicit=implicit, pixels=pixels)
        stream, spans = io.BytesIO(head), list[Span]()
        try:
            stream.seek(132 if head[128:132] == b"DICM" else 0)
            if _collect(header, stream, _AFTER_META, spans):
                header.start = stream.tell()
                if header.syntax == DeflatedExplicitVRLittleEndian:
                    with open_data(file, header.syntax, header.start) as inflated:
                        stream = io.BytesIO(head := inflated.read(size))
                if _collect_data_set(header, stream, identity_only, spans):
                    _learn_form(header, head, spans, identity_only)
                    return header
        except Exception:  # pydicom raises many kinds on malformed bytes; the head may also just be too short.
            pass
        if len(head) < size or size >= MAX_HEADER_BYTES:
            if not header.raw and header.start == 0 and stream.getvalue()[128:132] != b"DICM":
                return Header(file, is_dicom=False)
            too_long = f"is damaged, or has a header over {MAX_HEADER_BYTES >> 20} MiB or {_MAX_ITEMS:,} items"
            header.damage = "is cut short or damaged in its header" if len(head) < size else too_long
            return header
        size *= 16


def _learn_form(header: Header, head: bytes, spans: list[Span], identity_only: bool) -> None:
    is_plain = header.kind == "CT" and header.syntax != DeflatedExplicitVRLittleEndian
    if is_plain and spans[-1][1] <= _FIRST_READ_BYTES:
        form = HeaderForm.of(head, spans, KEYWORDS, _STEERING)
        if form.read(head) == header.raw:  # Not so with functional groups, which pydicom parses.
            _FORMS[identity_only].appendleft((form, header.start, header.implicit, header.pixels))


def _collect_data_set(header: Header, stream: io.BytesIO, identity_only: bool, spans: list[Span]) -> bool:
    if header.code("MediaStorageSOPClassUID") == DICOMDIR:
        return True
    if len(head := stream.getvalue()) > 8 * _MAX_ITEMS and head.count(b"\xfe\xff\x00\xe0") > _MAX_ITEMS:
        return False
    if not _collect(header, stream, _AFTER_IDENTITY, spans):
        return False
    # Without a study UID, only reading on can tell an anonymised file from a damaged one.
    if header.code("StudyInstanceUID") and (identity_only or header.kind != "CT"):
        return True
    if header.kind in ("SR", "SEG", "RTSTRUCT") or (header.kind != "CT" and header.code("Modality")):
        return True
    found = _collect(header, stream, _PIXEL_GROUP, spans)
    if found and found[0] < _PIXEL_DATA:
        found = _collect(header, stream, _PIXEL_DATA, spans)
    if found and found[0] == _PIXEL_DATA:
        header.pixels = found[1:]
        return True
    return found is not None and header.kind == "CT" and header.sop_class not in ("", *CT_CLASSES)


def _collect(header: Header, stream: Any, end_tag: int, spans: list[Span]) -> Span | None:
    """Gather the wanted elements before `end_tag`, and return the next one. `spans` gains all that are met."""
    found, reached, position = None, end_tag.__le__, stream.tell()

    def stop(tag: int, vr: str | None, length: int) -> bool:
        nonlocal found
        spans.append((int(tag), stream.tell(), length))
        if reached(tag):
            found = spans[-1]
            return True
        if not tag and not length:
            raise ValueError("a run of zeros")  # Left by an interrupted copy; stepping through it is slow.
        return False

    if end_tag <= _AFTER_IDENTITY:  # Some writers state the wrong VR encoding, so look, as pydicom does.
        vr = stream.read(6)[4:]
        stream.seek(position)
        header.implicit = not (vr.isalpha() and vr.isupper())
    little = end_tag == _AFTER_META or header.syntax != ExplicitVRBigEndian
    raw = header.raw
    for element in data_element_generator(stream, header.implicit, little, stop, specific_tags=_TAGS):
        if keyword := KEYWORDS.get(int(element.tag)):
            if keyword.endswith("Sequence"):
                raw[keyword] = element
            elif isinstance(element, RawDataElement) and len(element.value or b"") == element.length:
                raw[keyword] = element.value or b""
    return found


def read_dataset(file: AnyFile, *, pixels: bool = True) -> Dataset:
    """Read a whole DICOM file, of at most 1 GiB, with pydicom.

    Raises:
        InputError: It is not DICOM, or is cut short (which pydicom alone would often let pass).
    """
    file = as_file(file)
    header = read_header(file, identity_only=True)
    if header.damage or not header.is_dicom:
        raise InputError(f"{file.name} {header.damage or 'is not a DICOM file'}")
    little = header.syntax != ExplicitVRBigEndian
    stop = None if pixels else lambda tag, vr, length: tag >= _PIXEL_GROUP
    try:
        with open_data(file, header.syntax, header.start) as stream:
            dataset = read_elements(stream, header.implicit, little, stop_when=stop, defer_size=MAX_DOCUMENT_BYTES)  # type: ignore[arg-type]
        raw = [element for element in dataset.values() if isinstance(element, RawDataElement)]
        whole = len(dataset) and all(e.length in (len(e.value or b""), 0xFFFFFFFF) for e in raw)
    except Exception:  # pydicom raises many kinds on malformed bytes.
        whole = False
    if not whole:
        raise InputError(f"{file.name} is cut short, damaged or over {MAX_DOCUMENT_BYTES >> 30} GiB")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = header.syntax or "1.2.840.10008.1.2" + ("" if header.implicit else ".1")  # type: ignore[assignment]
    dataset.file_meta.MediaStorageSOPClassUID = header.sop_class  # type: ignore[assignment]
    dataset.file_meta.MediaStorageSOPInstanceUID = header.code("SOPInstanceUID")  # type: ignore[assignment]
    return dataset
