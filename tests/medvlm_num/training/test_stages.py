"""Every training overlay in sample_configs, run through the bundle."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from dicom_tools import read_volume
from medvlm_num import Measurer
from medvlm_num.checkpoint import read_weights
from medvlm_num.model.codecs import CODECS
from medvlm_num.records import Record, write_records
from tests.bundle_runs import BUNDLE, monai_bundle
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.training.ddp_run import free_port

OVERLAYS = Path(__file__).parents[3] / "sample_configs"


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("balls"), []
    for split, radius in (("train", 6), ("val", 8)):
        ball = radius > np.linalg.norm(np.indices((40, 40, 20)).T - [20, 20, 10], axis=-1).T
        image, mask = (str(folder / f"{split}{end}.nii") for end in ("", "_mask"))
        nib.save(nib.Nifti1Image(np.int16(np.where(ball, 30, -850)), np.eye(4)), image)
        nib.save(nib.Nifti1Image(np.uint8(ball), np.eye(4)), mask)
        made.append(Record(split, split, split, "lesion", image, mask=mask))
    write_records(made, folder)
    return folder


def train(records, *overlays, **options):
    files = [str(BUNDLE / "configs/train.json"), *(str(OVERLAYS / f"{name}.json") for name in overlays)]
    options = {"dataset_dir": records, "max_epochs": 1, "epoch_length": 3, "batch_size": 4, "num_workers": 0} | options
    return monai_bundle(
        "run", "--config_file", json.dumps(files), *(f"--{key}={value}" for key, value in options.items())
    )


@pytest.mark.parametrize("name", sorted(CODECS.keys() - {"vector"}))
def test_an_overlay_chooses_each_rival_codec(records, tmp_path, name):
    assert train(records, f"codecs/{name}", output_dir=tmp_path, epoch_length=1) == 0
    trained = Measurer(tmp_path, device="cpu")
    assert type(trained.model.codec).__name__ == CODECS[name][1] and trained.model.settings.modix.reference_mm == 2.5
    assert trained.measure(read_volume(records / "val.nii"), voxel=(20, 20, 10)).status == "declined"


def test_the_two_stages_give_adapters_that_measure(records, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert train(records, "stage1_projector", source=tiny.folder("smolvlm"), image_px=16, vision_layers=1) == 0
    assert train(records, "stage2_lora", "less_memory", "validation", **{"train#trainer#validation#count": 3}) == 0
    assert "val_loss" in capsys.readouterr().out
    # A third stage that learns nothing must hand on all that the second learnt.
    assert train(records, "stage2_lora", start_from="runs/stage2", output_dir="third", learning_rate=0) == 0
    first, second, third = (read_weights(folder) for folder in ("runs/stage1", "runs/stage2", "third"))
    assert not any(".stock." in name for name in first)
    assert all(".lora_" in name for name in second.keys() - first.keys()) and len(second) > len(first)
    assert 0 < (second["backbone.num_in"] - first["backbone.num_in"]).abs().max() < 0.02
    logits = [
        tiny.logits(Measurer(folder, device="cpu").model, tiny.examples())[0] for folder in ("runs/stage2", "third")
    ]
    assert third.keys() == second.keys() and torch.allclose(*logits, atol=1e-3)
    finding = Measurer("runs/stage2").measure(read_volume(records / "val.nii"), voxel=(20, 20, 10))
    assert finding.status != "measured"  # Six steps teach no answer, and none is made up.


def test_lora_fine_tunes_the_bundled_model_under_torchruns_overlay(records, tmp_path, monkeypatch, measurer):
    joined = {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    for name, value in (joined | free_port()).items():
        monkeypatch.setenv(name, value)
    try:
        assert train(records, "lora_bundled", "multi_gpu", output_dir=tmp_path) == 0
    finally:
        torch.distributed.destroy_process_group()
    before, after = read_weights(BUNDLE), read_weights(tmp_path)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert before.keys() == after.keys()
    assert "backbone.lesions.resnet.conv1.weight" in changed and "backbone.lesions.resnet.conv1.bias" not in changed
    assert {name.split(".")[1] for name in changed} <= {"lesions", "lesion_projector"}
    scan = read_volume(records / "val.nii")
    sizes = [m.measure(scan, voxel=(20, 20, 10)).long_axis.value for m in (measurer, Measurer(tmp_path))]
    assert sizes[1] == pytest.approx(sizes[0], abs=2)
