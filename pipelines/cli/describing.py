"""Findings in words, for the terminal."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pipelines.cli.output import printable

if TYPE_CHECKING:
    from dicom_tools import Measurement
    from pipelines.results import Entry

_SHOWN = {"mm": (" mm", 1, 1), "1": ("", 1, 2)}  # A unit as it is printed, its size, and the decimals.
_MM3_PER_ML = 1000


def describe(entry: Entry) -> str:
    """Return a heading, and a line for each number and each fact."""
    finding, image = entry.finding, entry.finding.image
    heading = [finding.tracking_id or finding.label, "needs review" if finding.status == "review" else finding.status]
    if image and image.number is not None:
        heading.append((f"series {image.series_number}, " if image.series_number else "") + f"image {image.number}")
    rows = [("site", finding.site)] if finding.site not in ("", finding.kind) else []
    rows += [(m.name, _interval(m) + (f", {m.method}" if m.method else "")) for m in entry.measurements]
    if entry.reading.maker != "model":
        rows.append(("drawn by", entry.reading.author or "a person"))
    if entry.answer and not finding.kind and finding.status != "declined":
        rows.insert(0, ("answer", entry.answer.text))
    if reported := finding.reported:
        rows.append(("reported", " x ".join(f"{value:g}" for value in reported.values_mm) + " mm"))
    if change := finding.change:
        if change.prior_long_mm is not None:
            rows.append(("earlier", f"{change.prior_long_mm:.1f} mm {change.prior_date and 'on '}{change.prior_date}"))
        rows.append(("change", _interval(change.long_axis, sign="+") if change.long_axis else change.outcome))
        if change.doubling_days:
            rows.append(
                ("doubles in" if change.doubling_days > 0 else "halves in", f"{abs(change.doubling_days):.0f} days")
            )
    if finding.reason:
        rows.append(("why", finding.reason))
    title = f"{heading[0]}{'' if heading[0].endswith('?') else ':'} {', '.join(heading[1:])}"
    width = max([10, *(len(name) for name, _ in rows)])
    return "\n".join(map(printable, [title, *(f"  {name:<{width}} {text}".rstrip() for name, text in rows)]))


def _interval(m: Measurement, *, sign: str = "") -> str:
    unit, size, digits = _SHOWN.get(m.unit, (f" {m.unit}", 1, 0))
    if m.unit == "mm3" and m.value >= _MM3_PER_ML:
        unit, size, digits = " mL", _MM3_PER_ML, 1
    value, low, high = (format(v / size, f"{sign}z.{digits}f") for v in (m.value, m.low, m.high))
    return f"{value}{unit}" + (f"  (90%: {low} to {high})" if m.low < m.high else "")


def in_a_row(entry: Entry) -> tuple[str, str, str]:
    """Return a structure's name, its status, and its numbers or the reason why it has none."""
    numbers = ", ".join(f"{m.name} {_interval(replace(m, low=m.value, high=m.value))}" for m in entry.measurements)
    return entry.finding.kind, entry.finding.status, numbers or entry.finding.reason
