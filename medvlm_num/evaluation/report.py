"""An evaluation's files: the table of cases, the figures as JSON, and a report with plots."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import groupby
from pathlib import Path

from medvlm_num.evaluation.cases import ABSENT, Case
from medvlm_num.evaluation.plots import plot_agreement
from medvlm_num.evaluation.summary import Summary, grouped, summarise
from medvlm_num.files import make_private, private_file
from medvlm_num.positions.audit import RINGS
from medvlm_num.text import write_table

FORMAT = 1

_ROWS = {
    "success_rate": "answered",
    "mae": "mean absolute error (MAE)",
    "relative_error": "relative error",
    "r2": "R²",
    "bias": "bias",
    "lower_limit": "lower limit of agreement",
    "upper_limit": "upper limit of agreement",
    "coverage": "truths inside the 90% interval",
    "gross_when_measured": "gross errors among the `measured`",
    "box_iou": "box IoU",
    "dice": "Dice",
    "model_vs_readers": "MAE against the readers' mean",
    "model_vs_others": "MAE against all readers but one",
    "reader_vs_others": "MAE of that one reader",
    "median_mae": "MAE of the median answer",
    "blank_mae": "MAE on blank scans",
}
_SHARES = ("success_rate", "relative_error", "coverage", "gross_when_measured")
_PREFACE = (
    "Brackets hold 95% intervals over resampled patients. Errors are those of the answered cases; the median answer "
    "and the blank scans take all cases."
)


def write_report(
    cases: Sequence[Case], folder: str | os.PathLike[str], *, about: Mapping[str, object] | None = None
) -> list[Summary]:
    """Write cases.csv, summary.json, report.md and its plots, and return the summaries.

    Args:
        about: What was evaluated, such as the model and the split.
    """
    out, summaries, about = Path(folder), summarise(cases), about or {}
    make_private(out, ("cases.csv", "summary.json", "report.md"))
    with private_file(out / "cases.csv", newline="", encoding="utf-8-sig") as file:
        write_table(file, [item.name for item in fields(Case)], map(_cells, cases))
    stored = {"format": FORMAT, **about, "summaries": [asdict(summary) for summary in summaries]}
    (out / "summary.json").write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n")
    parts = [
        "# Evaluation",
        "\n".join(f"- {key.replace('_', ' ')}: {_text(str(value))}" for key, value in about.items()),
        _PREFACE,
    ]
    for number, (title, pairs) in enumerate(
        groupby(zip(summaries, grouped(cases), strict=True), lambda p: _title(p[0]))
    ):
        groups = list(pairs)
        parts.append(format_report([summary for summary, _ in groups], detail=True))
        if drawn := [group for group in groups if group[0].quantity != ABSENT]:
            name = f"{number + 1}_{re.sub('[^a-z0-9]+', '_', title.lower())[:60]}.png"
            plot_agreement(drawn, title, out / name)
            parts.append(f"![Scatter and Bland-Altman plots]({name})")
    (out / "report.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return summaries


def format_report(summaries: Sequence[Summary], *, detail: bool = False) -> str:
    """Return the figures as Markdown. `detail` adds them by size, slice spacing, status and place in the image."""
    parts = []
    for title, members in groupby(summaries, _title):
        own = list(members)
        parts.append(f"## {_text(title)}")
        if measured := [summary for summary in own if summary.quantity != ABSENT]:
            rows = [["cases (patients)", *(f"{s.cases} ({s.patients})" for s in measured)]]
            rows += [[name, *(str(s.statuses.get(name, 0)) for s in measured)] for name in ("review", "declined")]
            known = [name for name in _ROWS if any(name in summary.figures for summary in measured)]
            rows += [[_ROWS[name], *(_figure(summary, name) for summary in measured)] for name in known]
            parts.append(_table(["", *(f"{s.quantity} ({s.unit})" for s in measured)], rows))
            parts += _details(measured[0]) if detail else []
        parts.append("\n".join(note for summary in own for note in _notes(summary, reasons=summary is own[0])))
    return "\n\n".join(filter(None, parts))


def _details(summary: Summary) -> Iterator[str]:
    names = ("success_rate", "mae", "relative_error", "bias", "coverage")
    rows = [
        [f"{by}: {band}", f"{part.cases} ({part.patients})", *(_figure(part, name) for name in names)]
        for by, bands in summary.strata.items()
        for band, part in bands.items()
    ]
    yield _table(
        [f"{summary.quantity} by", "cases (patients)", "answered", "MAE", "relative", "bias", "coverage"], rows
    )
    if centre := summary.centre_audit:
        for name, means in (("MAE", centre.error), ("Attention", centre.attention)):
            rings = zip(RINGS, means, centre.counts, strict=True)
            if listed := [f"{ring} {mean:.2f} ({count} cases)" for ring, mean, count in rings if mean is not None]:
                yield f"{name} by distance from the image's centre, adjusted for size: {', '.join(listed)}."


def _notes(summary: Summary, *, reasons: bool) -> Iterator[str]:
    if summary.quantity == ABSENT:
        yield f"- Rightly declined on {summary.statuses.get('declined', 0)} of {summary.cases} slices without it."
    elif reasons:
        yield from (f"- {count} declined: {_text(reason)}" for reason, count in summary.declined.items())
    yield from (f"- Warning, {summary.quantity}: {warning}." for warning in summary.warnings)


def _title(summary: Summary) -> str:
    return f"{summary.kind}: {summary.name}" if summary.name else summary.kind


def _figure(summary: Summary, name: str) -> str:
    if not (estimate := summary.figures.get(name)):
        return ""
    style = ".1%" if name in _SHARES else "z.0f" if abs(estimate.value) >= 100 else "z.2f"
    interval = "" if estimate.low is None else f" [{estimate.low:{style}}, {estimate.high:{style}}]"
    return f"{estimate.value:{style}}{interval}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _text(text: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(text.split()))


def _cells(case: Case) -> dict[str, object]:
    lists = {"offset": str(case.offset or ""), "reader_mm": " ".join(map(str, case.reader_mm))}
    lists["strides"] = " ".join(map(str, case.strides))
    return {
        name: round(value, 3) if isinstance(value, float) else value for name, value in asdict(case).items()
    } | lists
