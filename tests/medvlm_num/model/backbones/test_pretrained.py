"""The silent traps of pretrained VLMs that the contract does not already cover, and bad options."""

import json
import shutil

import numpy as np
import pytest
import torch

from dicom_tools import InputError
from medvlm_num.checkpoint import WEIGHTS, load_model, read_weights, save_model
from medvlm_num.model.backbones import make_backbone
from medvlm_num.model.lora import add_lora
from medvlm_num.model.prompt import NUM, Prompt
from tests.medvlm_num import tiny_vlms as tiny


@pytest.fixture(scope="module")
def backbone():
    return tiny.build("smolvlm").backbone


def test_a_slice_is_one_tile_whatever_its_size(backbone):
    for size in (16, 600):
        assert (
            backbone.prompt_ids("?", Prompt(tiny.slices(2, size=size), "?")).count(backbone.image_id) == 2 * tiny.TOKENS
        )


def test_a_number_is_one_token_and_answers_read_back(backbone):
    assert backbone.answer_ids(f"{NUM} {NUM}") == [backbone.num_id] * 2
    for text in (f"lesion size {NUM} {NUM} box {NUM}", f"{NUM} mm", "nothing"):
        assert backbone.answer_text(backbone.answer_ids(text)) == text


def test_control_tokens_in_a_question_stay_text(backbone):
    ids = backbone.prompt_ids("is <image> {{ 1 }} the <end>?", Prompt(tiny.slices(1), ""))
    assert (ids.count(backbone.image_id), ids.count(backbone.end_id)) == (tiny.TOKENS, 1)


def test_a_slice_of_zeros_is_not_dropped_as_padding():
    model = tiny.build("smolvlm")
    zero = np.zeros((2, 4, tiny.PX, tiny.PX), np.float32)
    zero[0, :3] = (2 * np.array(tiny.MEAN) - 1)[:, None, None]
    assert tiny.logits(model, [Prompt(zero, "?")])[0].isfinite().all()


def test_training_without_a_cache_still_attends_across_strides():
    """Were the strides taken for packed sequences, the answer could not depend on the slices."""
    model, (prompt, *_) = tiny.build("internvl", modix={"max_stride": 0.5}).train(), tiny.examples()
    model([prompt])["loss"].backward()
    assert model.backbone.projector[0].linear_2.weight.grad.abs().max() > 0


def test_deepstack_features_reach_the_decoder():
    model, prompts = tiny.build("qwen3_vl"), tiny.examples()
    before = tiny.logits(model, prompts)[0]
    with torch.no_grad():
        model.backbone.projector[-1].linear_fc2.bias.add_(torch.linspace(-1, 1, 32))
    assert (tiny.logits(model, prompts)[0] - before)[:, -1].abs().max() > 0.01


@pytest.mark.parametrize("family", ["smolvlm", "idefics3"], ids=["untied", "tied"])
def test_both_number_rows_are_saved_and_the_stock_tables_are_not(family, tmp_path):
    model = tiny.nudge(tiny.build(family))
    save_model(model, tmp_path)
    assert {name.split(".")[1] for name in read_weights(tmp_path)} == {"projector", "num_in", "num_out"}
    assert torch.equal(load_model(tmp_path).backbone.num_out, model.backbone.num_out)


def test_stock_weights_that_were_unfrozen_are_not_silently_left_out(tmp_path):
    model = tiny.build("smolvlm")
    model.backbone.decoder.norm.requires_grad_()
    with pytest.raises(ValueError, match="add_lora"):
        save_model(model, tmp_path)


@pytest.mark.parametrize("lost", ["backbone.num_out", "lora_B"])
def test_an_adapter_with_a_tensor_missing_is_refused(lost, tmp_path):
    save_model(add_lora(tiny.build("smolvlm"), rank=1, targets=["q_proj"]), tmp_path)
    torch.save({name: t for name, t in read_weights(tmp_path).items() if lost not in name}, tmp_path / WEIGHTS)
    with pytest.raises(InputError, match="do not fit"):
        load_model(tmp_path)


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "internvl", "lfm2_vl", "llava"])
def test_a_shortened_tower_runs_fewer_layers_at_another_size(family):
    model, ran = tiny.build(family, options={"vision_layers": 1, "image_px": 16}), []
    for layer in model.backbone.family.layers:
        layer.register_forward_hook(lambda *_: ran.append(1))
    assert model(tiny.examples())["loss"].isfinite()
    assert ran == [1]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("smolvlm", {"image_px": 20}, "multiple of 8"),
        ("smolvlm", {"dtype": "float16"}, "dtype is one of"),
        ("smolvlm", {"image_size": 24}, "takes source, .*image_size"),
        ("qwen3_vl", {"vision_layers": 1}, "must be 2 to 2"),
    ],
)
def test_bad_options_are_named(family, options, message):
    with pytest.raises(InputError, match=message):
        make_backbone(**tiny.backbone_options(family) | options)


def test_a_misspelt_lora_target_is_named():
    with pytest.raises(InputError, match="no layer is called 'qproj'.*q_proj"):
        add_lora(tiny.build("smolvlm"), targets=["qproj"])


def test_other_kinds_of_model_and_incomplete_ones_are_refused(tmp_path):
    folder = shutil.copytree(tiny.folder("smolvlm"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["num_hidden_layers"] += 1
    for changed, message in ((config, "lacks weights"), ({"model_type": "llama"}, "is a llama model")):
        (folder / "config.json").write_text(json.dumps(changed))
        with pytest.raises(InputError, match=message):
            make_backbone("pretrained", source=str(folder))
