"""Set what a report says of an organ or of the aorta beside its measurement."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dicom_tools import Finding, Measurement, Reported, Volume
from medvlm_num.placing.agreement import SIZE_DIFFERS, doubted
from medvlm_num.questions import Intent
from medvlm_num.tasks.organs import structures as s
from medvlm_num.text import Mention

if TYPE_CHECKING:
    from medvlm_num import Measurer

# A quoted value disagrees if it is outside the interval, and off by over this share and this amount. Readers take an
# organ's length in many planes, and differ by about a tenth.
TOLERANCE, TOLERANCES = 0.12, {"mm": 3.0, "HU": 10.0}
_OPEN = {"aorta": s.AORTIC_LEVELS, "thoracic aorta": s.AORTIC_LEVELS[:2], "kidney": s.KIDNEYS, "lung": s.LUNGS}


def check_structure(volume: Volume, k: int | None, mention: Mention, measurer: Measurer) -> list[Finding]:
    """Return a finding for each structure that a mention is of. An aorta of no stated level is taken at its widest."""
    names = _OPEN.get(mention.structure, (mention.structure,))
    quantities: tuple[str, ...] = (mention.quantity,)
    if mention.quantity == "size":
        quantities = (s.DIAMETER,) if names[0] in s.TUBES else (s.LENGTH, s.SPAN) if k is None else (s.LONG_AXIS,)
    k = None if mention.quantity in s.OF_THE_WHOLE else k
    found = list(measurer.answer(volume, Intent(tuple(names), quantities), k).findings)
    if names[0] in s.AORTIC_LEVELS:
        found = [max(found, key=lambda finding: max((m.value for m in finding.measurements), default=0))]
    return [_compared(replace(finding, label=finding.kind), mention) for finding in found]


def _compared(finding: Finding, mention: Mention) -> Finding:
    own, quoted, text = [m for m in finding.measurements if m.unit == mention.unit], max(mention.values), ""
    if own and not any(_agrees(m, mention) for m in own):
        m = min(own, key=lambda m: abs(m.value - quoted))
        text = f"size: the report says {quoted:g} {m.unit}, and the {m.name} is {m.value:.1f} {m.unit}"
        finding = doubted(finding, SIZE_DIFFERS, text)
    sizes_mm = tuple(sorted(mention.values, reverse=True)) if mention.unit == "mm" else ()
    return replace(finding, reported=Reported(sizes_mm, mention.site, mention.side, text))


def _agrees(m: Measurement, mention: Mention) -> bool:
    quoted = (
        min(max(m.value, min(mention.values)), max(mention.values)) if mention.kind == "range" else max(mention.values)
    )
    within = abs(m.value - quoted) <= max(TOLERANCES.get(m.unit, 0), TOLERANCE * abs(quoted))
    bounded = {"<": m.value < quoted, ">": m.value > quoted}.get(mention.qualifier, False)
    return within or bounded or m.low <= quoted <= m.high
