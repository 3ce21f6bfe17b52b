"""A tuned VLM's free answers. Its replies are scripted, so that each rule shows."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from dicom_tools import Volume
from medvlm_num import Measurer
from medvlm_num.model.prompt import Reply
from medvlm_num.records import Record
from medvlm_num.tasks.measuring import conversation
from tests.medvlm_num import tiny_vlms as tiny

SCAN = Volume(np.zeros((20, 20, 3), np.int16), np.eye(4))
SIZE = "How large is it?"


@pytest.fixture
def tuned():
    taught = {"questions": ["how large is it", "describe it"], "measures_points": True, "answer_margins": {}}
    return Measurer(tiny.build("smolvlm", **taught), device="cpu")


@pytest.fixture
def says(monkeypatch):
    def script(text, *numbers):
        reply = Reply(text, np.reshape(numbers, (-1, 3)), np.ones(1), None, {})
        monkeypatch.setattr(conversation, "generate", lambda *_, **__: [reply])

    return script


def with_margins(measurer, margins):
    measurer.model.settings = replace(measurer.model.settings, answer_margins=margins)
    return measurer


def test_an_untaught_question_is_answered_by_the_model(tuned, monkeypatch):
    monkeypatch.setattr(conversation, "MAX_TOKENS", 4)
    answer = tuned.ask(SCAN, "Describe image 2")
    assert (answer.status, answer.measurements, answer.key_slice) == ("review", (), 1)
    assert answer.text.startswith(conversation.NOT_A_MEASUREMENT) and "not trained" in answer.reason


@pytest.mark.parametrize("question", [SIZE, "How large is the aorta?"], ids=["uncalibrated", "untaught"])
def test_numbers_and_intervals_stay_in_the_text(tuned, says, question):
    says("It is [NUM] mm.", [12.34, 10, 15])
    answer = with_margins(tuned, {"how large is the aorta": {"mm": 1}}).ask(SCAN, question)
    assert (answer.text, answer.measurements) == (f"{conversation.NOT_A_MEASUREMENT}It is 12.3 (10 to 15) mm.", ())


def test_only_a_calibrated_unit_of_a_taught_question_is_a_measurement(tuned, says):
    says("On image [NUM], [NUM] x [NUM] mm and [NUM] HU.", [2, 2, 2], [12, 10, 15], [8, 7, 9], [40, 30, 50])
    answer = with_margins(tuned, {"how large is it": {"mm": 0.5}}).ask(SCAN, "how LARGE is it")
    assert answer.text == "On image 2, 12 (9.5 to 15.5) x 8 (6.5 to 9.5) mm and 40 (30 to 50) HU."
    assert [(m.value, m.low, m.high) for m in answer.measurements] == [(12, 9.5, 15.5), (8, 6.5, 9.5)]
    assert answer.status == "review" and "other numbers are not calibrated" in answer.reason


def test_a_taught_description_is_plain_unless_it_spells_out_a_size(tuned, says):
    says("A lung nodule.")
    assert tuned.ask(SCAN, "Describe it").text == "A lung nodule."
    says("A 5 mm nodule.")
    assert tuned.ask(SCAN, "Describe it").text.startswith(conversation.NOT_A_MEASUREMENT)


def test_a_model_saved_without_margins_answers_what_it_was_taught_as_before(tuned, says):
    says("It is [NUM] mm.", [12.34, 10, 15])
    answer = with_margins(tuned, None).ask(SCAN, SIZE)
    assert (answer.text, [m.value for m in answer.measurements]) == ("It is 12.3 mm.", [12.34])


def test_margins_make_intervals_hold_nine_in_ten_and_need_enough_answers(tuned, says, tmp_path):
    nib.save(nib.Nifti1Image(SCAN.hu, np.eye(4)), image := tmp_path / "scan.nii")
    record = Record("case", "patient", "calibration", "conversation", str(image), question=SIZE)
    records = [replace(record, answer=f"It is {15 + miss} mm.") for miss in range(1, 20)]
    says("It is [NUM] mm.", [12, 10, 15])
    assert conversation.calibrate_answers(tuned.model, records) == {"how large is it": {"mm": 18}}
    assert conversation.calibrate_answers(tuned.model, records[1:]) == {}
    says("It is [NUM] HU.", [12, 10, 15])
    assert conversation.calibrate_answers(tuned.model, records) == {}
