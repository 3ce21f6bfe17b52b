from dataclasses import replace

import numpy as np
import pytest

from dicom_tools import Finding, InputError, Series, Volume
from pipelines.followup import follow_up
from pipelines.phantoms import Lesion, make_phantom
from tests.pipelines.threshold_measurer import ThresholdMeasurer

GROWS, GOES, STAYS, HIGH = (
    Lesion((-85, 20, 15), 10, 9),
    Lesion((108, 35, 5), 11, 10),
    Lesion((-90, -25, 0), 9, 8),
    Lesion((-70, 30, 85), 9, 8),
)
SHIFT = (14, -9, 203)
THEN = Series(patient_id="a", study_date="2024-01-01")
NOW = replace(THEN, study_date="2024-07-01")
MEASURER = ThresholdMeasurer()


@pytest.fixture(scope="module")
def earlier():
    volume = make_phantom([GROWS, GOES, STAYS, HIGH], z_range_mm=(-40, 105), size=320, series=THEN)
    findings = MEASURER.measure_many(volume, [lesion.centre_lps for lesion in (GROWS, GOES, STAYS, HIGH)])
    return volume, [replace(f, tracking_id=f"L{n}", tracking_uid=f"1.{n}") for n, f in enumerate(findings)]


@pytest.fixture(scope="module")
def later():
    lesions = [replace(GROWS, long_mm=15, short_mm=13), STAYS]
    return make_phantom(lesions, z_range_mm=(140, 265), slice_mm=2, size=288, shift_mm=SHIFT, seed=1, series=NOW)


def test_tells_found_from_gone_from_outside(earlier, later):
    grows, gone, stays, high = found = follow_up(later, *earlier, MEASURER)
    assert [f.change.outcome for f in found] == ["found", "gone", "found", "outside this scan"]
    assert [(f.tracking_id, f.tracking_uid) for f in found] == [(f"L{n}", f"1.{n}") for n in range(4)]
    assert (grows.status, grows.change.prior_date) == ("measured", "2024-01-01")
    assert grows.change.long_axis.value == pytest.approx(5, abs=1)
    assert grows.change.doubling_days == pytest.approx(182 / (3 * np.log2(1.5)), rel=0.25)
    assert stays.change.long_axis.low < 0 < stays.change.long_axis.high and stays.change.doubling_days is None
    assert gone.point_lps == pytest.approx(np.add(GOES.centre_lps, SHIFT), abs=3)
    assert gone.long_axis is high.long_axis is None

    again = Volume(later.hu[::-1, :, ::-1], later.affine @ _flip(later.shape), series=NOW)
    assert follow_up(again, later, [gone], MEASURER)[0].change.outcome == "gone"


def _flip(shape):
    flip = np.diag([-1.0, 1, -1, 1])
    flip[[0, 2], 3] = shape[0] - 1, shape[2] - 1
    return flip


def test_a_lesion_that_the_model_misses_is_not_gone(earlier, later):
    class Blind(ThresholdMeasurer):
        def measure(self, volume, *, lps, label=""):
            return Finding("declined", kind="nothing", point_lps=tuple(lps))

    volume, findings = earlier
    found = follow_up(later, volume, [findings[0], findings[2], Finding("declined")], Blind())
    assert [finding.change.outcome for finding in found] == ["not found"] * 3


@pytest.mark.parametrize("shape", [(90, 90, 40), (90, 90, 1)])
def test_an_unrelated_scan_gives_no_result(earlier, shape):
    noise = Volume(np.random.default_rng(0).normal(-500, 300, shape), np.diag([3, 3, 3, 1]))
    assert {finding.change.outcome for finding in follow_up(noise, *earlier, MEASURER)} == {"not found"}


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (Series(patient_id="secret1"), Series(patient_id="secret2"), "patient IDs differ"),
        (Series(patient_name="secret^A"), Series(patient_name="secret^B"), "names differ"),
        (replace(THEN, patient_birth_date="1950-01-01"), replace(NOW, patient_birth_date="1960-01-01"), "birth dates"),
        (NOW, THEN, "dated after"),
    ],
)
def test_refuses_two_patients_and_swapped_dates(then, now, message):
    first, second = (Volume(np.zeros((2, 2, 2)), np.eye(4), series=series) for series in (then, now))
    with pytest.raises(InputError, match=message) as error:
        follow_up(second, first, [], MEASURER)
    assert "secret" not in str(error.value)


def test_a_twofold_change_and_a_merger_need_review(earlier, later):
    volume, (grows, *_) = earlier
    small = replace(grows, long_axis=replace(grows.long_axis, value=6))
    assert "twofold" in follow_up(later, volume, [small], MEASURER)[0].reason
    assert all("merged" in finding.reason for finding in follow_up(later, volume, [grows, grows], MEASURER))
