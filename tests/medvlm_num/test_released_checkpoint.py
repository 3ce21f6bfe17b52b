"""The bundle of release 0.1."""

import pytest

from dicom_tools import InputError
from pipelines.phantoms import BODY_WIDTH_MM, Lesion, make_phantom

NODULE = Lesion((-85, 10, 20), 14, 10, 30)


def test_a_format_1_checkpoint_still_measures_and_answers(released):
    scan = make_phantom([NODULE], z_range_mm=(0, 40))
    finding = released.measure(scan, lps=NODULE.centre_lps)
    assert finding.status == "measured" and finding.long_axis.value == pytest.approx(14, abs=1.5)
    assert released.measure(scan, lps=(0, -150, 20)).status == "declined"
    answer = released.ask(scan, "How wide is the body on image 3?")
    assert answer.status == "measured" and answer.measurements[0].value == pytest.approx(BODY_WIDTH_MM, rel=0.02)


def test_it_refuses_what_it_cannot_do(released):
    scan = make_phantom([NODULE], z_range_mm=(0, 40), size=256)
    assert released.ask(scan, "How wide is the liver on image 3?").status == "declined"
    assert released.ask(scan, "What is the volume of the left lung?").status == "declined"
    assert released.ask(scan, "What is the largest area of the right lung?").findings[0].has("middle slice")
    with pytest.raises(InputError, match="draws no outline"):
        released.measure(scan, lps=NODULE.centre_lps, include_lps=[NODULE.centre_lps])
