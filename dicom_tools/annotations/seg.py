"""DICOM Segmentation onto a volume."""

from __future__ import annotations

import zlib
from collections import defaultdict
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames

from dicom_tools.annotations.document import blaming, cited_images, is_drawn_on, meaning, open_document
from dicom_tools.annotations.region import Drawing, EmptyRegion, FlatMask, Region, Voxels, place, regions_on, slab_mm
from dicom_tools.decoding import DECODERS, NATIVE_SYNTAXES, Encoding, decode
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.images import MAX_SIDE
from dicom_tools.volume import Volume

DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
MAX_SHIFT_SLICES = 0.75  # Between a frame and the image that it says it was drawn on.


def read_seg(file: AnyFile, volume: Volume) -> list[Region]:
    """Return the segments of a binary, fractional or label-map SEG that reach into `volume`.

    Frames are placed by their positions, so the SEG may be cropped, flipped or on another grid. A fractional
    segment holds the pixels at half its maximum or more.

    Raises:
        WrongVolume: It was made on another scan.
        InputError: It is damaged.
    """
    return regions_on(seg_drawings(file), volume)


def seg_drawings(file: AnyFile) -> list[Drawing]:
    """Return every segment that a SEG names, decoding none yet. Raises InputError if it is damaged."""
    with open_document(file, "SEG") as seg:
        frames = _Frames(file, seg)
        return [
            Drawing(
                partial(frames.voxels, segment.SegmentNumber),
                frames.images,
                segment.SegmentNumber,
                label=str(segment.get("SegmentLabel") or ""),
                kind=meaning(segment, "SegmentedPropertyTypeCodeSequence"),
                category=meaning(segment, "SegmentedPropertyCategoryCodeSequence"),
                tracking_id=str(segment.get("TrackingID") or ""),
                tracking_uid=str(segment.get("TrackingUID") or ""),
                is_automatic=segment.get("SegmentAlgorithmType") == "AUTOMATIC",
            )
            for segment in seg.SegmentSequence
            if not frames.is_label_map or segment.SegmentNumber != seg.get("PixelPaddingValue", 0)
        ]


class _Frames:
    """A SEG's frames. A segment's are decoded when it is asked for."""

    def __init__(self, file: AnyFile, seg: Dataset) -> None:
        self._file, self._seg, self._frames = file, seg, seg.PerFrameFunctionalGroupsSequence
        self._shared = (seg.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
        self.is_label_map = seg.SegmentationType == "LABELMAP"
        self.images = cited_images(seg.get("ReferencedSeriesSequence", [])) or frozenset(
            uid for frame in self._frames for uid in cited_images(frame.get("DerivationImageSequence", []))
        )
        syntax, count, bits = seg.file_meta.TransferSyntaxUID, len(self._frames), max(seg.BitsAllocated, 8)
        if max(seg.Rows, seg.Columns) > MAX_SIDE:
            raise InputError(f"claims {seg.Rows} Rows and {seg.Columns} Columns; the limit is {MAX_SIDE} each")
        if count != int(seg.get("NumberOfFrames") or 1):
            raise InputError(f"claims {seg.get('NumberOfFrames') or 1} frames but describes {count}")
        self._encoding = Encoding(syntax, seg.Rows, seg.Columns, bits, bits, bits - 1, signed=False)
        if syntax in NATIVE_SYNTAXES:
            self._stride_bits = _stride_bits(seg, count)
        elif syntax in (*DECODERS, DEFLATED_FRAMES):
            self._compressed = list(generate_frames(seg.PixelData, number_of_frames=count))
        else:
            raise InputError("has a TransferSyntaxUID that cannot be decoded")
        self._indices: dict[int, list[int]] = defaultdict(list)
        for index in () if self.is_label_map else range(count):
            self._indices[self._group(index, "SegmentIdentificationSequence").ReferencedSegmentNumber].append(index)
        numbers = [segment.SegmentNumber for segment in seg.SegmentSequence]
        if len(set(numbers)) < len(numbers) or set(self._indices) - set(numbers):
            raise InputError("has frames of a segment that it describes twice, or not at all")

    def voxels(self, number: int, volume: Volume) -> Voxels | None:
        """Lay a segment on a volume."""
        with blaming(self._file, "SEG"):
            own_images = is_drawn_on(volume, self.images, self._seg.get("FrameOfReferenceUID", ""))
            planes = self._labelled[number] if self.is_label_map else self._planes(number)
            for index, plane in planes.items():
                self._check_source(index, plane, volume)
            measures = self._group(0, "PixelMeasuresSequence")
            stated = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0))
        if not planes:
            raise EmptyRegion("it has no pixels")
        return place(
            planes.values(), volume, slab_mm([*planes.values()], volume, own_images=own_images, stated_mm=stated)
        )

    def _group(self, index: int, keyword: str) -> Any:
        return (self._frames[index].get(keyword) or self._shared[keyword])[0]

    def _plane(self, index: int, mask: np.ndarray) -> FlatMask:
        directions = np.reshape(self._group(index, "PlaneOrientationSequence").ImageOrientationPatient, (2, 3))
        axes = directions * np.array(self._group(index, "PixelMeasuresSequence").PixelSpacing, float)[::-1, None]
        origin = np.array(self._group(index, "PlanePositionSequence").ImagePositionPatient, float)
        return FlatMask(mask, origin, axes).cropped()

    def _planes(self, number: int) -> dict[int, FlatMask]:
        level, planes, is_faint = (self._seg.get("MaximumFractionalValue") or 1) / 2, {}, False
        for index in self._indices[number]:
            pixels = self._pixels(index)
            if (mask := pixels >= level).any():
                planes[index] = self._plane(index, mask)
            is_faint = is_faint or bool(pixels.any())
        if is_faint and not planes:
            raise InputError("has a segment in which no pixel reaches half the MaximumFractionalValue")
        return planes

    @cached_property
    def _labelled(self) -> dict[int, dict[int, FlatMask]]:
        planes: dict[int, dict[int, FlatMask]] = defaultdict(dict)
        for index in range(len(self._frames)):
            pixels = self._pixels(index)
            for number in set(np.unique(pixels).tolist()) - {self._seg.get("PixelPaddingValue", 0)}:
                planes[number][index] = self._plane(index, pixels == number)
        return planes

    def _check_source(self, index: int, plane: FlatMask, volume: Volume) -> None:
        """Some writers list their frames' positions in the wrong order, which mirrors the mask."""
        derivations = self._frames[index].get("DerivationImageSequence", [])
        cited = [image for derivation in derivations for image in derivation.get("SourceImageSequence", [])]
        if len(cited) != 1 or cited[0].get("SpatialLocationsPreserved") == "NO":
            return
        ks = [
            k for k, source in enumerate(volume.sources) if source.sop_instance_uid == cited[0].ReferencedSOPInstanceUID
        ]
        if ks and np.abs(volume.source_ks[ks] - volume.to_voxel(plane.origin_lps)[2]).min() > MAX_SHIFT_SLICES:
            raise InputError("has a frame whose position is not that of the image which it cites")

    def _pixels(self, index: int) -> np.ndarray:
        """Return a frame as [row, column]."""
        encoding, is_one_bit = self._encoding, self._seg.BitsAllocated == 1
        shape, size, skipped = (encoding.rows, encoding.columns), encoding.frame_bytes, 0
        if encoding.syntax in NATIVE_SYNTAXES:
            start, skipped = divmod(index * self._stride_bits, 8)
            data = self._seg.PixelData[start : ((index + 1) * self._stride_bits + 7) // 8]
            if not is_one_bit:
                return decode(data, encoding)
            values = np.frombuffer(data, np.uint8)
        elif encoding.syntax == DEFLATED_FRAMES:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self._compressed[index], size)
            values = np.frombuffer(data, f"<u{encoding.bits_allocated // 8}")
        else:
            values = DECODERS[encoding.syntax](self._compressed[index], encoding)[0].ravel()
        # Writers compress one-bit frames either packed, or with a byte for each pixel.
        if is_one_bit and (len(values) < size or encoding.syntax in NATIVE_SYNTAXES):
            values = np.unpackbits(values, bitorder="little")[skipped:]
        return values[: shape[0] * shape[1]].reshape(shape)


def _stride_bits(seg: Dataset, count: int) -> int:
    """One-bit frames should follow each other with no padding, but some writers start each on a byte or a word."""
    bits = seg.Rows * seg.Columns * seg.BitsAllocated
    for stride in (bits, bits + -bits % 8, bits + -bits % 16):
        needed = (stride * count + 7) // 8
        if len(seg.PixelData) in (needed, needed + needed % 2):
            return stride
    raise InputError(f"has {len(seg.PixelData):,} bytes of PixelData where its frames need {(bits * count + 7) // 8:,}")
