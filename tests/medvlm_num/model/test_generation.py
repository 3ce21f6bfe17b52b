from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from medvlm_num.model.codecs import CODECS
from medvlm_num.model.generation import generate
from medvlm_num.tasks.measuring import form
from tests.medvlm_num import tiny_vlms as tiny


@pytest.mark.parametrize("name", sorted(CODECS.keys() - {"scalar"}))  # A scalar score needs thousands of dimensions.
def test_each_codec_learns_two_answers_and_generates_them(name):
    model, first = tiny.build("compact", codec={"name": name, "gain": 1}), tiny.examples()[0]
    prompts = [first, replace(first, text="how wide is it? [NUM]", values=(3,), answer_values=(41.5, -2))]
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(100):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 100)
        optimizer.zero_grad()
        model(prompts)["loss"].backward()
        optimizer.step()
    for prompt, reply in zip(prompts, generate(model, prompts, max_tokens=20, draft=first.answer), strict=True):
        # A first number that is slightly off goes back in through an embedding that "individual" never trained.
        count = 1 if name == "individual" else 2
        assert reply.text.startswith("size [NUM]") if name == "individual" else reply.text == prompt.answer
        assert reply.numbers[:count, 0] == pytest.approx(prompt.answer_values[:count], abs=1.5)


def test_the_words_of_a_right_draft_take_no_step(released):
    hu = np.where(np.hypot(*np.mgrid[-24:24, -24:24]) < 9, 30, -850).astype(np.float32)[None]
    prompt, model = form.question_about(hu, (50.0, 50.0, 10.0), field_mm=30, step_mm=2), released.model
    replies, steps = [], []
    for draft in ("", form.answer_for(form.LESION)):
        with mock.patch.object(model.backbone, "decode", wraps=model.backbone.decode) as decode:
            replies += generate(model, [prompt], max_numbers=len(form.FIELDS), draft=draft)
        steps.append(decode.call_count)
    assert steps == [16, len(form.FIELDS)] and replies[0].text == replies[1].text
    np.testing.assert_allclose(replies[0].numbers, replies[1].numbers, atol=0.01)
