"""An answer about structures, put together from each quantity that was asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dicom_tools import Answer, Box, Finding, Measurement, Objection, SourceImage
from medvlm_num.questions import QUANTITIES

_DIRECTIONS = {"width": " (left to right)", "depth": " (front to back)", "span": " (head to foot)"}
_SHOWN = {"mm": (1, 1, " mm"), "mm2": (1, 0, " mm2"), "mm3": (1000, 0, " mL"), "HU": (1, 0, " HU"), "1": (1, 2, "")}
_FIELDS = {"long axis": "long_axis", "short axis": "short_axis", "area": "area", "volume": "volume"}


@dataclass(frozen=True)
class Part:
    """One quantity of a structure, and what speaks against it."""

    result: Measurement | Box | None
    objections: tuple[Objection, ...] = ()


def with_parts(finding: Finding, parts: Mapping[str, Part]) -> Finding:
    """Give a structure's finding its quantities. One that is declined leaves the others standing, for review."""
    refusals = {name: [o for o in part.objections if o.status == "declined"] for name, part in parts.items()}
    given = {name: part for name, part in parts.items() if not refusals[name]}
    if not given:
        return replace(finding, outline=None).objected(*(o for own in refusals.values() for o in own))
    for name, part in given.items():
        if isinstance(part.result, Box):
            finding = replace(finding, box=part.result)
        elif part.result:
            measurement = replace(part.result, structure=finding.kind)
            if field := (_FIELDS | {"mean density": "mean_hu"}).get(name):
                finding = replace(finding, **{field: measurement})  # type: ignore[arg-type]
            else:
                finding = replace(finding, others=(*finding.others, measurement))
        finding = finding.objected(*part.objections)
    if left_out := [name for name in parts if name not in given]:
        why = "; ".join(dict.fromkeys(o.text for name in left_out for o in refusals[name]))
        finding = finding.objected(
            Objection("review", "left out", f"no {' or '.join(left_out)} is given, because {why}")
        )
    return finding


def answer_of(findings: Sequence[Finding], strides: dict[str, float | list[float]] | None = None) -> Answer:
    """Return the answer that restates what was measured of each structure, and where."""
    statuses, first = {finding.status for finding in findings}, findings[0]
    reasons = [f"{f.kind}: {f.reason}" if len(findings) > 1 else f.reason for f in findings if f.reason]
    return Answer(
        first.status if len(statuses) == 1 else "review",
        " ".join(map(_restated, findings)),
        tuple(measurement for finding in findings for measurement in _in_order(finding)),
        "; ".join(reasons),
        " and ".join(finding.kind for finding in findings),
        first.key_slice,
        first.image,
        strides,
        tuple(findings),
    )


def _in_order(finding: Finding) -> list[Measurement]:
    return sorted(finding.measurements, key=lambda measurement: QUANTITIES.index(measurement.name))


def _restated(finding: Finding) -> str:
    if finding.status == "declined":
        return f"The {finding.kind} was not measured: {finding.reason}."
    said = [_in_words(measurement, finding) for measurement in _in_order(finding)]
    if box := finding.box:
        low, high = (", ".join(f"{mm:.0f}" for mm in corner) for corner in (box.min_lps, box.max_lps))
        said.append(f"box from LPS ({low}) to ({high}) mm")
    notes = "".join(f" N{o.text[1:]}." for o in finding.objections if o.code == "left out")
    return f"The {finding.kind}: {'; '.join(said)}.{notes}"


def _in_words(m: Measurement, finding: Finding) -> str:
    per, digits, unit = _SHOWN[m.unit]
    value, low, high = (f"{number / per:.{digits}f}" for number in (m.value, m.low, m.high))
    text = f"{m.name}{_DIRECTIONS.get(m.name, '')} {value}{unit} (90% interval {low} to {high})"
    if m.unit in ("mm", "mm2") and m.name not in ("length", "span"):
        text += _on(m.image or finding.image, finding.key_slice if m.key_slice is None else m.key_slice)
    return f"{text}, {m.method}" if m.method else text


def _on(image: SourceImage | None, k: int | None) -> str:
    if image is None or k is None:
        return ""
    return f" on axial slice {k + 1}" if image.number is None else f" on image {image.number}"
