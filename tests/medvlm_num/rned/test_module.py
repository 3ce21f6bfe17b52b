from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model

from dicom_tools import InputError
from medvlm_num import apply_modix
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.rned.causal import EXAMPLES, KINDS, language_model, loss, train, wrapped


def pictures(slices):
    return list(np.uint8(np.rint((slices[:, :3] + 1) * 127.5)).transpose(0, 2, 3, 1))


def values(replies):
    return np.array([astuple(number) for reply in replies for number in reply.numbers])


@pytest.mark.parametrize("kind", KINDS)
def test_any_language_model_learns_to_write_numbers_alone_or_in_a_batch(kind):
    rned = train(wrapped(language_model(kind)), EXAMPLES, 150)
    replies = rned.answer(EXAMPLES)
    assert values(replies)[:, 0] == pytest.approx([20.75, 1.5, 99], abs=0.5)
    assert all(low < value < high for value, low, high in values(replies))
    assert replies[0].text == f"{replies[0].numbers[0].value:.1f} mm" and all(reply.complete for reply in replies)
    np.testing.assert_allclose(values(rned.answer(EXAMPLES, batch_size=1)), values(replies), atol=0.02)
    assert not rned.answer(EXAMPLES, max_tokens=2)[0].complete


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1000, 3000), (1e6, 2e6)])
def test_the_scale_suits_any_range_and_a_prompts_number_decides_the_answer(low, high):
    a, b = (low + share * (high - low) for share in (0.2, 0.7))
    examples = [{"prompt": f"{asked}?", "answer": f"{answer}"} for asked, answer in ((a, b), (b, a))]
    rned = train(wrapped(language_model(), low=low, high=high), examples, 70)
    assert values(rned.answer(examples))[:, 0] == pytest.approx([b, a], abs=rned.settings.resolution)


def test_the_loss_does_not_depend_on_the_length_of_hidden_states():
    rned = wrapped(model := language_model())
    before = rned(**rned.collate(EXAMPLES)).number_loss
    model.model.norm.weight.data *= 50
    torch.testing.assert_close(rned(**rned.collate(EXAMPLES)).number_loss, before)


def test_the_model_is_left_as_it_was_and_at_first_answers_as_it_did():
    rned = wrapped(model := language_model()).train()
    ids = torch.tensor([rned.tokenizer.encode("why?\n")])
    stock = model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
    assert rned.answer(["why?"], max_tokens=6)[0].text == rned.tokenizer.decode(stock, skip_special_tokens=True).strip()
    assert model.training and loss(rned) > 0
    assert torch.equal(model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :], stock)


def test_bfloat16_rounds_no_angle():
    rned = train(wrapped(language_model()), EXAMPLES, 70)
    before = values(rned.answer(EXAMPLES))
    np.testing.assert_allclose(values(rned.bfloat16().answer(EXAMPLES)), before, atol=0.3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_with_modix_it_agrees_with_our_backbone(family):
    prompts = [Prompt(tiny.slices(2), "at [NUM] it is?", (12.5,)), Prompt(tiny.slices(1, 1), "how wide?")]
    asked = [{"prompt": p.text.replace("[NUM]", "12.5"), "images": pictures(p.images)} for p in prompts]
    ours = tiny.build(family, codec={"low": 0, "high": 100, "gain": None}, modix={"max_stride": 0.5})
    rned = wrapped(tiny.stock(family), family, image_px=tiny.PX)
    with torch.no_grad():
        batch = ours.batch(prompts)
        given = ours.decoder_input(batch, prompts, batch.values)
        state = ours.backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded)[:, -1].sum(0)
        rned.num_out.copy_(ours.backbone.num_out.copy_(state))  # So that both answer with numbers.
    expected = np.concatenate([reply.numbers for reply in generate(ours, prompts, max_tokens=2)])
    with apply_modix(rned, max_stride=0.5):
        np.testing.assert_allclose(values(rned.answer(asked, max_tokens=2)), expected.clip(0, 100), atol=0.3)
        answered = [replace(p, answer="[NUM]", answer_values=(30,)) for p in prompts]
        number_loss = rned(**rned.collate([example | {"answer": "30"} for example in asked])).number_loss
    assert len(expected) >= 2 and number_loss.item() == pytest.approx(8 * ours(answered)["numbers"].item(), rel=1e-3)


def test_under_peft_modix_sees_the_prompt_alone_in_training():
    model = get_peft_model(tiny.stock("smolvlm"), LoraConfig(target_modules=r".*text_model.*q_proj"))
    rned, example = wrapped(model, "smolvlm"), {"prompt": "how wide?", "images": pictures(tiny.slices(1))}
    with apply_modix(model) as modix:
        rned.answer([example], max_tokens=1)
        expected = modix.reports[0]["stride"]
        rned(**rned.collate([example | {"answer": "It is 5 mm, I think"}, EXAMPLES[0]])).loss.backward()
        assert modix.reports[0]["stride"] == pytest.approx(expected, rel=1e-4)
    assert rned.num_in.grad.any() and all(p.grad.any() for name, p in rned.named_parameters() if "lora_B" in name)


def test_trainer_trains_evaluates_and_resumes_with_a_tied_head(tmp_path):
    def run(**resume):
        rned = wrapped(language_model())
        options = {"max_steps": 4, "save_steps": 2, "learning_rate": 1e-2, "gradient_accumulation_steps": 2}
        args = hf.TrainingArguments(tmp_path, use_cpu=True, gradient_checkpointing=True, report_to=[], **options)
        trainer = hf.Trainer(rned, args, rned.collate, EXAMPLES * 8, EXAMPLES)
        trainer.train(**resume)
        assert trainer.evaluate()["eval_loss"] == pytest.approx(loss(rned), rel=1e-4)
        return loss(rned)

    whole = run()
    assert whole < 0.8 * loss(wrapped(language_model()))
    assert run(resume_from_checkpoint=str(tmp_path / "checkpoint-2")) == pytest.approx(whole, rel=1e-3)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"prompt": "?", "answer": "In 2024"}, "example 2 .* 2024, outside 0 to 100"),
        ({"prompt": "?", "answer": 5}, 'text under the key "answer"'),
        ({"question": "?", "answer": "5"}, 'text under the key "prompt"'),
        ({"prompt": "1e99", "answer": "5"}, "too large"),
        ({"prompt": "?" * 3000, "answer": "5"}, "the model reads 2048"),
        ({"prompt": "?", "answer": "5", "images": ["a.png"]}, "only these kinds of model"),
    ],
)
def test_a_bad_example_is_named(example, message):
    with pytest.raises(InputError, match=message):
        wrapped(language_model()).collate([EXAMPLES[0], example])


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9), np.int16), np.zeros((9, 9)), np.zeros((3, 9, 9), np.uint8), "no.png"]
)
def test_an_image_that_would_be_misread_is_refused(image):
    with pytest.raises(InputError, match="an image"):
        wrapped(tiny.stock("smolvlm"), "smolvlm").answer([{"prompt": "?", "images": [image]}])


def test_bad_uses_are_named():
    for options, message in (({"low": 100}, "low below high"), ({"resolution": 1e-9}, "resolution must be")):
        with pytest.raises(InputError, match=message):
            wrapped(language_model(), **options)
    with pytest.raises(InputError, match="not a causal language model"):
        wrapped(language_model().model)
    with pytest.raises(InputError, match="list of prompts"):
        (rned := wrapped(language_model())).answer("Which?")
    with pytest.raises(InputError, match="give peft the model"):
        get_peft_model(rned, LoraConfig(target_modules=["q_proj"]))(**rned.collate(EXAMPLES))
