import json
import re

import nibabel as nib
import numpy as np
import pytest
import torch

from dicom_tools import read_volume
from medvlm_num import Measurer
from medvlm_num.checkpoint import read_weights
from medvlm_num.evaluation import evaluate_records
from medvlm_num.records import read_records
from medvlm_num.tasks.measuring.examples import RecordExamples
from pipelines.cli import main
from tests.bundle_runs import BUNDLE, run_config

TINY = {"settings#backbone": "{'width':64,'layers':1,'channels':[8,16,16]}", "num_workers": 0}


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    """Records of one question about bars of two lengths."""
    folder, items = tmp_path_factory.mktemp("talks"), []
    for number, mm in enumerate((20, 60)):
        hu = np.full((40, 40, 1), -900, np.int16)
        hu[5 : 5 + mm // 2, 10:30] = 50
        nib.save(nib.Nifti1Image(hu, np.diag([2.0, 2, 2, 1])), folder / f"train_{number}_a_1.nii.gz")
        turns = [("human", "<image>\nHow long is the bar?<short_answer>"), ("gpt", f"The bar is {mm / 10} cm long.")]
        items.append(
            {"image": f"train_{number}_a_1.nii.gz", "conversations": [{"from": a, "value": b} for a, b in turns]}
        )
    (folder / "vqa.json").write_text(json.dumps(items))
    assert main(["data", str(folder / "vqa.json"), "--out", str(folder)]) == 0
    return folder


def test_conversations_train_and_answer(talks, tmp_path):
    steps = {"max_epochs": 1, "epoch_length": 120, "batch_size": 4, "num_workers": 0}
    assert run_config("train", dataset_dir=talks, output_dir=tmp_path, start_from=BUNDLE, **steps) == 0
    trained, scan = Measurer(tmp_path), read_volume(talks / "train_1_a_1.nii.gz")
    answer = trained.ask(scan, "how long is the bar")
    assert answer.status == "review" and re.fullmatch(r"the bar is [\d.]+ mm long\.", answer.text)
    cases = evaluate_records(trained, read_records(talks))
    assert [case.truth for case in cases] == [20, 60]
    assert [case.value for case in cases] == pytest.approx([20, 60], abs=3)
    assert trained.ask(scan, "How wide is the body?").status == "declined"


def test_a_killed_training_resumes_to_the_same_weights(talks, tmp_path, monkeypatch):
    options = {"dataset_dir": talks, "max_epochs": 3, "epoch_length": 3, "batch_size": 2, **TINY}
    assert run_config("train", output_dir=tmp_path / "unbroken", **options) == 0
    draw, drawn = RecordExamples.__getitem__, []

    def dying(self, index):
        drawn.append(index)
        if len(drawn) == 10:
            raise KeyboardInterrupt
        return draw(self, index)

    monkeypatch.setattr(RecordExamples, "__getitem__", dying)
    with pytest.raises(KeyboardInterrupt):
        run_config("train", output_dir=tmp_path / "killed", **options)
    assert not (tmp_path / "killed" / "models").exists()
    assert run_config("train", output_dir=tmp_path / "killed", **options) == 0
    assert drawn[10:] == list(range(6, 18))
    torch.testing.assert_close(read_weights(tmp_path / "killed"), read_weights(tmp_path / "unbroken"), rtol=0, atol=0)
