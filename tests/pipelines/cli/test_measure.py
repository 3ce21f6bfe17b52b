import json
import subprocess
import sys

import nibabel as nib
import pytest

import medvlm_num
from pipelines.batch import run_batch
from pipelines.cli import main
from pipelines.followup import read_prior
from tests.pipelines.stand_in import StandIn, StandInModel, ball_volume, read_rows, write_study


@pytest.fixture
def measure(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(vars(medvlm_num), "Measurer", StandIn)
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, "a")

    def run(*words, path="folder-a"):
        code = main(["measure", path, *words])
        out, error = capsys.readouterr()
        return code, json.loads(out) if "--json" in words and not code else out + error

    return run


@pytest.mark.parametrize(
    "point",
    ["--lps 6,-4,10", "--ras -6,4,10", "--voxel 35,26,5", "--image 6 --pixel 35,26", "--box 14,4,2,-2,-12,18"],
)
def test_each_way_to_point_prints_the_finding_itself(measure, point):
    code, finding = measure(*point.split(), "--json")
    assert (code, finding["status"], finding["point_lps"]) == (0, "measured", [6, -4, 10])
    assert (finding["long_axis"]["value"], finding["image"]["number"]) == (11, 6)


def test_a_question_prints_the_answer_and_a_declined_point_is_no_error(measure):
    code, answer = measure("--ask", "How wide is the body?", "--json")
    assert (code, answer["text"], answer["measurements"][0]["name"]) == (0, "It is so wide.", "width")
    code, text = measure("--voxel", "2,2,0")
    assert code == 0 and "declined" in text and "nothing at the point" in text


def test_a_report_prints_a_list(measure, tmp_path):
    (tmp_path / "report.txt").write_text("A 12 mm lung nodule (series 1, image 6).")
    code, (finding,) = measure("--report", "report.txt", "--json")
    assert (code, finding["reported"]["values_mm"], finding["status"]) == (0, [12], "measured")


def test_rescale_and_spacing_reach_the_reader(measure):
    nib.save(nib.Nifti1Image(ball_volume().hu + 1024, None), "raw.nii")
    _, finding = measure(
        "--voxel", "35,26,5", "--rescale", "1,-1024", "--spacing", "0.5,0.5,1", "--json", path="raw.nii"
    )
    assert finding["long_axis"]["value"] == 5.5


def test_an_earlier_scan_is_read_again_with_what_was_supplied_for_it(measure):
    nib.save(nib.Nifti1Image(ball_volume().hu + 1024, None), "raw.nii")
    words = ["--voxel", "35,26,5", "--rescale", "1,-1024", "--out", "out"]
    assert measure(*words, "--spacing", "0.5,0.5,1", path="raw.nii")[0] == 0
    volume, (finding,) = read_prior("out", None)
    assert (volume.spacing_mm.tolist(), finding.long_axis.value) == ([0.5, 0.5, 1], 5.5)
    assert (volume.hu == ball_volume().hu).all()
    code, text = measure(*words, "--spacing", "2,2,2", path="raw.nii")
    assert code == 2 and "another --rescale or --spacing" in text


def test_one_label_on_two_dates_is_one_lesion_to_review(measure, tmp_path, capsys):
    for name, mm, date, label in (("jan", 12, "2024-01-01", "liver"), ("may", 20, "2024-05-01", "Liver")):
        write_study(tmp_path, name, mm, patient_id="p", study_date=date)
        _, finding = measure("--lps", "6,-4,10", "--label", label, "--out", "out", "--json", path=f"folder-{name}")
    assert (finding["tracking_id"], finding["status"]) == ("liver", "review") and "label alone" in finding["reason"]
    assert main(["response", "out", "--json"]) == 0
    assert [visit["response"] for visit in json.loads(capsys.readouterr().out)] == ["NE", "PD"]


def test_a_batch_keeps_what_was_added_by_hand(measure, tmp_path):
    write_study(tmp_path / "in", "b")
    for path in ("folder-a", "in/folder-b"):  # One lies outside the batch's root.
        assert measure("--lps", "6,-4,10", "--label", "mine", "--out", "out", path=path)[0] == 0

    def lesions_after_batch(**options):
        run_batch(tmp_path / "in", tmp_path / "out", model=StandInModel(**options), workers=1)
        return [
            (row["accession"], row["long_mm"]) for row in read_rows(tmp_path / "out/measurements.csv") if row["lesion"]
        ]

    assert lesions_after_batch() == lesions_after_batch(name="b" * 64) == [("a", "11.0"), ("b", "11.0")]
    victim = next((tmp_path / "in/folder-b").iterdir())
    victim.write_bytes(victim.read_bytes()[:3000])
    assert lesions_after_batch() == [("a", "11.0"), ("b", "11.0")]
    assert read_rows(tmp_path / "out/studies.csv")[1]["status"] == "failed"


def test_calls_add_up_in_one_folder_and_a_repeat_doubles_nothing(measure, tmp_path):
    for words in (["--lps", "6,-4,10", "--label", "=T1"], ["--ask", "Size of the body?"], ["--lps", "7,-4,10"]) * 2:
        code, text = measure(*words, "--out", "out")
        assert code == 0 and text.endswith("index.html\n") and text.count("measured") == 1
    assert sorted(row["lesion"] for row in read_rows(tmp_path / "out/measurements.csv")) == ["", "'=T1"]
    assert len(list(tmp_path.glob("out/dicom/*/SR*"))) == 1


@pytest.mark.parametrize(
    ("words", "path", "cause"),
    [
        ("--lps 0,0,0", "nowhere", "does not exist"),
        ("--lps 0,0,0", "empty", "found no DICOM"),
        ("--lps 900,0,0", "folder-a", "outside the scan"),
        ("--image 6", "folder-a", "go together"),
        ("--node", "folder-a", "about the lesion at a point"),
        ("--lps 6,-4,10 --out folder-a/out", "folder-a", "among the scans"),
        ("--report gone/nosuch.txt", "folder-a", "medvlm: nosuch.txt: no such file"),
    ],
)
def test_unusable_input_is_one_line(measure, tmp_path, words, path, cause):
    (tmp_path / "empty").mkdir()
    code, text = measure(*words.split(), path=path)
    assert code == 2 and cause in text and text.count("\n") == 1


def test_input_is_checked_before_torch_is_imported(measure):
    code = "import sys; from pipelines.cli import main; print(main(sys.argv[1:]), 'torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, "measure", "folder-a", "--lps", "900,0,0"], capture_output=True)
    assert run.stdout.split() == [b"2", b"False"]
