"""Sort a series' images into stacks: one geometry, one phase, one image at each position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np

from dicom_tools.grid import ROUNDING_MM, find_breaks
from dicom_tools.images import HINT_TAGS, SCAN_TAGS, Image
from dicom_tools.slice_store import same_pixels

_SAME_PLACE_MM = 0.01
_SAME_GEOMETRY_MM = 0.05
_MAX_GEOMETRIES = 32  # Searched per image, so that a rotating series does not take quadratic time.

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass
class Stack:
    """Images in order along their normal, or with the `problem` that keeps them from being a volume."""

    images: list[Image]
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    is_volume: bool = True


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return `items` by key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def normal_of(image: Image) -> np.ndarray:
    """Return an image's unit normal in LPS."""
    normal = np.cross(image.layout.orientation[:3], image.layout.orientation[3:])
    return normal / np.linalg.norm(normal)


def positions_of(images: Sequence[Image]) -> np.ndarray:
    """Return the LPS positions as [image, 3]."""
    return np.array([image.position_lps for image in images])


def make_stacks(images: Sequence[Image]) -> list[Stack]:
    """Split one series by geometry, by phase and at gaps, and drop its duplicate files."""
    geometries = _by_geometry(images)
    main = max(geometries, key=len)
    stacks, strays = [], []
    for alike in geometries:
        if len(alike) == 1 < len(main) and abs(normal_of(alike[0]) @ normal_of(main[0])) < 0.9:
            strays += alike
        else:
            stacks += _stacks_of_geometry(alike)
    if len(geometries) - len(strays) > 1:
        for stack in stacks:
            stack.notes.append("the series was split where its orientation, pixel spacing or matrix changes")
    if strays:
        for stack in stacks:
            stack.notes.append(f"{len(strays)} image(s) in another plane were left out, such as {strays[0].file.name}")
    return stacks


def _by_geometry(images: Sequence[Image]) -> list[list[Image]]:
    """Group images whose far corners agree to within rounding."""
    groups: list[tuple[tuple[int, int], np.ndarray, list[Image]]] = []
    for layout, alike in group(images, lambda image: image.layout).items():
        size = layout.encoding.columns, layout.encoding.rows
        edges = np.reshape(layout.orientation, (2, 3)) * np.multiply(layout.spacing_mm, size)[:, None]
        for other_size, other_edges, members in groups[-_MAX_GEOMETRIES:]:
            if size == other_size and np.abs(edges - other_edges).max() <= _SAME_GEOMETRY_MM:
                members += alike
                break
        else:
            groups.append((size, edges, alike))
    return [members for _, _, members in groups]


def _stacks_of_geometry(images: list[Image]) -> list[Stack]:
    normal = normal_of(images[0])
    depths = positions_of(images) @ normal
    order = np.argsort(depths, kind="stable")
    levels = np.concatenate([[0], np.cumsum(np.diff(depths[order]) > _SAME_PLACE_MM)])
    level = {images[index]: int(n) for index, n in zip(order, levels, strict=True)}
    distinct = _without_copies(list(level), level)
    notes = [f"{len(images) - len(distinct)} duplicate image(s) were dropped"] if len(distinct) < len(images) else []
    if len(distinct) > 1 and not levels[-1]:
        problem = f"not a volume: its {len(distinct)} images share one ImagePositionPatient, as in bolus tracking"
        return [Stack(distinct, notes, problem, is_volume=False)]
    phases = _phases(distinct, level)
    if len(phases) > 1:
        notes.append(f"the series holds {len(phases)} phases or reconstructions, which were kept apart")
    stacks = []
    for phase in phases:
        if repeat := _repeat(phase, level):
            names = " and ".join(image.file.name for image in repeat)
            stacks.append(Stack(phase, [], f"{names} differ at one ImagePositionPatient, and no tag tells them apart"))
            continue
        breaks = find_breaks(positions_of(phase), normal)
        for start, stop in pairwise([0, *sorted(breaks), len(phase)]):
            split = [f"the series was split at {breaks[n]}" for n in (start, stop) if n in breaks]
            stacks.append(Stack(phase[start:stop], notes + split))
    return stacks


def _repeat(images: list[Image], level: dict[Image, int]) -> tuple[Image, Image] | None:
    return next(((a, b) for a, b in pairwise(images) if level[a] == level[b]), None)


def _without_copies(images: list[Image], level: dict[Image, int]) -> list[Image]:
    """Drop images that repeat another's position, tags and pixels. UIDs prove nothing after anonymising."""
    if not _repeat(images, level):
        return images

    def distinct(images: list[Image], mark: Callable[[Image], Hashable]) -> list[Image]:
        twins = group(images, lambda image: (image.position_lps, image.tags, mark(image))).values()
        copies = {other for first, *others in twins for other in others if same_pixels(first, other)}
        return [image for image in images if image not in copies]

    images = distinct(images, lambda image: (image.sop_instance_uid, image.number))
    # Two phases can share blank slices, so renumbered copies go only if that leaves a single phase.
    fewer = distinct(images, lambda image: None)
    return images if _repeat(fewer, level) else fewer


def _phases(images: list[Image], level: dict[Image, int]) -> list[list[Image]]:
    """Split images, sorted by position, into scans. A scan that cannot be untangled keeps its repeats."""
    splits = [_by_tag(images, index) for index in range(len(SCAN_TAGS) + len(HINT_TAGS))]
    if not _repeat(images, level):
        # Two scans may also interleave without sharing a position. Weaker signs count if they even out the steps.
        hints = [] if _is_even(images) else [*splits[len(SCAN_TAGS) :], _number_sweeps(images, level)]
        evening = [parts for parts in hints if all(len(part) > 2 and _is_even(part) for part in parts)]
        for parts in splits[: len(SCAN_TAGS)] + evening:
            if min(map(len, parts)) > 1 and any(level[b[0]] < level[a[-1]] for a, b in pairwise(parts)):
                return parts
        return [images]
    splits.append(list(group(images, lambda image: image.file.folder).values()))
    splits.append(list(group(images, lambda image: image.file).values()))
    splits += _by_numbering(images, level)
    sound = [parts for parts in splits if not any(_repeat(part, level) for part in parts)]
    best = min(sound, key=len, default=[images])
    if len(best) > len(images) / 2 + 1:  # A tag that differs on nearly every image says nothing about phases.
        return [images]
    phases = [phase for part in best for phase in (_phases(part, level) if len(best) > 1 else [part])]
    return sorted(phases, key=lambda phase: min(image.number or 0 for image in phase))


def _by_tag(images: list[Image], index: int) -> list[list[Image]]:
    return list(group(images, lambda image: image.tags[index]).values())


def _is_even(images: list[Image]) -> bool:
    return len(images) < 3 or np.ptp(np.diff(positions_of(images), axis=0), axis=0).max() <= 2 * ROUNDING_MM


def _number_sweeps(images: list[Image], level: dict[Image, int]) -> list[list[Image]]:
    """Cut the images, in order of their numbers, wherever they turn back along the scan."""
    sweeps: list[list[Image]] = [[]]
    for image in sorted(images, key=lambda image: image.number or 0):
        last = [level[earlier] for earlier in sweeps[-1][-2:]]
        if len(last) == 2 and (last[1] - last[0]) * (level[image] - last[1]) < 0:
            sweeps.append([])
        sweeps[-1].append(image)
    return sorted((sorted(sweep, key=level.__getitem__) for sweep in sweeps), key=lambda sweep: level[sweep[0]])


def _by_numbering(images: list[Image], level: dict[Image, int]) -> list[list[list[Image]]]:
    """Return the splits that image numbers suggest, where they run evenly through each part."""
    if len({image.number for image in images} - {None}) < len(images):
        return []
    numbered = sorted(images, key=lambda image: image.number or 0)
    runs: list[dict[int, Image]] = [{}]
    ranks: dict[int, list[Image]] = defaultdict(list)
    seen: dict[int, int] = defaultdict(int)
    for image in numbered:
        if level[image] in runs[-1]:
            runs.append({})
        runs[-1][level[image]] = image
        ranks[seen[level[image]]].append(image)
        seen[level[image]] += 1

    def even(part: list[Image]) -> bool:
        moves = {((b.number or 0) - (a.number or 0), level[b] - level[a]) for a, b in pairwise(part)}
        return len(moves) == 1

    splits = [[list(run.values()) for run in runs], list(ranks.values())]
    return [[sorted(part, key=level.__getitem__) for part in parts] for parts in splits if all(map(even, parts))]
