from dataclasses import replace

from dicom_tools import Answer, Measurement
from dicom_tools.discovery import find_studies
from pipelines.outputs.study_files import make_files
from pipelines.outputs.tables import measurement_rows
from pipelines.results import StudyId
from pipelines.study import Job, Request, Scans
from tests.pipelines.stand_in import StandIn, write_study


def answered(folder, change):
    class Measurer(StandIn):
        def ask(self, volume, text):
            return change(super().ask(volume, text))

    write_study(folder, "a")
    job = Job(StudyId("key"), Scans(find_studies(folder)[0]), Measurer())
    job.add_requests([Request(question="body")])
    result, _ = make_files(*job.finish()[:2])
    return result, list(measurement_rows(result))


def test_an_answer_about_several_structures_gives_a_row_for_each(tmp_path):
    def several(answer):
        width, depth = answer.measurements
        sizes = replace(width, name="body width", value=300.0), replace(depth, name="aorta width", value=20.0)
        reason = "aorta: unsure; unclear; liver: absent"
        return replace(answer, status="review", reason=reason, kind="body and aorta and liver", measurements=sizes)

    _, rows = answered(tmp_path, several)
    assert [(row["kind"], row.get("width_mm"), row["status"], row["reason"]) for row in rows] == [
        ("body", 300, "measured", ""),
        ("aorta", 20, "review", "unsure; unclear"),
        ("liver", None, "declined", "absent"),
    ]


def test_a_free_text_answer_reaches_the_table_but_no_sr(tmp_path):
    free = Answer("review", "About 40 HU.", (Measurement("stated value", 40, 30, 50, "HU"),))
    result, (row,) = answered(tmp_path, lambda _: free)
    assert (row["answer"], result.files) == ("About 40 HU.", ())
