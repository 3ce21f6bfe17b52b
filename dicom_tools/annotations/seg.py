"""DICOM Segmentation onto a volume."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames

from dicom_tools.annotations.document import is_drawn_on, meaning, open_document
from dicom_tools.annotations.region import Plane, Region, place, slab_mm
from dicom_tools.decoding import DECODERS, NATIVE_SYNTAXES, Encoding, decode
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.images import MAX_SIDE
from dicom_tools.volume import Volume


def read_seg(file: AnyFile, volume: Volume) -> list[Region]:
    """Return the segments of a binary, fractional or label-map SEG that reach into `volume`.

    Frames are placed by their positions, so the SEG may be cropped, flipped or on another grid. A fractional
    segment holds the pixels at half its maximum or more.

    Raises:
        WrongVolume: It was made on another scan.
        InputError: It is damaged.
    """
    with open_document(file, "SEG") as seg:
        frames = seg.PerFrameFunctionalGroupsSequence
        shared = (seg.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]

        def group(frame: Dataset, keyword: str) -> Any:
            return (frame.get(keyword) or shared[keyword])[0]

        cited = [
            image.ReferencedSOPInstanceUID
            for series in seg.get("ReferencedSeriesSequence", [])
            for image in series.get("ReferencedInstanceSequence", [])
        ]
        own_images = is_drawn_on(volume, cited, seg.get("FrameOfReferenceUID", ""))
        planes: dict[int, list[Plane]] = defaultdict(list)
        for frame, pixels in zip(frames, _frames(seg), strict=True):
            if not pixels.any():
                continue
            directions = np.reshape(group(frame, "PlaneOrientationSequence").ImageOrientationPatient, (2, 3))
            axes = directions * np.array(group(frame, "PixelMeasuresSequence").PixelSpacing, float)[::-1, None]
            origin = np.array(group(frame, "PlanePositionSequence").ImagePositionPatient, float)
            if seg.SegmentationType == "LABELMAP":
                masks = {int(n): pixels == n for n in np.unique(pixels) if n != seg.get("PixelPaddingValue", 0)}
            else:
                number = group(frame, "SegmentIdentificationSequence").ReferencedSegmentNumber
                masks = {number: pixels >= (seg.get("MaximumFractionalValue") or 1) / 2}
            for number, mask in masks.items():
                planes[number] += [Plane(mask, origin, axes).cropped()] if mask.any() else []

        measures = group(frames[0], "PixelMeasuresSequence")
        stated = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0))
        slab = slab_mm([p for ps in planes.values() for p in ps], volume, own_images=own_images, stated_mm=stated)
        return [
            Region(
                volume,
                *placed,
                number=segment.SegmentNumber,
                label=str(segment.get("SegmentLabel") or ""),
                kind=meaning(segment, "SegmentedPropertyTypeCodeSequence"),
                category=meaning(segment, "SegmentedPropertyCategoryCodeSequence"),
                tracking_id=str(segment.get("TrackingID") or ""),
                tracking_uid=str(segment.get("TrackingUID") or ""),
            )
            for segment in seg.SegmentSequence
            if (placed := place(planes[segment.SegmentNumber], volume, slab))
        ]


def _frames(seg: Dataset) -> Iterator[np.ndarray]:
    """Yield the frames one at a time, as [row, column]."""
    syntax, count, data = seg.file_meta.TransferSyntaxUID, int(seg.get("NumberOfFrames") or 1), seg.PixelData
    shape, bits = (seg.Rows, seg.Columns), seg.BitsAllocated
    if max(shape) > MAX_SIDE:
        raise InputError(f"claims {shape[0]} Rows and {shape[1]} Columns; the limit is {MAX_SIDE} each")
    encoding = Encoding(syntax, *shape, max(bits, 8), max(bits, 8), max(bits, 8) - 1, signed=False)
    size = encoding.frame_bytes
    if syntax not in NATIVE_SYNTAXES:
        if syntax not in DECODERS:
            raise InputError("has a TransferSyntaxUID that cannot be decoded")
        for frame in generate_frames(data, number_of_frames=count):
            yield DECODERS[syntax](frame, encoding)[0].reshape(shape)
        return
    for start in range(0, size * count, size):
        if bits > 1:
            yield decode(data[start : start + size], encoding)
        else:  # One-bit frames follow each other with no padding, so they need not begin on a byte.
            packed = np.frombuffer(data[start // 8 : (start + size + 7) // 8], np.uint8)
            yield np.unpackbits(packed, bitorder="little")[start % 8 :][:size].reshape(shape)
