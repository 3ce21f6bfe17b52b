"""A CT file's header as checked images: where each lies, and where its pixels are stored."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple

from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian

from dicom_tools.decoding import DECODERS, LOSSY_SYNTAXES, NATIVE_SYNTAXES, Encoding
from dicom_tools.errors import InputError
from dicom_tools.files import File
from dicom_tools.header import CT_CLASSES, KEYWORDS, SECONDARY_CAPTURE, Header, code, open_data

MAX_SIDE = 8192
MAX_FRAMES = 50_000

# Tags that tell apart two scans of one place. Those of the second group also vary within one scan.
SCAN_TAGS = (
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "NominalPercentageOfCardiacPhase", "StackID"),
    *("AcquisitionNumber", "FrameAcquisitionNumber", "ConvolutionKernel", "SliceThickness", "SeriesDescription"),
)
HINT_TAGS = ("ImageType", "KVP", "TriggerTime", "AcquisitionTime", "ContentTime")
_LAYOUT_TAGS = (
    *("TransferSyntaxUID", "ImageType", "FrameType", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"),
    *("SamplesPerPixel", "PhotometricInterpretation", "Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit"),
    *("PixelRepresentation", "PixelPaddingValue", "RescaleSlope", "RescaleIntercept", "RescaleType"),
    "LossyImageCompression",
)
# Frame content, plane position and orientation, pixel measures, rescale, frame type, reconstruction, cardiac
# phase, and the two groups of attributes that a legacy conversion leaves unassigned.
_GROUPS = frozenset(
    [0x00209111, 0x00209113, 0x00209116, 0x00289110, 0x00289145, 0x00189329, 0x00189314, 0x00189118]
    + [0x00209170, 0x00209171]
)
_LOCALIZERS = {"LOCALIZER", "SCOUT", "TOPOGRAM", "SURVIEW"}
_PICTURES = {"SCREEN SAVE", "SCREENSHOT", "DOSE_INFO", "DOSE REPORT", "VOLREN", "VRT"}
_MAPS = {"RCBF", "RCBV", "CBF", "CBV", "MTT", "TTP", "TMAX", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY", "MAT_FRACTIONAL"}


class NotASlice(InputError):
    """A sound file that is no part of a CT volume. The message says what it is instead."""


class ImageLayout(NamedTuple):
    """What the slices of a series usually share. `spacing_mm` is along i (columns), then j (rows)."""

    encoding: Encoding
    orientation: tuple[float, ...]
    spacing_mm: tuple[float, float]
    thickness_mm: float | None
    slope: float
    intercept: float
    padding_hu: float | None
    derived: bool
    notes: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Image:
    """One frame of a CT file, stored in `length` bytes from `offset` of the stream of `open_data`."""

    file: File
    start: int
    offset: int
    length: int
    layout: ImageLayout
    position_lps: tuple[float, ...]
    number: int | None
    frame: int | None
    sop_instance_uid: str
    sop_class_uid: str
    series_uid: str
    tags: tuple[bytes | None, ...]  # The raw SCAN_TAGS and HINT_TAGS.


def integer(value: bytes | None) -> int | None:
    """Return a raw integer string's value, or None if it has none."""
    match = re.fullmatch(r"([-+]?\d{1,12})(\.0*)?", code(value))
    return int(match[1]) if match else None


def read_images(header: Header) -> list[Image]:
    """Return the frames of a CT file.

    Raises:
        NotASlice: It is a localizer, a screenshot, or not in HU.
        InputError: It is damaged or lacks a tag. The message is a phrase that follows the file's name.
    """
    raw, sop_class = header.raw, header.sop_class
    placed = bool(header.damage or raw.get("ImagePositionPatient") or raw.get("ImageOrientationPatient"))
    _check_kind(raw.get("ImageType"), sop_class, placed)
    if header.pixels is None:
        if sop_class and sop_class not in CT_CLASSES and "Rows" not in raw:
            raise NotASlice("not an image")
        raise InputError(header.damage or "has no PixelData: it is damaged")
    count = integer(raw.get("NumberOfFrames")) or 1
    if not 0 < count <= MAX_FRAMES:
        raise InputError(f"claims {count:,} frames; the limit is {MAX_FRAMES:,}")
    grouped = "PerFrameFunctionalGroupsSequence" in raw
    if count > 1 and not grouped:
        raise InputError(f"claims {count:,} frames but has no PerFrameFunctionalGroupsSequence to place them")
    identity = header.code("SOPInstanceUID"), sop_class, header.code("SeriesInstanceUID")
    images: list[Image] = []
    spans: list[tuple[int, int]] = []
    skipped = None
    for index, frame in enumerate(_frame_tags(raw, count) if grouped else [raw]):
        try:
            layout = _layout(tuple(map(frame.get, _LAYOUT_TAGS)), sop_class)
        except NotASlice as error:
            skipped = error
            continue
        spans = spans or _frame_spans(header, layout.encoding, count)
        position = _numbers(frame, "ImagePositionPatient", 3)
        number = index + 1 if count > 1 else integer(frame.get("InstanceNumber"))
        tags = tuple(map(frame.get, SCAN_TAGS + HINT_TAGS))
        place = index + 1 if grouped else None
        images.append(Image(header.file, header.start, *spans[index], layout, position, number, place, *identity, tags))
    if skipped and not images:
        raise skipped
    return images


@lru_cache(maxsize=256)
def _check_kind(image_type: bytes | None, sop_class: str, placed: bool) -> None:
    terms = {term.strip() for term in code(image_type).upper().split("\\")}
    if terms & _LOCALIZERS:
        raise NotASlice("a localizer")
    captured = sop_class.startswith(SECONDARY_CAPTURE) and not ("ORIGINAL" in terms or "AXIAL" in terms)
    if terms & _PICTURES or captured or (sop_class not in CT_CLASSES[1:] and "SECONDARY" in terms and not placed):
        raise NotASlice("a screenshot or secondary capture")


def _numbers(raw: dict[str, Any], keyword: str, count: int) -> tuple[float, ...]:
    if not (text := code(raw.get(keyword))):
        raise InputError(f"has no {keyword}")
    try:
        values = tuple(map(float, text.replace(",", ".").split("\\")))
    except ValueError:
        values = ()
    if len(values) != count or not all(abs(value) < 1e7 for value in values):
        raise InputError(f"has an unreadable {keyword}")
    return values


def _encoding(raw: dict[str, Any]) -> Encoding:
    syntax = code(raw["TransferSyntaxUID"])
    if syntax not in NATIVE_SYNTAXES and syntax not in DECODERS:
        raise InputError(f"has a TransferSyntaxUID that cannot be decoded ({UID(syntax, 0).name[:80]!r})")
    for keyword in ("Rows", "Columns", "BitsAllocated", "PixelRepresentation"):
        if not raw[keyword]:
            raise InputError(f"has no {keyword}")
    rows, columns, allocated = (_word(raw, keyword) for keyword in ("Rows", "Columns", "BitsAllocated"))
    stored = _word(raw, "BitsStored") or allocated
    high_bit = _word(raw, "HighBit") or stored - 1
    if not (0 < rows <= MAX_SIDE and 0 < columns <= MAX_SIDE):
        raise InputError(f"claims {rows} Rows and {columns} Columns; the limit is {MAX_SIDE} each")
    if allocated not in (8, 16, 32) or not stored - 1 <= high_bit < allocated:
        raise InputError(f"has BitsAllocated {allocated}, BitsStored {stored} and HighBit {high_bit}, which do not fit")
    return Encoding(syntax, rows, columns, allocated, stored, high_bit, bool(_word(raw, "PixelRepresentation")))


def _word(raw: dict[str, Any], keyword: str, *, signed: bool = False) -> int:
    big = code(raw["TransferSyntaxUID"]) == ExplicitVRBigEndian
    return int.from_bytes((raw[keyword] or b"")[:2], "big" if big else "little", signed=signed)


@lru_cache(maxsize=256)
def _layout(values: tuple[bytes | None, ...], sop_class: str) -> ImageLayout:
    raw: dict[str, Any] = dict(zip(_LAYOUT_TAGS, values, strict=True))
    _check_kind(raw["FrameType"] or raw["ImageType"], sop_class, True)
    if _word(raw, "SamplesPerPixel") > 1 or "COLOR" in code(raw["PhotometricInterpretation"]):
        raise NotASlice("a colour picture")
    terms = code(raw["FrameType"] or raw["ImageType"]).upper().split("\\")
    unit = code(raw["RescaleType"]).upper()
    notes = []
    # ITK and GDCM write "US" (unspecified) on ordinary CT; only an Enhanced CT or a map means it.
    if unit == "US" and sop_class != CT_CLASSES[1] and not {"DERIVED", "PERFUSION"} <= set(terms):
        notes.append("RescaleType is US (unspecified); the values were taken as HU")
    elif unit and not re.match(r"HU$|HOUNSFIELD|H\.U", unit):
        raise NotASlice(f"not in HU (RescaleType {unit[:16]!r})")
    if unit != "HU" and (maps := _MAPS.intersection(terms)):
        raise NotASlice(f"not in HU (ImageType {min(maps)})")

    encoding = _encoding(raw)
    orientation = _numbers(raw, "ImageOrientationPatient", 6)
    row, column = orientation[:3], orientation[3:]
    skew = sum(a * b for a, b in zip(row, column, strict=True))
    if max(abs(math.hypot(*row) - 1), abs(math.hypot(*column) - 1), abs(skew)) > 0.005:
        raise InputError("has an ImageOrientationPatient that is not two unit vectors at right angles")
    between_rows, between_columns = _numbers(raw, "PixelSpacing", 2)
    if not all(0.001 <= mm <= 100 for mm in (between_rows, between_columns)):
        raise InputError(f"has an impossible PixelSpacing ({between_rows:g} by {between_columns:g} mm)")
    (intercept,), (slope,) = _numbers(raw, "RescaleIntercept", 1), _numbers(raw, "RescaleSlope", 1)
    if not slope:
        raise InputError("has a RescaleSlope of 0")
    try:
        thickness = abs(_numbers(raw, "SliceThickness", 1)[0]) or None
    except InputError:
        thickness = None

    for keyword in ("PixelSpacing", "ImageOrientationPatient", "RescaleSlope", "RescaleIntercept"):
        if b"," in raw[keyword]:
            notes.append(f"{keyword} has a decimal comma, which was read as a point")
    if encoding.syntax in LOSSY_SYNTAXES or code(raw["LossyImageCompression"]) == "01":
        notes.append("the pixels have been through lossy compression")
    padding = None
    if raw["PixelPaddingValue"]:
        padding = _word(raw, "PixelPaddingValue", signed=encoding.signed) * slope + intercept
    spacing = between_columns, between_rows
    return ImageLayout(
        encoding, orientation, spacing, thickness, slope, intercept, padding, "DERIVED" in terms, tuple(notes)
    )


def _frame_tags(raw: dict[str, Any], count: int) -> list[dict[str, Any]]:
    """Return each frame's tags: the file's, overlaid by the shared groups and then by the frame's own."""

    def items(element: Any) -> Any:
        if isinstance(element, RawDataElement):
            element = convert_raw_data_element(element)
        return element.value if element is not None else []

    def flatten(item: Any) -> dict[str, Any]:
        groups = [group for element in item.values() if int(element.tag) in _GROUPS for group in items(element)]
        leaves = [e for group in groups for e in group.values() if isinstance(e, RawDataElement) and e.value]
        return {KEYWORDS[int(e.tag)]: e.value for e in leaves if int(e.tag) in KEYWORDS}

    try:
        shared = dict(raw)
        for item in items(raw.get("SharedFunctionalGroupsSequence")):
            shared |= flatten(item)
        frames = [shared | flatten(item) for item in items(raw["PerFrameFunctionalGroupsSequence"])]
    except Exception:  # pydicom raises many kinds on malformed bytes.
        raise InputError("has damaged functional groups") from None
    if len(frames) != count:
        raise InputError(f"claims {count:,} frames but describes {len(frames):,}")
    return frames


def _frame_spans(header: Header, encoding: Encoding, count: int) -> list[tuple[int, int]]:
    """Return each frame's offset and length, after checking that the file holds them all."""
    offset, length = header.pixels or (0, 0)
    size, native = encoding.frame_bytes, encoding.syntax in NATIVE_SYNTAXES
    # Spare bytes worth a row or more mean that Rows, Columns or NumberOfFrames is wrong.
    if native and not 0 <= length - size * count < max(2, size // max(encoding.rows, encoding.columns)):
        raise InputError(f"has {length:,} bytes of PixelData where its Rows and Columns need {size * count:,}")
    try:
        if native and encoding.syntax != DeflatedExplicitVRLittleEndian:
            whole = header.file.size() >= offset + length
        else:
            with open_data(header.file, encoding.syntax, header.start) as stream:
                if not native:
                    stream.seek(offset)
                    return _fragment_spans(stream, count)
                stream.seek(offset + length - 1)
                whole = bool(stream.read(1))
    except Exception:  # pydicom, zipfile and zlib raise many kinds on malformed bytes.
        whole = False
    if not whole:
        raise InputError("is cut short or damaged in its PixelData")
    return [(offset + size * index, size) for index in range(count)]


def _fragment_spans(stream: Any, count: int) -> list[tuple[int, int]]:
    table = parse_basic_offsets(stream)
    _, fragments = parse_fragments(stream)
    end = fragments[-1] + 8 + int.from_bytes(_peek(stream, fragments[-1] + 4, 4), "little")
    if count == 1 or len(fragments) == count:
        starts = fragments[:count]
    elif table:
        starts = [fragments[0] + offset for offset in table]
    else:
        starts = [offset for offset in fragments if _peek(stream, offset + 8, 3) in (b"\xff\xd8\xff", b"\xff\x4f\xff")]
    if len(starts) != count or not set(starts) <= set(fragments) or _peek(stream, end, 4) != b"\xfe\xff\xdd\xe0":
        raise ValueError("frames are missing")
    return [(start, stop - start) for start, stop in zip(starts, [*starts[1:], end], strict=True)]


def _peek(stream: IO[bytes], offset: int, length: int) -> bytes:
    stream.seek(offset)
    return stream.read(length)
