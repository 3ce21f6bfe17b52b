"""The structures in one scan, and a draft of each quantity that can be measured on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from dicom_tools import InputError, Objection, Outline, Volume
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.tasks.organs import geometry
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.geometry import Size, Solid, Tube
from medvlm_num.tasks.organs.looks import FINE_MM, Upright, cut_out
from medvlm_num.tasks.organs.marking import SEEN, Marked, Marking, encode
from medvlm_num.tasks.organs.slab import Slab

RINGS_MM = (0, 3, 9, 18, 36)  # The edges of the rings in which `anatomy_at` pools.
MAX_SLICE_MM, MAX_TILT_DEG = 8.0, 30.0
MAX_DOUBT = 0.12
CUT_MM = 20.0  # A structure that runs this far along the field's edge is cut by it.
BODY_CUT_SHARE = 0.2  # The body may lie against the edge of a cropped scan for this share of its size.
END_SHARE = 0.5  # An organ that is this large, against its largest, where the scan ends may be larger beyond.
CLIPPED_SHARE = 0.1  # Of a structure's pixels, at one end of the scan's window.
FAT_LOST_HU = -60
BULGE_MM = 5.0
EDGE_ERROR_MM, DENSITY_ERROR_HU = 1.0, 3.0
_AROUND = 2  # Looks on either side of a named image, which give a vessel's path.

_WALLS = {s.CAVA: "inferior vena cava, longest diameter", s.TRACHEA: "inner wall to inner wall, longest diameter"}


@dataclass(frozen=True)
class Draft:
    """One quantity as a structure's outline gives it.

    Attributes:
        value: In `unit`. For a box, its longest side. NaN if an objection declines it.
        margin: For a volume or a density, the half-width of its interval.
        ends_lps: A length's calipers, or a box's least and greatest corners, as [2, 3]. The calipers of "length"
            and "span" cross slices; all others lie on `key_slice`.
        key_slice: A k of `volume.axial()`.
        outline: What it was measured on. On a named image that is a few slices deep.
        seen: What the encoder saw under the outline, as `SEEN` numbers.
        parts: For a ratio, the two lengths that it divides.
    """

    structure: str
    quantity: str
    value: float = np.nan
    margin: float = 0.0
    ends_lps: np.ndarray | None = None
    key_slice: int | None = None
    method: str = ""
    objections: tuple[Objection, ...] = ()
    outline: Outline | None = field(default=None, repr=False)
    seen: np.ndarray = field(default_factory=lambda: np.zeros(SEEN, np.float32), repr=False)
    parts: tuple[Draft, ...] = ()

    @property
    def unit(self) -> str:
        """As in `Measurement`."""
        return s.UNITS.get(self.quantity, "mm")

    @property
    def declined(self) -> bool:
        """Whether it has no value."""
        return any(objection.status == "declined" for objection in self.objections)


class Anatomy:
    """Made by `map_anatomy` or `reference_anatomy`. Nothing is read or computed until it is asked for.

    Attributes:
        volume: The scan, with axial slices.
        names: The structures that it can look for.
    """

    def __init__(
        self, grid: Upright, names: Sequence[str], marker: Callable[[Slab], Callable[[str], Marked | None]]
    ) -> None:
        self.volume, self.names = grid.volume, tuple(names)
        self._grid, self._marker = grid, marker
        self._slabs: dict[range, tuple[Slab, Callable[[str], Marked | None]]] = {}

    @property
    def in_view(self) -> tuple[str, ...]:
        """The measurable structures of which the scan shows any part."""
        return tuple(name for name in self.names if s.quantities_of(name) and self._find(name, None)[1])

    def members(self, structure: str, k: int | None = None) -> tuple[str, ...]:
        """Return what a name stands for: "aorta" is each level in view, or on slice `k`, and "kidneys" is both."""
        names = s.GROUPS.get(structure, (structure,))
        if structure != s.AORTA:
            return names
        return tuple(name for name in names if self._find(name, k)[1]) or (structure,)

    def outline(self, structure: str) -> Outline | None:
        """Return a structure's outline, or None if it is not in view."""
        marked = self._find(structure, None)[1]
        return marked.shape.outline if marked else None

    def is_cut(self, structure: str) -> bool:
        """Tell whether a structure reaches an end of the scan, or the edge of its field."""
        slab, marked = self._find(structure, None)
        return bool(marked and (_end_share(slab, marked.shape) or slab.contact_mm(marked.shape).sum(1).max() > CUT_MM))

    def survey(self) -> dict[str, list[Draft]]:
        """Return the usual quantities of each structure in view, without those of the whole for one that is cut."""
        return {
            name: [self.draft(name, q) for q in s.survey_of(name) if not (q in s.OF_THE_WHOLE and self.is_cut(name))]
            or [self.draft(name, s.VOLUME)]
            for name in self.in_view
        }

    def draft(self, structure: str, quantity: str, k: int | None = None) -> Draft:
        """Measure on slice `k`, or without one on the whole structure or where the quantity is largest.

        Raises:
            InputError: If the scan has no slice `k`.
        """
        draft = Draft(structure, quantity)
        if quantity not in (known := s.quantities_of(structure)):
            instead = f": ask for its {', '.join(known)}" if known else ""
            return _declined(draft, "not measured", f"the {quantity} of the {structure} is not measured{instead}")
        if k is not None and quantity in s.OF_THE_WHOLE:
            return _declined(draft, "not measured", f"a {quantity} is of the whole {structure}: name no image")
        slab, marked = self._find(structure, k)
        if not marked:
            where = "in this scan" if k is None else "on this image"
            return _declined(draft, "not found", f"the {structure} was not found {where}")
        if quantity == s.RATIO:
            return self._ratio(draft, slab, marked.shape, k)
        shape = marked.shape
        n = None if k is None else slab.ks.index(k) - shape.corner[0]
        size, draft = _measure(draft, slab, shape, n)
        place = size.n + shape.corner[0]
        on_a_slice = k is not None or quantity in (*s.ON_A_SLICE, s.DIAMETER)
        places = slice(place, place + 1) if on_a_slice else slice(None)
        objections = (*draft.objections, *_objections(draft, slab, marked, size.n, places, named=k is not None))
        draft = replace(draft, value=size.value, ends_lps=size.ends_lps, key_slice=slab.ks[place])
        draft = replace(draft, objections=objections, outline=shape.outline, seen=marked.seen(places))
        if quantity == s.VOLUME:
            draft = replace(draft, margin=_surface_mm2(shape) * EDGE_ERROR_MM + size.value * marked.doubt(places))
        return replace(draft, value=np.nan, ends_lps=None) if draft.declined else draft

    def _find(self, structure: str, k: int | None) -> tuple[Slab, Marked | None]:
        depth, stride = self.volume.shape[2], self._grid.stride
        if k is None:
            ks = range((depth - 1) % stride // 2, depth, stride)
        elif 0 <= k < depth:
            ks = range(max(k - _AROUND * stride, k % stride), min(k + _AROUND * stride + 1, depth), stride)
        else:
            raise InputError(f"the scan has no slice {k}: its slices are 0 to {depth - 1}")
        if ks not in self._slabs:
            slab = Slab(self._grid, ks)
            self._slabs[ks] = slab, cache(self._marker(slab))
        slab, mark = self._slabs[ks]
        marked = mark(structure) if structure in self.names else None
        return slab, marked if marked and (k is None or marked.shape.has(ks.index(k))) else None

    def _ratio(self, draft: Draft, slab: Slab, heart: Solid, k: int | None) -> Draft:
        width = self.draft(s.HEART, s.WIDTH, k)
        right, left = (self._find(name, k)[1] for name in s.LUNGS)
        first, count = (heart.corner[0], len(heart.shares)) if k is None else (slab.ks.index(k), 1)
        if not (
            right and left and (chest := geometry.chest_width(right.shape, left.shape, range(first, first + count)))
        ):
            return _declined(draft, "not found", "the chest's width needs both lungs beside the heart")
        key = slab.ks[chest.n]
        objections = width.objections
        for name, lung in zip(s.LUNGS, (right, left), strict=True):
            n, places = chest.n - lung.shape.corner[0], slice(chest.n, chest.n + 1)
            objections += tuple(_objections(Draft(name, s.WIDTH), slab, lung, n, places, named=True))
        inner = Draft("chest", s.WIDTH, chest.value, 0, chest.ends_lps, key, "between the lungs' outer edges")
        method = "the heart's width over the chest's inner width" + ", each at its largest beside the heart" * (
            k is None
        )
        draft = replace(
            width, quantity=s.RATIO, ends_lps=None, method=method, objections=tuple(dict.fromkeys(objections))
        )
        if draft.declined:
            return replace(draft, value=np.nan)
        return replace(draft, value=width.value / chest.value, parts=(width, replace(inner, seen=right.seen(places))))


def map_anatomy(encoder: AnatomyEncoder, volume: Volume) -> Anatomy:
    """Find structures with the encoder."""
    return Anatomy(Upright(volume.axial()), encoder.structures, partial(Marking, encoder))


def reference_anatomy(volume: Volume, masks: Mapping[str, np.ndarray]) -> Anatomy:
    """Measure given masks, each [i, j, k] on `volume.axial()`, by the same definitions and on every slice."""
    grid = Upright(volume.axial())
    grid.stride = 1

    def mark(slab: Slab, name: str) -> Marked | None:
        shares = np.zeros(slab.hu.shape, np.uint8)
        for n, k in enumerate(slab.ks):
            if (image := masks[name][:, :, k] != 0).any():
                shares[n] = cut_out(
                    grid.sample(image * np.float32(255), fill=0), slab.corner, shares.shape[1:], 0
                ).round()
        return Marked(shape) if (shape := Solid.cut(shares, slab.affine_lps)) else None

    return Anatomy(grid, list(masks), lambda slab: partial(mark, slab))


def anatomy_at(encoder: AnatomyEncoder, volume: Volume, point_lps: ArrayLike) -> np.ndarray:
    """Return each structure's mean chance at a point and in rings round it, as float32 [4, structures].

    It reads one slice. The rings end at `RINGS_MM`.
    """
    volume = volume.axial()
    k = int(np.clip(round(volume.to_voxel(point_lps)[2]), 0, volume.shape[2] - 1))
    slab = Slab(Upright(volume), range(k, k + 1), alone=True)
    small, looks = slab.whole_looks()
    chances = encode(encoder, small[looks])[0][:, 0]
    centre = (np.linalg.solve(slab.affine_lps, np.append(point_lps, 1))[1::-1] - 0.5) / 2
    reach = int(RINGS_MM[-1] / (2 * FINE_MM)) + 1
    corner = centre.round().astype(int) - reach
    near = cut_out(chances, corner, (2 * reach + 1,) * 2, 0)
    distance_mm = np.hypot(*(np.indices(near.shape[1:]) + (corner - centre)[:, None, None])) * 2 * FINE_MM
    rings = np.digitize(distance_mm, RINGS_MM)
    return np.stack([near[:, rings == ring].mean(1) / 255 for ring in range(1, len(RINGS_MM))]).astype(np.float32)


def _declined(draft: Draft, code: str, text: str) -> Draft:
    return replace(draft, objections=(Objection("declined", code, text),))


def _end_share(slab: Slab, shape: Solid) -> float:
    """Return its larger area on the slab's two end slices, as a share of its largest."""
    first, last = shape.corner[0] == 0, shape.corner[0] + len(shape.shares) == len(slab.ks)
    return float(max(shape.areas_mm2[0] * first, shape.areas_mm2[-1] * last) / shape.areas_mm2.max())


def _surface_mm2(shape: Solid) -> float:
    """Estimate it from the faces of its voxels, which are half as much again as a smooth surface."""
    steps = [np.count_nonzero(np.diff(shape.inside, axis=axis, prepend=False, append=False)) for axis in range(3)]
    return (steps[0] * FINE_MM + (steps[1] + steps[2]) * shape.step_mm) * FINE_MM / 1.5


def _measure(draft: Draft, slab: Slab, shape: Solid, n: int | None) -> tuple[Size, Draft]:
    """Return the size, and the draft with what else its geometry tells."""
    name, quantity = draft.structure, draft.quantity
    largest = "at its largest in view" if n is None and len(slab.ks) > 1 else ""
    if quantity == s.DIAMETER:
        return _diameter(draft, shape, n, largest)
    if quantity == s.DENSITY:
        core, with_edge = geometry.density(shape, slab.under(shape), n)
        draft = replace(draft, margin=DENSITY_ERROR_HU + abs(float(core.mean()) - with_edge))
        if slab.floor_hu is not None:
            ends = (core < slab.floor_hu + 1) | (core > slab.hu.max() - 1)
            if ends.mean() > CLIPPED_SHARE:
                text = f"the {name} lies outside the window to which this scan was clipped: use the original scan"
                draft = _declined(draft, "clipped", text)
        part = "of the part in view" if n is None and _end_share(slab, shape) else ""
        return Size(float(core.mean()), geometry.area(shape, n).n), replace(draft, method=part)
    if quantity == s.BOX:
        box = geometry.box_of(shape)
        return Size(float(np.ptp(box, axis=0).max()), geometry.area(shape, None).n, box), draft
    if quantity in s.OF_THE_WHOLE:
        return {s.VOLUME: geometry.volume_of, s.LENGTH: geometry.longest, s.SPAN: geometry.span}[quantity](shape), draft
    if quantity == s.AREA:
        size = geometry.area(shape, n)
    elif quantity in (s.WIDTH, s.DEPTH):
        size = geometry.extent(shape, n, int(quantity == s.DEPTH))
    else:
        size = geometry.axes(shape, n, short=quantity == s.SHORT_AXIS)
    return size, replace(draft, method=largest)


def _diameter(draft: Draft, shape: Solid, n: int | None, largest: str) -> tuple[Size, Draft]:
    name = draft.structure
    if name == s.PULMONARY:
        words = "outer wall to outer wall", "across its axis on the axial image", largest
        return geometry.inscribed(shape, n), replace(draft, method=", ".join(filter(None, words)))
    tube, is_aorta = Tube.of(shape), name in s.AORTIC_LEVELS
    size = tube.diameter(n, round_=is_aorta)
    across = "at right angles to its path" if len(tube.ns) > 1 else "on one image, which does not show its path"
    words = _WALLS.get(name, f"{name}, outer wall to outer wall"), across, largest
    draft = replace(draft, method=", ".join(filter(None, words)))
    if is_aorta:
        bulges = tube.elongated & (tube.across_mm[:, 1] > size.value + BULGE_MM)
        if n is not None or len(bulges) == 1:
            bulges = bulges[tube.ns == size.n]
        else:  # Its ends turn into the arch or the iliac arteries.
            bulges = geometry.steady(bulges.astype(float), shape)[_AROUND + 1 : -_AROUND - 1] > 0.5
        if bulges.any():
            text = f"the {name} is far from round in places, and may be wider than this there: check the outline"
            draft = replace(draft, objections=(Objection("review", "not round", text),))
    return size, draft


def _objections(draft: Draft, slab: Slab, marked: Marked, n: int, places: slice, *, named: bool) -> Iterator[Objection]:
    """Yield what speaks against a draft from slice `n` of its shape."""
    name, quantity, shape, volume = draft.structure, draft.quantity, marked.shape, slab.grid.volume
    whole, contact_mm = quantity in s.OF_THE_WHOLE, slab.contact_mm(shape)
    contact_mm = (contact_mm @ [quantity != s.DEPTH, quantity != s.WIDTH])[slice(None) if whole else n]
    limit_mm = BODY_CUT_SHARE * FINE_MM * shape.shares.shape[2] if name == s.BODY else CUT_MM
    if whole and _end_share(slab, shape):
        yield Objection(
            "declined", "cut", f"the {name} runs past the end of the scan: use a series that holds all of it"
        )
    elif quantity != s.DENSITY and contact_mm.max() > limit_mm:
        yield Objection("declined", "cut", f"the {name} is cut by the edge of the scan: use a wider field of view")
    elif quantity != s.DENSITY and contact_mm.max() > limit_mm / 2:
        yield Objection("review", "touches edge", f"the {name} touches the edge of the scan: check that it is whole")
    organ = name not in (*s.TUBES, s.BODY)
    if organ and quantity in s.ON_A_SLICE and not named and len(slab.ks) > 1 and _end_share(slab, shape) > END_SHARE:
        yield Objection("review", "end slice", f"the {name} runs past the end of the scan, and may be larger there")
    if marked.doubt(places) > MAX_DOUBT:
        yield Objection("review", "unsure", f"the model is unsure where the {name} ends: check the outline")
    if whole and volume.spacing_mm[2] > MAX_SLICE_MM + 0.01:
        yield Objection(
            "review", "thick slices", f"the slices are over {MAX_SLICE_MM:g} mm apart: use a thinner series"
        )
    if abs(volume.normal_lps[2]) < np.cos(np.radians(MAX_TILT_DEG)):
        yield Objection(
            "review", "oblique", f"the slices are tilted by over {MAX_TILT_DEG:g} degrees: check the outline"
        )
    if slab.floor_hu is not None and name == s.BODY and slab.floor_hu > FAT_LOST_HU:
        yield Objection(
            "declined", "clipped", "this scan was clipped so that fat looks like air: use the original scan"
        )
    elif slab.floor_hu is not None and name in (*s.LUNGS, s.TRACHEA, s.BODY):
        yield Objection("review", "clipped", "this scan was clipped so that air looks much like fat: check the outline")
