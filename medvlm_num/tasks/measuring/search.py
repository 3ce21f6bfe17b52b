"""The looks of a backbone that reads its numbers off the image: wide at first, and then fitted to its answer."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicom_tools import Volume
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring import looks
from medvlm_num.tasks.measuring.view_answers import Subject, ViewAnswer, look
from medvlm_num.views import View, nearest_slice

# These were set by hand, with the models of release 0.1.
WORTH_A_CLOSER_LOOK = 0.1  # The model's confidence.
MAX_FITTED_LOOKS = 4
_ROOM = 1.5  # A view that is this much wider than a box, or than the scan, holds all of it.
_FITS = (0.72, 1.4)  # A view's width over the one that its answer calls for.
_GROWTH = 1.4  # Of an object that ran out of view.


@dataclass(frozen=True)
class SearchEnd:
    """The last reading.

    Attributes:
        settled: False if its view never came to fit the object.
    """

    reading: ViewAnswer
    settled: bool


# A search yields the look that it wants, and is sent the reading.
Search = Generator[tuple[View, Subject, int], ViewAnswer, SearchEnd]


def run_together(model: NumberVLM, searches: Sequence[Search]) -> list[SearchEnd]:
    """Run searches side by side, so that the looks of each round go through the model as one batch."""
    wanted = {index: next(search) for index, search in enumerate(searches)}
    outcomes = {}
    while wanted:
        for index, reading in zip(list(wanted), look(model, list(wanted.values())), strict=True):
            try:
                wanted[index] = searches[index].send(reading)
            except StopIteration as stop:
                outcomes[index] = stop.value
                del wanted[index]
    return [outcomes[index] for index in range(len(searches))]


def glance(volume: Volume, point_lps: np.ndarray, settings: ViewSettings) -> Search:
    """Look once round a point."""
    reading = yield looks.point_view(volume, point_lps, settings, field_mm=settings.first_field_mm), point_lps, 1
    return SearchEnd(reading, settled=True)


def find_lesion(volume: Volume, point_lps: np.ndarray, settings: ViewSettings, *, hint_mm: float = 0.0) -> Search:
    """Widen while the thing at a point runs out of view, and then fit the view to it. `hint_mm` is a box's width."""
    for field_mm in _widening(volume, max(settings.first_field_mm, _ROOM * hint_mm)):
        reading = yield looks.point_view(volume, point_lps, settings, field_mm=field_mm), point_lps, 1
        if not _worth_following(reading):
            return SearchEnd(reading, settled=True)
        if not reading.overflows:
            break
    return (yield from _close_in(reading, point_lps, settings))


def _widening(volume: Volume, first_mm: float) -> list[float]:
    """Return the fields to try, up to the first that is well wider than the scan."""
    fields_mm, scan_mm = [min(first_mm, looks.MAX_FIELD_MM)], volume.field_mm
    while fields_mm[-1] <= _ROOM * scan_mm and fields_mm[-1] * looks.WIDER <= looks.MAX_FIELD_MM:
        fields_mm.append(fields_mm[-1] * looks.WIDER)
    return fields_mm


def _close_in(reading: ViewAnswer, point_lps: np.ndarray, settings: ViewSettings) -> Search:
    """Look again until the view fits what is seen in it."""
    volume = reading.view.volume
    is_vessel, clicked = reading.is_vessel, nearest_slice(volume, volume.to_voxel(point_lps)[2])
    for _ in range(MAX_FITTED_LOOKS):
        view = looks.lesion_view(volume, _next_extent(reading), settings)
        if is_vessel:  # A vessel has no key slice of its own: it is measured where it was asked about.
            view = replace(view, ks=(clicked,))
        reading = yield view, point_lps, settings.mirrors
        if not _worth_following(reading):
            return SearchEnd(reading if reading.numbers else replace(reading, confidence=0.0), settled=True)
        if not is_vessel and reading.is_vessel:
            is_vessel = True
            continue
        wanted_mm = looks.lesion_view(volume, reading.extent, settings).field_mm
        ends_in_view = is_vessel or settings.max_slices < 3 or not any(reading.open_ends)
        if not reading.overflows and _FITS[0] < view.field_mm / wanted_mm < _FITS[1] and ends_in_view:
            return SearchEnd(replace(reading, is_vessel=is_vessel), settled=True)
    return SearchEnd(replace(reading, is_vessel=is_vessel), settled=False)


def find_structure(volume: Volume, k: int, name: str, settings: ViewSettings) -> Search:
    """Find a structure on the whole of slice `k`, then fit the view to it."""
    reading = yield looks.whole_view(volume, k, settings), name, 1
    for _ in range(MAX_FITTED_LOOKS):
        if not _worth_following(reading):
            break
        reading = yield looks.structure_view(volume, reading.extent, settings), name, 1
        if reading.numbers and not reading.overflows:
            return SearchEnd(reading, settled=True)
    return SearchEnd(reading, settled=False)


def _worth_following(reading: ViewAnswer) -> bool:
    return bool(reading.numbers) and reading.confidence > WORTH_A_CLOSER_LOOK


def _next_extent(reading: ViewAnswer) -> looks.Extent:
    """Return the extent seen, grown wherever the object ran out of view."""
    extent, (open_low, open_high) = reading.extent, reading.open_ends
    depth = extent.k_high - extent.k_low + 1
    more = max(round(extent.width_mm / reading.view.volume.spacing_mm[2]) - depth, depth // 2, 1)
    more = -(-more // 2) if open_low and open_high else more
    return replace(
        extent,
        width_mm=extent.width_mm * (_GROWTH if reading.overflows else 1),
        k_low=max(extent.k_low - more * open_low, 0),
        k_high=min(extent.k_high + more * open_high, reading.view.volume.shape[2] - 1),
    )
