"""Findings about structures. The decoder answers each length, area and box in hundredths of the outline's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dicom_tools import Box, Finding, Measurement, Objection, Volume
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import NUM, Prompt, Reply
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.tasks.measuring.answers import Part, with_parts
from medvlm_num.tasks.measuring.calipers import as_point, laid_along
from medvlm_num.tasks.measuring.form import AGREES, MOST
from medvlm_num.tasks.organs import structures as s
from medvlm_num.tasks.organs.anatomy import Anatomy, Draft

DECODED = (s.LENGTH, s.SPAN, s.BOX, s.DIAMETER, *s.ON_A_SLICE)
# The labels are themselves outlines on a grid of 1.5 mm, so no interval is narrower than this on either side.
LABEL_ERROR_MM = 1.5
_SOFTNESS_AND_DOUBT = slice(-4, -2)  # Of `Draft.seen`.


def question_about(quantity: str) -> str:
    """Word the decoder's question. Most labels are of single slices, so a size in 3D is asked as the longest on one."""
    return f"measure the {s.LONG_AXIS if quantity in s.OF_THE_WHOLE else quantity}"


def _size_mm(draft: Draft) -> float:
    return draft.value**0.5 if draft.quantity == s.AREA else draft.value


def prompt_for(draft: Draft) -> Prompt:
    """Ask about a draft. Only plain figures of the outline go in, so a newly taught structure needs no new decoder."""
    figures = np.r_[draft.seen[_SOFTNESS_AND_DOUBT], np.log(max(_size_mm(draft), 1) / 60)]
    return Prompt(figures[None], question_about(draft.quantity))


def taught(draft: Draft, truth: Draft) -> Prompt:
    """Return a draft's prompt with its right answer."""
    value = min(AGREES * _size_mm(truth) / _size_mm(draft), MOST)
    return replace(prompt_for(draft), answer=NUM, answer_values=(value,))


def drafts_of(anatomy: Anatomy, structure: str, quantities: Sequence[str], k: int | None) -> list[Draft]:
    """Return the drafts that answer a question. "size" means the usual ones, and an organ's diameter its axis."""
    known, wanted = s.quantities_of(structure), list[str]()
    for quantity in quantities:
        if quantity == "size":
            usual = [q for q in s.survey_of(structure) if q not in (s.DENSITY, s.RATIO)]
            if k is not None or (set(usual) & set(s.OF_THE_WHOLE) and anatomy.is_cut(structure)):
                usual = [s.DIAMETER] if s.DIAMETER in known else [s.WIDTH, s.DEPTH, s.AREA]
            wanted += usual
        elif (quantity == s.DIAMETER and quantity not in known) or (quantity == s.LENGTH and k is not None):
            wanted.append(s.LONG_AXIS)
        elif quantity == s.WIDTH and s.DIAMETER in known and (k is None or quantity not in known):
            wanted.append(s.DIAMETER)  # Its widest axial cut would be where it turns.
        elif quantity != s.RATIO or quantity in known or len(quantities) == 1:
            wanted.append(quantity)
    return [anatomy.draft(structure, quantity, k) for quantity in dict.fromkeys(wanted)]


def findings_of(
    model: NumberVLM, volume: Volume, drafts: Mapping[str, Sequence[Draft]]
) -> tuple[list[Finding], list[Reply]]:
    """Return a finding for each structure's drafts, and the decoder's replies."""
    every = [part for own in drafts.values() for draft in own for part in draft.parts or [draft]]
    asked = [draft for draft in every if draft.quantity in DECODED and not draft.declined]
    replies = generate(model, list(map(prompt_for, asked)), max_numbers=1) if asked else []
    shares = {id(draft): reply.numbers / AGREES for draft, reply in zip(asked, replies, strict=True)}
    findings = []
    for name, own in drafts.items():
        first = next((draft for draft in own if not draft.declined), own[0])
        key = first.key_slice
        image = None if key is None else volume.sources[key]
        finding = Finding("measured", kind=name, site=name, key_slice=key, image=image, outline=first.outline)
        findings.append(with_parts(finding, {draft.quantity: _part(draft, shares, volume) for draft in own}))
    return findings, replies


def _estimate(draft: Draft, shares: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return a length's value, low and high."""
    return (_size_mm(draft) * shares[id(draft)][0] + LABEL_ERROR_MM * np.r_[0, -1, 1]).clip(0.1)


def _part(draft: Draft, shares: Mapping[int, np.ndarray], volume: Volume) -> Part:
    if draft.declined:
        return Part(None, draft.objections)
    name = draft.quantity
    if any(not len(shares[id(part)]) for part in draft.parts or [draft] if id(part) in shares):
        return Part(
            None, (Objection("declined", "no reply", "the model's reply was not a measurement: train it further"),)
        )
    if name == s.BOX:
        own = np.asarray(draft.ends_lps)
        share, least, most = shares[id(draft)][0]
        low, high = own.mean(0) + share * (own - own.mean(0))
        margin = (most - least) * (own[1] - own[0]) / 4 + LABEL_ERROR_MM
        return Part(Box(as_point(low), as_point(high), as_point(margin)), draft.objections)
    if name in DECODED and name != s.AREA:
        measurement = laid_along(name, _estimate(draft, shares), np.asarray(draft.ends_lps))
    else:
        if name == s.AREA:
            estimate = _estimate(draft, shares) ** 2
        elif name == s.RATIO:
            heart, chest = (_estimate(part, shares) for part in draft.parts)
            estimate = heart / chest[[0, 2, 1]]
        else:
            estimate = draft.value + draft.margin * np.r_[0, -1, 1]
        value, low, high = (estimate.clip(0) if name == s.VOLUME else estimate).tolist()
        measurement = Measurement(name, value, low, high, draft.unit)
    image = None if draft.key_slice is None else volume.sources[draft.key_slice]
    return Part(replace(measurement, method=draft.method, key_slice=draft.key_slice, image=image), draft.objections)
