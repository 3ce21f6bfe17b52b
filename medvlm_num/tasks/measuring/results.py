"""Findings and answers, from the outcomes of searches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dicom_tools import Finding, Objection
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring import form
from medvlm_num.tasks.measuring.answers import Part, with_parts
from medvlm_num.tasks.measuring.calipers import Calipers, as_point
from medvlm_num.tasks.measuring.search import SearchEnd
from medvlm_num.tasks.measuring.verdict import DECLINE_BELOW, objections_to_any, objections_to_lesion

_NOTHING_THERE = "the model sees no lesion or vessel at this point: check the point and its coordinate frame"
# How far a length may differ from the attention map's own. Readers often take in spicules that the map leaves out.
# How far an answer may be from its attention map: a gross error for a lesion, and set by hand for a structure.
LESION_TOLERANCE, STRUCTURE_TOLERANCE = 0.25, 0.06
QUANTITIES = ("width", "depth", "long axis", "short axis", "area")


def rough_finding(outcome: SearchEnd, point_lps: np.ndarray, settings: Settings) -> Finding:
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


def checked_finding(outcome: SearchEnd, point_lps: np.ndarray, settings: Settings) -> Finding:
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


def quantities_for(asked: Sequence[str]) -> list[str]:
    """Return what a question's quantities mean on one slice."""
    meant = {"size": ("width", "depth", "area"), "diameter": ("long axis",)}
    return list(dict.fromkeys(each for quantity in asked for each in meant.get(quantity, (quantity,))))


def structure_finding(
    outcome: SearchEnd, name: str, quantities: Sequence[str], settings: Settings, *, named: bool
) -> Finding:
    """Return some quantities of a structure on one slice, which the question may have `named`."""
    reading = outcome.reading
    k, volume = reading.view.ks[0], reading.view.volume
    finding = Finding("measured", kind=name, site=name, key_slice=k, image=volume.sources[k])
    if not reading.numbers or reading.confidence < DECLINE_BELOW:
        return finding.objected(
            Objection("declined", "not found", f"the model sees no {name} there: name another image")
        )
    if not named and volume.shape[2] > 1:
        text = "this model cannot search a scan, so it measured the middle slice: name an image"
        finding = finding.objected(Objection("review", "middle slice", text))
    calipers, parts = Calipers(reading, {}), {}  # Calibration on lesions says nothing of structures.
    for quantity in quantities:
        if quantity not in QUANTITIES:
            text = f"this model gives only the {', '.join(QUANTITIES)} of a structure, on one image"
            parts[quantity] = Part(None, (Objection("declined", "not measured", text),))
            continue
        measurement = calipers.measurement(quantity)
        objections = objections_to_any(outcome, calipers, [measurement], settings, tolerance=STRUCTURE_TOLERANCE)
        parts[quantity] = Part(measurement, tuple(objections))
    return with_parts(finding, parts)
