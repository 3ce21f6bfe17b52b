"""What every backbone must do."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from medvlm_num.checkpoint import load_model, read_weights, save_model
from medvlm_num.model.generation import generate
from medvlm_num.model.lora import add_lora
from medvlm_num.model.prompt import Prompt
from tests.medvlm_num import tiny_vlms as tiny

pretrained = pytest.mark.parametrize("family", tiny.FAMILIES)
every = pytest.mark.parametrize("family", ["compact", *tiny.FAMILIES])
FOLLOW_MM = {"reference_mm": 2.0}
PLAIN = [Prompt(tiny.slices(2), "what is this?"), Prompt(tiny.slices(1, 1), "and how wide is that one?")]


def assert_same_replies(ours, theirs):
    assert [reply.text for reply in ours] == [reply.text for reply in theirs]
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one.numbers, other.numbers, atol=0.02)
        np.testing.assert_allclose(one.opening, other.opening, atol=1e-4)
        assert one.strides["slices"] == pytest.approx(other.strides["slices"], rel=1e-3)


@pretrained
def test_stride_one_reproduces_the_stock_tokens_and_logits(family):
    model, inputs = tiny.build(family, modix={"entropy": "off"}), tiny.stock_inputs(family, PLAIN)
    ours, mask = tiny.logits(model, PLAIN)
    assert torch.equal(model.batch(PLAIN).ids[mask], inputs["input_ids"][mask])
    torch.testing.assert_close(ours[mask][:, :-1], tiny.stock(family)(**inputs).logits[mask], atol=2e-4, rtol=0)


@pretrained
def test_an_untrained_model_answers_as_the_stock_one(family):
    model, inputs = tiny.build(family, modix={"entropy": "off"}), tiny.stock_inputs(family, PLAIN[:1])
    ids = tiny.stock(family).generate(**inputs, max_new_tokens=6, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert generate(model, PLAIN[:1], max_tokens=6)[0].text == model.backbone.answer_text(ids.tolist())


@every
def test_cached_equals_uncached_and_a_padded_batch_equals_single_inputs(family):
    model, prompts = tiny.nudge(tiny.build(family, modix=FOLLOW_MM)), tiny.examples()
    together = generate(model, prompts, max_tokens=5)
    assert family == "compact" or any(len(reply.numbers) for reply in together)
    assert any(abs(reply.strides["slices"][0] - 1) > 0.01 for reply in together)
    assert_same_replies(together, generate(model, prompts, max_tokens=5, use_cache=False))
    assert_same_replies(together, [generate(model, [prompt], max_tokens=5)[0] for prompt in prompts])


@every
@pytest.mark.parametrize("use_cache", [True, False])
def test_a_draft_changes_no_answer_whether_it_is_right_or_goes_wrong(family, use_cache):
    model, prompts = tiny.nudge(tiny.build(family, modix=FOLLOW_MM)), tiny.examples()
    script, logits = model.backbone.answer_ids("the [NUM] box is [NUM] in it [NUM]"), model.backbone.logits

    def answered(draft):
        steps = iter([*script, model.backbone.end_id])
        model.backbone.logits = lambda hidden: logits(hidden).index_fill(1, torch.tensor(next(steps)), 1e4)
        return generate(model, prompts, draft=draft, use_cache=use_cache)

    expected = answered("")
    assert [len(reply.numbers) for reply in expected] == [3, 3, 3]
    for draft in ("the [NUM] box is [NUM] in it [NUM]", "the [NUM] box mm [NUM] is it", "how wide"):
        assert_same_replies(answered(draft), expected)


@every
def test_training_sees_the_prompt_as_generation_does(family):
    model, prompt = tiny.build(family), tiny.examples()[:1]
    alone, answered = tiny.logits(model, prompt)[0], tiny.logits(model, prompt, with_answers=True)[0]
    torch.testing.assert_close(answered[:, : alone.shape[1]], alone, atol=2e-4, rtol=0)


@every
def test_numbers_slices_and_strides_reach_the_answer(family):
    model, prompt = tiny.build(family, modix=FOLLOW_MM), tiny.examples()[0]
    base = tiny.logits(model, [prompt])[0][0, -1]
    for change in ({"values": (13.5, 40)}, {"images": tiny.slices(2, 5)}, {"step_mm": 3.0}):
        assert (tiny.logits(model, [replace(prompt, **change)])[0][0, -1] - base).abs().max() > 1e-4


@pretrained
def test_the_first_stage_trains_the_projector_and_the_number_rows_alone(family):
    model = tiny.build(family).train()
    model(tiny.examples())["loss"].backward()
    trained = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    assert {name.split(".")[1] for name in trained} == {"projector", "num_in", "num_out"}
    assert all(gradient.abs().max() > 0 for gradient in trained.values())


@every
def test_gradients_reach_every_lora_layer_and_no_pretrained_tower(family):
    model = tiny.nudge(add_lora(tiny.build(family), rank=2)).train()
    model(tiny.examples())["loss"].backward()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)
    adapters = {name: weight.grad for name, weight in model.named_parameters() if ".lora_" in name}
    assert all(gradient.isfinite().all() for gradient in adapters.values())
    if family != "compact":
        assert all(gradient.abs().max() > 0 for gradient in adapters.values())
        assert len(adapters) == sum(".lora_" in name for name, _ in model.backbone.decoder.named_parameters()) > 0


@every
def test_saving_loading_and_merging_keep_the_answers_over_two_stages(family, tmp_path):
    model, prompts = tiny.build(family), tiny.examples()
    for rank in (2, 3):
        before = tiny.logits(model, prompts)[0]
        tiny.nudge(add_lora(model, rank=rank)).eval()
        expected, mask = tiny.logits(model, prompts, with_answers=True)
        assert not torch.allclose(tiny.logits(model, prompts)[0], before, atol=0.01)
        replies = generate(model, prompts, max_tokens=3)
        save_model(model, tmp_path)
        model = load_model(tmp_path)
        assert not any("lora" in name for name in model.state_dict())
        torch.testing.assert_close(
            tiny.logits(model, prompts, with_answers=True)[0][mask], expected[mask], atol=5e-4, rtol=0
        )
        assert_same_replies(generate(model, prompts, max_tokens=3), replies)
    assert not any(".stock." in name and ".lora_" not in name for name in read_weights(tmp_path))


@pretrained
def test_bfloat16_weights_keep_positions_and_trained_weights_in_float32(family):
    model, prompts = add_lora(tiny.build(family, options={"dtype": "bfloat16"}), rank=2), tiny.examples()
    batch = model.batch(prompts)
    with torch.autocast("cpu", torch.bfloat16):
        assert model.decoder_input(batch, prompts, batch.values).positions.dtype == torch.float32
        loss = model(prompts)["loss"]
    assert {weight.dtype for weight in model.parameters() if weight.requires_grad} == {torch.float32}
    assert loss.item() == pytest.approx(tiny.build(family)(prompts)["loss"].item(), rel=0.1)
    assert len(generate(model, prompts, max_tokens=2)) == 3


@pretrained
def test_cached_features_are_the_towers_own_and_it_runs_once(family, monkeypatch):
    model, prompts = tiny.build(family, options={"vision_layers": 2}).train(), tiny.examples()
    expected = tiny.logits(model, prompts)[0]
    model.backbone.cache_gb = 1
    tiny.logits(model, prompts[1:])
    torch.testing.assert_close(tiny.logits(model, prompts)[0], expected, atol=2e-4, rtol=0)
    monkeypatch.setattr(model.backbone.family, "features", None)
    torch.testing.assert_close(tiny.logits(model, prompts)[0], expected, atol=2e-4, rtol=0)
