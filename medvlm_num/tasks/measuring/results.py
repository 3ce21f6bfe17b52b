"""Findings and answers, from the outcomes of searches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dicom_tools import Answer, Finding, Measurement, Objection
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.calipers import Calipers, as_point
from medvlm_num.tasks.measuring.search import Outcome
from medvlm_num.tasks.measuring.verdict import DECLINE_BELOW, objections_to_any, objections_to_lesion

_NOTHING_THERE = "the model sees no lesion or vessel at this point: check the point and its coordinate frame"
# How far a length may differ from the attention map's own. Readers often take in spicules that the map leaves out.
LESION_TOLERANCE, STRUCTURE_TOLERANCE = 0.25, 0.06
_DIRECTIONS = {"width": " (left to right)", "depth": " (front to back)"}


def rough_finding(outcome: Outcome, point_lps: np.ndarray, settings: Settings) -> Finding:
    """Return the model's numbers whatever its confidence, unchecked."""
    return _unchecked(Calipers(outcome.reading, settings.calibration), point_lps)


def _unchecked(calipers: Calipers, point_lps: np.ndarray) -> Finding:
    reading, volume = calipers.reading, calipers.view.volume
    kind, key = form.VESSEL if reading.is_vessel else form.LESION, reading.extent.key if reading.numbers else None
    seen = Finding("review", "unchecked", kind, confidence=reading.confidence, point_lps=as_point(point_lps))
    if key is None:
        return seen.objected(
            Objection("declined", "no reply", "the model's reply was not a measurement: train it further")
        )
    long, short, area = (calipers.measurement(name) for name in ("long axis", "short axis", "area"))
    box = calipers.box(one_slice=reading.is_vessel)
    return replace(seen, key_slice=key, image=volume.sources[key], long_axis=long, short_axis=short, area=area, box=box)


def checked_finding(outcome: Outcome, point_lps: np.ndarray, settings: Settings) -> Finding:
    """Return the finding with its status. A declined one carries no numbers."""
    calipers = Calipers(outcome.reading, settings.calibration)
    rough = _unchecked(calipers, point_lps)
    if rough.status == "declined":
        return rough
    objections = [Objection("declined", "nothing there", _NOTHING_THERE)]
    if outcome.reading.confidence >= DECLINE_BELOW:
        general = objections_to_any(outcome, calipers, rough.measurements, settings, tolerance=LESION_TOLERANCE)
        objections = [*general, *objections_to_lesion(outcome, point_lps)]
    finding = replace(rough, status="measured", reason="").objected(*objections)
    if finding.status == "declined":
        return Finding("declined", confidence=rough.confidence, point_lps=rough.point_lps).objected(*objections)
    return finding


def structure_answer(outcome: Outcome, name: str, quantities: Sequence[str], settings: Settings) -> Answer:
    """Return the answer about one structure, which restates what was measured and where."""
    reading = outcome.reading
    k, volume = reading.view.ks[0], reading.view.volume
    image = volume.sources[k]
    where = f"axial slice {k + 1}" if image.number is None else f"image {image.number}"
    measurements, objections = [], []
    if reading.numbers and reading.confidence >= DECLINE_BELOW:
        calipers = Calipers(reading, {})  # Calibration on lesions says nothing of structures.
        for measurement in map(calipers.measurement, quantities):  # A body cut at the sides still has a depth.
            own = list(objections_to_any(outcome, calipers, [measurement], settings, tolerance=STRUCTURE_TOLERANCE))
            objections += own
            measurements += [replace(measurement, structure=name)] * all(o.status != "declined" for o in own)
    else:
        objections.append(Objection("declined", "nothing there", f"the model sees no {name} there: name another image"))
    finding = Finding("measured", kind=name, site=name, key_slice=k, image=image, others=tuple(measurements))
    reason = finding.objected(*objections).reason
    text = f"The {name} on {where}: {', '.join(map(_in_words, measurements))}."
    if not measurements:
        text = f"The {name} on {where} was not measured: {reason}."
    elif left_out := [quantity for quantity in quantities if quantity not in {m.name for m in measurements}]:
        reason = f"no {' or '.join(left_out)} is given, because {reason}"
        objections = [Objection("review", "left out", reason)]
        text += f" N{reason[1:]}."
    finding = finding.objected(*objections)
    return Answer(finding.status, text, finding.measurements, reason, name, k, image, reading.strides, (finding,))


def joined(answers: Sequence[Answer]) -> Answer:
    """Join answers about several structures on one image. Each measurement's name then starts with its structure."""
    if len(answers) == 1:
        return answers[0]
    measurements = tuple(replace(m, name=f"{a.kind} {m.name}") for a in answers for m in a.measurements)
    reasons = [f"{answer.kind}: {answer.reason}" for answer in answers if answer.reason]
    return replace(
        answers[0],
        status="declined" if not measurements else "review" if reasons else "measured",
        text=" ".join(answer.text for answer in answers),
        measurements=measurements,
        reason="; ".join(reasons),
        findings=tuple(finding for answer in answers for finding in answer.findings),
        kind=" and ".join(answer.kind for answer in answers),
    )


def _in_words(m: Measurement) -> str:
    digits = 1 if m.unit == "mm" else 0
    interval = f"90% interval {m.low:.{digits}f} to {m.high:.{digits}f}"
    return f"{m.name}{_DIRECTIONS.get(m.name, '')} {m.value:.{digits}f} {m.unit} ({interval})"
