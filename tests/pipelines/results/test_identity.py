"""Patients, reports and lesions are never mixed up, and the response rests on what counts."""

from dataclasses import replace

import pytest

from dicom_tools import Series
from pipelines.results import Store
from pipelines.results.sites import site_in
from tests.pipelines.clinic import BALL
from tests.pipelines.stand_in import StandIn

NODULE = "A {} mm lung nodule (image 6)."


def test_accession_numbers_with_a_slash_get_their_own_reports(clinic):
    for name, accession in (("a", "1234/24"), ("b", "5678/24")):
        clinic.scan(name, patient_id=name, accession_number=accession)
    (clinic.folder / "r.csv").write_text(
        f"accession,report\n1234/24,{NODULE.format(11)}\n5678/24,{NODULE.format(12)}\n"
    )
    (clinic.root / "24.txt").write_text(NODULE.format(13))
    clinic.batch("1234/24,r.csv", "5678/24,r.csv", columns="study,report")
    assert clinic.rows("patient", "reported_long_mm") == [("a", "11.0"), ("b", "12.0")]


def test_a_report_named_after_a_shared_accession_goes_to_nobody(clinic):
    for name in "ab":
        clinic.scan(name, patient_id=name, accession_number="777")
    (clinic.root / "777.txt").write_text(NODULE.format(12))
    clinic.batch()
    assert not clinic.rows("lesion") and all("2 studies fit" in reason for (reason,) in clinic.studies("reason")[:2])


@pytest.mark.parametrize(
    ("heading", "used"),
    [
        ("Patient ID: 0042\nPatient name: John Doe   DOB: 02/03/1950\nAccession: a", True),
        ("MRN: 42, Name of patient: DOE, JOHN", True),
        ("The patient no longer smokes. ID consult advised.", True),
        ("Patient: Mr J. Doe\nMRN: 0042.\nCOMPARISON: CT, accession 77.", True),
        ("Patient: Male, smoker", True),
        ("Patient ID: 0043", False),
        ("Patient ID 0043", False),
        ("CT chest (MRN 43)", False),
        ("Name: Doe, John  **MRN:** 43", False),
        ("PatientID=420", False),
        ("DOB: 1950-03-03", False),
        ("Patient name: Jane Roe", False),
        ("Patient name: Jane Doe", False),
        ("Patient: Roe, Jane", False),
        ("Accession no.: b", False),
    ],
)
def test_a_report_is_used_only_if_its_heading_agrees(clinic, heading, used):
    study = clinic.scan("a", patient_id="0042", patient_name="Doe^John", patient_birth_date="1950-03-02")
    (report := clinic.folder / "report.txt").write_text(f"{heading}\n\n{NODULE.format(12)}")
    code, said = clinic.command("measure", study, "--report", report)
    assert (code, "headed with another" in said) == (0 if used else 2, not used)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"patient_name": "Doe^John"}, {"patient_name": "Roe^Jane"}, "names differ"),
        ({"patient_birth_date": "1950-01-01"}, {"patient_birth_date": "1960-01-01"}, "birth dates differ"),
        ({"patient_birth_date": "1950-01-01"}, {}, ""),
        ({"patient_name": "Doe^John"}, {"patient_name": "DOE^JOHN^A^^"}, ""),
        ({}, {"study_date": ""}, "no study date"),
    ],
)
def test_studies_are_linked_only_if_all_that_they_say_agrees(clinic, first, second, cause):
    clinic.scan("a", 20, **first)
    clinic.scan("b", 12, "2024-04-01", **second)
    clinic.batch(f"a,{BALL},T1", *[f"b,{BALL},T1"] * bool(cause))
    assert [change for (change,) in clinic.rows("change_mm")] == ["", "" if cause else "-8.0"]
    assert all(cause in reason and bool(reason) == bool(cause) for (reason,) in clinic.studies("reason"))
    assert clinic.response("overall") == [("NE",), ("NE" if cause else "PR",)]


@pytest.mark.parametrize("field", ["patient_sex", "patient_issuer"])
def test_sex_and_issuer_part_two_people_too(field):
    store = Store()
    studies = [store.enrol(Series(f"1.{n}", patient_id="P", **{field: said}), "/") for n, said in enumerate("MFM")]
    assert studies[0].patient_key == studies[2].patient_key != studies[1].patient_key


def test_a_study_that_fits_two_people_goes_to_neither(clinic):
    for name, born in (("a", ""), ("b", "1950-01-01"), ("c", "1960-01-01")):
        clinic.scan(name, patient_birth_date=born)
    clinic.batch()
    assert len(set(clinic.studies("patient_key"))) == 3 and "several people" in clinic.studies("reason")[0][0]


def test_lesions_are_followed_from_any_number_of_earlier_studies(clinic):
    for n in range(6):
        clinic.scan(str(n), date=f"2024-0{n + 1}-01", shift_mm=100 * n)
    clinic.scan("last", date="2024-09-01")
    clinic.batch(*(f"{n},6,-4,{10 + 100 * n},L{n}" for n in range(6)))
    assert clinic.rows("accession", "lesion", "outcome", where="long_mm")[-1] == ("last", "L0", "found")


def test_a_repeated_row_counts_once_and_a_label_corrects_its_point(clinic):
    study = clinic.scan("a")
    clinic.batch(f"a,{BALL},T1", f"a,{BALL},T1", "a,7,-4,10,")
    assert clinic.response("sum_mm") == [(11,)]
    for point in ("-20,-20,10", BALL):
        clinic.command("measure", study, "--lps", point, "--label", "t1", "--out", clinic.out)
        assert [(name, float(x)) for name, x in clinic.rows("lesion", "x")] == [("T1", float(point.split(",")[0]))]


def test_node_and_site_can_be_set_in_the_worklist_and_on_the_command(clinic):
    study = clinic.scan("a", 20)
    clinic.batch(f"a,{BALL},T1,yes", columns="study,x,y,z,label,node")
    assert clinic.rows("node", "site") == [("yes", "lymph node")]
    clinic.command("measure", study, "--lps", BALL, "--node", "no", "--site", "liver", "--out", clinic.out)
    assert clinic.rows("node", "site") == [("no", "liver")]


@pytest.mark.parametrize(
    ("labels", "is_node"),
    [
        ("4R|station 7|subcarinal|LN 2|left hilar node|10L|para-aortic|Level IIa|AP window|node1|LN_3", True),
        ("lung nodule near node|T1|7|liver segment 4a|rib 4R|paratracheal mass|non-nodal|axillary artery", False),
    ],
)
def test_labels_that_name_a_node(labels, is_node):
    assert [label for label in labels.split("|") if (site_in(label) == "lymph node") != is_node] == []


@pytest.mark.parametrize("days", [("01", "01"), ("01", "03")])
def test_chest_and_abdomen_are_one_time_point(clinic, days):
    for month, mm in (("01", 20), ("04", 28)):
        clinic.scan(f"chest{month}", mm, f"2024-{month}-{days[0]}")
        clinic.scan(f"belly{month}", mm, f"2024-{month}-{days[1]}", shift_mm=-300)
    clinic.batch(f"chest01,{BALL},lung", "belly01,6,-4,-290,liver")
    assert clinic.response("sum_mm", "overall", "provisional") == [(38, "NE", False), (54, "PD", False)]


def test_a_declined_baseline_point_is_not_evaluable_until_it_is_dropped(clinic):
    clinic.scan("a", 20)
    clinic.scan("b", 12, "2024-04-01")
    clinic.batch(f"a,{BALL},T1", "a,-20,-20,10,T2")
    assert all(overall == "NE" and "T2" in reason for overall, reason in clinic.response("overall", "reason"))
    clinic.command("decide", clinic.out, "T2", "--reject")
    assert clinic.response("sum_mm", "overall") == [(19, "NE"), (11, "PR")]
    clinic.command("decide", clinic.out, "T1", "--study", "b", "--reject")
    assert clinic.response("sum_mm", "overall") == [(19, "NE"), (None, "NE")]


def test_a_later_lesion_is_progression_once_a_reader_calls_it_new(clinic):
    clinic.scan("a", 20)
    clinic.scan("b", 12, "2024-04-01")
    clinic.scan("c", 12, "2024-04-01", shift_mm=-300)
    clinic.batch(f"a,{BALL},T1", "c,6,-4,-290,N1")
    assert clinic.response("overall", "provisional")[1] == ("PR", True)
    clinic.command("decide", clinic.out, "N1", "--new")
    assert clinic.response("overall", "best", "provisional")[1] == ("PD", "PD", False)


@pytest.mark.parametrize("what", ["anatomy", "vessel", "quoted aorta", "organ"])
def test_normal_anatomy_is_never_a_target(clinic, monkeypatch, what):
    lesion = StandIn._lesion

    def seen(self, volume, point):
        finding = lesion(self, volume, point)
        if volume.series.accession_number != "other" or what not in ("anatomy", "vessel"):
            return finding
        declined = {"status": "declined", "long_axis": None, "short_axis": None} if what == "anatomy" else {}
        return replace(finding, kind=what, site="aorta", **declined)

    monkeypatch.setattr(StandIn, "_lesion", seen)
    clinic.scan("other", 24)
    clinic.scan("lesion", 20, shift_mm=-300)
    work = {"quoted aorta": ",,,,The aorta measures 23 mm (image 6).", "organ": ",,,,"}.get(what, f"{BALL},yes,")
    clinic.batch("lesion,6,-4,-290,,", f"other,{work}", columns="study,x,y,z,target,report")
    assert len(clinic.rows("kind", where="")) == 2 and clinic.response("sum_mm", "reason") == [(19, "baseline")]


def test_prior_results_give_each_lesion_from_where_it_was_last_seen(clinic):
    clinic.scan("chest", 20)
    clinic.scan("belly", 20, shift_mm=-300)
    clinic.batch(f"chest,{BALL},lung", "belly,6,-4,-290,liver")
    later = clinic.scan("later", 12, "2024-04-01", root=clinic.folder)
    found = clinic.command("measure", later, "--prior", clinic.out, "--json")
    assert {f["tracking_id"]: f["change"]["outcome"] for f in found} == {"lung": "found", "liver": "outside this scan"}
    other = clinic.scan("other", 12, "2024-04-01", root=clinic.folder, patient_name="Roe^Jane")
    assert clinic.command("measure", other, "--prior", clinic.out)[0] == 2
