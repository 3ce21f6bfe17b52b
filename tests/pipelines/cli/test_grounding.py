import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from medvlm_num.bundles import bundle_path
from medvlm_num.checkpoint import load_model
from medvlm_num.tasks.grounding import TASKS, parse_box, read_questions
from pipelines.cli import main
from tests.medvlm_num.tasks.grounding.torso import write_list

CONFIGS = Path(bundle_path("medseq_grounding")) / "configs"
OVERLAYS = Path(__file__).parents[3] / "sample_configs"


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    assert make(write_list(folder), folder / "tasks") == 0
    return folder / "tasks"


def make(volumes, folder, seed=1):
    return main(f"grounding make {volumes} --split val --per-task 4 --seed {seed} --out {folder}".split())


def result(capsys, *words):
    capsys.readouterr()
    assert main(["grounding", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def bundle(*configs, **overrides):
    from monai.bundle import create_workflow

    kind = "train" if configs[0].stem == "train" else "infer"
    workflow = create_workflow(config_file=list(map(str, configs)), workflow_type=kind, **overrides)
    assert workflow.check_properties() == []
    return workflow.run()


def test_make_is_repeatable_and_overwrites_no_other_tasks(tasks, tmp_path, capsys):
    assert make(tasks.parent / "volumes.csv", tmp_path) == 0
    assert all(path.read_bytes() == (tasks / path.relative_to(tmp_path)).read_bytes() for path in tmp_path.rglob("*.*"))
    assert [question.task for question in read_questions(tmp_path)[::4]] == list(TASKS)
    assert make(tasks.parent / "volumes.csv", tmp_path, seed=2) == 2
    assert "other tasks" in capsys.readouterr().err


def test_the_bundled_model_answers_and_its_answers_score_alike(tasks, tmp_path, capsys):
    ran = result(capsys, "run", tasks, "--out", tmp_path)
    assert list(ran["tasks"]) == list(TASKS) and ran["iou"] > 0.7
    for extra in ([], ["--questions", tasks]):
        assert result(capsys, "score", tmp_path / "answers.jsonl", *extra).items() <= ran.items()
    assert all(cv2.imread(tmp_path / f"{name}.png").std() > 5 for name in ("contact_sheet", "strides"))
    assert all(
        0 <= json.loads(line)["confidence"] <= 1 for line in (tmp_path / "answers.jsonl").read_text().splitlines()
    )


def test_a_run_resumes_and_never_reads_the_truth(tasks, tmp_path, capsys):
    folder = shutil.copytree(tasks, tmp_path / "tasks")
    out = Path(result(capsys, "run", folder)["folder"])
    before = [parse_box(json.loads(line)["answer"]) for line in (out / "answers.jsonl").read_text().splitlines()]
    lines = (out / "journal.jsonl").read_text().split("\n")
    (out / "journal.jsonl").write_text("\n".join([*lines[:4], lines[4][:50]]))
    for path in folder.glob("Task*.json"):
        path.write_text(json.dumps([{k: r[k] for k in ("images", "question")} for r in json.loads(path.read_text())]))
    again = result(capsys, "run", folder)
    after = [parse_box(json.loads(line)["answer"]) for line in (out / "answers.jsonl").read_text().splitlines()]
    assert (again["resumed"], "iou" in again) == (3, False)
    assert sum(old == pytest.approx(new, abs=0.21) for old, new in zip(before, after, strict=True)) >= 31
    cv2.imwrite(folder / "Task1/00000_2.png", cv2.imread(folder / "Task1/00001_2.png"))
    assert result(capsys, "run", folder)["resumed"] == 31


def test_scoring_imports_no_torch(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"answer": "[0,0,5,10]", "groundtruth": [0, 0, 10, 10]}')
    code = "import sys; from pipelines.cli import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    words = [sys.executable, "-c", code, "grounding", "score", tmp_path / "a.jsonl"]
    assert "50.00" in subprocess.run(words, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("source", ["volumes.csv", "tasks"])
def test_the_bundle_fine_tunes_and_its_result_evaluates(tasks, tmp_path, source):
    short = {"max_epochs": 1, "epoch_length": 2, "batch_size": 4, "learning_rate": 1e-4}
    start = {"dataset_dir": str(tasks.parent / source), "start_from": str(CONFIGS.parent)}
    bundle(CONFIGS / "train.json", output_dir=str(tmp_path), **short, **start)
    config = tmp_path / "configs" / ("evaluate.json" if source == "tasks" else "inference.json")
    (scores,) = bundle(config, dataset_dir=str(tasks / "Task1.json"), output_dir=str(tmp_path / "out"))
    assert scores["count"] == 4 and (scores["iou"] > 0.8 if source == "tasks" else "iou" not in scores)


def test_the_positions_overlay_trains(tasks, tmp_path):
    short = {"max_epochs": 1, "epoch_length": 1, "batch_size": 2, "dataset_dir": str(tasks)}
    bundle(CONFIGS / "train.json", OVERLAYS / "positions.json", output_dir=str(tmp_path), **short)
    assert load_model(tmp_path).backbone.position.table.shape == (3, 4, 5, 5)


def test_the_papers_overlay_trains_a_tiny_qwen_and_stock_models_answer(tasks, tmp_path, capsys):
    from tests.medvlm_num import tiny_vlms

    source = tiny_vlms.folder("qwen2_5_vl")
    tiny = {"settings#backbone": {"name": "pretrained", "source": source, "image_px": tiny_vlms.PX}, "lora#rank": 2}
    short = {
        "max_epochs": 1,
        "epoch_length": 1,
        "batch_size": 2,
        "dataset_dir": str(tasks),
        "output_dir": str(tmp_path),
    }
    bundle(CONFIGS / "train.json", OVERLAYS / "grounding_qwen2_5_vl.json", **tiny, **short)
    for model, notes in ((tmp_path, {}), (source, {"the model was not trained to ground": 1})):
        ran = result(capsys, "run", tasks / "Task3.json", "--per-task", 1, "--model", model, "--out", tmp_path / "out")
        assert (ran["count"], ran["resumed"], ran["notes"]) == (1, 0, notes)
