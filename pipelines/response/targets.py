"""Which of the baseline's lesions are targets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from medvlm_num.text import NODE, name_key
from pipelines.response.time_points import DatedLesion
from pipelines.results.sites import site_in

MAX_TARGETS, MAX_PER_ORGAN = 5, 2
SMALLEST_TARGET_MM = {False: 10, True: 15}  # By whether the lesion is a node.


def organ(lesion: DatedLesion) -> str:
    """Return the organ that it counts under, or "". All nodes are one organ, and so are a left and a right one."""
    if lesion.node:
        return NODE
    named = site_in(lesion.site) or site_in(lesion.lesion) or name_key(lesion.site)
    return "" if named == NODE else named


def choose_targets(lesions: Sequence[DatedLesion]) -> list[DatedLesion]:
    """Return the lesions that were named as targets, and as many of the undecided as the limits then allow.

    Of those, each organ's largest come first, and then the rest by size. One that should have been measured, but
    was not, is a target: leaving it out would pass off a part of the sum as the whole.
    """

    def size_mm(lesion: DatedLesion) -> float | None:
        return lesion.quoted_mm if lesion.size_mm is None else float(lesion.size_mm)

    chosen = [lesion for lesion in lesions if lesion.target]
    undecided = [lesion for lesion in lesions if lesion.target is None and lesion.state != "present"]
    large = [lesion for lesion in undecided if (size_mm(lesion) or 0) >= SMALLEST_TARGET_MM[lesion.node]]
    for per_organ in range(1, MAX_PER_ORGAN + 1):
        for lesion in sorted(large, key=lambda lesion: (-(size_mm(lesion) or 0), lesion.lesion)):
            beside = sum(organ(other) == organ(lesion) != "" for other in chosen)
            if lesion not in chosen and len(chosen) < MAX_TARGETS and beside < per_organ:
                chosen.append(lesion)
    return chosen + [lesion for lesion in undecided if size_mm(lesion) is None and lesion.is_disease is not False]


def passed_over(lesions: Sequence[DatedLesion], targets: Sequence[DatedLesion]) -> list[str]:
    """Name the measurable lesions that only the limits keep from being targets."""
    undecided = (lesion for lesion in lesions if lesion.target is None and lesion not in targets)
    return [lesion.lesion for lesion in undecided if (lesion.size_mm or 0) >= SMALLEST_TARGET_MM[lesion.node]]


def breaches(targets: Sequence[DatedLesion]) -> Iterator[str]:
    """Say where a user's choice of targets goes against RECIST."""
    named = [lesion for lesion in targets if lesion.target]
    if len(named) > MAX_TARGETS:
        yield f"{len(named)} targets, where RECIST allows {MAX_TARGETS}"
    for name, count in Counter(filter(None, map(organ, named))).items():
        if count > MAX_PER_ORGAN:
            yield f"{count} targets in one organ ({name}), where RECIST allows {MAX_PER_ORGAN}"
    if any(lesion.size_mm is not None and lesion.size_mm < SMALLEST_TARGET_MM[lesion.node] for lesion in named):
        yield "a target is below RECIST's 10 mm, or 15 mm for a node"
