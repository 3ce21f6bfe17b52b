import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch

from dicom_tools import read_volume
from dicom_tools.ct_writer import write_ct_series
from medvlm_num import Measurer
from medvlm_num.bundles import copy_bundle, running_bundle
from medvlm_num.checkpoint import load_model, save_model
from medvlm_num.records import Record, write_records
from pipelines.cli import main
from pipelines.phantoms import Lesion, make_phantom
from tests.bundle_runs import BUNDLE, WORKFLOW, run_config

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
POINT = [-80, 10, 20]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    volume = make_phantom([Lesion(POINT, 18, 13)], z_range_mm=(5, 35), size=320)
    write_ct_series(volume, folder / "dicom")
    nib.save(nib.Nifti1Image(volume.hu, volume.affine), folder / "scan.nii")
    points = volume.to_lps(np.moveaxis(np.indices(volume.shape), 0, -1))
    mask = np.linalg.norm((points - POINT) / (9, 6.5, 6.5), axis=-1) < 1
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), volume.affine), folder / "mask.nii")
    files = {"image": str(folder / "scan.nii"), "mask": str(folder / "mask.nii")}
    write_records([Record(split, split, split, "lesion", **files) for split in ("train", "val")], folder)
    return folder


def results(folder):
    return json.loads((folder / "results.json").read_text())["results"]


def sizes(finding):
    return [finding[name][part] for name in ("long_axis", "short_axis", "area") for part in ("value", "low", "high")]


def test_a_real_nodule_gets_one_answer_by_every_path(reference_data, measurer, tmp_path, capsys):
    with (reference_data / "ct" / "lesions.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["split"] == "val" and 10 < float(row["long_mm"]) < 20)
    nifti, voxel = reference_data / "ct" / row["image"], [int(row[axis]) for axis in "ijk"]
    write_ct_series(read_volume(nifti), tmp_path / "dicom")
    answers, point = [], ",".join(map(str, voxel))
    for path in (nifti, tmp_path / "dicom"):
        answers.append(asdict(measurer.measure(read_volume(path), voxel=voxel)))
        capsys.readouterr()
        assert main(["measure", str(path), "--voxel", point, "--json"]) == 0
        answers.append(json.loads(capsys.readouterr().out))
        assert run_config("inference", image=path, voxel=point, output_dir=tmp_path / "out") == 0
        answers.append(results(tmp_path / "out")[0]["finding"])
    assert answers[0]["long_axis"]["value"] == pytest.approx(float(row["long_mm"]), rel=0.25)
    for answer in answers:
        assert sizes(answer) == pytest.approx(sizes(answers[0]), abs=0.01)
        assert (answer["status"], answer["key_slice"]) == (answers[0]["status"], answers[0]["key_slice"])
    assert (tmp_path / "out" / "results.1.csv").exists()


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_list_goes_on_past_a_bad_item(scans, measurer, tmp_path, capsys, suffix):
    (scans / "report.txt").write_text("An 18 mm nodule in the right lung (image 7).")
    (scans / "list.csv").write_text(
        "Scans\nImage;X;Y;Z;Question;Report;Label\ndicom;-80,0;10;20;;;=one\nmissing.nii;0;0;0\n\n"
        "dicom;;;;How wide is the body on image 3?;report.txt\n"
    )
    items = [
        {"image": "dicom ", "series": 1.0, "ras": [80, -10, 20], "label": "=one"},
        {"image": "missing.nii", "voxel": [0, 0, 0]},
        {"image": "dicom", "question": "How wide is the body on image 3?", "report": "report.txt"},
    ]
    (scans / "list.json").write_text(json.dumps(items))
    assert run_config("inference", datalist=scans / f"list.{suffix}", output_dir=tmp_path) == 2
    assert "1 of 4 failed. Item 2" in capsys.readouterr().err
    point, missing, question, report = results(tmp_path)
    assert sizes(point["finding"]) == sizes(asdict(measurer.measure(read_volume(scans / "dicom"), lps=POINT)))
    assert missing["error"] and question["answer"]["image"]["number"] == 3
    assert report["finding"]["reported"]["values_mm"] == [18]
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["label"], float(first["value"])) == ("'=one", round(point["finding"]["long_axis"]["value"], 2))


def test_preprocessing_leaves_the_answer_in_patient_space(scans, measurer, tmp_path):
    turn = "{'_target_':'Orientationd','keys':'image','axcodes':'SAR'}"
    assert run_config("inference", image=scans / "dicom", lps="-80,10,20", preprocessing=turn, output_dir=tmp_path) == 0
    found, expected = results(tmp_path)[0]["finding"], asdict(measurer.measure(read_volume(scans / "dicom"), lps=POINT))
    assert sizes(found) == pytest.approx(sizes(expected), rel=0.01) and found["image"] == expected["image"]


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        ("inference", "", "say what to measure"),
        ("inference", "--image scan.nii --include 1,2,3", "include and exclude correct a point"),
        ("inference", "--image scan.nii --lps 1,2", "lps needs three numbers"),
        ("inference", "--image scan.nii --lps -900,0,0", "outside the scan"),
        ("inference", "--datalist typo.csv", "name it question"),
        ("inference", f"--output_dir {BUNDLE}/out", "read-only"),
        ("evaluate", "--dataset_dir . --split test", "--split train or val"),
        ("inference", "--image 2024_03 --lps 0,0,20", "start it with ./"),
        ("train", "--dataset_dir . --output_dir typo.csv/run", "typo.csv is a file"),
        ("train", f"--epochs=3 --workflow_name {WORKFLOW}", "did you mean max_epochs"),
        ("train", "", "give --dataset_dir"),
    ],
)
def test_bad_input_gets_one_line(scans, monkeypatch, capsys, config, words, message):
    monkeypatch.chdir(scans)
    (scans / "typo.csv").write_text("image,x,y,z,questoin\nscan.nii,0,0,20,How wide is the body?\n")
    assert run_config(config, *words.split()) == 2
    assert re.fullmatch(f"medvlm: .*{message}.*\n", capsys.readouterr().err)


def test_the_real_command_logs_no_path_and_exits_with_2(tmp_path):
    config = BUNDLE / "configs" / "inference.json"
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", config, "--image", "Doe^Jane/ct.nii"]
    done = subprocess.run([*command, "--lps", "-1,2,3"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.splitlines()[-1].startswith("medvlm: ")
    assert not re.search("Doe|Traceback", done.stdout + done.stderr)


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer"), ("evaluate", "infer")])
def test_the_configs_have_monais_properties(scans, config, kind):
    file = str(BUNDLE / "configs" / f"{config}.json")
    workflow = monai.bundle.ConfigWorkflow(file, workflow_type=kind, logging_file=False, dataset_dir=str(scans))
    workflow.initialize()
    assert workflow.check_properties() == []


def test_load_and_bundle_root_give_a_trained_bundles_own_model(scans, tmp_path):
    copy_bundle("ct_measurement", tmp_path / "mine")
    model = load_model(BUNDLE)
    model.settings = replace(model.settings, measures_points=False)
    save_model(model, tmp_path / "mine")
    for name, folder, saved in (("mine", tmp_path, model), ("ct_measurement", BUNDLE.parent, load_model(BUNDLE))):
        loaded = monai.bundle.load(name, bundle_dir=folder, device="cpu")
        assert loaded.settings == saved.settings
        torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert Measurer(loaded).measure(read_volume(scans / "scan.nii"), lps=POINT).long_axis
    options = {"image": scans / "scan.nii", "lps": "-80,10,20", "output_dir": tmp_path}
    assert run_config("inference", bundle_root=tmp_path / "mine", **options) == 0
    assert "not trained to measure at a point" in results(tmp_path)[0]["finding"]["reason"]


def test_a_copied_bundle_runs_its_own_weights_not_the_originals(scans, tmp_path):
    copy_bundle("ct_measurement", tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "my copy")
    shutil.rmtree(tmp_path / "first/models")
    options = {"image": str(scans / "scan.nii"), "lps": POINT, "output_dir": str(tmp_path)}
    monai.bundle.run(config_file=str(tmp_path / "my copy/configs/inference.json"), **options)
    assert json.loads((tmp_path / "results.json").read_text())["model"] == "my copy"
    assert monai.bundle.load("my copy", bundle_dir=tmp_path, workflow_name=WORKFLOW).settings.measures_points
    assert running_bundle("ct_measurement") == str(BUNDLE)  # The copy is still on the path, but is not this config's.


def test_the_inference_config_that_release_0_1_saved_into_bundles_still_runs(scans, tmp_path):
    (tmp_path / "report.txt").write_text("An 18 mm nodule in the right lung (image 7).")
    options = {"image": str(scans / "dicom"), "lps": POINT, "report": str(tmp_path / "report.txt")}
    config = Path(__file__).with_name("inference_0_1.json")
    monai.bundle.run(config_file=str(config), output_dir=str(tmp_path / "out"), **options)
    point, report = (result["finding"] for result in results(tmp_path / "out"))
    assert point["long_axis"] and report["reported"]["values_mm"] == [18]
