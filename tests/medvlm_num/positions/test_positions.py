from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dicom_tools import InputError
from medvlm_num.checkpoint import load_model, save_model
from medvlm_num.model.generation import generate
from medvlm_num.model.prompt import Prompt
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.positions import POSITIONS, FreezePositions, Layout, Shape, edge_weights
from medvlm_num.positions.compressed import compress
from medvlm_num.settings import Settings

IMAGES = np.random.default_rng(0).uniform(-1, 1, (3, 4, 24, 24)).astype(np.float32)
PROMPTS = [
    Prompt(IMAGES, "size at [NUM] [NUM]", (3, 4), 0.7, 2.0, "size [NUM]", (8,)),
    Prompt(IMAGES[:1, :, :16, :16], "size", (), 1.5, 5.0, "at [NUM] [NUM]", (30, 2)),
]


def build(**options):
    torch.manual_seed(0)
    small = {"words": ["size", "at"], "channels": [4, 4, 4], "width": 32, "heads": 2, "grid": 3}
    model = NumberVLM(Settings().updated({"backbone": small | options, "modix": {"reference_mm": 2.5}})).eval()
    for name, weight in model.named_parameters():
        if ".position." in name:
            torch.nn.init.normal_(weight)
    return model


def hidden(model, prompts):
    batch = model.batch(prompts, with_answers=True)
    given = model.decoder_input(batch, prompts, batch.values)
    return model.backbone.decode(given.embeddings, given.positions, batch.mask, None, given.embedded)


@pytest.mark.parametrize("name", POSITIONS)
def test_each_changes_the_model_and_keeps_its_contract(name, tmp_path):
    model = build(positions=name)
    together = hidden(model, PROMPTS)
    assert torch.allclose(hidden(model, PROMPTS[1:])[0, -4:], together[1, -4:], atol=1e-4)
    cached, uncached = (generate(model, PROMPTS, max_tokens=4, use_cache=use) for use in (True, False))
    assert [reply.text for reply in cached] == [reply.text for reply in uncached]
    save_model(model, tmp_path)
    assert torch.equal(hidden(load_model(tmp_path), PROMPTS), together)
    model.train()(PROMPTS)["loss"].backward()
    assert all(weight.grad.abs().sum() > 0 for weight in model.backbone.position.parameters())
    model.backbone.position = None
    assert not torch.allclose(hidden(model.eval(), PROMPTS)[:, -1], together[:, -1], atol=1e-4)


@pytest.mark.parametrize("name", POSITIONS)
def test_generated_tokens_get_the_bias_that_training_gave_the_answer(name):
    model, prompts = build(positions=name), PROMPTS[:1]
    asked, answered = (model.batch(prompts, with_answers=given) for given in (False, True))
    short, full = (model.decoder_input(b, prompts, b.values).embedded.extras["layout"] for b in (asked, answered))
    bias = model.backbone.position.bias
    assert torch.allclose(bias(short.grown(answered.ids.shape[1]), 1), bias(full, 2)[..., -1:, :], atol=1e-6)


def test_a_relative_bias_reads_its_table_at_the_offset():
    layout = Layout.of(torch.tensor([[-1, 0, 0, 0, 0, 0]]), *[torch.ones(1, 6, dtype=torch.bool)] * 2, PROMPTS[:1], 2)
    position = POSITIONS["relative"](Shape(8, 2, 1, 2))
    bias = position.bias(layout, 6)[1, 0, 0]
    assert torch.allclose(bias[3, 1:5], position.table[1, 0, :2, 1:].flatten(), atol=1e-6)
    assert not bias[[0, 5]].any() and not bias[:, [0, 5]].any()


def test_compression_keeps_a_low_rank_table():
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(60, 16, generator=generator) @ torch.randn(16, 90, generator=generator)
    u, s, v = compress(table)
    assert (u.dtype, v.shape) == (torch.int8, (16, 90))
    assert (u * s @ v.float() - table).norm() < 0.02 * table.norm()


def test_the_loss_weighs_an_object_at_the_edge_more():
    corner = np.zeros((3, 24, 24), np.float32)
    corner[:, :2, 11:13] = 1
    prompt = replace(PROMPTS[0], target_map=corner)
    assert edge_weights([prompt, PROMPTS[1]], 0.3) == pytest.approx([1.275, 1])
    assert (build(edge_weight=0.3)([prompt])["numbers"] / build()([prompt])["numbers"]).item() == pytest.approx(1.275)


@pytest.mark.parametrize(("progress", "frozen"), [(0.1, True), (0.3, False)])
def test_position_parameters_start_frozen(progress, frozen):
    model = build(positions="relative")
    model(PROMPTS)["loss"].backward()
    model.progress = progress
    FreezePositions(0.2)(SimpleNamespace(model=model))
    backbone = model.backbone
    assert (backbone.position.table.grad is None, backbone.patch_code.grad is None) == (frozen, frozen)
    assert backbone.head.weight.grad is not None


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="relative"):
        build(positions="relativ")
