import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from medvlm_num.model.backbones.families import CACHE_ARGUMENT
from medvlm_num.model.prompt import Prompt
from medvlm_num.stock_modix import apply_modix, stretch
from tests.medvlm_num import tiny_vlms as tiny

pretrained = pytest.mark.parametrize("family", tiny.FAMILIES)
PROMPTS = [Prompt(tiny.slices(2), "what is this?", step_mm=3), Prompt(tiny.slices(1, 1), "how wide?", step_mm=3)]


def scores(model, inputs, **options):
    options |= {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**inputs, **options).logits, 1)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=3e-4, rtol=0)


@pretrained
def test_it_changes_generate_and_removing_it_restores_the_model(family):
    model, inputs = tiny.stock(family), tiny.stock_inputs(family, PROMPTS)
    plain, attributes = scores(model, inputs), set(vars(model))
    with apply_modix(model, entropy="off"):
        assert_close(scores(model, inputs), plain)
    with apply_modix(model, max_stride=0.3) as applied:
        cached = scores(model, inputs)
        assert [report["slices"] for report in applied.reports] == [pytest.approx([0.3] * n) for n in (2, 1)]
        assert (cached - plain).abs().max() > 0.01
        assert_close(scores(model, inputs, use_cache=False), cached)
        assert_close(scores(model, tiny.stock_inputs(family, PROMPTS[1:])), cached[1:])
    assert torch.equal(scores(model, inputs), plain)
    assert set(vars(model)) == attributes


@pretrained
@pytest.mark.parametrize("entropy", ["spectral", "paper"])
def test_it_agrees_with_the_backbone(family, entropy):
    model, settings = tiny.stock(family), {"entropy": entropy, "reference_mm": 2.0, "alpha": 0.3}
    ours, mask = tiny.logits(tiny.build(family, modix=settings), PROMPTS)
    with apply_modix(model, step_mm=3, **settings):
        assert_close(model(**tiny.stock_inputs(family, PROMPTS)).logits[mask], ours[mask][:, :-1])


@pretrained
def test_strides_without_a_mask_are_not_taken_for_packed_sequences(family):
    model, inputs = tiny.stock(family), tiny.stock_inputs(family, PROMPTS[:1])
    with apply_modix(model, max_stride=0.5):
        masked = model(**inputs, use_cache=False).logits
        del inputs["attention_mask"]
        assert_close(model(**inputs, use_cache=False).logits, masked)


def test_labelled_answers_do_not_count_towards_the_strides():
    model, inputs = tiny.stock("internvl"), tiny.stock_inputs("internvl", PROMPTS[:1])
    answer = torch.arange(40, 60)[None]
    ids = torch.cat([inputs["input_ids"], answer], 1)
    labels = torch.cat([torch.full_like(inputs["input_ids"], -100), answer], 1)
    with apply_modix(model) as applied:
        model(**inputs)
        (asked,) = applied.reports
        model(input_ids=ids, labels=labels, pixel_values=inputs["pixel_values"])
        assert applied.reports[0]["stride"] == pytest.approx(asked["stride"], rel=1e-5)


def test_slice_strides_follow_millimetres():
    model, image = tiny.stock("smolvlm"), tiny.slices(1)
    inputs = tiny.stock_inputs("smolvlm", [Prompt(image.repeat(2, 0), "what is this?")])
    with apply_modix(model, step_mm=[1, 2.5], reference_mm=2) as applied:
        model.generate(**inputs, max_new_tokens=2, num_beams=2)
        thin, thick = applied.reports[0]["slices"]
        assert thick / thin == pytest.approx(2.5)
        applied.step_mm = [1, 2, 3]
        with pytest.raises(InputError, match="3 entries for 2 images"):
            model(**inputs)


def test_what_it_cannot_do_is_refused():
    model, inputs = tiny.stock("smolvlm"), tiny.stock_inputs("smolvlm", PROMPTS[:1])
    with pytest.raises(InputError, match="needs reference_mm"):
        apply_modix(model, step_mm=2)
    with apply_modix(model):
        with pytest.raises(InputError, match="already applied"):
            apply_modix(model)
        with pytest.raises(InputError, match="needs input_ids"):
            model(inputs_embeds=torch.zeros(1, 3, 32))
        cache = getattr(model(**inputs, use_cache=True), CACHE_ARGUMENT)
        del inputs["attention_mask"]
        with pytest.raises(InputError, match="all images in the first call"):
            model(**inputs, **{CACHE_ARGUMENT: cache})


@given(st.lists(st.floats(0.125, 4), min_size=1, max_size=30))
def test_stretching_plain_positions_adds_up_the_steps(values):
    steps = torch.tensor([values])
    assert_close(stretch(torch.arange(len(values))[None], steps), steps.cumsum(1) - steps)


def test_stretching_m_rope_scales_an_image_on_every_axis():
    native = torch.tensor([[0, 1, 1, 1, 1, 3], [0, 1, 1, 2, 2, 3], [0, 1, 2, 1, 2, 3]])[:, None]
    expected = [[0, 1, 1, 1, 1, 2], [0, 1, 1, 1.5, 1.5, 2], [0, 1, 1.5, 1, 1.5, 2]]
    assert stretch(native, torch.tensor([[1, 0.5, 0.5, 0.5, 0.5, 1]]))[:, 0].tolist() == expected


def test_calling_forward_directly_does_not_pass_it_by():
    model, inputs = tiny.stock("llava"), tiny.stock_inputs("llava", PROMPTS)
    plain = model(**inputs).logits
    with apply_modix(model, max_stride=0.3):
        assert torch.equal(model.forward(**inputs).logits, model(**inputs).logits)
        assert not torch.allclose(model(**inputs).logits, plain, atol=0.01)
