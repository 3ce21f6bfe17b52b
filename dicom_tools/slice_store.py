"""A DICOM volume's slices, decoded when asked for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from dicom_tools.cores import usable_cores
from dicom_tools.decoding import SliceArray, decode, to_hu
from dicom_tools.errors import InputError
from dicom_tools.files import File
from dicom_tools.header import open_data
from dicom_tools.images import Image

CACHE_BYTES = 64 << 20
_MAX_THREADS = 8


def stored_bytes(images: Iterable[Image]) -> Iterator[tuple[Image, bytes]]:
    """Yield each image with its bytes, in an order that passes through each file once."""
    by_file: dict[File, list[Image]] = defaultdict(list)
    for image in images:
        by_file[image.file].append(image)
    for file, frames in by_file.items():
        try:
            with open_data(file, frames[0].layout.encoding.syntax, frames[0].start) as stream:
                for image in sorted(frames, key=lambda image: image.offset):
                    stream.seek(image.offset)
                    if len(data := stream.read(image.length)) < image.length:
                        raise EOFError
                    yield image, data
        except Exception:  # The file system, zipfile and zlib raise several kinds.
            raise InputError(f"{file.name} is damaged, or has changed or gone since its header was read") from None


def image_hu(image: Image, data: bytes) -> np.ndarray:
    """Return an image in HU as [row, column], from its stored bytes."""
    try:
        stored = decode(data, image.layout.encoding)
    except Exception:  # Each codec has its own errors.
        raise InputError(f"{image.file.name} has damaged PixelData, which cannot be decoded") from None
    return to_hu(stored, image.layout.slope, image.layout.intercept)


def _fill(slices: SliceArray, places: Mapping[Image, Sequence[int]]) -> None:
    """Decode images into their places, on several threads: reading, the codecs and copying all release the GIL."""

    def put(pairs: Iterable[tuple[Image, bytes]]) -> None:
        for image, data in pairs:
            plane = image_hu(image, data)
            for index in places[image]:
                slices.put(index, plane)

    images, threads = list(places), min(usable_cores(), _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        if len({image.file for image in images}) == len(images):
            size = -(-len(images) // threads) or 1
            list(pool.map(put, (stored_bytes(images[at : at + size]) for at in range(0, len(images), size))))
            return
        stored = stored_bytes(images)  # The frames of one file are read in one pass, as it may be deflated.
        while batch := list(islice(stored, 4 * threads)):
            list(pool.map(put, ([pair] for pair in batch)))


class DicomSlices:
    """The `SliceStore` of a DICOM volume. Single slices are kept in a cache: 64 MiB of int16.

    Args:
        images: The stored images, in order of position.
        places: For each slice, its place among `images`. A fraction blends two neighbours.
    """

    def __init__(self, images: Sequence[Image], places: Sequence[float]) -> None:
        self._images, self._places = images, places
        encoding = images[0].layout.encoding
        self.shape = (encoding.columns, encoding.rows, len(places))
        self._cached = lru_cache(max(4, CACHE_BYTES // (2 * encoding.rows * encoding.columns)))(_read_image)

    def __reduce__(self) -> tuple[Any, ...]:
        return DicomSlices, (self._images, self._places)

    def _plane(self, k: int) -> np.ndarray:
        below, weight = divmod(self._places[k], 1)
        plane = self._cached(self._images[int(below)])
        if weight:
            return plane * np.float32(1 - weight) + self._cached(self._images[int(below) + 1]) * np.float32(weight)
        return plane

    def read(self, ks: Sequence[int]) -> np.ndarray:
        """Return the slices `ks` in HU, as [i, j, len(ks)]. A single slice is a read-only view of the cache."""
        if len(ks) == 1 < self.shape[2]:
            return self._plane(ks[0]).T[:, :, None]
        slices = SliceArray(self.shape[0], self.shape[1], len(ks))
        whole_volume = len(ks) >= self.shape[2]
        direct: dict[Image, list[int]] = defaultdict(list)
        for index, k in enumerate(ks):
            if whole_volume and not self._places[k] % 1:
                direct[self._images[int(self._places[k])]].append(index)
            else:
                slices.put(index, self._plane(k))
        _fill(slices, direct)
        return slices.hu


def _read_image(image: Image) -> np.ndarray:
    (plane,) = (image_hu(*pair) for pair in stored_bytes([image]))
    plane.flags.writeable = False
    return plane


def same_pixels(first: Image, second: Image) -> bool:
    """Tell whether two images hold the same HU values, decoding them only if they are stored differently."""
    a, b = stored_bytes([first, second])
    if first.layout == second.layout:
        return a[1] == b[1]
    return np.array_equal(image_hu(*a), image_hu(*b))
