import io
import json
from dataclasses import replace

import numpy as np
from pydicom import dcmread

import medvlm_num
from dicom_tools import Answer, Finding, Measurement, Objection, Outline
from dicom_tools.discovery import find_studies
from medvlm_num.study import Request, Scans
from pipelines.cli import main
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


class Surveyor(StandIn):
    def survey(self, volume):
        (body,) = super().survey(volume)
        outline, width = Outline.of(volume.hu > 0, volume.affine), body.measurements[0]
        ends = tuple((x, y, z - 2) for x, y, z in width.endpoints_lps)
        lower = replace(
            width, name="length", endpoints_lps=ends, key_slice=4, image=volume.sources[4], method="oblique"
        )
        numbers = {
            "volume": Measurement("volume", 904.8, 850, 950, "mm3"),
            "mean_hu": Measurement("mean density", 40, 35, 45, "HU"),
            "others": (lower, Measurement("fat share", 0.25, 0.2, 0.3, "1")),
        }
        spleen = replace(body.findings[0], kind="spleen", site="spleen", outline=outline, **numbers)
        return [body, Answer("measured", "The spleen.", spleen.measurements, kind="spleen", findings=(spleen,))]


def test_a_survey_puts_every_structure_in_the_table_the_sr_and_one_picture(tmp_path):
    (body, spleen), files = run(tmp_path, Surveyor(), Request())
    assert (body["site"], spleen["volume_mm3"], spleen["mean_hu"], spleen["length_mm"]) == ("body", 904.8, 40, 13)
    assert (spleen["other_measurements"], spleen["method"]) == ("fat share 0.25 (0.20 to 0.30)", "length: oblique")
    assert [name.rpartition("/")[2] for name in files if name.startswith("pictures")] == ["overview.jpg"]
    (report,) = (dcmread(io.BytesIO(data)) for name, data in files.items() if "/SR." in name)
    values = [element.value for element in report.iterall() if element.keyword in ("NumericValue", "TextValue")]
    assert {"body", "spleen", 904.8, 40, 0.25} <= set(values)


def test_the_command_alone_surveys_and_prints_every_number(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(vars(medvlm_num), "Measurer", Surveyor)
    write_study(tmp_path, "a")
    assert main(["measure", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert all(words in text for words in ("spleen: measured", "905 mm3", "40 HU", "0.25  (90%", "oblique"))
    assert main(["measure", str(tmp_path), "--json"]) == 0
    assert [answer["findings"][0]["site"] for answer in json.loads(capsys.readouterr().out)] == ["body", "spleen"]
