"""Set what a report or an annotation says of a lesion beside what was measured."""

from __future__ import annotations

from dataclasses import replace

from dicom_tools import Finding, Reported
from medvlm_num.text import NODE, Mention

NOT_PLACED = "not placed"

# Two radiologists' readings of one lesion differ by up to about a quarter.
TOLERANCE, TOLERANCE_MM = 0.25, 2.0


def size_mismatch(mention: Mention, finding: Finding) -> float:
    """Return by how many tolerances a measured lesion differs from the nearest reading of a quoted size.

    One number may be the long axis, the mean of both axes, or a node's short axis. Of three, the largest may run
    from head to foot.
    """
    if not (finding.long_axis and finding.short_axis):
        return float("inf")
    long_mm, short_mm = finding.long_axis.value, finding.short_axis.value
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
    differences = []
    if finding.long_axis and size_mismatch(mention, finding) > 1:
        quoted = (" to " if mention.kind == "range" else " x ").join(f"{mm:.3g}" for mm in mention.values)
        differences.append(f"size: {source} says {quoted} mm, and the long axis is {finding.long_axis.value:.1f} mm")
    if {side, mention.side} == {"left", "right"}:
        differences.append(f"side: {source} says {mention.side}, and the lesion is on the {side}")
    disagreement = "; ".join(differences)
    reported = Reported(tuple(sorted(mention.values, reverse=True)), mention.site, mention.side, disagreement)
    finding = replace(finding, reported=reported)
    return doubted(finding, disagreement) if disagreement else finding


def doubted(finding: Finding, reason: str) -> Finding:
    """Send a finding to review, keeping any reason that it has already."""
    status = "review" if finding.status == "measured" else finding.status
    return replace(finding, status=status, reason="; ".join(filter(None, (finding.reason, reason))))


def is_same_lesion(first: Finding, second: Finding) -> bool:
    """Tell whether either finding's point lies in the other's box."""
    return any(
        a.box and b.point_lps and all(map(lambda lo, x, hi: lo <= x <= hi, a.box.min_lps, b.point_lps, a.box.max_lps))
        for a, b in ((first, second), (second, first))
    )
