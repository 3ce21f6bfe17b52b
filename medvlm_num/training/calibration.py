"""Fit a model's intervals, its chance of a gross error and its cut-offs, on patients that it was not trained on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from tqdm import tqdm

from dicom_tools import Finding
from medvlm_num.conformal import MIN_CASES, needed
from medvlm_num.model.backbones.outline import OutlineBackbone
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.records import Record
from medvlm_num.tasks.lesions import findings, judging, trust
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Real
from medvlm_num.tasks.lesions.examples.staging import Staged, as_it_is
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.training.choices import choice_weights, cut_off
from medvlm_num.training.placing import fit_placing

CLICKS = 3  # Per lesion, at random places inside it.
ANSWERED = 0.94  # The aim: this share of each kind of lesion is answered.


@dataclass(frozen=True)
class _Click:
    record: Record
    truth: Staged
    finding: Finding
    judged: judging.Judged | None


def calibrate(model: NumberVLM, records: Sequence[Record], seed: int = 0) -> dict[str, float]:
    """Return `Settings.calibration` for the records' lesions, or nothing if they are too few."""
    model.settings = replace(model.settings, calibration={})
    lesions = [record for record in records if record.kind == "lesion" and record.mask]
    clicks = [click for click in _clicks(model, lesions, np.random.default_rng(seed)) if click.finding.box]
    if len({id(click.record) for click in clicks}) < MIN_CASES:
        return {}
    fitted = _interval_factors(clicks)
    if isinstance(model.backbone, OutlineBackbone):
        fitted |= _trust(clicks) | fit_placing(model.backbone, lesions, fewest=MIN_CASES)
    return {name: round(float(value), 4) for name, value in fitted.items()}


def _clicks(model: NumberVLM, records: Sequence[Record], rng: np.random.Generator) -> Iterator[_Click]:
    for record in tqdm(records, desc="calibrating", disable=None):
        scan = record.read_scan()
        region = CroppedMask(scan, record.read_mask(scan).hu)
        scene = Real.of(region, record)
        if isinstance(model.backbone, OutlineBackbone):
            marks = [Marks(region.point(rng, deep=n > 0)[0]) for n in range(CLICKS)]
            truth = as_it_is(scene, marks[0].point)
            for judged in judging.judge(model, judging.trace_points(model.backbone, scan, marks)):
                yield _Click(record, truth, findings.unchecked(judged, {}), judged)
        elif record.point_lps:
            finding = Measurer(model, device=model.device).measure(scan, lps=record.point_lps)
            yield _Click(record, as_it_is(scene, np.array(record.point_lps)), finding, None)


def _interval_factors(clicks: Sequence[_Click]) -> dict[str, float]:
    """Return the factors by which intervals must widen."""
    needs: dict[str, list[float]] = defaultdict(list)
    lesions = defaultdict(set)
    for click in clicks:
        finding, truth, region = click.finding, click.truth, click.truth.region
        assert finding.box and region and truth.box_lps is not None
        voxels = np.argwhere(region.mask.hu) + region.first
        truths = dict(zip(("long axis", "short axis", "area"), truth.sizes_mm, strict=True))
        truths["volume"] = np.cbrt(len(voxels) * truth.scan.spacing_mm.prod())
        truths["mean density"] = truth.scan.hu[tuple(voxels.T)].mean()
        faces = np.abs([finding.box.min_lps, finding.box.max_lps] - truth.box_lps) / finding.box.margin_mm
        own = {"box": faces[:, : 2 + (truth.scan.shape[2] > 1)].ravel().tolist()}
        for m in finding.measurements:
            value, low, high = np.array([m.value, m.low, m.high]) ** {"mm2": 1 / 2, "mm3": 1 / 3}.get(m.unit, 1)
            own[m.name] = [max((truths[m.name] - value) / (high - value), (value - truths[m.name]) / (value - low))]
        for name, need in own.items():
            key = findings.factor_name(name, finding.site)
            needs[key] += need
            lesions[key].add(id(click.record))
    counts = {name: len(own) for name, own in lesions.items() if len(own) >= MIN_CASES}
    return {name: needed(needs[name], count) for name, count in counts.items()}


def _by_kind(clicks: Sequence[_Click]) -> list[np.ndarray]:
    """Return the indices of all clicks, and of each kind of lesion that has enough to judge by."""
    names = np.array([click.record.name for click in clicks])
    kinds = (np.flatnonzero(names == name) for name in set(names))
    return [np.arange(len(clicks)), *(kind for kind in kinds if len(kind) >= MIN_CASES * CLICKS)]


def _trust(clicks: Sequence[_Click]) -> dict[str, float]:
    judged = [click.judged for click in clicks if click.judged]
    signs = [trust.signs_of_risk(each) for each in judged]
    values = np.array([click.finding.long_axis.value if click.finding.long_axis else 0 for click in clicks])
    gross = trust.is_gross(values, np.array([click.truth.sizes_mm[0] for click in clicks]))
    # Each answer is a choice between a gross error and none.
    weights = choice_weights([([own], 0 if wrong else None) for own, wrong in zip(signs, gross, strict=True)], CLICKS)
    risks = special.expit([sum(weights[name] * sign for name, sign in own.items()) for own in signs])
    chances = np.array([1 - each.chances[judging.ANATOMY] for each in judged])
    kinds = _by_kind(clicks)
    return weights | {
        trust.REVIEW_FROM: min(cut_off(risks[kind], (gross[kind] + risks[kind]) / 2) for kind in kinds),
        trust.ANSWER_FROM: min(0.5, *(np.quantile(chances[kind], 1 - ANSWERED) for kind in kinds)),
    }
