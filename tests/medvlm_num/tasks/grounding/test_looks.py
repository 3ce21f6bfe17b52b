import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medvlm_num.settings import Settings
from medvlm_num.tasks.grounding.evidence import Evidence
from medvlm_num.tasks.grounding.examples import GroundingExamples
from medvlm_num.tasks.grounding.looks import CLOSE_PX, SearchField
from medvlm_num.tasks.grounding.pictures import box_of
from medvlm_num.tasks.grounding.whole import whole_prompt
from medvlm_num.tasks.grounding.wording import Understood


@given(st.integers(0, 200), st.integers(0, 30), st.integers(4, 56), st.integers(4, 13))
def test_a_box_is_where_the_look_shows_it(x, y, width, height):
    box, layers = np.array([x, y, x + width, y + height], float), np.zeros((43, 256), np.uint8)
    layers[y : y + height, x : x + width] = 255
    look = SearchField.close(Evidence(Understood("view", 1), 1, layers, np.ones(4)), box)
    assert box_of(look.crop(layers) >> 7) == pytest.approx(look.to_look(box), abs=1.01)
    assert look.to_working(look.to_look(box)) == pytest.approx(box)


def test_a_whole_question_keeps_its_pixels_and_its_label():
    pictures = [np.full((336, 336, 3), 255, np.uint8), np.full((56, 336), 255, np.uint8)]
    prompt, zoom = whole_prompt(
        pictures, "<|object_ref_start|>T1ce<|object_ref_end|> <|box_start|>(92,150),(99,170)<|box_end|>"
    )
    assert (prompt.text, prompt.values, zoom) == ("T1ce ([NUM],[NUM]),([NUM],[NUM])", (92, 150, 99, 170), 1)
    assert (prompt.images[1, :3, :56] == 1).all() and (prompt.images[1, :3, 56:] == -1).all()


def test_a_lessons_box_bounds_its_target_in_both_looks(scan_list):
    examples, errors = GroundingExamples(scan_list, Settings(backbone={"name": "comparing"})), []
    for lesson in (examples[index] for index in range(48)):
        wide = lesson.wide()
        for taught in (wide, lesson.close(wide.box)) if wide.box.any() else ():
            errors.append(np.abs(box_of(taught.target > 0.4) - taught.box.clip(0, len(taught.target))).max())
    assert np.quantile(errors, 0.9) < CLOSE_PX / 25
    assert np.array_equal(examples[47].wide().target, wide.target)


def test_a_compact_examples_answer_bounds_its_target_map_however_it_is_mirrored(scan_list):
    examples = GroundingExamples(scan_list, Settings())
    prompts, errors = [examples[index] for index in range(80)], []
    for prompt in (prompt for prompt in prompts if prompt.answer_values):
        seen = np.array(box_of((prompt.target_map[0] > 0.4).view(np.uint8))) * 100 / prompt.images.shape[-1]
        errors.append(np.abs(seen - np.clip(prompt.answer_values, 0, 100)).max())
    assert np.quantile(errors, 0.9) < 4
    assert np.array_equal(examples[3].images, prompts[3].images)
