"""What only a GPU can show. CI has none, so these skip even where nothing else may."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from dicom_tools import InputError
from medvlm_num import Measurer
from medvlm_num.checkpoint import load_model, save_model
from medvlm_num.model.generation import generate
from medvlm_num.model.lora import add_lora
from medvlm_num.model.prompt import Prompt
from medvlm_num.stock_modix import apply_modix
from pipelines.phantoms import Lesion, make_phantom
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.training.ddp_run import outcome, torchrun, trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
every = pytest.mark.parametrize("family", ["compact", *tiny.FAMILIES])


@contextmanager
def waits():
    """Collect the places where the host waits for the GPU."""
    places = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)]


def test_the_gpu_is_picked_and_agrees_with_the_cpu(measurer):
    lesions = [Lesion((80, 10, 20), 9, 7), Lesion((-80, 0, 0), 24, 15, 30), Lesion((-70, 0, -110), 40, 30, 70, hu=20)]
    scan, points, gpu = make_phantom(lesions), [lesion.centre_lps for lesion in lesions], Measurer()
    assert gpu.model.device.type == "cuda"
    results = [[*m.measure_many(scan, points), m.ask(scan, "How wide is the body?")] for m in (measurer, gpu)]
    assert [result.status for result in results[0]] == [result.status for result in results[1]]
    lengths = [[(m.value, m.low, m.high) for r in side for m in r.measurements if m.unit == "mm"] for side in results]
    assert len(lengths[0]) >= 4
    np.testing.assert_allclose(*lengths, atol=0.1)


@every
def test_every_backbone_agrees_with_the_cpu(family):
    model, prompts = tiny.nudge(tiny.build(family, modix={"reference_mm": 2})), tiny.examples()
    for on_cpu, on_gpu in zip(*(generate(model.to(d), prompts, max_tokens=4) for d in ("cpu", "cuda")), strict=True):
        assert on_cpu.text == on_gpu.text
        np.testing.assert_allclose(on_cpu.opening, on_gpu.opening, atol=1e-3)


@every
@pytest.mark.parametrize("entropy", ["spectral", "paper"])
def test_a_training_step_does_not_wait_in_our_code(family, entropy):
    model = add_lora(tiny.build(family, modix={"entropy": entropy, "reference_mm": 2}), rank=2).cuda().train()
    model.backbone.cache_gb = 1
    for _ in range(2):  # The second step finds the tower's features cached.
        with waits() as places:
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(tiny.examples())["loss"]
            loss.backward()
    # Qwen3-VL's own DeepStack code indexes by a mask.
    assert not [place for place in places if "medvlm_num" in place]
    assert family == "qwen3_vl" or not places, places


@every
def test_a_decoding_step_waits_once(family):
    model, counts = tiny.nudge(tiny.build(family)).cuda(), []
    always_a_number = torch.nn.functional.one_hot(torch.full((3,), model.backbone.num_id)).cuda()
    model.backbone.logits = lambda hidden: always_a_number
    for steps in (2, 2, 6):
        with waits() as places:
            generate(model, tiny.examples(), max_tokens=steps)
        counts.append(len(places))
    assert counts[2] - counts[1] == 4, places


@every
def test_bfloat16_training_learns_and_its_adapter_loads_on_the_cpu(family, tmp_path):
    options = {"family": family, "device": "cuda", "bfloat16": None, "activation_checkpointing": True}
    short, long = (trainer(tmp_path / str(steps), epoch_length=steps, **options) for steps in (1, 6))
    short.run(), long.run()
    assert outcome(long)["val_loss"] < outcome(short)["val_loss"]
    save_model(long.model, tmp_path)
    (expected, mask), (loaded, _) = (
        tiny.logits(model, tiny.examples()) for model in (long.model, load_model(tmp_path))
    )
    torch.testing.assert_close(loaded[mask.cpu()], expected[mask].cpu(), atol=0.05, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_stock_modix_in_bfloat16(family):
    inputs = tiny.stock_inputs(family, [Prompt(tiny.slices(2), "what is this?")])
    model, strides = tiny.stock(family), []
    with apply_modix(model) as applied:
        for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16)):
            moved = {
                key: value.to(device, dtype if value.is_floating_point() else None) for key, value in inputs.items()
            }
            model.to(device, dtype).generate(**moved, max_new_tokens=3)
            strides.append(applied.reports[0]["stride"])
    assert strides[1] == pytest.approx(strides[0], rel=0.05)


def test_compiled_layers_learn_the_same(tmp_path):
    plain, compiled = (trainer(tmp_path / str(on), device="cuda", compile_layers=on) for on in (False, True))
    plain.run(), compiled.run()
    torch.testing.assert_close(outcome(compiled), outcome(plain), atol=1e-3, rtol=1e-3)


def test_torchrun_over_every_gpu_learns_as_one_cpu_does(tmp_path):
    alone = trainer(tmp_path / "alone")
    alone.run()
    for shared in torchrun(min(torch.cuda.device_count(), 4), tmp_path):
        torch.testing.assert_close(shared, outcome(alone), atol=2e-3, rtol=2e-3)


def test_really_running_out_of_memory_gives_advice(tmp_path):
    running = trainer(tmp_path, family="compact", device="cuda")
    running.model.backbone.logits = lambda hidden: hidden.new_empty(1 << 40)
    with pytest.raises(InputError, match="the GPU ran out of memory: raise"):
        running.run()
