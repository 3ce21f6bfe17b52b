import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medvlm_num.evaluation import Case, estimates, summarise, write_report
from medvlm_num.evaluation.statistics import box_iou


def case(truth, value, patient="p", **more):
    numbers = {"value": value, "low": value - 1, "high": value + 1} if value is not None else {"reason": "<b>why"}
    status = "declined" if value is None else "measured"
    base = Case("c", str(patient), "lesion", "nodule", "long axis", "mm", status, truth=truth, size_mm=truth, **numbers)
    return replace(base, **more)


@given(seed=st.integers(0, 1000), count=st.integers(3, 30))
def test_figures_follow_their_definitions(seed, count):
    random = np.random.default_rng(seed)
    truth, error = random.uniform(3, 50, count), random.normal(0.3, 1, count)
    cases = [*map(case, truth, truth + error, random.integers(5, size=count)), case(100, None)]
    everything = np.append(truth, 100)
    assert {name: estimate.value for name, estimate in estimates(cases).items()} == pytest.approx(
        {
            "mae": np.abs(error).mean(),
            "relative_error": np.abs(error / truth).mean(),
            "r2": 1 - (error**2).mean() / truth.var(),
            "bias": error.mean(),
            "lower_limit": error.mean() - 1.96 * error.std(ddof=1),
            "upper_limit": error.mean() + 1.96 * error.std(ddof=1),
            "coverage": (np.abs(error) <= 1).mean(),
            "gross_when_measured": ((np.abs(error) > 3) & (np.abs(error) > truth / 4)).mean(),
            "success_rate": count / (count + 1),
            "median_mae": np.abs(everything - np.median(everything)).mean(),
        }
    )


def test_intervals_resample_patients_rather_than_cases():
    errors = np.random.default_rng(0).normal(0, 1, 100)
    cases = [case(20, 20 + error, patient) for patient, error in enumerate(errors)]
    bias, repeated = estimates(cases)["bias"], estimates(cases * 9)["bias"]
    assert bias.high - bias.low == pytest.approx(2 * 1.96 * errors.std() / 10, rel=0.1)
    assert (repeated.low, repeated.high) == pytest.approx((bias.low, bias.high))
    assert estimates(cases[:1] * 9)["bias"].low is None
    assert estimates(cases[:7] * 9)["success_rate"].low == pytest.approx(0.59, abs=0.001)
    assert estimates(cases[:7] * 9)["gross_when_measured"].high == pytest.approx(0.41, abs=0.001)


def test_the_model_is_set_beside_the_readers():
    figures = estimates([case(10, 12, reader_mm=(8, 10, 12)), case(10, 30, reader_mm=(9,))])
    assert [figures[name].value for name in ("model_vs_readers", "reader_vs_others", "model_vs_others")] == [2, 2, 2]


def test_strata_and_the_warning_of_a_leak():
    cases = [case(mm, mm + 1, mm, blank=mm, slice_mm=1 if mm < 10 else 5) for mm in range(4, 30)]
    (summary,) = summarise(cases)
    assert [part.cases for part in summary.strata["size"].values()] == [3, 4, 10, 9]
    assert list(summary.strata["slice spacing"]) == ["up to 1.5 mm", "over 3 mm"]
    assert "give this size away" in summary.warnings[0]
    assert not summarise([replace(each, blank=12) for each in cases])[0].warnings
    assert "worse than always" in summarise([replace(each, blank=12, value=90) for each in cases])[0].warnings[0]


def test_the_report_keeps_declined_cases_and_users_text(tmp_path):
    write_report([case(10, 11), case(20, None, name="=$a/<i>")], tmp_path)
    everything, declined, _ = json.loads((tmp_path / "summary.json").read_text())["summaries"]
    assert (everything["name"], everything["figures"]["success_rate"]["value"]) == ("all", 0.5)
    assert declined["declined"] == {"<b>why": 1} and "mae" not in declined["figures"]
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["nodule", "'=$a/<i>"]
    assert "<b>" not in (tmp_path / "report.md").read_text() and len(list(tmp_path.glob("*.png"))) == 3


def test_box_iou():
    assert box_iou([0, 0, 0, 2, 2, 2], [[1, 0, 0, 3, 2, 2], [3, 3, 0, 4, 4, 2]]) == pytest.approx([1 / 3, 0])
