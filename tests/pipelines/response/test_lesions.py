import json
import re
from pathlib import Path

import pytest

from dicom_tools import InputError
from pipelines.cli import main
from pipelines.response import assess_response, read_lesions

SAMPLE = Path(__file__).parents[3] / "sample_configs/lesions.csv"
HEADER = "patient,date,lesion,node,long_mm,short_mm\n"


def assess(tmp_path, text, encoding="utf-8"):
    (tmp_path / "measurements.csv").write_bytes(text.encode(encoding))
    return assess_response(read_lesions(tmp_path))


def test_the_command_on_the_sample(capsys, tmp_path):
    assert main(["response", str(SAMPLE), "--json", "--plot", str(tmp_path / "sum.svg")]) == 0
    visits = json.loads(capsys.readouterr().out)
    assert [(v["patient"], v["sum_mm"], v["response"]) for v in visits] == [
        ("0017", 82, "NE"),
        ("0017", 51.5, "PR"),
        ("0017", None, "NE"),
        ("0017", 63, "PD"),
        ("0042", 34, "NE"),
        ("0042", 29.5, "SD"),
        ("0042", 7.5, "CR"),
    ]
    assert visits[0]["fleischner_mean_mm"] == {"liver": 37, "right lung": 19}
    assert "0042" in (tmp_path / "sum.svg").read_text()
    assert main(["response", str(SAMPLE)]) == 0
    assert re.search(r"0017 +2025-07-22 +63\.0 +PD", capsys.readouterr().out)
    assert main(["response", str(SAMPLE), "--plot", str(tmp_path / "lesions.csv")]) == 2


def test_a_german_excel_gives_the_same(tmp_path):
    text = SAMPLE.read_text().replace(",", ";").replace(".", ",").replace("yes", "WAHR").replace(";no;", ";FALSCH;")
    text = "Läsionen;;;;;\r\n" + re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", text)
    assert assess(tmp_path, text, "cp1252") == assess_response(read_lesions(SAMPLE))


def test_names_match_loosely_and_sizes_may_be_words(tmp_path):
    rows = "p1,2024-03-01,LIVER-1.,,TSTM,\nP1,2024-01-01,liver 1,no,20,\nP1,2024-05-01,Liver1,,gone,\n"
    assert [(v.sum_mm, v.response) for v in assess(tmp_path, HEADER + rows)] == [(20, "NE"), (5, "PR"), (0, "CR")]


def test_our_own_results(tmp_path):
    text = (
        "patient,date,lesion,node,kind,status,long_mm,short_mm,outcome,tracking_uid\n"
        "p,2024-01-01,L1,no,lesion,measured,30,20,,1.1\n"
        "p,2024-01-01,L2,yes,Lesion,measured,30,20,,1.2\n"
        "p,2024-01-01,L3,no,anatomy,declined,,,,1.3\n"
        "p,2024-01-01,,,body,measured,,,,\n"
        "p,2024-03-01,L1,no,lesion,declined,,,GONE,1.1\n"
        "p,2024-03-01,L2,no,lesion,review,20,12,found,1.2\n"
        "p,2024-03-01,L1,no,lesion,measured,9,9,,1.4\n"
        "p,2024-05-01,L1,no,lesion,declined,,,not found,1.1\n"
    )
    visits = assess(tmp_path, text)
    assert [(v.sum_mm, v.response) for v in visits] == [(50, "NE"), (12, "PR"), (None, "NE")]
    assert "not followed from the baseline" in visits[1].reason and "needs review" in visits[1].reason


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no lesions"),
        ("p,2024-01-01,a,no,-3,\n", "line 2, column long_mm: a size must be"),
        ("p,2024-01-01,a,no,3 cm,\n", "not a number of mm"),
        ("p,2024-01-01,a,maybe,3,\n", "neither yes nor no"),
        ("p,2024-01-01,a,no,3,\np,2024-01-01,A,no,4,\n", "line 3, column lesion: line 2 gives"),
        ("p,2024-01-01,a,yes,30,20\np,2024-02-01,a,no,30,20\n", "line 3, column node"),
    ],
)
def test_bad_tables(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        assess(tmp_path, HEADER + rows)


def test_results_in_several_folders_or_without_their_baseline(tmp_path):
    header = "patient,date,lesion,node,kind,status,long_mm,short_mm,tracking_uid,prior_date,prior_long_mm\n"
    rows = {
        "jan": "p,2024-01-01,L,no,lesion,measured,20,9,1.1,,",
        "may": "p,2024-05-01,L,no,lesion,measured,30,9,1.1,2024-01-01,20",
    }
    for name, row in rows.items():
        (tmp_path / name).write_text(header + row)
    for names in (["may"], ["may", "jan"]):
        visits = assess_response(read_lesions(*(tmp_path / name for name in names)))
        assert [(v.date, v.sum_mm, v.response) for v in visits] == [("2024-01-01", 20, "NE"), ("2024-05-01", 30, "PD")]
    with pytest.raises(InputError, match="name lesions differently"):
        read_lesions(tmp_path / "jan", SAMPLE)
    with pytest.raises(InputError, match="as in NIfTI"):
        assess(tmp_path, header + rows["jan"].removeprefix("p"))


@pytest.mark.parametrize(
    ("rows", "overall"),
    [
        ("01,a,no,20,,,|03,a,no,40,,,|05,a,no,10,,no,", "NE PD PR"),
        ("01,a,no,20,,,|01,b,no,20,,,|03,a,no,5,,,|03,b,no,50,,,|05,a,no,5,,,|05,b,no,50,,no,", "NE PD PD"),
        ("01,a,no,20,,,|03,a,no,5,,,|03,b,no,,,,", "NE PD"),
        ("01,a,no,20,,,|03,a,no,5,,,|03,b,yes,18,,,", "NE PD"),
        ("01,a,no,20,,,|03,a,no,5,,,|03,b,no,9,,no,", "NE PD"),
        ("01,a,no,20,,,|03,a,no,5,,,|03,b,no,9,,no,no", "NE PR"),
        ("01,a,no,20,,,|01,b,no,,,,|03,a,no,5,,,|03,b,no,,,,|05,a,no,5,,,|05,b,no,,,,yes", "NE PR PD"),
        ("01,a,no,20,,,|01,b,no,present,,,|03,a,no,0,,,|03,b,no,present,,,|05,b,no,progression,,,", "NE PR PD"),
    ],
)
def test_target_and_new_columns(tmp_path, rows, overall):
    lines = (f"p,2024-{row[:2]}-01{row[2:]}\n" for row in rows.split("|"))
    visits = assess(tmp_path, HEADER.replace("\n", ",target,new\n") + "".join(lines))
    assert " ".join(visit.overall for visit in visits) == overall


def test_one_id_with_two_birth_dates_is_refused(tmp_path):
    rows = "p,2024-01-01,a,no,20,,1950-01-01\np,2024-03-01,a,no,9,,1960-01-01\n"
    with pytest.raises(InputError, match="line 3, column birth_date"):
        assess(tmp_path, HEADER.replace("\n", ",birth_date\n") + rows)
