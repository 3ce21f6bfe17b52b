"""Find the lesion that some words and a size describe. The size only helps to find it: measuring starts afresh."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from scipy import special

from dicom_tools import Volume
from medvlm_num.devices import full_precision
from medvlm_num.model.backbones.finder import MULTIPLE, STRIDE, Finder
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.sites import SITES
from medvlm_num.tasks.finding.cues import cues_in
from medvlm_num.tasks.finding.sheets import NODE_LENGTH, Sheet, beyond_mm_for, pixel_mm_for
from medvlm_num.tasks.lesions import looks, search
from medvlm_num.tasks.lesions.judging import sizes_of
from medvlm_num.tasks.organs import map_anatomy
from medvlm_num.tasks.organs.structures import GROUPS
from medvlm_num.views import UNITS, View

CANDIDATES = 10
MAX_SWEEPS = 80  # Slices of an organ that are searched when no image is named.
CLEAR_FROM = "clear from"  # In `Settings.calibration`: the chance from which a placing needs no review.
_WRONG_SIDE, _MIDLINE_MM = -2.5, 20.0  # Log odds against a lesion that lies this far over on the other side.
_UNSIDED = ("liver", "pancreas")  # Their left and right parts do not keep to the body's.
_ORGANS = {"lung": "lungs", "kidney": "kidneys"}
# Used until a model is calibrated. They are the shipped model's, rounded.
DEFAULT_WEIGHTS = {"placing by sweep": 0.45, "placing by kind": 0.3, "placing by size": 6.0}


@dataclass(frozen=True)
class Description:
    """What a report says of a lesion.

    Attributes:
        sizes_mm: As quoted. A single one may be the long axis, the mean of both, or a node's short axis.
        site, side: Such as "liver" and "left", where it says.
    """

    words: str
    sizes_mm: tuple[float, ...]
    site: str = ""
    side: str = ""


@dataclass(frozen=True)
class Suspect:
    """A place that a description may mean.

    Attributes:
        signs: What speaks for it, by the names of their weights.
        side: Of the body, or empty near the middle.
        chance: That it is the one meant, rather than another or none.
        is_clear: Whether that chance is high enough to go without review.
    """

    point_lps: np.ndarray
    signs: dict[str, float]
    side: str = ""
    chance: float = 0.0
    is_clear: bool = False


def slices_of_site(backbone: OutlineBackbone, volume: Volume, description: Description) -> dict[int, np.ndarray]:
    """Return where on each slice to search the organ that a description names. Empty if it is not in view."""
    anatomy, name = map_anatomy(backbone.anatomy, volume), _ORGANS.get(description.site, description.site)
    outlines = [outline for part in GROUPS.get(name, (name,)) if (outline := anatomy.outline(part))]
    if not outlines:
        return {}
    heights = np.concatenate([volume.to_voxel(each.grid.to_lps([(0, 0, 0), each.shape]))[:, 2] for each in outlines])
    ks = range(max(int(heights.min()), 0), min(int(heights.max()) + 1, volume.shape[2]))
    stride = max(round(0.4 * max(description.sizes_mm) / volume.spacing_mm[2]), -(-len(ks) // MAX_SWEEPS), 1)
    masks = {int(k): np.any([outline.slice(volume, k) for outline in outlines], 0) for k in ks[stride // 2 :: stride]}
    return {k: mask for k, mask in masks.items() if mask.any()}


@full_precision()
@torch.inference_mode()
def sweep(
    finder: Finder, sheet: Sheet, mask: np.ndarray, words: str, sizes_mm: Sequence[float], mirrors: Sequence[int]
) -> list[tuple[float, np.ndarray]]:
    """Return the logits and places of the likeliest lesions in a mask [i, j] of one slice, the best first."""
    volume, k, pixel_mm = sheet.volume, sheet.k, pixel_mm_for(sizes_mm[0])
    i, j = (np.flatnonzero(mask.any(axis))[[0, -1]] for axis in (1, 0))
    corners = volume.to_lps([(a, b, k) for a in i for b in j])
    sides = MULTIPLE * np.ceil((np.ptp(corners, axis=0)[:2] + sizes_mm[0] + 16) / pixel_mm / MULTIPLE).astype(int)
    view = sheet.view(corners.mean(0), pixel_mm, int(sides.max()), beyond_mm_for(sizes_mm[0]))
    corner = (sides.max() - sides) // 2
    pixels, cells = (tuple(map(slice, corner[::-1] // n, (corner + sides)[::-1] // n)) for n in (1, STRIDE))
    whole = sheet.show(view).sweep(pixel_mm, sizes_mm, cues_in(words))
    image, context = whole.image[:, *pixels], whole.context[cells]
    sweeps = [replace(whole, image=image[..., ::way], context=context[:, ::way]) for way in mirrors]
    shown = zip(finder(sweeps)[0].cpu().numpy(), mirrors, strict=True)
    logits = np.mean([each[:, ::way] for each, way in shown], 0)
    # A mass is left out of some organs' outlines, so the search reaches its width beyond them.
    allowed = replace(view, volume=Volume(mask[..., None].view(np.uint8), volume.affine_from((0, 0, k))), ks=(0,))
    allowed_px = cv2.resize(allowed.sample(fill=0)[0][pixels], logits.shape[::-1], interpolation=cv2.INTER_AREA)
    is_peak = (logits == cv2.dilate(logits, np.ones((3, 3)))) & (cv2.dilate(allowed_px, np.ones((5, 5))) > 0)
    found, padded = [], np.pad(logits, 1, constant_values=-np.inf)
    for y, x in sorted(np.argwhere(is_peak).tolist(), key=lambda at: -logits[at[0], at[1]])[:CANDIDATES]:
        around = padded[y : y + 3, x : x + 3]
        shares = special.softmax(around)
        offset = np.array([shares.sum(0), shares.sum(1)]) @ (-1, 0, 1)
        point = view.to_lps(((np.array([x, y]) + offset + 0.5) * STRIDE + corner) * UNITS / view.size, k)
        found += [(float(special.logsumexp(around)), point)] if volume.contains(point) else []
    return sorted(found, key=lambda peak: -peak[0])


def peaks(
    backbone: OutlineBackbone, volume: Volume, where: Mapping[int, np.ndarray], words: str, sizes_mm: Sequence[float]
) -> list[tuple[float, np.ndarray]]:
    """Return the logits and places of the likeliest lesions, the best first. `where` has a mask [i, j] per slice."""
    found, mirrors = [], (1, -1) if len(where) == 1 else (1,)
    for k, mask in where.items():
        found += sweep(backbone.finder, Sheet(backbone.anatomy, volume, k), mask, words, sizes_mm, mirrors)
    kept: list[tuple[float, np.ndarray]] = []
    for logit, point in sorted(found, key=lambda peak: -peak[0]):
        if len(kept) < CANDIDATES and all(np.linalg.norm(point - other) > 0.6 * sizes_mm[0] for _, other in kept):
            kept.append((logit, point))
    return kept


def near(
    backbone: OutlineBackbone, volume: Volume, point_lps: np.ndarray, size_mm: float, reach_mm: float
) -> list[np.ndarray]:
    """Return the peaks within reach of a point, the best first."""
    voxel, reach = volume.to_voxel(point_lps), reach_mm / volume.spacing_mm
    square = np.outer(*(np.abs(np.arange(volume.shape[n]) - voxel[n]) <= reach[n] + 0.5 for n in (0, 1)))
    ks = np.unique(np.rint(voxel[2] + reach[2] * np.linspace(-0.8, 0.8, 5)).clip(0, volume.shape[2] - 1).astype(int))
    found = peaks(backbone, volume, dict.fromkeys(ks.tolist(), square), "", [size_mm])
    return [point for _, point in found if np.linalg.norm(point - point_lps) <= reach_mm]


def body_on(volume: Volume, k: int) -> np.ndarray:
    """Return the box round a slice's tissue, as a mask [i, j]."""
    hu = volume.slice(k)
    tissue = hu > max(hu.min(), -300)
    spans = [
        np.maximum.accumulate(on) & np.maximum.accumulate(on[::-1])[::-1]
        for on in (tissue.mean(a) > 0.02 for a in (1, 0))
    ]
    return np.outer(*spans) if tissue.mean() > 0.05 else np.ones(hu.shape, bool)


def candidates(backbone: OutlineBackbone, volume: Volume, description: Description, k: int | None) -> list[Suspect]:
    """Sweep slice `k`, or without one the organ named, and look closely at each place that stands out."""
    is_node = description.site == "lymph node" and len(description.sizes_mm) == 1
    quoted = sorted(description.sizes_mm, reverse=True)
    sought_mm = np.clip(np.multiply(quoted[:2], NODE_LENGTH if is_node else 1), 3, 200).tolist()
    where = slices_of_site(backbone, volume, description) if k is None else {k: body_on(volume, k)}
    found = peaks(backbone, volume, where, f"{description.site} {description.words}", sought_mm)
    field_mm = looks.fitted_field_mm(1.15 * sought_mm[0])
    shape = {"field_mm": field_mm, "size": looks.SIZE, "slices": 3, "stride": looks.stride_for(volume, field_mm)}
    wanted = [(View.around(volume, point, **shape), looks.Marks(point)) for _, point in found]  # type: ignore[arg-type]
    kept: list[tuple[search.Seen, Suspect]] = []
    for (logit, point), seen in zip(found, search.see(backbone.lesions, wanted) if wanted else [], strict=True):
        outline = seen.close.only(seen.close.index_of(point)[0])
        core = outline.core_lps
        if any(other.close.inside[other.close.index_of(core)] and _shows(other.close.view, core) for other, _ in kept):
            continue
        long_mm, short_mm, _ = sizes_of(outline)
        ratios = [long_mm / quoted[0], short_mm / quoted[min(1, len(quoted) - 1)]]
        misses = np.abs(np.log(ratios))
        site = seen.sites[SITES.index(description.site)] - seen.sites.max() if description.site in SITES else 0
        signs = {
            "placing": 1.0,
            "placing by sweep": logit,
            "placing by kind": float(seen.kinds[0] - special.logsumexp(seen.kinds[1:])),
            "placing by size": -float(misses.mean() if len(quoted) > 1 else misses.min() if is_node else misses[0]),
            "placing by site": float(site),
            "placing by quality": float(seen.quality[0]),
        }
        kept.append((seen, Suspect(core, signs, "" if description.site in _UNSIDED else _side_of(volume, core))))
    return [candidate for _, candidate in kept]


def ranked(found: Sequence[Suspect], description: Description, calibration: Mapping[str, float]) -> list[Suspect]:
    """Give candidates their chances, against each other and against none being meant, and put the best first."""
    weights = calibration if CLEAR_FROM in calibration else DEFAULT_WEIGHTS
    odds = [
        sum(weights.get(name, 0) * sign for name, sign in each.signs.items())
        + _WRONG_SIDE * ({each.side, description.side} == {"left", "right"})
        for each in found
    ]
    chances, clear = special.softmax([*odds, 0]).tolist(), calibration.get(CLEAR_FROM, np.inf)
    given = (replace(each, chance=p, is_clear=p >= clear) for each, p in zip(found, chances, strict=False))
    return sorted(given, key=lambda each: -each.chance)


def _shows(view: View, point_lps: np.ndarray) -> bool:
    k = view.volume.to_voxel(point_lps)[2]
    return bool(np.abs(view.xy_of(point_lps) - UNITS / 2).max() < UNITS / 2 and min(view.ks) - 1 < k < max(view.ks) + 1)


def _side_of(volume: Volume, point_lps: np.ndarray) -> str:
    """Return a point's side of the body, or "" if it is near the middle or the image does not show both sides."""
    k = int(np.clip(round(volume.to_voxel(point_lps)[2]), 0, volume.shape[2] - 1))
    hu, field_mm = volume.slice(k)[::4, ::4], volume.field_mm
    pixels = np.argwhere(hu > max(hu.min(), -300))
    if field_mm < 280 or not len(pixels):
        return ""
    across = volume.to_lps(np.c_[4 * pixels, np.full(len(pixels), k)])[:, 0]
    offset_mm = point_lps[0] - np.percentile(across, (5, 95)).mean()
    return "" if abs(offset_mm) < _MIDLINE_MM else "left" if offset_mm > 0 else "right"
