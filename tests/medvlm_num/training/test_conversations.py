"""CT-RATE's layout, from its JSON files to the paper's figures."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from dicom_tools import InputError, read_volume
from medvlm_num import Measurer
from medvlm_num.records import read_records, write_records
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring import conversation
from medvlm_num.training.conversations import ConversationExamples, conversation_splits
from pipelines.cli import main
from tests.bundle_runs import run_config
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.training.test_stages import train

QUESTION = "Size?"


def write_ct_rate(root):
    for split, count in (("train", 2), ("valid", 2)):
        items = []
        for number in range(1, count + 1):
            name = f"{split}_{number}_a_1.nii.gz"
            (folder := root / f"dataset/{split}_fixed/{split}_{number}/{split}_{number}_a").mkdir(parents=True)
            nib.save(nib.Nifti1Image(np.full((20, 20, 2), 400 * number - 700, np.int16), np.eye(4)), folder / name)
            turns = [("human", f"<image>\n{QUESTION}<short_answer>"), ("gpt", f"{number} cm")]
            items.append({"image": name, "conversations": [{"from": a, "value": b} for a, b in turns]})
        (root / f"{split}_vqa.json").write_text(json.dumps(items))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    write_ct_rate(root := tmp_path_factory.mktemp("ct_rate"))
    assert main(["data", str(root / "train_vqa.json"), str(root / "valid_vqa.json"), "--out", str(root / "out")]) == 0
    return root / "out"


def test_one_overlay_trains_calibrates_and_scores(records, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(conversation, "MIN_CASES", 9)
    given = read_records(records)
    write_records(given + [replace(given[0], patient="held", split="calibration")] * 9, tmp_path / "records")
    options = {"source": tiny.folder("llava"), "image_px": 16, "lora#rank": 8, "learning_rate": 0.02, "batch_size": 2}
    assert (
        train(tmp_path / "records", "ct_rate", output_dir=(out := tmp_path / "run"), epoch_length=150, **options) == 0
    )
    scores = json.loads((out / "conversations.json").read_text())
    assert scores["single"]["success_rate"]["value"] == 1 and scores["single"]["mae"]["value"] < 1.5
    assert scores["text"]["ROUGE-L"] >= 0.5 and "ROUGE-L" in capsys.readouterr().out
    answer = Measurer(out).ask(read_volume(given[1].image), QUESTION)
    assert [m.value for m in answer.measurements] == pytest.approx([20], abs=1.5) and " to " in answer.text
    assert run_config("evaluate", bundle_root=out, dataset_dir=records, output_dir=tmp_path / "again") == 0
    again = json.loads((tmp_path / "again/conversations.json").read_text())
    assert again["single"]["mae"]["value"] == pytest.approx(scores["single"]["mae"]["value"], abs=0.5)


def test_whole_patients_are_held_out_for_calibration(records, tmp_path):
    first, *_, last = read_records(records)
    write_records([*(replace(first, patient=str(n // 2)) for n in range(800)), last], tmp_path)
    patients = {name: {record.patient for record in part} for name, part in conversation_splits(tmp_path).items()}
    assert 10 < len(patients["calibration"]) < 30 and len(patients["train"]) + len(patients["calibration"]) == 400
    write_records([first], tmp_path)
    with pytest.raises(InputError, match="val split has no conversation"):
        conversation_splits(tmp_path)


def test_each_record_comes_once_a_round_and_a_number_out_of_range_stays_text(records):
    first = read_records(records)[0]
    made = [replace(first, answer=f"{n} mm, in 1.5 m or 40 cm") for n in range(1, 6)]
    examples = ConversationExamples(made, Settings().updated({"codec": {"high": 100}}))
    rounds = [[examples[start + n].answer_values for n in range(5)] for start in (0, 5)]
    assert sorted(rounds[0]) == sorted(rounds[1]) == [(n,) for n in range(1, 6)] and rounds[0] != rounds[1]
    assert examples[0].answer == "[NUM] mm, in 1.5 m or 40 cm"
