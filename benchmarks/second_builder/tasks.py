"""The eight tasks. Each is a cycle of kinds, so that a set of any size has the same mixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.second_builder.edits import EDITS, altered, grainy
from benchmarks.second_builder.material import Material, Thing
from benchmarks.second_builder.shots import (
    SIDE,
    THIN,
    Shot,
    Unfair,
    expose,
    framing,
    one_of,
    scenery,
    shoot,
    window_for,
)

ANY_GROUP = ("organ", "organ", "organ", "lesion", "lesion", "tumour", "sarcoma", "sarcoma", "organ", "picture")
MAX_SHIFT_PX = 20
LEAST_CROP_CONTRAST = 12
LEAST_CUT_OUT_LEVEL = 25
# Smaller cut-outs are featureless blobs once they have left their place, and more so once resized.
LEAST_CUT_OUT_PX = {"in place": 0, "centred": 18, "enlarged": 26, "stretched": 26}
MOST_SQUARE_STRETCH = 3


@dataclass(frozen=True)
class Draft:
    """A question before it is worded.

    Attributes:
        image: The picture that holds the answer, from 0; None if the pictures share one frame.
        crop: Which crop is asked about, from 1.
        quoted: The reference box, if the question is to quote it.
    """

    pictures: list[np.ndarray]
    answer: list[int]
    image: int | None
    thing: Thing
    crop: int | None = None
    quoted: list[int] | None = None


def _thing(rng: Generator, material: Material, *groups: str, where: Callable[[Thing], bool] = bool) -> Thing:
    """Draw a group, a name and then a thing, so that common organs do not crowd out the others."""
    things = [thing for thing in material.groups[one_of(rng, groups)] if where(thing)]
    name = one_of(rng, sorted({thing.name for thing in things}))
    return one_of(rng, [thing for thing in things if thing.name == name])


def _backdrop(rng: Generator, thing: Thing) -> np.ndarray:
    return scenery(rng, thing.scan, one_of(rng, thing.clear_slices), thing.name)


def difference(rng: Generator, material: Material, kind: str, *, shifted: bool) -> Draft:
    """One region is altered. A third of the pairs have noise of their own."""
    thing = _thing(rng, material, *ANY_GROUP)
    before = _backdrop(rng, thing)
    edit = altered(rng, before, _backdrop(rng, _thing(rng, material, thing.group)), kind)
    first, second = (before, edit.picture) if rng.random() < 0.5 else (edit.picture, before)
    shift = rng.integers(-MAX_SHIFT_PX, MAX_SHIFT_PX + 1, 2) * shifted
    second = cv2.warpAffine(second, np.column_stack([np.eye(2), shift]), (SIDE, SIDE))
    noise = one_of(rng, (0, 0, rng.uniform(1, 4)))
    answer = (edit.box + np.tile(shift, 2)).tolist()
    if not 0 <= min(answer) <= max(answer) <= SIDE:
        raise Unfair
    return Draft([grainy(rng, first, noise), grainy(rng, second, noise)], answer, 1 if shifted else None, thing)


def multi_view(rng: Generator, material: Material, kind: str) -> Draft:
    """Orthogonal cuts through one point. In thin sets, the two cuts along the body are 336 x 56."""
    groups = (*["organ"] * 6, "tumour", "tumour", "sarcoma", "sarcoma", "sarcoma", "nodule")
    thing = _thing(rng, material, *groups, where=lambda t: t.solid and not _faint(t) and "aorta" not in t.name)
    depth_mm, _, width_mm = np.multiply(thing.mask.shape, thing.scan.spacing_mm)
    if kind == "square" and width_mm > MOST_SQUARE_STRETCH * depth_mm:
        raise Unfair
    z = one_of(rng, thing.clear_slices)
    depth = cv2.distanceTransform(thing.mask[z].astype(np.uint8), cv2.DIST_L2, 3)
    point = (z, *one_of(rng, np.argwhere(depth >= 0.6 * depth.max())))
    window, quarters = window_for(rng, thing.scan, thing.name), one_of(rng, (0, 0, 2))
    axes = [0, *rng.permutation([1, 2])] if kind == "thin" else rng.permutation(3)
    shots = [
        expose(
            thing.scan.voxels.take(point[axis], axis),
            thing.mask.take(point[axis], axis),
            window,
            framing(rng, thing.scan) if thing.group in ("sarcoma", "nodule") else (0, 0, 1, 1),
            height=THIN if axis and kind == "thin" else SIDE,
        ).turned(quarters)
        for axis in axes[: 2 if rng.random() < 0.13 else 3]
    ]
    return _follow(rng, shots, thing, quote=True)


def _follow(rng: Generator, shots: list[Shot], thing: Thing, *, quote: bool, image: int | None = None) -> Draft:
    """Mark the first shot in red, and ask about a later one."""
    image = image or int(rng.integers(1, len(shots)))
    pictures = [shots[0].boxed(rng), *(shot.picture for shot in shots[1:])]
    return Draft(pictures, shots[image].box, image, thing, quoted=shots[0].box if quote else None)


def tracking(rng: Generator, material: Material, kind: str) -> Draft:
    """Successive slices, a camera that moves over a colour picture, or one patient's two visits."""
    count = int(rng.integers(3, 7))
    if kind == "follow-up":
        thing, later = one_of(rng, material.follow_ups)[:: one_of(rng, (1, -1))]
        shots = [shoot(rng, visit, int(visit.areas.argmax())) for visit in (thing, later)]
    elif kind == "video":
        thing = _thing(rng, material, "picture")
        part, drift, spin = framing(rng, thing.scan), rng.normal(0, 0.025, 4), rng.normal(0, 3)
        shots = []
        for frame in range(count):
            light = (0, 255 * rng.uniform(0.9, 1.15))
            shot = expose(thing.scan.voxels[0], thing.mask[0], light, part + frame * drift, degrees=frame * spin)
            shots.append(Shot(grainy(rng, shot.picture, 3), shot.mask))
    else:
        groups = ("organ", "organ", "tumour", "nodule") if kind == "CT slices" else ("sarcoma",)
        thing = _thing(rng, material, *groups, where=lambda t: t.solid and kind.startswith(t.scan.modality))
        step = one_of(rng, (-1, 1)) * max(1, round(rng.uniform(2, 7) / thing.scan.spacing_mm[0]))
        slices = one_of(rng, thing.clear_slices) + step * np.arange(count)
        if not np.isin(slices, np.flatnonzero(thing.areas > 0.15 * thing.areas.max())).all():
            raise Unfair
        window, part = window_for(rng, thing.scan, thing.name), framing(rng, thing.scan)
        shots = [expose(thing.scan.voxels[z], thing.mask[z], window, part) for z in slices]
    return _follow(rng, shots, thing, quote=rng.random() < 0.6)


def concept(rng: Generator, material: Material, kind: str) -> Draft:
    """An object cut out by its mask: left in place, alone at its own size, enlarged, or stretched to the frame."""
    thing = _thing(rng, material, *ANY_GROUP)
    shot = shoot(rng, thing).turned(one_of(rng, (0, 0, 0, 1, 3)))
    x1, y1, x2, y2 = shot.box
    alone = cv2.copyTo(shot.picture, shot.mask.astype(np.uint8))
    if alone[shot.mask].mean() < LEAST_CUT_OUT_LEVEL or min(x2 - x1, y2 - y1) < LEAST_CUT_OUT_PX[kind]:
        raise Unfair
    if kind != "in place":
        alone = alone[y1:y2, x1:x2]
    if kind == "stretched":
        alone = cv2.resize(alone, (SIDE, SIDE))
    elif kind in ("centred", "enlarged"):
        scale = rng.uniform(0.8, 1) * SIDE / max(x2 - x1, y2 - y1) if kind == "enlarged" else 1
        corner = ((SIDE - scale * np.array([x2 - x1, y2 - y1])) / 2).round()
        alone = cv2.warpAffine(alone, np.column_stack([scale * np.eye(2), corner]), (SIDE, SIDE))
    return Draft([alone, shot.picture], shot.box, 1, thing)


def patch(rng: Generator, material: Material, kind: str) -> Draft:
    """Fifteen crops are drawn, and the richest in foreground kept."""
    thing = _thing(rng, material, *ANY_GROUP)
    source = _backdrop(rng, thing)
    sizes = rng.integers(45, 150, (15, 1)) * rng.uniform(0.75, 1.3, (15, 2))
    corners = rng.uniform(0, SIDE - sizes)
    boxes = np.hstack([corners, corners + sizes]).astype(int).tolist()
    crops = [(box, source[box[1] : box[3], box[0] : box[2]]) for box in boxes]
    crops = sorted(crops, key=lambda crop: -np.mean(crop[1] > 20))[: rng.integers(2, 5)]
    asked = int(rng.integers(len(crops)))
    if crops[asked][1].std((0, 1)).max() < LEAST_CROP_CONTRAST:
        raise Unfair
    shown = [crop if kind == "own size" else cv2.resize(crop, (SIDE, SIDE)) for _, crop in crops]
    return Draft([source, *shown], crops[asked][0], 0, thing, crop=asked + 1)


def crossmodal(rng: Generator, material: Material, kind: str) -> Draft:
    """One tumour in CT, MR and PET; other patients' tumours in another modality; or other patients' organs."""
    group = "organ" if kind == "another patient's organ" else "sarcoma"
    thing = _thing(rng, material, group)
    others = [other for other in material.groups[group] if other.name == thing.name]
    others = [other for other in others if (other.scan.patient == thing.scan.patient) == (kind == "one tumour")]
    if group == "sarcoma":
        others = [other for other in others if other.scan.modality != thing.scan.modality]
    if kind == "another patient's tumour":
        others = [other for other in others if not _faint(other)]
    if not others:
        raise Unfair
    things = [thing, *(others[n] for n in rng.permutation(len(others))[: rng.integers(1, 4)])]
    level, shots = rng.uniform(0.3, 0.7), []
    for own in things:
        z = int(np.searchsorted(own.areas.cumsum(), level * own.areas.sum()))
        shots.append(shoot(rng, own, z))
    return _follow(rng, shots, thing, quote=False)


def referring(rng: Generator, material: Material, kind: str) -> Draft:
    """The target stands among two pictures that cannot hold it."""
    if kind == "tumour":
        thing = _thing(rng, material, "tumour", "tumour", "sarcoma", "sarcoma", "nodule", where=_nameable)
    elif kind == "fundus":
        thing = _thing(rng, material, "picture", where=lambda t: t.name == "optic disc")
    else:
        thing = _thing(rng, material, "organ")
    shot = shoot(rng, thing).turned(int(rng.integers(1, 4)) if kind == "turned organ" else 0)
    pictures = [_unrelated(rng, material, thing) for _ in range(2)]
    image = int(rng.integers(3))
    pictures.insert(image, shot.picture)
    return Draft(pictures, shot.box, image, thing)


def _nameable(thing: Thing) -> bool:
    """Whether a name alone picks it out. A node is one of many."""
    return "node" not in thing.name and not _faint(thing)


def _faint(thing: Thing) -> bool:
    """Whether it is a sarcoma on unenhanced CT, which hardly shows to one who has not seen the same cut."""
    return (thing.group, thing.scan.modality) == ("sarcoma", "CT")


def _unrelated(rng: Generator, material: Material, thing: Thing) -> np.ndarray:
    source = one_of(rng, ("picture", "limb", "trunk"))
    if source == "limb" and thing.group in ("organ", "picture"):
        return _backdrop(rng, _thing(rng, material, "sarcoma"))
    if source == "picture":
        return scenery(rng, one_of(rng, [scan for scan in material.pictures.values() if scan is not thing.scan]))
    # Parts of the aorta look alike, and so do the two sides: all that share the name's last word must be absent.
    word = thing.name.split()[-1 if thing.group == "organ" else 0]
    word = {"arch": "aorta", "soft": "liver", "optic": "trachea"}.get(word, word)
    lists = [places for name, places in material.lacking.items() if name.endswith(word)]
    others = set(lists[0]).intersection(*lists[1:])
    places = [place for place in lists[0] if place in others and place[0].patient != thing.scan.patient]
    scan = one_of(rng, list(dict.fromkeys(scan for scan, _ in places)))
    return scenery(rng, *one_of(rng, [place for place in places if place[0] is scan]))


TASKS: dict[str, tuple[Callable[[Generator, Material, str], Draft], tuple[str, ...]]] = {
    "Registered_Diff": (partial(difference, shifted=False), EDITS),
    "Non_Registered_Diff": (partial(difference, shifted=True), EDITS),
    "multi_view": (multi_view, ("thin", "square", "thin", "square", "thin")),
    "object_tracking": (
        tracking,
        ("CT slices", "MR slices", "video", "CT slices", "PET slices", "follow-up", "CT slices"),
    ),
    "concept": (concept, ("in place", "stretched", "centred", "enlarged", "stretched", "in place")),
    "patch": (patch, ("resized", "own size", "resized")),
    "crossmodal": (
        crossmodal,
        ("one tumour", "another patient's organ", "one tumour", "another patient's tumour", "another patient's organ"),
    ),
    "referring": (referring, (*("organ", "tumour", "organ", "turned organ") * 6, "fundus")),
}
