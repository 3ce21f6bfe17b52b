import numpy as np
import pytest

from dicom_tools import InputError, Volume
from medvlm_num import Measurer
from medvlm_num.tasks.measuring.free_text import free_text_prompt, window_for
from tests.medvlm_num import tiny_vlms as tiny

SCAN = Volume(np.broadcast_to(np.arange(12, dtype=np.int16) * 20 - 100, (40, 40, 12)), np.diag([2, 2, 3, 1]))


@pytest.fixture(scope="module")
def stock():
    return Measurer(tiny.folder("smolvlm"), device="cpu")


def test_a_stock_model_answers_in_text_and_measures_nothing(stock):
    answer = stock.ask(SCAN, "How wide is the body on image 4, in [NUM] mm?")
    assert (answer.status, answer.measurements, answer.image.number) == ("review", (), 4)
    assert answer.text.startswith("Not a measurement.")
    assert "image 4 in a soft tissue window" in answer.reason
    assert answer.strides["text"] + answer.strides["vision"] == pytest.approx(1)
    assert stock.measure(SCAN, voxel=(20, 20, 5)).status == "declined"
    with pytest.raises(InputError, match="no image 40"):
        stock.ask(SCAN, "What is on image 40?")


def test_it_is_shown_the_named_slice_in_the_named_window(stock):
    prompt, ks = free_text_prompt(SCAN, "Describe image 9 in the liver window", stock.model)
    assert ks == (8,)
    assert prompt.images[0, :3, 12, 12] == pytest.approx(0)  # 60 HU, that window's level.
    assert len(set(np.diff(free_text_prompt(SCAN, "Describe the scan", stock.model)[1]))) == 1


@pytest.mark.parametrize(
    ("question", "window"),
    [
        ("Is there a nodule in the left LUNG?", "lung"),
        ("Show the lungs in a soft-tissue window", "soft tissue"),
        ("Any rib fracture?", "bone"),
        ("Describe what is distributed here", "soft tissue"),
    ],
)
def test_the_window_follows_the_question(question, window):
    assert window_for(question) == window
