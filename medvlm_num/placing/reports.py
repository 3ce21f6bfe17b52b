"""Find the lesions and structures that a report quotes, and measure them without the quoted size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dicom_tools import Finding, InputError, Objection, Volume
from medvlm_num.placing.agreement import NOT_PLACED, PLACING, doubted, is_same_lesion, size_mismatch, with_reported
from medvlm_num.placing.structures import check_structure
from medvlm_num.tasks.lesions.finder import Description, Suspect
from medvlm_num.text import Mention, find_measurements

if TYPE_CHECKING:
    from medvlm_num import Measurer

MAX_FINDINGS = 200
SEARCHED_SITES = ("lung", "liver", "spleen", "kidney", "pancreas")  # These can be searched when no image is named.
LIKELY = 0.3  # The best candidate is measured from this chance on.
RIVAL_SHARE = 0.75  # Another that has this share of its chance is as good a fit.
OTHER_SCALES = (0.55, 1.8)  # The report's size may be wrong, but only a clear find at another size may say so.


def measure_report(volumes: Sequence[Volume], text: str, measurer: Measurer) -> list[tuple[Volume, Finding]]:
    """Return a finding for each current size in a report, with the volume that it is on.

    A finding that cannot be placed is "declined", and says why. One that differs from the report needs "review".

    Args:
        volumes: The study's CT series, the default one first.
    """
    mentions = _sizes_to_check(text)
    named = {mention.series for mention in mentions} - {None}
    results: list[tuple[Volume, Finding]] = []
    lesions: list[Mention | None] = []  # What each result is of, unless that is a structure.
    for mention in mentions:
        series = next(iter(named)) if mention.series is None and len(named) == 1 else mention.series
        volume, k, doubts = _image_of(volumes, series, mention)
        if mention.structure and not any(doubt.status == "declined" for doubt in doubts):
            results += [(volume, each.objected(*doubts)) for each in check_structure(volume, k, mention, measurer)]
            lesions += [None] * (len(results) - len(lesions))
            continue
        finding = _place(volume, k, doubts, mention, measurer)
        if finding.key_slice is None and k is not None:  # A reader then starts on the image that the report cites.
            finding = replace(finding, key_slice=k, image=volume.sources[k])
        lesions.append(mention)
        others = [(n, said) for n, said in enumerate(lesions[:-1]) if said and results[n][0] is volume]
        twins = [(n, said) for n, said in others if is_same_lesion(finding, results[n][1])]
        results.append((volume, finding))
        if twins:  # Of two findings that land on one lesion, the one that fits it worse is something else.
            n, said = max(twins[0], (len(results) - 1, mention), key=lambda at: size_mismatch(at[1], results[at[0]][1]))
            if size_mismatch(said, results[n][1]) > 1:
                results[n] = volume, _unplaced(said, "the lesion there fits another finding better")
    return results


def _sizes_to_check(text: str) -> list[Mention]:
    """Return the current sizes, less those that only repeat another, as an impression does."""
    current = (mention for mention in find_measurements(text) if not mention.prior)
    sizes = [m for m in current if m.structure or (m.kind in ("size", "range") and max(m.values) > 0)]
    if len(sizes) > MAX_FINDINGS:
        raise InputError(f"the report quotes more than {MAX_FINDINGS} sizes: give one study's report")

    def repeats(mention: Mention, other: Mention) -> bool:
        fields = ("site", "side", "series", "image", "structure")
        fits = all(getattr(mention, name) in ("", None, getattr(other, name)) for name in fields)
        return fits and max(mention.values) == max(other.values)

    kept: list[Mention] = []
    for mention in sorted(sizes, key=lambda mention: mention.image is None):
        if not (mention.negated and mention.image is None) and not any(repeats(mention, other) for other in kept):
            kept.append(mention)
    return sorted(kept, key=lambda mention: mention.span)


def _label(mention: Mention) -> str:
    return mention.structure or f"{mention.side if mention.side != 'both' else ''} {mention.site or 'finding'}".strip()


def _refusal(why: str) -> Objection:
    return Objection("declined", NOT_PLACED, f"{NOT_PLACED}: {why}; give a point in the lesion to measure it")


def _unplaced(mention: Mention, why: str | Objection) -> Finding:
    finding = Finding("declined", label=_label(mention)).objected(_refusal(why) if isinstance(why, str) else why)
    return with_reported(finding, mention) if mention.unit == "mm" else finding


def _image_of(
    volumes: Sequence[Volume], series: int | None, mention: Mention
) -> tuple[Volume, int | None, list[Objection]]:
    """Return the volume and the slice that a mention names, and what stands in the way."""
    fitting = [v for v in volumes if series is None or v.series is None or v.series.number in (series, None)]
    if not fitting:
        return volumes[0], None, [_refusal(f"the study has no usable CT series {series}")]
    if mention.image is None:
        return fitting[0], 0 if fitting[0].shape[2] == 1 else None, []
    fitting = [v for v in fitting if any(source.number == mention.image for source in v.sources)] or fitting[:1]
    try:
        k = fitting[0].slice_of_image(mention.image)
    except InputError as error:
        return fitting[0], None, [_refusal(str(error))]
    if fitting[0].axial() is not fitting[0]:
        return fitting[0], None, [_refusal("the image that it names is not axial")]
    doubt = Objection("review", PLACING, "several volumes have that image number: check that this is the one meant")
    return fitting[0], k, [doubt] * (len(fitting) > 1)


def _place(volume: Volume, k: int | None, doubts: Sequence[Objection], mention: Mention, measurer: Measurer) -> Finding:
    if refusals := [doubt for doubt in doubts if doubt.status == "declined"]:
        return _unplaced(mention, refusals[0])
    if k is None and mention.site not in SEARCHED_SITES:
        return _unplaced(mention, "the report names no image for it, and no organ that can be searched")
    where = f"in the {mention.site}" if k is None else "on that image"
    ranked = _candidates(volume, k, mention, measurer)
    if (
        len(ranked) > 1
        and ranked[1].chance > RIVAL_SHARE * ranked[0].chance
        and ranked[0].chance + ranked[1].chance > 2 * LIKELY
    ):
        return _unplaced(mention, f"several things {where} fit it")
    if not ranked or ranked[0].chance < LIKELY:
        return _unplaced(mention, f"nothing {where} clearly fits it")
    winner = measurer.measure(volume, lps=ranked[0].point_lps, label=_label(mention))
    if winner.status == "declined":
        return _unplaced(mention, f"the best fit {where} cannot be measured ({winner.reason})")
    finding = with_reported(winner, mention, side=ranked[0].side).objected(*doubts)
    if k is None:  # A whole organ offers many more lookalikes than the one image that the chances were fitted on.
        return doubted(finding, PLACING, f"the report names no image, and this is the best fit {where}: check it")
    if not ranked[0].is_clear:
        return doubted(
            finding, PLACING, "it is the best fit on that image, but not by far: check that it is the one meant"
        )
    return finding


def _candidates(volume: Volume, k: int | None, mention: Mention, measurer: Measurer) -> list[Suspect]:
    sizes_mm = (sum(mention.values) / 2,) if mention.kind == "range" else tuple(sorted(mention.values)[::-1][:2])
    description = Description(mention.sentence, sizes_mm, mention.site, mention.side)
    ranked = measurer.locate(volume, description, k)
    if k is None or (ranked and ranked[0].chance >= LIKELY):
        return ranked
    # Nothing fits, so the report's side or its size may be wrong.
    others = [replace(description, side="")] * bool(mention.side)
    others += [replace(description, sizes_mm=(scale * sizes_mm[0],)) for scale in OTHER_SCALES]
    found = (measurer.locate(volume, other, k) for other in others)
    return next((own for own in found if own and own[0].is_clear), ranked)
