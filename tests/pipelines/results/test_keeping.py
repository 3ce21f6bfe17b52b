"""No rerun, missing input or new model loses a result or leaves one stale."""

import errno
import json
import os
import shutil

import nibabel as nib
import pytest
import SimpleITK
from pydicom import dcmread

from pipelines.results import ResultFolder, read_results
from tests.pipelines.clinic import BALL
from tests.pipelines.stand_in import StandIn, ball_volume


def two_dates(clinic):
    clinic.scan("a", 12)
    clinic.scan("b", 20, "2024-04-01")
    clinic.batch(f"a,{BALL},T1")


def files(clinic):
    return sorted(path.name for name in ("pictures", "dicom") for path in clinic.out.glob(f"{name}/*/*"))


def test_a_rerun_without_the_worklist_keeps_rows_pictures_and_reports(clinic):
    two_dates(clinic)
    before = (clinic.out / "measurements.csv").read_bytes(), files(clinic)
    clinic.batch()
    assert ((clinic.out / "measurements.csv").read_bytes(), files(clinic)) == before


@pytest.mark.parametrize("model", [None, "b" * 64])
@pytest.mark.parametrize("mishap", ["archived", "damaged"])
def test_a_later_study_keeps_its_lesions_when_the_baseline_scan_goes(clinic, mishap, model):
    two_dates(clinic)
    if mishap == "archived":
        shutil.rmtree(clinic.root / "a")
    else:
        (victim := clinic.root / "a" / "CT001_0006.dcm").write_bytes(victim.read_bytes()[:3000])
    clinic.batch(model=model)
    assert clinic.rows("accession", "long_mm", "change_mm") == [("a", "11.0", ""), ("b", "19.0", "8.0")]
    clinic.scan("c", 20, "2024-02-01")
    clinic.batch(model=model)
    assert "not followed from 2024-01-01" in clinic.rows("reason")[2][0]


def test_another_root_and_new_weights_keep_rows_and_decisions(clinic):
    two_dates(clinic)
    assert clinic.command("decide", clinic.out, "T1", "--study", "a", "--accept", "--reader", "Ann")[0] == 0
    clinic.scan("c", 24, "2024-07-01", root=clinic.folder / "more")
    clinic.batch(root=clinic.folder / "more")
    clinic.batch(f"a,{BALL},T1", model="b" * 64)
    found = [(*row[:3], row[3][0]) for row in clinic.rows("accession", "lesion", "decided_by", "model_hash")]
    assert found == [("a", "T1", "Ann", "a"), ("b", "T1", "", "b"), ("c", "T1", "", "a")]


def test_a_report_above_one_study_keeps_its_lesion_when_a_second_study_comes(clinic):
    clinic.scan("a", root=clinic.root / "P")
    (clinic.root / "P" / "report.txt").write_text("A 12 mm lung nodule (image 6).")
    clinic.batch()
    clinic.scan("b", 20, "2024-04-01", root=clinic.root / "P")
    clinic.batch()
    assert clinic.rows("source", "reported_long_mm") == [("report", "12.0"), ("earlier study", "")]


def test_a_calibration_or_new_voxels_are_measured_again(clinic):
    clinic.root.mkdir()

    def write_mhd(name, mm):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(ball_volume(mm).hu.T), str(name))

    write_mhd(clinic.root / "scan.mhd", 12)
    clinic.batch()
    write_mhd(clinic.folder / "scan.mhd", 20)
    (clinic.folder / "scan.raw").replace(clinic.root / "scan.raw")
    clinic.batch()
    assert clinic.rows("width_mm", where="kind") == [("21.0",)]
    (clinic.root / "scan.mhd.calibration.json").write_text(json.dumps({"spacing_mm": [0.5, 0.5, 2]}))
    clinic.batch()
    assert clinic.rows("width_mm", where="kind") == [("10.5",)]


def test_a_click_on_a_volume_file_that_has_since_changed_needs_review(clinic):
    clinic.root.mkdir()
    for mm, lines in ((12, [f"scan,{BALL},T1"]), (20, [])):
        nib.save(nib.Nifti1Image(ball_volume(mm).hu, ball_volume().affine), clinic.root / "scan.nii")
        clinic.batch(*lines)
    assert clinic.rows("long_mm", "status") == [("11.0", "review")]


def test_a_row_inserted_above_others_keeps_their_decisions(clinic):
    clinic.scan("a")
    clinic.batch(f"a,{BALL},")
    (result,) = read_results(clinic.out)
    (clinic.folder / "d.csv").write_text(f"id,decision\n{result.entries[0].reading.mark},rejected\n")
    clinic.batch("a,-20,-20,10,air", f"a,{BALL},")
    assert clinic.command("decide", clinic.out, "--import", clinic.folder / "d.csv")[0] == 0
    assert clinic.rows("lesion", "decision") == [("Lesion 1", "rejected"), ("air", "")]


@pytest.mark.parametrize("writes", [0, 3, 6])
def test_a_full_disk_in_measure_keeps_the_batchs_rows(clinic, monkeypatch, writes):
    two_dates(clinic)
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert clinic.command("measure", clinic.root / "a", "--ask", "body", "--out", clinic.out)[0] == 2
    assert clinic.rows("long_mm") == [("11.0",), ("19.0",)]
    clinic.batch(f"a,{BALL},T1")
    assert clinic.rows("long_mm") == [("11.0",), ("19.0",)] and len(list(clinic.out.glob("dicom/*/SR*"))) == 2


def test_a_full_store_says_so_and_keeps_what_it_had(clinic):
    two_dates(clinic)
    with ResultFolder(clinic.out) as folder:
        result = next(folder.results())
        folder.store.db.rows("PRAGMA max_page_count = 1")
        with pytest.raises(OSError, match="No space"):
            folder.store.comment(result.study.key, result.entries[0].id, "x" * 9000, author="Ann")
        assert next(folder.results()) == result


def test_a_volume_file_is_one_study_by_either_command_and_after_a_move(clinic):
    clinic.root.mkdir()
    nib.save(nib.Nifti1Image(ball_volume().hu, ball_volume().affine), clinic.root / "scan.nii")
    clinic.batch()
    assert clinic.command("measure", clinic.root / "scan.nii", "--lps", BALL, "--out", clinic.out)[0] == 0
    clinic.batch(root=clinic.root.rename(clinic.folder / "moved"))
    assert clinic.studies("path", "measured") == [(str(clinic.folder / "moved" / "scan.nii"), "2")]


def test_a_reports_unplaced_finding_does_not_upset_follow_up(clinic):
    first, second = clinic.scan("a"), clinic.scan("b", 20, "2024-04-01")
    report = clinic.folder / "report.txt"
    report.write_text("A 12 mm right lung nodule (series 1, image 6). A 15 mm mediastinal lymph node.")
    assert clinic.command("measure", first, "--report", report, "--out", clinic.out)[0] == 0
    (found,) = clinic.command("measure", second, "--prior", clinic.out, "--json")
    assert (found["tracking_id"], found["long_axis"]["value"]) == ("lung", 19)


@pytest.mark.parametrize("shared", [False, True])
def test_an_existing_folder_keeps_patient_data_private(clinic, shared):
    clinic.out.mkdir()
    clinic.out.chmod(0o755)
    if shared:
        (clinic.out / "notes.md").touch()
    two_dates(clinic)
    assert not [path for path in clinic.out.rglob("*") if path.stat().st_mode & 0o077 and path.name != "notes.md"]
    assert clinic.out.stat().st_mode & 0o777 == (0o755 if shared else 0o700)


def test_late_images_move_no_accepted_calipers(clinic):
    held = [file.rename(clinic.folder / file.name) for file in sorted(clinic.scan("a").iterdir())[:2]]
    clinic.batch(f"a,{BALL},T1")
    assert clinic.command("decide", clinic.out, "T1", "--accept")[0] == 0
    for file in held:
        file.rename(clinic.root / "a" / file.name)
    clinic.batch(f"a,{BALL},T1")
    picture = next(read_results(clinic.out)).entries[0].picture
    assert picture.images[picture.key] == 6


def test_what_is_out_of_date_goes_even_if_the_scan_has_gone(clinic):
    two_dates(clinic)
    clinic.root.rename(clinic.folder / "archive")
    assert clinic.command("decide", clinic.out, "T1", "--study", "b", "--reject")[0] == 0
    assert [dcmread(path).AccessionNumber for path in clinic.out.glob("dicom/*/SR*")] == ["a"]


def test_history_lists_every_reading_and_an_undo_takes_one_back(clinic):
    two_dates(clinic)
    clinic.command("decide", clinic.out, "t1", "--study", "2024-04-01", "--reject", "--comment", "a vessel")
    events = clinic.command("history", clinic.out, "T1", "--json")
    assert [event.get("action", event.get("source")) for event in events] == ["point", "earlier study", "reject"]
    assert "a vessel" in clinic.command("history", clinic.out, "T1")[1]
    assert clinic.command("decide", clinic.out, "T1", "--undo", events[-1]["id"])[0] == 0
    assert clinic.rows("long_mm", "decision") == [("11.0", ""), ("19.0", "")]
    assert clinic.command("decide", clinic.out, "T1", "--accept") == (
        2,
        "medvlm: 2 studies fit that: name one with --study\n",
    )


def test_remove_erases_every_trace_of_one_patient_and_nothing_else(clinic):
    two_dates(clinic)
    clinic.scan("other", patient_id="Q")
    for name, date in (("c", "2024-01-01"), ("d", "2024-02-01")):
        clinic.scan(name, date=date, patient_id="SECRET-ID", patient_name="Zzyzx^Quentin")
    clinic.batch(f"c,{BALL},Wombat")
    clinic.command("decide", clinic.out, "Wombat", "--site", "Wombat's lung")
    assert clinic.command("remove", clinic.out, "--study", "2024-01-01")[0] == 2
    assert clinic.command("remove", clinic.out, "--patient", "SECRET-ID")[0] == 0
    assert clinic.command("remove", clinic.out, "--study", "b")[0] == 0
    left = b"".join(path.read_bytes() for path in clinic.out.rglob("*") if path.is_file())
    assert not any(word in left for word in (b"SECRET-ID", b"Zzyzx", b"Wombat"))
    assert clinic.rows("accession", "lesion", where="") == [("a", "T1"), ("other", "")]


def test_a_reader_who_rejects_while_a_batch_measures_has_the_last_word(clinic, monkeypatch):
    two_dates(clinic)

    def reject(*_):
        with ResultFolder(clinic.out) as folder:
            result = next(folder.results())
            folder.store.reject(result.study.key, result.entries[0].id, author="Ann")

    monkeypatch.setattr(StandIn, "_visit", reject)
    clinic.batch(f"a,{BALL},T1", model="b" * 64)
    assert clinic.rows("long_mm", "counts") == [("", "no")] * 2 and not list(clinic.out.glob("dicom/*/*"))


def test_a_series_that_has_been_replaced_fails_its_study_until_its_finding_is_rejected(clinic):
    study = clinic.scan("a")
    clinic.batch(f"a,{BALL},T1")
    shutil.rmtree(study)
    clinic.scan("a", shift_mm=-300, series_number=2)
    clinic.batch("a,6,-4,-290,T2")
    assert clinic.rows("lesion", "long_mm") == [("T1", "11.0"), ("T2", "11.0")]
    assert "reject that finding" in clinic.studies("reason")[0][0]
    clinic.command("decide", clinic.out, "T1", "--reject")
    clinic.batch("a,6,-4,-290,T2")
    assert clinic.studies("status") == [("measured",)] and len(list(clinic.out.glob("dicom/*/SR*"))) == 1
