"""Fit a model's intervals, its chance of a gross error and its cut-offs, on patients that it was not trained on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special
from tqdm import tqdm

from dicom_tools import Finding
from medvlm_num.backbones.outline import OutlineBackbone
from medvlm_num.model import NumberVLM
from medvlm_num.records import Record
from medvlm_num.tasks.lesions import finder, findings, judging, trust
from medvlm_num.tasks.lesions.examples.dataset import CROP_MM
from medvlm_num.tasks.lesions.examples.scenes import Real, Region
from medvlm_num.tasks.lesions.examples.staging import Staged, as_it_is
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.measuring import Measurer

COVERAGE = 0.9
MIN_CASES = 19  # With fewer, the 90% quantile of the errors would be the very worst one.
CLICKS = 3  # Per lesion, at random places inside it.
# The aims: this share of each kind of lesion is answered, and of those that need no review, this share is wrong.
ANSWERED, WRONG = 0.94, 0.03
_RIDGE = 2.0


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
        fitted |= _trust(clicks) | _placing(model.backbone, clicks)
    return {name: round(float(value), 4) for name, value in fitted.items()}


def _clicks(model: NumberVLM, records: Sequence[Record], rng: np.random.Generator) -> Iterator[_Click]:
    for record in tqdm(records, desc="calibrating", disable=None):
        scan = record.read_scan()
        region = Region(scan, record.read_mask(scan).hu)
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
    """Return the factors by which intervals must widen to hold `COVERAGE` of the truths (split conformal)."""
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
    return {name: np.quantile(needs[name], COVERAGE * (count + 1) / count) for name, count in counts.items()}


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


def cut_off(doubts: np.ndarray, wrong: np.ndarray) -> float:
    """Return the highest doubt below which the mean of `wrong` is at most `WRONG`."""
    order = np.argsort(doubts)
    within = np.flatnonzero(wrong[order].cumsum() <= WRONG * np.arange(1, len(order) + 1))
    return float(doubts[order[within[-1]]]) if len(within) else 0.0


def _placing(backbone: OutlineBackbone, clicks: Sequence[_Click]) -> dict[str, float]:
    """Fit the finder's weights on the lesions in whole slices, each described by its own words and size."""
    choices: list[tuple[list[dict[str, float]], int | None]] = []
    for number, click in enumerate({id(click.record): click for click in clicks}.values()):
        truth, scan, region = click.truth, click.truth.scan, click.truth.region
        if region is None or scan.field_mm < CROP_MM:
            continue
        description = finder.Description(truth.words, truth.sizes_mm[: 1 + number % 2], truth.site)
        if len(description.sizes_mm) == 1 and truth.site == "lymph node":
            description = replace(description, sizes_mm=truth.sizes_mm[1:2])
        found = finder.candidates(backbone, scan, description, region.ks[int(region.areas.argmax())])
        right = [region.contains(candidate.point_lps) for candidate in found]
        kept = [c.signs for n, c in enumerate(found) if not any(right[:n]) or not right[n]]
        choices.append((kept, right.index(True) if any(right) else None))
    if len(choices) < MIN_CASES:
        return {}
    weights = choice_weights(choices, 1)
    chances = [special.softmax([*_odds(options, weights), 0])[:-1] for options, _ in choices if options]
    wrong = [own.argmax() != right for own, right in zip(chances, [r for o, r in choices if o], strict=True)]
    doubts = np.array([1 - own.max() for own in chances])
    return weights | {finder.CLEAR_FROM: 1 - cut_off(doubts, (np.array(wrong) + doubts) / 2)}


def _odds(options: Iterable[Mapping[str, float]], weights: Mapping[str, float]) -> list[float]:
    return [sum(weights[name] * sign for name, sign in signs.items()) for signs in options]


def choice_weights(
    choices: Sequence[tuple[Sequence[Mapping[str, float]], int | None]], repeats: int
) -> dict[str, float]:
    """Fit a softmax over each choice's options and "none". The first sign is a constant; none other counts against."""
    names = list(next(options[0] for options, _ in choices if options))
    most = max(len(options) for options, _ in choices)
    signs, absent = np.zeros((len(choices), most + 1, len(names))), np.zeros((len(choices), most + 1))
    for row, (options, _) in enumerate(choices):
        signs[row, : len(options)] = np.reshape([[own[name] for name in names] for own in options], (-1, len(names)))
        absent[row, len(options) : most] = -np.inf
    chosen = np.array([most if right is None else right for _, right in choices])
    spreads, bounds = np.r_[0.1, signs[:, 0, 1:].std(0)], [(None, None), *[(0, None)] * (len(names) - 1)]

    def loss(weights: np.ndarray) -> float:
        chances = special.log_softmax(signs @ weights + absent, axis=1)[np.arange(len(chosen)), chosen]
        return _RIDGE * ((weights * spreads) ** 2).sum() / 2 - chances.sum() / repeats

    return dict(zip(names, optimize.minimize(loss, np.zeros(len(names)), bounds=bounds).x.tolist(), strict=True))
