"""Close in on the thing at a point, until a view holds all of it, and outline it from several such views."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dicom_tools import Volume
from medvlm_num.devices import full_precision
from medvlm_num.model.backbones.lesion_encoder import KINDS, LesionEncoder
from medvlm_num.tasks.lesions import looks
from medvlm_num.tasks.lesions.looks import SIZE, Marks
from medvlm_num.tasks.lesions.maps import SURE, Map
from medvlm_num.views import UNITS, View, headward, nearest_slice

MAX_FITTED_LOOKS, MAX_CENTRED_LOOKS, MAX_SLICES = 3, 2, 28
_SAME_PLACE, _SAME_SCALE = 0.15, 1.3  # Views that are this near, in widths, and this alike in width show the same.
FITS = (0.7, 1.45)  # A view's width over the one that its outline calls for.
GROWTH = 1.9  # How much a view widens when the outline reaches its edge.
IMAGES_PER_PASS = 96
# The last looks: each turns, mirrors and zooms the fitted view. A small lesion gets as many as show this many images,
# and a large one, whose border is harder and whose reader will wait a little, gets more.
LAST_IMAGES, LARGE_MM = (8, 48), 35.0
_VARIANTS = ((0, -1, 1.0), (90, 1, 1.12), (225, -1, 0.92), (135, 1, 1.0), (300, -1, 1.2))
_VESSEL_REACH = 0.65  # In its widths: beyond where a ball would end.
# In the vote among rivals, chosen on validation patients: the weight of a look that its outline overflows, and the
# log of the ratio of two sizes from which they are of different things.
_CUT_OFF_SAY, _ANOTHER_THING = 0.2, 0.5
_OBEYED = 0.05  # Round a reader's further point, this share of the view's width is as the reader says.


@dataclass(frozen=True)
class Seen:
    """What one look showed.

    Attributes:
        close: The part at the point.
        features: [slices, SLICE_FEATURES].
        summary, kinds, sites: The encoder's account of the thing, and its log-probabilities.
        quality: As in `Sight`.
    """

    close: Map
    features: np.ndarray
    summary: np.ndarray
    kinds: np.ndarray
    sites: np.ndarray
    quality: np.ndarray

    @property
    def is_vessel(self) -> bool:
        """Whether the encoder takes it for a vessel, and it runs through all of the slices shown."""
        return KINDS[self.kinds.argmax()] == "vessel" and bool(self.close.areas[[0, -1]].all())

    @property
    def has_ends(self) -> bool:
        """Whether it begins and ends within the slices shown, as no vessel does."""
        return not self.close.areas[[0, -1]].any()


@dataclass(frozen=True)
class Trace:
    """The thing at a point, outlined.

    Attributes:
        whole: The mean of `last`, on every slice of the scan that it may reach.
        starts: The looks that knew nothing of its size, one for each of `START_FIELDS_MM`.
        rivals: The look that each of those led to.
        last: The fitted looks at the rival that was kept.
        settled: False if no view came to fit it.
    """

    marks: Marks
    whole: Map
    starts: Sequence[Seen]
    rivals: Sequence[Seen]
    last: Sequence[Seen]
    settled: bool


Wanted = tuple[View, Marks]
Search = Generator[list[Wanted], list[Seen], Trace]  # It yields the looks that it wants, and is sent what they show.


@full_precision()
@torch.inference_mode()
def see(encoder: LesionEncoder, wanted: Sequence[Wanted]) -> list[Seen]:
    """Put views to the encoder."""
    if len(wanted) > 1 and sum(len(view.ks) for view, _ in wanted) > IMAGES_PER_PASS:
        return [*see(encoder, wanted[: len(wanted) // 2]), *see(encoder, wanted[len(wanted) // 2 :])]
    shown = [looks.look_at(view, view.sample(), marks) for view, marks in wanted]
    sight, ends = encoder(shown), np.cumsum([len(look.images) for look in shown])[:-1]
    logits, features = (np.split(rows.cpu().numpy(), ends) for rows in (sight.logits, sight.features))
    about = [
        part.cpu().numpy()
        for part in (sight.summary, sight.kinds.log_softmax(1), sight.sites.log_softmax(1), sight.quality)
    ]
    return [
        Seen(_obeying(Map(view, logits[n]), marks), features[n], *(part[n] for part in about))
        for n, (view, marks) in enumerate(wanted)
    ]


def _obeying(outline: Map, marks: Marks) -> Map:
    """Return the part at the marks. The encoder has learnt to heed further points; this makes sure of it."""
    view = outline.view
    for points, sign in ((marks.include, 1), (marks.exclude, -1)):
        for point in points:
            across, heights = looks.squared_distances(view, point)
            heights = np.where(np.abs(heights) == np.abs(heights).min(), 0, heights)
            ball = 2 * SURE * (1 - np.sqrt(across + heights[:, None, None] ** 2) / (_OBEYED * UNITS))
            near = np.where(ball > -SURE, ball, -np.inf)
            outline = Map(view, sign * np.maximum(sign * outline.logits, near))
    return outline.part_at([marks.point, *marks.include])


def run_together(encoder: LesionEncoder, searches: Sequence[Search]) -> list[Trace]:
    """Run searches side by side, so that the looks of each round go through the encoder as one batch."""
    wanted, traces = {index: next(search) for index, search in enumerate(searches)}, {}
    while wanted:
        shown = iter(see(encoder, [look for each in wanted.values() for look in each]))
        for index, seen in [(index, [next(shown) for _ in each]) for index, each in wanted.items()]:
            try:
                wanted[index] = searches[index].send(seen)
            except StopIteration as stop:
                traces[index] = stop.value
                del wanted[index]
    return [traces[index] for index in range(len(searches))]


def first_view(volume: Volume, point_lps: np.ndarray, field_mm: float = looks.START_FIELDS_MM[0]) -> View:
    """Look round a point, knowing nothing of the size of what is there."""
    return View.around(
        volume, point_lps, field_mm=field_mm, size=SIZE, slices=3, stride=looks.stride_for(volume, field_mm)
    )


def glance(volume: Volume, marks: Marks) -> Search:
    """Look once."""
    (seen,) = yield [(first_view(volume, marks.point), marks)]
    each = [seen] * len(looks.START_FIELDS_MM)
    return Trace(marks, _merged([seen], marks), each, each, [seen], settled=not seen.close.overflows)


def trace(volume: Volume, marks: Marks) -> Search:
    """Outline the whole of the thing at a point.

    A part of a mass, or a lesion with its neighbour, can look like a whole in a view that fits it. So the search
    starts at several scales, and keeps the outline that has most support.
    """
    starts = yield [(first_view(volume, marks.point, field_mm), marks) for field_mm in looks.START_FIELDS_MM]
    rivals = yield from _closing_in(starts, marks)
    seen = _likeliest(starts, rivals)

    # From its middle, the last looks are the same wherever the point fell.
    for _ in range(MAX_CENTRED_LOOKS):
        view, centred = _fitted(seen, marks, centred=not len(marks.include))
        count = math.ceil(LAST_IMAGES[seen.close.width_mm > LARGE_MM] / len(view.ks))
        last = yield from _from_each_point([(_varied(view, *each), centred) for each in _VARIANTS[:count]])
        if settled := _fits(last[0], marks):
            break
        seen = last[0]
    last += [seen] * settled
    return Trace(marks, _merged(last, marks), starts, rivals, last, settled)


def _closing_in(starts: Sequence[Seen], marks: Marks) -> Generator[list[Wanted], list[Seen], list[Seen]]:
    """Follow each start until a view fits its outline. Starts that lead to the same view share its look."""
    volume, ends, taken = starts[0].close.view.volume, list(starts), list[Seen]()
    views = {
        n: (_fitted(seen, marks) if marks.box is None else _boxed(volume, marks))[0] for n, seen in enumerate(ends)
    }
    for _ in range(MAX_FITTED_LOOKS):
        fresh: list[View] = []
        for view in views.values():
            if not any(_is_like(view, other) for other in (*fresh, *(seen.close.view for seen in taken))):
                fresh.append(view)
        if fresh:
            taken += yield from _from_each_point([(view, marks) for view in fresh])
        for n, view in views.items():
            ends[n] = next(seen for seen in reversed(taken) if _is_like(view, seen.close.view))
        views = {n: _fitted(seen, marks)[0] for n, seen in enumerate(ends) if not _fits(seen, marks)}
    return ends


def _likeliest(starts: Sequence[Seen], rivals: Sequence[Seen]) -> Seen:
    """Return the rival whose size is nearest to what all the looks showed. Each counts by the odds of its Dice."""
    sizes = np.log([seen.close.rough_size for seen in (*rivals, *starts)])
    odds = [np.exp(seen.quality[0]) * (_CUT_OFF_SAY if seen.close.overflows else 1) for seen in (*rivals, *starts)]
    misses = np.abs(sizes[: len(rivals), None] - sizes).clip(max=_ANOTHER_THING)
    return rivals[int((misses @ odds).argmin())]


def _from_each_point(wanted: Sequence[Wanted]) -> Generator[list[Wanted], list[Seen], list[Seen]]:
    """Take each look from its point and from each point to include, and join the outlines. They may be of two lobes."""
    groups = []
    for view, marks in wanted:
        points = np.vstack([marks.point, marks.include])
        groups.append([(view, replace(marks, point=p, include=np.delete(points, n, 0))) for n, p in enumerate(points)])
    shown = iter((yield [look for group in groups for look in group]))
    joined = []
    for first, *others in ([next(shown) for _ in group] for group in groups):
        logits = np.max([seen.close.logits for seen in (first, *others)], axis=0)
        joined.append(replace(first, close=Map(first.close.view, logits)))
    return joined


def _fits(seen: Seen, marks: Marks) -> bool:
    """Tell whether a look holds all of its outline, at about the right scale."""
    ratio = seen.close.view.field_mm / _fitted(seen, marks)[0].field_mm
    return FITS[0] < ratio < FITS[1] and not seen.close.overflows and not any(_open_ends(seen))


def _is_like(view: View, other: View) -> bool:
    near = np.linalg.norm(view.centre_lps - other.centre_lps) < _SAME_PLACE * other.field_mm
    within = min(other.ks) - abs(other.step) / 2 <= min(view.ks) and max(view.ks) <= max(other.ks) + abs(other.step) / 2
    return bool(near and within and 1 / _SAME_SCALE < view.field_mm / other.field_mm < _SAME_SCALE)


def _varied(view: View, degrees: float, mirror: int, zoom: float) -> View:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return view.warped(zoom * np.array([[mirror * cos, mirror * sin], [-sin, cos]]))


def _merged(last: Sequence[Seen], marks: Marks) -> Map:
    """Return the looks' mean, upright and on every slice."""
    view, volume = last[0].close.view, last[0].close.view.volume
    stride, filled = max(abs(seen.close.view.step) for seen in last), [k for seen in last for k in seen.close.ks]
    ks = range(max(min(filled) - stride + 1, 0), min(max(filled) + stride, volume.shape[2]))
    upright = View.around(volume, view.centre_lps, field_mm=view.field_mm, size=SIZE)
    upright = replace(upright, ks=tuple(ks)[:: headward(volume)])
    mean = Map(upright, np.mean([seen.close.on(upright) for seen in last], axis=0))
    return _obeying(mean, marks if len(marks.include) else replace(marks, point=last[0].close.core_lps))


def _open_ends(seen: Seen) -> tuple[bool, bool]:
    """Tell whether it may go on past the lowest and the highest k shown, while the scan does."""
    if seen.is_vessel:
        return False, False
    outline, ks, stride = seen.close, seen.close.view.ks, abs(seen.close.view.step)
    return (
        min(outline.ks) == min(ks) >= stride,
        max(outline.ks) == max(ks) and max(ks) + stride < outline.view.volume.shape[2],
    )


def _boxed(volume: Volume, marks: Marks) -> Wanted:
    corners = np.asarray(marks.box)
    k_low, k_high = sorted(volume.to_voxel(corners)[:, 2])
    return _holding(volume, corners, (k_low, k_high), marks)


def _fitted(seen: Seen, marks: Marks, *, centred: bool = False) -> Wanted:
    """Fit a view to what was seen, grown wherever that ran out of view. `centred` moves the point to its middle."""
    close, view = seen.close, seen.close.view
    if seen.is_vessel:  # It has no ends and no widest slice: it is measured where it was asked about.
        close = close.only(close.index_of(marks.point)[0])
    corners = view.to_lps(close.box, view.ks[0])
    if close.overflows:
        corners = corners.mean(0) + (GROWTH * view.field_mm / looks.MARGIN / 2) * np.array([[-1, -1, 0], [1, 1, 0]])
    k_low, k_high, (open_low, open_high) = min(close.ks), max(close.ks), _open_ends(seen)
    depth = k_high - k_low + 1
    more = max(np.ptp(corners[:, :2], axis=0).max() / view.volume.spacing_mm[2] - depth, depth / 2)
    more /= 1.5 if open_low and open_high else 1
    ks = k_low - more * open_low, k_high + more * open_high
    if seen.is_vessel:  # The slices round it tell it from a ball.
        ks = k_low - (more := _VESSEL_REACH * close.width_mm / view.volume.spacing_mm[2]), k_high + more
    return _holding(view.volume, corners, ks, replace(marks, point=close.core_lps) if centred else marks, marks.point)


def _holding(
    volume: Volume, corners_lps: np.ndarray, ks: tuple[float, float], marks: Marks, *others_lps: np.ndarray
) -> Wanted:
    """Return a view of some corners, the marks and the slices between `ks`, with a slice to spare at each end."""
    points = np.vstack([marks.point, *marks.include, *others_lps])
    low, high = (end(np.vstack([corners_lps, points]), axis=0) for end in (np.min, np.max))
    field_mm = looks.fitted_field_mm(float((high - low)[:2].max()))
    heights = volume.to_voxel(points)[:, 2]
    k_low, k_high, clicked = min(ks[0], *heights), max(ks[1], *heights), nearest_slice(volume, heights[0])
    stride = max(looks.stride_for(volume, field_mm), math.ceil((k_high - k_low + 1) / (MAX_SLICES - 2)))
    below, above = (int(span / stride + 0.25) + 1 for span in (clicked - k_low, k_high - clicked))
    shown = [k for n in range(-below, above + 1) if 0 <= (k := clicked + n * stride) < volume.shape[2]]
    centre = np.append((low + high)[:2] / 2, marks.point[2])
    view = View.around(volume, centre, field_mm=field_mm, size=SIZE, stride=stride)
    return replace(view, ks=tuple(shown[:: headward(volume)])), marks
