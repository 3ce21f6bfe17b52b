"""One frame's bytes to stored values, and stored values to HU."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_fragments
from pydicom.pixels.utils import get_j2k_parameters

NATIVE_SYNTAXES = frozenset(["", *uid.UncompressedTransferSyntaxes])
LOSSY_SYNTAXES = frozenset(
    [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K]
)
_FRAME_MARKERS = frozenset([*range(0xC0, 0xD0), 0xF7]) - {0xC4, 0xC8, 0xCC}  # ITU-T T.81 table B.1, and T.87.


class Encoding(NamedTuple):
    """How a frame is stored."""

    syntax: str
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool

    @property
    def frame_bytes(self) -> int:
        """The size of one uncompressed frame."""
        return self.rows * self.columns * self.bits_allocated // 8


def decode(data: bytes, encoding: Encoding) -> np.ndarray:
    """Return a frame's stored values as [row, column]. Compressed `data` is the frame's fragment items."""
    size = encoding.bits_allocated // 8
    if encoding.syntax in NATIVE_SYNTAXES:
        order = ">" if encoding.syntax == uid.ExplicitVRBigEndian else "<"
        words, bits, high_bit = np.frombuffer(data, f"{order}u{size}"), encoding.bits_stored, encoding.high_bit
    else:
        words, bits = DECODERS[encoding.syntax](b"".join(generate_fragments(data)), encoding)
        high_bit = bits - 1
    values = words.astype(f"u{size}", copy=False).view(f"{'i' if encoding.signed else 'u'}{size}")
    if bits < encoding.bits_allocated:  # Shifting up and back clears the unused bits, or extends the sign.
        values = values << (encoding.bits_allocated - 1 - high_bit)
        values >>= encoding.bits_allocated - bits
    return values.reshape(encoding.rows, encoding.columns)


def _check_ending(data: bytes) -> None:
    """Refuse a stream without its end marker, which decoders would fill up with grey."""
    if b"\xff\xd9" not in data.rstrip(b"\0")[-16:]:
        raise ValueError("no end marker")


def _jpeg_frame(data: bytes) -> tuple[int, ...]:
    """Return a JPEG or JPEG-LS stream's precision, rows, columns and components, from its frame header."""
    at = 2
    while data[at + 1] not in _FRAME_MARKERS:  # A marker may follow any number of fill bytes.
        at += 1 if data[at + 1] == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return struct.unpack_from(">BHHB", data, at + 4)


def _jpeg(data: bytes, encoding: Encoding) -> tuple[np.ndarray, int]:
    import imagecodecs

    _check_ending(data)
    precision, *size = _jpeg_frame(data)
    if size != [encoding.rows, encoding.columns, 1]:
        raise ValueError("the stream's size differs from the header's")
    decoder = imagecodecs.jpegls_decode if encoding.syntax in uid.JPEGLSTransferSyntaxes else imagecodecs.jpeg8_decode
    return decoder(data), min(encoding.bits_stored, precision)


def _jpeg2000(data: bytes, encoding: Encoding) -> tuple[np.ndarray, int]:
    import imagecodecs

    _check_ending(data)
    start = data.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, components = struct.unpack_from(">4I16xH", data, start + 8)
    if (bottom - top, right - left, components) != (encoding.rows, encoding.columns, 1):
        raise ValueError("the stream's size differs from the header's")
    stated = get_j2k_parameters(data[start:])
    precision = min(int(stated["precision"]), encoding.bits_allocated)  # type: ignore[call-overload]
    values = imagecodecs.jpeg2k_decode(data[start:], numthreads=1)
    if stated["is_signed"] and encoding.signed:
        return values, encoding.bits_allocated
    # Some writers put signed values in an unsigned stream: the header's sign is the true one.
    return values, min(encoding.bits_stored, precision)


def _rle(data: bytes, encoding: Encoding) -> tuple[np.ndarray, int]:
    import imagecodecs

    dtype = f"<u{encoding.bits_allocated // 8}"
    return np.frombuffer(imagecodecs.dicomrle_decode(data, dtype), dtype), encoding.bits_stored


# Each returns the values, and how many of their low bits count.
DECODERS: dict[str, Callable[[bytes, Encoding], tuple[np.ndarray, int]]] = {
    **dict.fromkeys([*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes], _jpeg),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _jpeg2000),
    uid.RLELossless: _rle,
}


def to_hu(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Return `stored * slope + intercept`, as int16 where that is exact and otherwise as float32."""
    if stored.dtype.kind in "iu" and slope % 1 == intercept % 1 == 0 and max(abs(slope), abs(intercept)) < 1 << 16:
        if stored.dtype == np.int16 and (slope, intercept) == (1, 0):
            return stored
        ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
        if min(ends) >= -(1 << 15) and max(ends) < 1 << 15:
            # The result fits, so whatever wraps around on the way wraps back.
            factor, offset = np.array([slope, intercept], np.int32).astype(np.int16)
            words = stored.view(np.int16) if stored.dtype == np.uint16 else stored.astype(np.int16, copy=False)
            return (words if slope == 1 else words * factor) + offset
    return (stored.astype(np.float64) * slope + intercept).astype(np.float32)


class SliceArray:
    """Slices gathered, from any threads, into one array [i, j, k]. It is int16 unless a slice needs float32."""

    def __init__(self, columns: int, rows: int, count: int) -> None:
        self._shape = count, rows, columns
        # An array for each type of slice, made only once a slice has proved the header right, and where it is filled.
        self._parts: dict[np.dtype, tuple[np.ndarray, list[int]]] = {}

    def put(self, k: int, plane: np.ndarray) -> None:
        """Set slice `k` from an array [row, column] in HU."""
        part = self._parts.get(plane.dtype)
        planes, filled = part or self._parts.setdefault(plane.dtype, (np.empty(self._shape, plane.dtype), []))
        planes[k] = plane
        filled.append(k)

    @property
    def hu(self) -> np.ndarray:
        """The array, in which each slice is contiguous."""
        if not self._parts:
            return np.empty(self._shape, np.int16).T
        *others, (widest, _) = sorted(self._parts.values(), key=lambda part: part[0].itemsize)
        for planes, filled in others:
            for k in filled:
                widest[k] = planes[k]
        return widest.T
