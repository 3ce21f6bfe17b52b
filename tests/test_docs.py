"""Every command and Python snippet in the manual runs as it is written, with real files for its placeholders."""

import ast
import json
import queue
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from dicom_tools import read_volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.pacs import DicomWeb
from medvlm_num import Measurer
from medvlm_num.bundles import bundle_path
from medvlm_num.model.prompt import Prompt
from medvlm_num.sources import find_model
from pipelines.cli import main
from pipelines.demo import write_studies
from pipelines.phantoms import Lesion, make_phantom
from tests import manual
from tests.medvlm_num import tiny_vlms as tiny
from tests.medvlm_num.tasks.grounding.chat_server import serving, write_questions
from tests.medvlm_num.tasks.grounding.torso import write_list
from tests.medvlm_num.training.ddp_run import free_port
from tests.medvlm_num.training.test_conversations import write_ct_rate
from tests.pipelines.placing.test_annotations import LESION, write_seg, write_sr
from tests.pipelines.stand_in import read_rows
from tests.servers import running_archive, running_orthanc, unused_port

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
PAGES = ["README.md", "CONTRIBUTING.md", *(str(p.relative_to(manual.ROOT)) for p in manual.ROOT.glob("docs/*.md"))]
PAGES += [f"medvlm_num/bundles/{name}/docs/README.md" for name in ("ct_measurement", "medseq_grounding")]
SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
NODULE = Lesion((-78, 42, 10), 22, 16)
DEMO_IS_MADE = {"medvlm demo --out demo\n": ""}  # The README's test runs this line, and once is enough.


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(manual.ROOT / "sample_configs", "sample_configs")
    return tmp_path


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    write_studies(folder := tmp_path_factory.mktemp("demo"))
    return folder


@pytest.fixture
def demo(demo_folder):
    shutil.copytree(demo_folder, "demo", copy_function=lambda source, target: Path(target).hardlink_to(source))


@pytest.fixture
def labels():
    """Two patients' nodules with their masks, listed both as masks.csv and as a catalogue."""
    scan = make_phantom([NODULE], z_range_mm=(-90, 25), size=192)
    points = scan.to_lps(np.moveaxis(np.indices(scan.shape), 0, -1))
    mask = np.linalg.norm((points - NODULE.centre_lps) / (11, 8, 8), axis=-1) < 1
    voxel = ",".join(str(round(index)) for index in scan.to_voxel(NODULE.centre_lps))
    Path("ct").mkdir()
    for split in ("train", "val"):
        nib.save(nib.Nifti1Image(scan.hu, scan.affine), f"ct/{split}.nii")
        nib.save(nib.Nifti1Image(mask.astype(np.uint8), scan.affine), f"ct/{split}_mask.nii")
    rows = [f"{split},{split},nodule,{split}.nii,{split}_mask.nii" for split in ("train", "val")]
    Path("ct/masks.csv").write_text("\n".join(["patient,split,name,image,mask", *rows]))
    Path("ct/lesions.csv").write_text("\n".join(["case,split,label,image,mask,i,j,k", *(f"{r},{voxel}" for r in rows)]))
    Path("scans.csv").write_text("image,x,y,z\nct/val.nii,-78,42,10\n")


def test_each_page_with_examples_is_followed_here_and_its_links_lead_somewhere():
    source = Path(__file__).read_text()
    for page in PAGES:
        runs = any(language in ("sh", "bash", "python") for language, _ in manual.blocks(page))
        assert not runs or source.count(f'"{page}"') > (page == "README.md") or page == "CONTRIBUTING.md", page
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (manual.ROOT / page).read_text()):
            target = (manual.ROOT / page).parent / file if file else manual.ROOT / page
            headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], page


def test_the_api_page_is_current_and_has_every_name_that_an_example_imports():
    written = (manual.ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(manual.ROOT / "docs/make_api.py")["page"](), "run python docs/make_api.py"
    for page in PAGES:
        for snippet in (code for language, code in manual.blocks(page) if language == "python"):
            for module, names in re.findall(r"from ((?:dicom_tools|medvlm_num|pipelines)\S*) import (.+)", snippet):
                for name in names.split(", "):
                    assert f"from {module} import {name}\n" in written, f"add {name} to docs/make_api.py"


def test_the_statuses_page_lists_the_objection_codes_of_the_source():
    files = (
        path for package in ("dicom_tools", "medvlm_num", "pipelines") for path in (manual.ROOT / package).rglob("*.py")
    )
    texts = [text for path in files if re.search("Objection|doubted", text := path.read_text())]
    nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
    named = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper():
            names, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            named |= {
                ast.unparse(name): getattr(value, "value", None) for name, value in zip(names, values, strict=False)
            }
    places = {"Objection": 1, "doubted": 1, "_declined": 1, "_missing": 0}  # Which argument is the code.
    calls = (node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in places)
    arguments = (each for call in calls for each in call.args[places[call.func.id] :][:1])
    codes = {each.value if isinstance(each, ast.Constant) else named.get(ast.unparse(each)) for each in arguments} - {
        None
    }
    table = (manual.ROOT / "docs/statuses.md").read_text().partition("## Objections")[2]
    listed = set(re.findall(r"^\| `([^`]+)` \| (?:`review`|`declined`|Either) ", table, re.MULTILINE))
    assert not codes - listed, "give each new code a row in docs/statuses.md"
    assert not listed - codes - set(named.values()), "docs/statuses.md lists a code that nothing gives"


def test_ci_runs_the_readmes_test_command():
    assert manual.blocks("README.md")[1][1] in (manual.ROOT / ".ci/run").read_text()


def test_the_readme_the_first_read_and_the_stored_records(capsys, monkeypatch):
    assert manual.follow("README.md")["finding"].long_axis.value == pytest.approx(22, abs=1.5)
    assert re.search(r"change +\+(8|9|10)\.\d mm", capsys.readouterr().out)
    opened = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    monkeypatch.setattr("pipelines.view.Server.serve_page", lambda _: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    manual.follow("docs/start-reading.md", replace=DEMO_IS_MADE)
    printed = capsys.readouterr().out
    link = re.search(r"http://127\.0\.0\.1:\d+/\S+", printed)[0]
    assert link in Path(opened.get(timeout=10).removeprefix("file://")).read_text()
    assert re.search(r"DEMO-2 +2024-04-22 +[\d.]+ +PD", printed)
    manual.follow("docs/store.md")
    assert "A. Reader" in capsys.readouterr().out and "DEMO-3" not in Path("demo/studies.csv").read_text()


def test_measuring(demo, capsys):
    names = manual.follow("docs/measuring.md")
    assert [finding.long_axis.value for finding in names["findings"]] == pytest.approx([7, 12], abs=1.5)
    assert not re.search(r"Lesion \d+: declined|Not answered", capsys.readouterr().out)
    assert names["mask"].any() and names["corrected"].outline.contains((-70, 37, 10))


def test_reports_and_follow_up(demo, capsys):
    assert manual.follow("docs/reports.md")["before"].prior
    assert capsys.readouterr().out.count("reported") == 3
    manual.follow("docs/follow-up.md")
    manual.follow("docs/response.md")
    assert re.search(r"DEMO-2 +2024-04-22 +[\d.]+ +PD", capsys.readouterr().out) and Path("sums.png").exists()


def test_reading(measurer, capsys):
    scan = make_phantom([LESION], z_range_mm=(0, 30), size=256)
    write_ct_series(scan, "study", series_number=3)
    volume = read_volume("study")
    write_seg(Path("study"), volume).rename("seg.dcm")
    write_sr(Path(), volume, measurer.measure(volume, lps=LESION.centre_lps))
    nib.save(nib.Nifti1Image(scan.hu + 1024, np.eye(4)), "valid_1_a_1.nii.gz")
    names = manual.follow("docs/reading.md")
    assert names["image"].shape == scan.shape and "liver" in capsys.readouterr().out


def test_monai(demo, labels):
    long_mm = manual.follow("docs/start-monai.md", replace=DEMO_IS_MADE)["finding"].long_axis.value
    rows = read_rows(Path("results/results.csv"))
    assert [row["status"] for row in rows] == ["measured"] * 5 and long_mm == pytest.approx(22, abs=1.5)
    assert float(rows[0]["value"]) == pytest.approx(long_mm, abs=0.1)
    assert manual.follow("docs/monai.md")["metric"].aggregate() == 1 and Path("results/results.1.csv").exists()


def test_training_teaches_a_new_structure(labels, capsys, measurer):
    manual.follow("docs/training.md", replace={"CT_FOLDER": "ct", " --outlines labelling/outlines": ""})
    true_mm = 1.5 * nib.load("scans/labels/case_00.nii.gz").get_fdata().any((1, 2)).sum()
    assert float(re.search(r"width +([\d.]+) mm ", capsys.readouterr().out)[1]) == pytest.approx(true_mm, rel=0.15)
    summaries = json.loads(Path("evaluation/summary.json").read_text())["summaries"]
    width = {name: e["value"] for s in summaries if s["quantity"] == "width" for name, e in s["figures"].items()}
    assert width["success_rate"] == 1 and width["mae"] < 0.6 * width["median_mae"] <= width["blank_mae"]
    assert measurer.ask(read_volume("scans/images/case_00.nii.gz"), "How wide is the seroma?").status == "declined"
    taught, scan = Measurer("seroma"), make_phantom([LESION], z_range_mm=(-140, 30), slice_mm=5, size=256)
    for ask in (lambda m: m.measure(scan, lps=LESION.centre_lps), lambda m: m.ask(scan, "Liver width on image 3")):
        assert ask(taught).measurements[0].value == pytest.approx(ask(measurer).measurements[0].value, rel=0.05)
    assert Path("ct_evaluation/strides.png").exists()


def test_the_measuring_bundles_page(labels):
    places = {"replace": {"STUDY": "ct/val.nii", "MY_LABELS": "ct/masks.csv"}}
    page, bundle = "medvlm_num/bundles/ct_measurement/docs/README.md", bundle_path("ct_measurement")
    manual.follow(page, variables={"BUNDLE": bundle}, **places)
    assert {path.name for path in Path("runs").iterdir()} == {"inference", "evaluation", "ct_measurement"}


def test_grounding_and_its_bundles_page(here, capsys):
    write_list(here)
    overlay = Path("sample_configs/grounding_qwen2_5_vl.json")
    small = overlay.read_text().replace("Qwen/Qwen2.5-VL-7B-Instruct", tiny.folder("qwen2_5_vl"))
    overlay.write_text(small.replace('"image_px": 336', f'"image_px": {tiny.PX}'))
    manual.follow("docs/grounding.md", replace={"--per-task 200": "--per-task 2", "MedSG-Train": "tasks"})
    page, bundle = "medvlm_num/bundles/medseq_grounding/docs/README.md", bundle_path("medseq_grounding")
    manual.follow(page, variables={"BUNDLE": bundle})
    means = re.findall(r"all, weighted by n +16 +([\d.]+)", capsys.readouterr().out)
    assert means[0] == means[1] == means[3] and float(means[0]) > 65


def test_scoring(here, capsys):
    write_questions(here / "MedSG-Bench")
    with serving() as server:
        names = manual.follow("docs/scoring.md", replace={"http://localhost:8000/v1": server.url})
    assert names["result"]["iou"] == 1 and names["change"]["difference"] < -0.5
    assert re.search(r"all, weighted by n +6 +100.00", capsys.readouterr().out)


def test_positions():
    offsets = np.repeat([[0, 0], [0.8, 0]], 20, axis=0)
    given = {"offsets": offsets, "errors": 1 + offsets[:, 0], "attention": None, "sizes": None}
    assert manual.follow("docs/positions.md", names=given)["result"].imbalance == pytest.approx({"error": 0.8})


def test_backbones_on_the_real_smolvlm2(labels, need, monkeypatch, capsys):
    try:
        find_model(SMOLVLM)
    except ValueError:
        need(False, f"{SMOLVLM} cannot be downloaded")
    assert main(["data", "ct/masks.csv", "--out", "records"]) == 0
    names = {"model": tiny.stock("smolvlm"), "inputs": tiny.stock_inputs("smolvlm", [Prompt(tiny.slices(1), "what?")])}
    for step in manual.steps("docs/backbones.md", replace={"SCAN": "ct/val.nii"}):
        with ExitStack() as stack:
            if step[0] == "torchrun":  # One process stands in for several, which test_distributed.py runs.
                shutil.rmtree("runs/stage2")
                ranks = {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
                for name, value in (ranks | free_port()).items():
                    monkeypatch.setenv(name, value)
                stack.callback(torch.distributed.destroy_process_group)
            manual.run(step, names)
    assert "Not a measurement" in capsys.readouterr().out and Path("runs/stage2/models/model.pt").exists()
    assert 0.1 <= names["modix"].reports[0]["stride"] <= 4


def test_the_rned_tutorial_on_the_real_smollm2(need):
    try:
        find_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    except ValueError:
        need(False, "SmolLM2 cannot be downloaded")
    short = {
        "range(200)": "range(2)",
        "max_steps=10": "max_steps=1",
        SMOLVLM: tiny.folder("smolvlm"),
        "px=128": "px=16",
    }
    names = manual.follow("docs/rned.md", names=manual.follow("docs/start-research.md", replace=short), replace=short)
    assert names["loss"].isfinite() and Path("runs/larger_lora/rned.safetensors").stat().st_size < 1e6


def test_conversations_in_ct_rates_layout(here, monkeypatch):
    monkeypatch.setattr("medvlm_num.tasks.measuring.conversation.MAX_TOKENS", 4)
    write_ct_rate(here / "CT-RATE")
    overlay = Path("sample_configs/ct_rate.json")
    overlay.write_text(overlay.read_text().replace(SMOLVLM, tiny.folder("llava")).replace(": 256", ": 16"))
    manual.follow("docs/conversations.md", replace={"SCAN": next(Path("CT-RATE").rglob("*.nii.gz"))})
    assert json.loads(Path("runs/ct_rate/conversations.json").read_text())["single"]["count"] == 2


def test_batches_here_and_on_a_cluster(demo, capsys):
    shutil.copy("demo/worklist.csv", "worklist.csv")
    places = {"/data/ct": "demo/studies/DEMO-1", "10.0.0.1": "127.0.0.1", "8786": unused_port(), "8787": unused_port()}
    with ExitStack() as stack:
        for step in manual.steps("docs/batch.md", replace=places):
            if step[0] == "dask":
                server = stack.enter_context(subprocess.Popen([sys.executable, "-m", *step], stderr=subprocess.DEVNULL))
                stack.callback(server.terminate)
            else:
                manual.run(step, {"__name__": "__main__"})
    assert capsys.readouterr().out.count("index.html") == 4
    assert {row["source"].split()[0] for row in read_rows(Path("tried/measurements.csv"))} >= {"point", "question"}


def test_pacs(need, here, capsys, monkeypatch):
    files = write_ct_series(make_phantom(z_range_mm=(0, 5), size=256), "scanner", study_date="2025-03-02")
    port, move_port = unused_port(), unused_port()
    classic = {
        "DicomServerEnabled": True,
        "DicomPort": port,
        "DicomModalities": {"us": ["MEDVLM", "127.0.0.1", move_port]},
    }
    monkeypatch.setattr("pipelines.listen.Listener.serve", lambda listener, stop: listener.work())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with running_orthanc(need, here, **classic) as url, running_archive() as (address, received):
        DicomWeb(url).send(files)
        places = {
            "https://pacs.example/dicom-web": url,
            "fetch dicom://ARCHIVE@pacs.example:104": f"fetch dicom://ORTHANC@127.0.0.1:{port}",
            "dicom://ARCHIVE@pacs.example:104": address,
            **{"--move 11113": f"--move {move_port}", "--port 11112": "--port 0"},
            **dict.fromkeys(["10.0.0.5", "10.0.0.9"], "127.0.0.1"),
        }
        manual.follow("docs/pacs.md", replace=places)
    assert sorted(received) == ["OT", "SR"] and "Studies sent: 1" in capsys.readouterr().out
