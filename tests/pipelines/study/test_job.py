from dataclasses import replace

import numpy as np

from dicom_tools import Answer, Finding, Measurement, Objection
from dicom_tools.discovery import find_studies
from medvlm_num.study import Request, Scans
from pipelines.outputs.study_files import make_files
from pipelines.outputs.tables import entry_row
from pipelines.results import Run, Store
from pipelines.study import StudyJob
from tests.pipelines.stand_in import BALL_LPS, StandIn, write_study


def run(folder, measurer, *requests):
    write_study(folder, "a")
    store, scans = Store(), Scans(find_studies(folder)[0])
    job = StudyJob(scans, measurer)
    job.add_requests(requests)
    key = store.enrol(scans.study.identity, scans.study.path).key
    store.record(key, job.observations, Run("stand-in", "a" * 64))
    result = store.study(key)
    return [entry_row(result, entry) for entry in result.entries], make_files(result, scans)[1]


def answering(change):
    class Measurer(StandIn):
        def ask(self, volume, text):
            return change(super().ask(volume, text))

    return Measurer()


def test_an_answer_about_several_structures_gives_a_row_for_each(tmp_path):
    def several(answer):
        (body,) = answer.findings
        aorta = replace(body, kind="aorta", others=(replace(body.others[0], value=20.0),))
        aorta = aorta.objected(Objection("review", "unsure", "unsure; liver: unclear"))
        liver = Finding("measured", kind="liver").objected(Objection("declined", "nothing there", "absent"))
        return replace(answer, findings=(body, aorta, liver))

    rows, _ = run(tmp_path, answering(several), Request(question="body"))
    assert [(row["kind"], row.get("width_mm"), row["status"], row.get("reason")) for row in rows] == [
        ("body", 13, "measured", None),
        ("aorta", 20, "review", "unsure; liver: unclear"),
        ("liver", None, "declined", "absent"),
    ]


def test_a_free_text_answer_reaches_the_table_but_no_sr(tmp_path):
    free = Answer("review", "About 40 HU.", (Measurement("stated value", 40, 30, 50, "HU"),))
    (row,), files = run(tmp_path, answering(lambda _: free), Request(question="body"))
    assert (row["answer"], row["status"], files) == ("About 40 HU.", "review", {})


def test_further_points_are_passed_on_only_when_given(tmp_path):
    class Measurer(StandIn):
        calls = []

        def measure(self, volume, *, lps, **further):
            self.calls.append({name: np.array(points).tolist() for name, points in further.items()})
            return super().measure(volume, lps=lps)

    requests = [
        Request(BALL_LPS),
        Request(BALL_LPS, include_lps=[(7, -4, 10)]),
        Request(BALL_LPS, exclude_lps=[(0, 0, 9)]),
    ]
    run(tmp_path, Measurer(), *requests)
    assert Measurer.calls == [{"include_lps": [[7, -4, 10]]}, {"exclude_lps": [[0, 0, 9]]}]
