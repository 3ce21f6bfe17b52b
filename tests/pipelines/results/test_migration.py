"""format_1.json holds what release 0.1 wrote in two batches with the stand-in. Between them a study left the root."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from dicom_tools import InputError
from dicom_tools.ct_writer import write_ct_series
from pipelines.outputs.publish import publish
from pipelines.phantoms import Lesion, make_phantom
from pipelines.results import ResultFolder, read_results
from tests.pipelines.stand_in import read_rows

WRITTEN = json.loads(Path(__file__).with_name("format_1.json").read_text())
# As that release's page saves it, less the columns that only describe the finding.
DECISIONS = (
    '\ufeff"id","decision","decided_at","patient"\r\n'
    '"fc2704ddbef3b16f6f6f8","accepted","2025-03-01T09:30:00.123Z","P1"\r\n'
    '"f1913701e7bb9850e7e3a","rejected","2025-03-01T09:31:00.456Z","ID-q"\r\n'
)


@pytest.fixture
def old(clinic):
    for name, content in WRITTEN.items():
        text = "\n".join(content) if name.endswith(".csv") else json.dumps(content)
        files = content.get("files", []) if name.startswith("results/") else []
        for own, data in {name: text.replace("FOLDER", str(clinic.folder)), **dict.fromkeys(files, "?")}.items():
            (clinic.out / own).parent.mkdir(parents=True, exist_ok=True)
            (clinic.out / own).write_text(data)
    return clinic


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_is_read_without_being_touched(old):
    before = contents(old.out)
    found = [(r.study.accession, [f.tracking_id for f in r.lesions], r.status) for r in read_results(old.out)]
    assert found == [
        ("1", ["astray", "T1"], "review"),
        ("2", ["T1"], "measured"),
        ("left", ["ball"], "measured"),
        ("q", [], "measured"),
        *[("", [], "failed")] * 2,
    ]
    assert old.command("response", old.out)[0] == 0 and contents(old.out) == before


def test_an_upgrade_keeps_every_cell_and_the_original_files(old):
    before = contents(old.out)
    with ResultFolder(old.out) as folder:
        publish(folder)
        assert all(map(folder.has_files, folder.results()))
    assert contents(old.out / "format-1") == before
    rows = [row for row in read_rows(old.out / "measurements.csv") if row["accession"] != "left"]
    original = list(csv.DictReader(WRITTEN["measurements.csv"]))
    assert [dict(list(row.items())[: len(original[0])]) for row in rows] == original


@pytest.mark.parametrize("beside", [True, False])
def test_its_decisions_reach_the_readings_that_they_were_about(old, beside):
    table = (old.out if beside else old.folder) / "decisions.csv"
    table.write_text(DECISIONS, newline="")
    code, said = old.command("decide", old.out, "--import", table)
    assert code == 0 and ("0 added, 2 known" if beside else "2 added") in said
    assert old.rows("accession", "decision", where="decision") == [("1", "accepted"), ("q", "rejected")]
    old.command("decide", old.out, "T1", "--study", "1", "--reject")
    table.write_text("id;decision;decided_at\nfc2704ddbef3b16f6f6f8;Accepted;01.03.2024 09:30\nf00;accepted;\n")
    assert "0 added, 1 known already, 1 left out" in old.command("decide", old.out, "--import", table)[1]
    assert old.rows("decision", where="decision")[0] == ("rejected",)


def test_a_batch_goes_on_with_the_same_studies_and_lesions(old):
    for month, mm in (("1", 15), ("2", 24)):
        volume = make_phantom([Lesion((-84, 28, 20), mm, mm)], z_range_mm=(-20, 60), slice_mm=4, size=256)
        write_ct_series(
            volume, old.root / month, study_date=f"2024-0{month}-01", accession_number=month, patient_id="P1"
        )
    before = [(r.study.key, [f.tracking_uid for f in r.lesions]) for r in read_results(old.out) if r.study.path]
    old.batch("1,-84,28,20,T1", "1,900,0,0,astray", model="b" * 64)
    assert [(r.study.key, [f.tracking_uid for f in r.lesions]) for r in read_results(old.out)] == before
    assert old.rows("change_mm", where="change_mm") == [("9.0",)]


@pytest.mark.parametrize("step", ["copytree", "fsync", "rmdir"])
def test_an_upgrade_that_is_cut_short_goes_on(old, monkeypatch, step):
    before = contents(old.out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr({"copytree": shutil, "fsync": os, "rmdir": Path}[step], step, lambda *_, **__: 1 / 0)
        ResultFolder(old.out).__enter__()
    with ResultFolder(old.out) as folder:
        assert [len(entry.history) for result in folder.results() for entry in result.entries] == [1] * 5
    assert contents(old.out / "format-1") == before and not (old.out / "results").exists()


def test_a_damaged_record_stops_the_upgrade_and_loses_nothing(old):
    record = old.out / "results" / f"{WRITTEN['medvlm.json']['studies'][1]}.json"
    whole = record.read_text()
    record.write_text(whole[:100])
    with pytest.raises(InputError, match=f"{record.name} is missing or damaged"):
        ResultFolder(old.out).__enter__()
    record.write_text(whole)
    with ResultFolder(old.out) as folder:
        assert len(folder.store.keys()) == 4


def test_removing_a_patient_reaches_the_originals(old):
    assert old.command("remove", old.out, "--patient", "ID-q")[0] == 0
    assert b"ID-q" not in b"".join(contents(old.out).values()) and len(old.rows("lesion")) == 4
