"""Set what a report or an annotation says of a lesion beside what was measured."""

from __future__ import annotations

from dataclasses import replace

from dicom_tools import Finding, Objection, Reported
from medvlm_num.text import NODE, Mention

# Objection codes.
NOT_PLACED = "not placed"
PLACING = "placing"  # It may not be the lesion that the report means.
SIZE_DIFFERS, SIDE_DIFFERS = "size differs", "side differs"
MATCH = "match"  # It may not be the earlier lesion. This doubt passes on to later visits, as MATCH_CARRIED.
MATCH_CARRIED = "match carried"

# Two radiologists' readings of one lesion differ by up to about a quarter.
TOLERANCE, TOLERANCE_MM = 0.25, 2.0


def size_mismatch(mention: Mention, finding: Finding) -> float:
    """Return by how many tolerances a measured lesion differs from the nearest reading of a quoted size.

    One number may be the long axis, the mean of both axes, or a node's short axis. Of three, the largest may run
    from head to foot.
    """
    if not finding.long_axis:
        return float("inf")
    long_mm, short_mm = finding.long_axis.value, (finding.short_axis or finding.long_axis).value
    quoted = sorted(mention.values, reverse=True)
    if mention.kind == "range":
        pairs = [(min(max(long_mm, quoted[-1]), quoted[0]), long_mm)]
    elif len(quoted) == 1:
        pairs = [(quoted[0], long_mm), (quoted[0], short_mm if mention.site == NODE else (long_mm + short_mm) / 2)]
    else:
        pairs = [(size, long_mm) for size in quoted[: len(quoted) - 1]]
    if any({"<": mm < size, ">": mm > size}.get(mention.qualifier) for size, mm in pairs):
        return 0
    return min(abs(size - mm) / max(TOLERANCE_MM, TOLERANCE * max(size, mm)) for size, mm in pairs)


def with_reported(finding: Finding, mention: Mention, *, side: str = "", source: str = "the report") -> Finding:
    """Attach what was said. A lesion that differs from it in size, or lies on the other `side`, needs review."""
    differences = {}
    if finding.long_axis and size_mismatch(mention, finding) > 1:
        quoted = (" to " if mention.kind == "range" else " x ").join(f"{mm:.3g}" for mm in mention.values)
        long_mm = finding.long_axis.value
        differences[SIZE_DIFFERS] = f"size: {source} says {quoted} mm, and the long axis is {long_mm:.1f} mm"
    if {side, mention.side} == {"left", "right"}:
        differences[SIDE_DIFFERS] = f"side: {source} says {mention.side}, and the lesion is on the {side}"
    disagreement = "; ".join(differences.values())
    reported = Reported(tuple(sorted(mention.values, reverse=True)), mention.site, mention.side, disagreement)
    finding = replace(finding, reported=reported)
    for code, text in differences.items():
        finding = doubted(finding, code, text)
    return finding


def doubted(finding: Finding, code: str, text: str) -> Finding:
    """Send a finding to review, keeping any objection that it has already."""
    return finding.objected(Objection("review", code, text))


def carried_doubt(earlier: Finding, date: str) -> list[Objection]:
    """Return the objection that passes from a doubtful match to the lesion that is followed from it."""
    text = f"its match on {date or 'the earlier date'} is in doubt: accept or correct that one first"
    return [Objection("review", MATCH_CARRIED, text)] * (earlier.has(MATCH) or earlier.has(MATCH_CARRIED))


def is_same_lesion(first: Finding, second: Finding) -> bool:
    """Tell whether either finding's point lies in the other's box."""
    return any(
        a.box and b.point_lps and all(map(lambda lo, x, hi: lo <= x <= hi, a.box.min_lps, b.point_lps, a.box.max_lps))
        for a, b in ((first, second), (second, first))
    )
