from pathlib import Path

import pytest

from dicom_tools import InputError
from medvlm_num.study import Request
from pipelines.batch import SiteSettings, make_plan, read_settings
from pipelines.batch.worklist import read_worklist
from tests.pipelines.stand_in import write_study

SAMPLES = Path(__file__).parents[3] / "sample_configs"


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "file.csv").write_text(text, encoding)
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("study,x,y,z,label\n00123,-1.5,2,3,Läsion\n", "utf-8"),
        ("Study;X;Y;Z;Label\r\n00123;-1,5;2;3;Läsion\r\n;;;;\r\n", "cp1252"),
        ("Tuesday's list\n\nSTUDY\tx\ty\tz\tlabel\n00123\t-1.5\t2\t3\tLäsion\n", "utf-16"),
        ('sep=,\naccession,x,y,z,label\n="00123",-1.50,2,3, Läsion\n', "utf-8-sig"),
    ],
)
def test_a_worklist_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (line,) = read_worklist(saved(tmp_path, text, encoding))
    assert (line.study, line.requests) == ("00123", (Request(lps=(-1.5, 2, 3), label="Läsion"),))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("study,x,y,z\nA,1,,3\n", "line 2, column y"),
        ("study,column,row\nA,1,2\n", "column image"),
        ("study,image\nA,4\n", "column column"),
        ("study,x,y,z,image,column,row\nA,1,2,3,4,5,6\n", "once"),
        ("name,x,y,z\nA,1,2,3\n", "no column named study"),
        ("study,qestion\nA,How wide?\n", "qestion"),
    ],
)
def test_a_bad_worklist_is_refused_with_its_cause(tmp_path, text, error):
    with pytest.raises(InputError, match=error):
        read_worklist(saved(tmp_path, text))


def test_the_samples_are_valid():
    lines = read_worklist(SAMPLES / "worklist.csv")
    assert lines[1].requests == (Request(image=81, pixel=(373, 309), series="2", label="middle nodule"),)
    assert lines[2].requests[0].question and lines[3].requests[0].report.startswith("A 21 x 16 mm")
    assert read_settings(SAMPLES / "site.toml") == SiteSettings()


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("question = []", "did you mean questions"),
        ('follow_up = "no"', "follow_up"),
        ("study_timeout_s = 0", "greater than 0"),
        ("questions = [", "not valid TOML"),
        pytest.param("questions = " + "[" * 5000, "nested", id="deep"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, error):
    with pytest.raises(InputError, match=error):
        read_settings(saved(tmp_path, text))


def test_a_study_is_found_by_any_of_its_names_but_never_by_a_shared_one(tmp_path):
    root = tmp_path / "in"
    write_study(root / "ward" / "one", "A1", study_uid="1.2.3.4")
    write_study(root / "ward" / "two", "B2")
    (root / "ward" / "one" / "notes").mkdir()
    for name in ("ward/one/notes/report.txt", "ward/one/README.txt", "ward/stray.txt", "B2.txt"):
        (root / name).write_text("text")
    names = ["1.2.3.4", "A1", "a1", "ward/one/", "ward\\one", "folder-A1", str(root / "ward/one"), "ward", "1.2E+11"]
    plan = make_plan(root, read_worklist(saved(tmp_path, "study,question\n" + "".join(f"{n},Q\n" for n in names))))
    first, second = plan.studies
    assert (len(first.requests), second.listed) == (2, False)
    assert [[r.report.name for r in study.requests if r.report] for study in plan.studies] == [
        ["report.txt"],
        ["B2.txt"],
    ]
    assert "2 studies" in plan.unmatched[0].reason and "rounded" in plan.unmatched[1].reason
    assert [(row.status, Path(row.study.path).name) for row in plan.unmatched[2:]] == [("skipped", "stray.txt")]
    plan = make_plan(root, read_worklist(saved(tmp_path, "study,Patient ID\nward,ID-B2\nA1,ID-B2\n")))
    assert [study.listed for study in plan.studies] == [False, True] and "another patient" in plan.unmatched[0].reason
