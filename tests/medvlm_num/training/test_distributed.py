"""Sharing a step out, among processes or in parts, changes nothing that is learnt."""

import pytest
import torch

from dicom_tools import InputError
from medvlm_num.model.generation import generate
from medvlm_num.training.distributed import join_processes
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.training.ddp_run import outcome, torchrun, trainer


def trained(folder, **options):
    running = trainer(folder, **options)
    running.run()
    return outcome(running)


def test_two_processes_learn_and_validate_as_one_does(tmp_path):
    alone = trained(tmp_path / "alone")
    for shared in torchrun(2, tmp_path, CUDA_VISIBLE_DEVICES=""):
        torch.testing.assert_close(shared, alone, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("family", ["compact", "qwen3_vl", "lfm2_vl"])
def test_accumulation_and_checkpointing_keep_the_result(family, tmp_path):
    plain = trained(tmp_path / "plain", family=family)
    frugal = trained(tmp_path / "frugal", family=family, accumulation_steps=3, activation_checkpointing=True)
    torch.testing.assert_close(frugal, plain, atol=1e-5, rtol=1e-5)
    assert (plain["weights"] - trained(tmp_path / "short", family=family, max_epochs=1)["weights"]).abs().max() > 1e-3


def test_checkpointing_keeps_less_for_the_backward_pass(tmp_path):
    def kept_bytes(**options):
        sizes, model = [], trainer(tmp_path, family="compact", **options).model.train()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            model(tiny.examples())
        return sum(sizes)

    assert kept_bytes(activation_checkpointing=True) < kept_bytes() / 2


def test_a_run_with_another_lora_rank_does_not_resume(tmp_path):
    trained(tmp_path)
    with pytest.raises(InputError, match="other settings"):
        trained(tmp_path, rank=3)


def test_torchrun_and_its_overlay_need_each_other(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="start the command with `torchrun"):
        join_processes()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="add multi_gpu.json"):
        trainer(tmp_path)


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), InputError, "the GPU ran out of memory: "),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), InputError, "the machine ran out of memory: "),
        (RuntimeError("another fault"), RuntimeError, "another fault"),
    ],
)
def test_running_out_of_memory_gives_advice(error, raised, message, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    running = trainer(tmp_path, family="compact")
    monkeypatch.setattr(running.model.backbone, "decode", fail)
    with pytest.raises(raised, match=message) as caught:
        running.run()
    assert ("accumulation_steps" in str(caught.value)) == (raised is InputError)
    with pytest.raises(raised, match=message):
        generate(running.model, tiny.examples())
