"""How well lesions are measured and followed on held-out patients. Clicks fall anywhere in a lesion's mask.

python -m benchmarks.lesions RECORDS [--only sizes|clipped|normal|pairs|sam] [--pairs deeplesion_pairs.csv]
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_tools import Finding, Volume
from dicom_tools.mask_geometry import measure_mask
from medvlm_num import Measurer
from medvlm_num.evaluation.statistics import dice
from medvlm_num.records import Record, read_records
from medvlm_num.tasks.lesions import findings, judging
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.lesions.trust import is_gross
from medvlm_num.tasks.organs.structures import AORTIC_PARTS
from medvlm_num.text import read_table
from medvlm_num.views import View
from pipelines.followup import follow_up

MASSES, CLICKS_IN_A_MASS, CLICKS_IN_AN_ORGAN = ("soft tissue sarcoma", "tumour"), 5, 6
UNSIZED = "DeepLesion, sized from its box"


@dataclass(frozen=True)
class Lesion:
    """A record, read."""

    record: Record
    scan: Volume
    mask: np.ndarray | None
    long_mm: float
    short_mm: float
    key: int

    @classmethod
    def read(cls, record: Record) -> Lesion:
        scan = record.read_scan()
        if not record.mask:
            return cls(record, scan, None, record.long_mm, record.short_mm, 0)
        mask = record.read_mask(scan).hu > 0
        drawn = measure_mask(mask, scan.affine)
        sizes = record.long_mm or drawn.long_mm, record.short_mm or drawn.short_mm
        return cls(record, scan, mask, *sizes, drawn.key_slice)

    @property
    def group(self) -> str:
        return UNSIZED if self.record.name == "DeepLesion" and not self.record.long_mm else self.record.name

    def clicks(self, count: int, reach: float = 1.0) -> np.ndarray:
        """Return random points inside, up to a share `reach` of the way from the middle to the edge.

        Without a mask they lie round the calipers' crossing.
        """
        rng = np.random.default_rng(list(self.record.case.encode()))
        if self.mask is None:
            return self.record.point_lps + rng.uniform(-0.25, 0.25, (count, 3)) * (self.short_mm, self.short_mm, 0)
        voxels = np.argwhere(self.mask)
        drawn = np.rint(voxels + (1 - reach) * (voxels.mean(0) - voxels)).astype(int)
        return self.scan.to_lps(rng.choice(drawn[self.mask[tuple(drawn.T)]], count))

    def is_found_by(self, finding: Finding) -> bool:
        if self.mask is None:
            return finding.outline.contains(self.record.point_lps)
        own = finding.mask(self.scan)
        return bool((own & self.mask).sum() > 0.3 * min(own.sum(), self.mask.sum()))


def table(header: str, rows: Iterator[Sequence[object]]) -> None:
    print(f"\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def sizes(measurer: Measurer, lesions: Sequence[Lesion], reach: float = 1.0) -> dict[str, dict[str, float]]:
    """Return each group's figures. Errors are of the long axis, over the answered clicks."""
    model, rows, spreads = measurer.model, defaultdict(list), defaultdict(list)
    for lesion in lesions:
        marks = [Marks(point) for point in lesion.clicks(CLICKS_IN_A_MASS if lesion.group in MASSES else 1, reach)]
        own = []
        for judged in judging.judge(model, judging.trace_points(model.backbone, lesion.scan, marks)):
            found = findings.checked(judged, model.settings.calibration)
            row = {"truth": lesion.long_mm, "measured": found.status == "measured"}
            if axis := found.long_axis:
                row |= {"value": axis.value, "holds": axis.low <= lesion.long_mm <= axis.high}
                row["outline"] = judging.sizes_of(judged.traced.outline(found.kind))[0]
                row["short"] = abs(found.short_axis.value - lesion.short_mm)
                row["site"] = found.site == lesion.record.site if lesion.record.site else np.nan
                row["dice"] = np.nan if lesion.mask is None else dice(found.mask(lesion.scan), lesion.mask)
                own.append(axis.value)
            rows[lesion.group].append(row)
        spreads[lesion.group].append(np.ptp(own) / np.mean(own) if len(own) > 1 else np.nan)
    return {group: _figures(own) | {"spread": _median(spreads[group])} for group, own in rows.items()}


def _median(values: Sequence[float]) -> float:
    known = np.array(values, float)[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def _figures(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    answered = [row for row in rows if "value" in row]
    of = {name: np.array([row[name] for row in answered], float) for name in answered[0]}
    errors, gross, sure = np.abs(of["value"] - of["truth"]), is_gross(of["value"], of["truth"]), of["measured"] > 0
    return {
        "clicks": len(rows),
        "answered": len(answered) / len(rows),
        "measured": sure.sum() / len(rows),
        "mean": errors.mean(),
        "median": np.median(errors),
        "relative": np.median(errors / of["truth"]),
        "short": of["short"].mean(),
        "gross": gross.mean(),
        "gross measured": gross[sure].sum(),
        "coverage": of["holds"].mean(),
        "dice": _median(of["dice"]),
        "site": np.nansum(of["site"]) / max(np.isfinite(of["site"]).sum(), 1),
        "outline": np.abs(of["outline"] - of["truth"]).mean(),
    }


def print_sizes(measurer: Measurer, lesions: Sequence[Lesion], reach: float) -> None:
    rows = (
        f"{group}|{f['clicks']}|{f['answered']:.0%}|{f['measured']:.0%}|{f['mean']:.2f}|{f['median']:.2f}|"
        f"{f['relative']:.1%}|{f['short']:.2f}|{f['gross']:.1%}|"
        f"{f['gross measured']} of {f['measured'] * f['clicks']:.0f}|"
        f"{f['coverage']:.0%}|{f['dice']:.2f}|{f['spread']:.1%}|{f['site']:.0%}|{f['outline']:.2f}".split("|")
        for group, f in sizes(measurer, lesions, reach).items()
    )
    header = "Lesions | Clicks | Answered | Measured | Mean error | Median | Median relative | Short axis | Gross"
    table(f"{header} | Gross when measured | Coverage | Dice | Five clicks' range | Site right | Outline alone", rows)


def clipped(measurer: Measurer, lesions: Sequence[Lesion]) -> list[float]:
    """Return how far each lesion in full HU moves when its scan is clipped to 0..255, where both are answered."""
    moves = []
    for lesion in lesions:
        (point,), copy = lesion.clicks(1), Volume(lesion.scan.hu.clip(0, 255), lesion.scan.affine)
        full, cut = (measurer.measure(scan, lps=point).long_axis for scan in (lesion.scan, copy))
        moves += [abs(full.value - cut.value)] if full and cut else []
    return moves


def normal(measurer: Measurer, records: Sequence[Record]) -> dict[str, np.ndarray]:
    """Return, per structure, whether each click away from any lesion was [not sized as one, named rightly]."""
    rng, outcomes = np.random.default_rng(0), defaultdict(list)
    for whole in (record for record in records if record.kind == "scan"):
        scan = whole.read_scan()
        clear = whole.read_mask(scan).hu == 0 if whole.mask else True
        for record in records:
            if (
                record.kind == "structure"
                and record.image == whole.image
                and record.name != "body"
                and scan.shape[2] > 1
            ):
                voxels = np.argwhere((record.read_mask(scan).hu > 0) & clear)
                name = "aorta" if record.name in AORTIC_PARTS else record.name
                points = scan.to_lps(rng.choice(voxels, CLICKS_IN_AN_ORGAN)) if len(voxels) else []
                for found in measurer.measure_many(scan, points):
                    passed = found.kind != "lesion" or not found.long_axis
                    outcomes[name].append((passed, passed and found.site == name))
    return {name: np.array(own) for name, own in outcomes.items()}


def pairs(measurer: Measurer, lesions: Sequence[Lesion], path: Path) -> None:
    """Print the change's error on real pairs, each clicked on both scans, and the change on copies of scans."""
    by_image, errors = defaultdict(list), defaultdict(list)
    for lesion in lesions:
        by_image[lesion.record.case.removeprefix("deeplesion_")[:16]].append(lesion)
    for row in read_table(path, required=["image_a"]):
        both = []
        for side in "ab":
            ends = np.array(row[f"calipers_{side}"].split(), float).reshape(4, 2)
            for lesion in by_image.get(row[f"image_{side}"].split(".")[0], [])[:1]:
                axis = measurer.measure(lesion.scan, voxel=(*(ends.mean(0) - 0.7), 0)).long_axis
                true_mm = np.linalg.norm(ends[::2] - ends[1::2], axis=1).max() * lesion.scan.spacing_mm[0]
                both += [axis.value - true_mm] if axis else []
        errors[row["split"]] += [abs(both[1] - both[0])] if len(both) == 2 else []
    rows = ([split, len(own), f"{np.mean(own):.2f}", f"{np.median(own):.2f}"] for split, own in errors.items() if own)
    table("Pairs | Both answered | Mean error of the change, mm | Median", rows)
    changes = []
    for lesion in (lesion for lesion in lesions if lesion.record.name == "tumour" and lesion.scan.shape[2] > 1):
        if (first := measurer.measure(lesion.scan, lps=lesion.clicks(1)[0])).long_axis:
            (again,) = follow_up(Volume(lesion.scan.hu.copy(), lesion.scan.affine), lesion.scan, [first], measurer)
            changes.append(f"{again.long_axis.value / first.long_axis.value - 1:+.1%}" if again.long_axis else "lost")
    print(f"\nFollowed to a copy of their scan: {', '.join(changes)}.")


def stock_sam(measurer: Measurer, lesions: Sequence[Lesion]) -> Iterator[list[object]]:
    """Compare with SAM 2.1 tiny at its own 1024 px, from the same click, on 128 mm of the slice round it."""
    from labelling.sam import Sam, windowed

    sam, errors = Sam(1024), defaultdict(list)
    for lesion in lesions:
        (point,) = lesion.clicks(1)
        if not (axis := measurer.measure(lesion.scan, lps=point).long_axis):
            continue
        hu = View.around(lesion.scan, point, field_mm=128, size=256).sample()[0]
        grey = windowed(hu, *((0, 255) if lesion.scan.hu.min() >= 0 else (-160, 240)))
        mask = sam.embed(grey).outline(None, inside=[(127.5, 127.5)]) > 0
        theirs = measure_mask(mask[..., None], np.diag([0.5, 0.5, 1, 1])).long_mm if mask.any() else 0
        errors["medvlm-num"].append(axis.value), errors["SAM 2.1 tiny"].append(theirs)
        errors[""].append(lesion.long_mm)
    truth = np.array(errors.pop(""))
    for name, values in errors.items():
        error = np.abs(values - truth)
        yield [
            name,
            len(truth),
            f"{error.mean():.2f}",
            f"{np.median(error):.2f}",
            f"{is_gross(values, truth).mean():.0%}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records")
    parser.add_argument("--only", nargs="+", default=["sizes", "clipped", "normal", "pairs", "sam"])
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--reach", type=float, default=1.0, help="0.6 keeps the clicks of sizes to the inner 60%%")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model")
    args = parser.parse_args()
    measurer, records = Measurer(args.model), read_records(args.records, args.split)
    lesions = [Lesion.read(record) for record in records if record.kind == "lesion"]
    if "sizes" in args.only:
        print_sizes(measurer, lesions, args.reach)
    if "clipped" in args.only:
        moves = clipped(measurer, [lesion for lesion in lesions if lesion.group == "DeepLesion in full HU"])
        print(f"\nClipping moves {len(moves)} lesions by {np.mean(moves):.2f} mm on average.")
    if "normal" in args.only:
        outcomes = normal(measurer, records)
        outcomes["all"] = np.concatenate(list(outcomes.values()))
        rows = ([name, len(own), *(f"{share:.0%}" for share in own.mean(0))] for name, own in outcomes.items())
        table("Click in | Clicks | Not sized as a lesion | Named", rows)
    if "pairs" in args.only and args.pairs:
        pairs(measurer, lesions, args.pairs)
    if "sam" in args.only:
        sized = [lesion for lesion in lesions if lesion.group == "DeepLesion"][::3]
        table("From one click | Lesions | Mean error, mm | Median | Gross", stock_sam(measurer, sized))


if __name__ == "__main__":
    main()
