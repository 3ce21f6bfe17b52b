"""The end of a training: calibrate the intervals, and write a whole bundle."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dicom_tools.mask_geometry import measure_mask
from medvlm_num.bundles.shipped import copy_description
from medvlm_num.checkpoint import save_model
from medvlm_num.model import NumberVLM
from medvlm_num.records import Record
from medvlm_num.tasks.measuring import Measurer
from medvlm_num.tasks.measuring.conversation import calibrate_answers

COVERAGE = 0.9
MIN_CASES = 19  # With fewer, the 90% quantile of the errors would be the very worst one.


def calibrate(model: NumberVLM, records: Sequence[Record]) -> dict[str, float]:
    """Return the factors by which intervals must widen to hold 90% of held-out lesions' truths (split conformal)."""
    model.settings = replace(model.settings, calibration={})
    measurer, needs = Measurer(model, device=model.device), []
    for record in records:
        if record.kind != "lesion" or not record.mask or not record.point_lps:
            continue
        scan = record.read_scan()
        finding = measurer.measure(scan, lps=record.point_lps)
        if not finding.box:
            continue
        truth = measure_mask(record.read_mask(scan).hu, scan.affine)
        need = {}
        for m, true in zip(finding.measurements, (truth.long_mm, truth.short_mm, truth.area_mm2), strict=True):
            value, low, high, true = np.array([m.value, m.low, m.high, true]) ** (0.5 if m.unit == "mm2" else 1)
            need[m.name] = np.array([max((true - value) / (high - value), (value - true) / (value - low))])
        faces = np.abs([finding.box.min_lps - truth.min_lps, finding.box.max_lps - truth.max_lps])
        needs.append(need | {"box": (faces / finding.box.margin_mm).ravel()})
    if len(needs) < MIN_CASES:
        return {}
    level = COVERAGE * (len(needs) + 1) / len(needs)
    return {name: round(float(np.quantile([need[name] for need in needs], level)), 3) for name in needs[0]}


def export_bundle(
    model: NumberVLM,
    template: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    calibration: Sequence[Record] = (),
) -> None:
    """Save a trained model as a bundle that `Measurer` and `monai.bundle run` take.

    Args:
        model: The trained model.
        template: The bundle whose configs, docs and licence to copy.
        output_dir: The new bundle's folder.
        calibration: Records of patients that were not trained on.
    """
    factors = calibrate(model, calibration)
    model.settings = replace(model.settings, calibration=factors, answer_margins=calibrate_answers(model, calibration))
    save_model(model, output_dir)
    copy_description(template, output_dir)
    print(f"The bundle is in {output_dir}.")
    if model.settings.measures_points and not factors:
        print(f"Its intervals are not calibrated: that takes {MIN_CASES} measured lesions in the calibration split.")
