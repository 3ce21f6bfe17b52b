"""Look wide, then zoom: the sequence of looks that ends in a reading to report."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicom_tools import Volume
from medvlm_num.model import NumberVLM
from medvlm_num.settings import ViewSettings
from medvlm_num.tasks.measuring import looks
from medvlm_num.tasks.measuring.calipers import Calipers
from medvlm_num.tasks.measuring.outer_layer import outer_layer
from medvlm_num.tasks.measuring.reading import Reading, Subject, look
from medvlm_num.views import View, nearest_slice

WORTH_A_CLOSER_LOOK, SURE = 0.1, 0.9
MAX_FITTED_LOOKS = 4
SPECK_MM = 7.0


@dataclass(frozen=True)
class Outcome:
    """The last reading.

    Attributes:
        settled: False if its view never came to fit the object.
        other_mm: The width of a second border, within the one read or round it; 0 if there is none.
    """

    reading: Reading
    settled: bool
    other_mm: float = 0.0


# A search yields the look that it wants, and is sent the reading.
Search = Generator[tuple[View, Subject, int], Reading, Outcome]


def run_together(model: NumberVLM, searches: Sequence[Search]) -> list[Outcome]:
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
    return Outcome(reading, settled=True)


def find_lesion(volume: Volume, point_lps: np.ndarray, settings: ViewSettings, *, hint_mm: float = 0.0) -> Search:
    """Find the thing at a point, and the whole of which it may be the core. `hint_mm` is a rough box's width."""
    found = yield from _find_border(volume, point_lps, settings, hint_mm)
    core = found.reading
    if not _worth_following(core) or not (layer := outer_layer(core.view, core.extent.key, Calipers(core, {}).shape)):
        return found
    if not layer.may_be_organ:
        # The look is centred near one edge of the whole, and must hold the far one.
        whole = yield from _find_border(volume, layer.point_lps, settings, 1.5 * layer.width_mm)
        core_mm, whole_mm = core.mm("long")[0], whole.reading.mm("long")[0] if _is_sure(whole) else 0
        if max(1.25 * core_mm, 0.8 * layer.width_mm) < whole_mm < 1.2 * layer.width_mm:
            return replace(whole, other_mm=core_mm)
    return replace(found, other_mm=layer.width_mm)


def _find_border(volume: Volume, point_lps: np.ndarray, settings: ViewSettings, hint_mm: float) -> Search:
    """Widen until the thing at a point is in view, then fit the view to it."""
    outcomes, missed_mm = [], 0.0  # The last look would have shown all of anything up to `missed_mm` wide.
    fields_mm = _widening(volume, max(settings.first_field_mm, 1.5 * hint_mm))
    for field_mm in fields_mm:
        reading = yield looks.point_view(volume, point_lps, settings, field_mm=field_mm), point_lps, 1
        # A wide look cannot overrule a close one about something that the close one had wholly in view.
        seen = _worth_following(reading) and reading.extent.width_mm > missed_mm
        in_view = seen and (field_mm == fields_mm[-1] or not reading.overflows)
        fitted = (yield from _close_in(reading, point_lps, settings)) if in_view else None
        # From afar a whole organ can pass for a mass, so what the close look missed must be certain.
        outcomes.append(fitted if fitted and (not missed_mm or _is_sure(fitted)) else _dismissed(reading))
        sure = list(filter(_is_sure, outcomes))
        if sure and sure[-1].reading.extent.width_mm > SPECK_MM:
            return replace(sure[-1], settled=sure[-1].settled and len(sure) == 1)
        # In soft tissue, a speck or nothing at all may be the grain inside a mass that only a wider look shows.
        if not ((seen and not sure) or in_tissue(volume, point_lps)):
            break
        missed_mm = 0.0 if seen and reading.overflows else field_mm / 2
    return max(outcomes, key=lambda outcome: outcome.reading.confidence)


def _widening(volume: Volume, first_mm: float) -> list[float]:
    """Return the fields to try, up to the first that is well wider than the scan."""
    fields_mm, scan_mm = [min(first_mm, looks.MAX_FIELD_MM)], (volume.spacing_mm[:2] * volume.shape[:2]).max()
    while fields_mm[-1] <= 1.5 * scan_mm and fields_mm[-1] * looks.WIDER <= looks.MAX_FIELD_MM:
        fields_mm.append(fields_mm[-1] * looks.WIDER)
    return fields_mm


def _is_sure(outcome: Outcome) -> bool:
    return outcome.reading.confidence > SURE


def _dismissed(reading: Reading) -> Outcome:
    return Outcome(replace(reading, confidence=min(reading.confidence, WORTH_A_CLOSER_LOOK)), settled=True)


def _close_in(reading: Reading, point_lps: np.ndarray, settings: ViewSettings) -> Search:
    """Look again until the view fits what is seen in it."""
    volume = reading.view.volume
    is_vessel, clicked = _is_vessel(reading), nearest_slice(volume, volume.to_voxel(point_lps)[2])
    for _ in range(MAX_FITTED_LOOKS):
        view = looks.lesion_view(volume, _next_extent(reading), settings)
        if is_vessel:  # A vessel has no key slice of its own: it is measured where it was asked about.
            view = replace(view, ks=(clicked,))
        reading = yield view, point_lps, settings.mirrors
        if not _worth_following(reading):
            return Outcome(reading if reading.numbers else replace(reading, confidence=0.0), settled=True)
        if not is_vessel and _is_vessel(reading):
            is_vessel = True
            continue
        wanted_mm = looks.lesion_view(volume, reading.extent, settings).field_mm
        ends_in_view = is_vessel or settings.max_slices < 3 or not any(reading.open_ends)
        if not reading.overflows and 0.72 < view.field_mm / wanted_mm < 1.4 and ends_in_view:
            return Outcome(replace(reading, is_vessel=is_vessel), settled=True)
    return Outcome(replace(reading, is_vessel=is_vessel), settled=False)


def find_structure(volume: Volume, k: int, name: str, settings: ViewSettings) -> Search:
    """Find a structure on the whole of slice `k`, then fit the view to it."""
    reading = yield looks.whole_view(volume, k, settings), name, 1
    for _ in range(MAX_FITTED_LOOKS):
        if not _worth_following(reading):
            break
        reading = yield looks.structure_view(volume, reading.extent, settings), name, 1
        if reading.numbers and not reading.overflows:
            return Outcome(reading, settled=True)
    return Outcome(reading, settled=False)


def in_tissue(volume: Volume, point_lps: np.ndarray) -> bool:
    """Tell whether a point could lie deep in a mass, as one in air, lung or fat cannot."""
    return bool(np.median(View.around(volume, point_lps, field_mm=12, size=6).sample()) > -30)


def _is_vessel(reading: Reading) -> bool:
    """Tell whether what the model calls a vessel goes on past one end. In a thin slab, a large ball looks the same."""
    if not reading.is_vessel:
        return False
    volume, extent = reading.view.volume, reading.extent
    stride = math.ceil(0.7 * extent.width_mm / volume.spacing_mm[2])
    view = View.around(volume, extent.centre_lps, field_mm=1.6 * extent.width_mm, size=16, slices=3, stride=stride)
    if len(view.ks) < 3:
        return True
    hu = view.sample()
    core_hu, around_hu = np.median(hu[1, 5:11, 5:11]), np.median(hu[1, [0, -1]])
    return bool((np.abs(hu[::2] - core_hu) < np.abs(hu[::2] - around_hu)).mean((1, 2)).max() > 0.08)


def _worth_following(reading: Reading) -> bool:
    return bool(reading.numbers) and reading.confidence > WORTH_A_CLOSER_LOOK


def _next_extent(reading: Reading) -> looks.Extent:
    """Return the extent seen, grown wherever the object ran out of view."""
    extent, (open_low, open_high) = reading.extent, reading.open_ends
    depth = extent.k_high - extent.k_low + 1
    more = max(round(extent.width_mm / reading.view.volume.spacing_mm[2]) - depth, depth // 2, 1)
    more = -(-more // 2) if open_low and open_high else more
    return replace(
        extent,
        width_mm=extent.width_mm * (1.4 if reading.overflows else 1),
        k_low=max(extent.k_low - more * open_low, 0),
        k_high=min(extent.k_high + more * open_high, reading.view.volume.shape[2] - 1),
    )
