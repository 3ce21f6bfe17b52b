"""Findings, from the decoder's answers. The lengths, the area and the box are its; the rest is the outline's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dicom_tools import Box, Finding, Measurement, Objection
from medvlm_num.sites import SITES
from medvlm_num.tasks.lesions import trust
from medvlm_num.tasks.lesions.judging import ANATOMY, SIZES, Judged, box_of, sizes_of
from medvlm_num.tasks.lesions.maps import Map, outline_of
from medvlm_num.tasks.measuring.calipers import MIN_MARGIN, as_point, laid_along
from medvlm_num.tasks.measuring.form import LESION, VESSEL
from medvlm_num.tasks.measuring.verdict import objections_to_edge, objections_to_scan

SITE_FROM = 0.5  # A site is named if it is likelier than all others together.
CUT_END_SHARE = 0.5  # A lesion that is this large, against its largest, where the scan ends has no known volume.
_CORE_LOGIT, _DENSITY_ERROR_HU = 2.5, 2.0
_NAMED_VESSELS = ("aorta", "vena cava", "main pulmonary artery")
_NAMES = ("long axis", "short axis", "area")


def factor_name(name: str, site: str) -> str:
    """Return the key of a measurement's interval factor. The lung's sharp borders have their own."""
    return f"{name} in the lung" if site == "lung" else name


def unchecked(judged: Judged, calibration: Mapping[str, float]) -> Finding:
    """Return the numbers whatever the thing is, and however far they can be trusted."""
    point, chance = as_point(judged.traced.trace.marks.point), judged.lesion_chance
    may_be_vessel = judged.anatomy_name in _NAMED_VESSELS or not judged.traced.trace.last[0].has_ends
    kind = VESSEL if may_be_vessel and judged.chances[VESSEL] > chance else LESION
    site = max(SITES, key=judged.chances.__getitem__)
    if kind == VESSEL:
        site = judged.anatomy_name if judged.anatomy_name in _NAMED_VESSELS else ""
    elif judged.chances[site] <= SITE_FROM * chance:
        site = ""
    finding = Finding("review", "unchecked", kind, confidence=1 - judged.chances[ANATOMY], point_lps=point, site=site)
    if not len(judged.shares):
        text = "the model's reply was not a measurement: train it further"
        return finding.objected(Objection("declined", "no reply", text))

    def widened(name: str, estimate: np.ndarray) -> np.ndarray:
        factor = calibration.get(factor_name(name, site), calibration.get(name, 1.0))
        margins = np.abs(estimate - estimate[0]) + MIN_MARGIN * abs(estimate[0])
        return estimate[0] + factor * margins * (0, -1, 1)

    outline = judged.traced.outline(kind)
    view, axes, key = outline.view, outline.axes, outline.view.ks[outline.axes.index]
    sizes = judged.shares[:SIZES] * sizes_of(outline)[:, None]
    sizes[1] -= max(sizes[1, 0] - sizes[0, 0], 0)
    long, short, root_area = (widened(name, size).clip(0) for name, size in zip(_NAMES, sizes, strict=True))
    own = box_of(outline)
    outward = (judged.shares[SIZES:] - 1).reshape(2, 3, 3) * (own[1] - own[0])[:, None]
    box = own + outward[..., 0].clip(-0.4 * (own[1] - own[0])) * [[-1], [1]]
    margin = [widened("box", np.r_[0, spread])[2] for spread in (outward[..., 1:] - outward[..., :1]).mean(0)]
    logits, first = outline.on_grid()
    finding = replace(
        finding,
        key_slice=key,
        image=view.volume.sources[key],
        long_axis=laid_along("long axis", long, view.to_lps(axes.long, key)),
        short_axis=laid_along("short axis", short, view.to_lps(axes.short, key)),
        area=Measurement("area", *(root_area**2).tolist(), "mm2"),  # type: ignore[call-arg]
        box=Box(as_point(box[0]), as_point(box[1]), as_point(np.array(margin))),
        outline=outline_of(logits, view.volume.affine_from(first)),
        risk=trust.risk_of(judged, calibration),
    )
    inside, (i, j, k) = logits >= min(logits.max(), 1e-6), first
    images = [view.volume.slice(k + n)[i : i + len(inside), j : j + inside.shape[1]] for n in range(inside.shape[2])]
    hu = np.fmax(np.stack(images, -1), -1024.0)
    mean, core = hu[inside].mean(), hu[logits >= min(_CORE_LOGIT, np.median(logits[inside]))].mean()
    # What lies under the doubtful rim of the outline, and the noise, are what can move the mean.
    doubt = abs(mean - core) / 2 + hu[inside].std() / inside.sum() ** 0.5 + _DENSITY_ERROR_HU
    density = widened("mean density", mean + doubt * np.r_[0, -1, 1])
    finding = replace(finding, mean_hu=Measurement("mean density", *density.tolist(), "HU"))  # type: ignore[call-arg]
    if kind == VESSEL or _end_share(outline) > CUT_END_SHARE:
        return finding
    side = widened("volume", 1 + (sizes[2] - sizes[2, 0]) / sizes[2, 0]).clip(0)
    volume_mm3 = inside.sum() * abs(np.linalg.det(view.volume.affine)) * side**3
    return replace(finding, volume=Measurement("volume", *volume_mm3.tolist(), "mm3"))  # type: ignore[call-arg]


def checked(judged: Judged, calibration: Mapping[str, float]) -> Finding:
    """Return the finding with its status. A declined one carries no numbers."""
    rough, marks = unchecked(judged, calibration), judged.traced.trace.marks
    if rough.status == "declined":
        return rough
    bare = Finding("declined", kind=rough.kind, confidence=rough.confidence, point_lps=rough.point_lps, site=rough.site)
    objections = list(_objections(judged, rough, calibration))
    if 1 - judged.chances[ANATOMY] < calibration.get(trust.ANSWER_FROM, 0.5):
        name = judged.anatomy_name
        seen = f"the model takes this for normal {name or 'anatomy'}".replace("normal air", "air")
        if marks.box is None and not len(marks.include) + len(marks.exclude):
            advice = "check the point and its coordinate frame; to measure it anyway, give a box or draw calipers"
            return replace(bare, kind=ANATOMY, site=name).objected(
                Objection("declined", "nothing there", f"{seen}: {advice}")
            )
        objections.append(Objection("review", "nothing there", f"{seen}: check the outline"))
    finding = replace(rough, status="measured", reason="").objected(*objections)
    return bare.objected(*objections) if finding.status == "declined" else finding


def _end_share(outline: Map) -> float:
    """Return its larger area on the scan's two end slices, as a share of its largest."""
    ends = np.isin(outline.view.ks, (0, outline.view.volume.shape[2] - 1))
    return float(outline.areas[ends].max(initial=0) / outline.areas.max())


def _objections(judged: Judged, rough: Finding, calibration: Mapping[str, float]) -> Iterator[Objection]:
    trace, outline = judged.traced.trace, judged.traced.outline(rough.kind)
    if rough.risk is None:
        yield Objection("review", "uncalibrated", "this model is not calibrated: train it with a calibration split")
    elif rough.risk >= calibration[trust.REVIEW_FROM]:
        text = f"the chance that this is well off is about {rough.risk:.0%}: check the outline and the calipers"
        yield Objection("review", "risk", text)
    if not trace.settled:
        yield Objection("review", "unsettled", "closer looks did not agree on its extent: check the outline")
    if trace.whole.logits[trace.whole.index_of(trace.marks.point)] < -_CORE_LOGIT:
        text = "what was measured lies beside the point: check that it is the lesion meant"
        yield Objection("review", "beside point", text)
    assert rough.long_axis and rough.key_slice is not None
    yield from objections_to_edge(outline.view, rough.key_slice, outline.axes.contours)
    yield from objections_to_scan(
        outline.view.volume, rough.key_slice, rough.long_axis.value, has_ends=rough.kind == LESION
    )
