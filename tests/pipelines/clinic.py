"""Scans, a worklist and a result folder, with the model and both searches stood in for and no worker processes."""

import json
from concurrent.futures import Future
from dataclasses import replace

import pytest

import medvlm_num
from dicom_tools import Change, Finding, Objection
from dicom_tools.ct_writer import write_ct_series
from medvlm_num.placing.agreement import NOT_PLACED, carried_doubt, with_reported
from medvlm_num.text import find_measurements
from pipelines.batch import run_batch
from pipelines.batch.workers import Workers
from pipelines.cli import main
from tests.pipelines.stand_in import BALL_LPS, StandIn, StandInModel, ball_volume, read_rows

BALL = ",".join(map(str, BALL_LPS))


class InProcess(Workers):
    _deaths = ()

    def __init__(self, *_, **__):
        pass

    def count(self):
        return 1

    def close(self):
        pass

    def _submit(self, function, task, _timeout_s):
        future = Future()
        future.set_result(function(task))
        return future


def follow_in_place(volume, prior_volume, prior_findings, measurer):
    """Nobody moves between scans here."""
    findings = []
    for prior in prior_findings:
        outcome, then = "outside this scan", prior_volume.series.study_date
        finding = Finding("declined").objected(Objection("declined", outcome, outcome))
        if prior.point_lps and volume.contains(prior.point_lps):
            finding = measurer.measure(volume, lps=prior.point_lps).objected(*carried_doubt(prior, then))
            outcome = "found" if finding.long_axis else "gone"
        names = {name: getattr(prior, name) for name in ("label", "tracking_id", "tracking_uid")}
        findings.append(replace(finding, change=Change(outcome, then), **names))
    return findings


def place_on_the_ball(volumes, text, measurer):
    found = []
    for mention in find_measurements(text):
        finding = Finding("declined").objected(Objection("declined", NOT_PLACED, "no image is named"))
        finding = measurer.measure(volumes[0], lps=BALL_LPS) if mention.image else finding
        found.append((volumes[0], with_reported(replace(finding, label=mention.site), mention)))
    return found


class Clinic:
    def __init__(self, folder, capsys):
        self.folder, self.root, self.out, self._capsys = folder, folder / "in", folder / "out", capsys

    def scan(self, name, mm=12, date="2024-01-01", *, shift_mm=0, root=None, **tags):
        """Write a study with a ball of about `mm`, whose accession number is `name` unless one is given."""
        volume = ball_volume(mm)
        volume.affine[2, 3] += shift_mm
        tags = {"patient_id": "P", "accession_number": name, "study_date": date, **tags}
        write_ct_series(volume, (root or self.root) / name, **tags)
        return (root or self.root) / name

    def batch(self, *lines, columns="study,x,y,z,label", root=None, model=None, **options):
        worklist = self.folder / "list.csv"
        worklist.write_text("\n".join([columns, *lines]))
        options |= {"worklist": worklist if lines else None, "model": StandInModel(model)}
        return run_batch(root or self.root, self.out, **options)

    def command(self, *words):
        """Return the exit code with the printed text, or with --json the result."""
        self._capsys.readouterr()
        code, (out, error) = main(list(map(str, words))), self._capsys.readouterr()
        return json.loads(out) if "--json" in words and not code else (code, out + error)

    def rows(self, *columns, table="measurements.csv", where="lesion"):
        return [tuple(row[c] for c in columns) for row in read_rows(self.out / table) if not where or row[where]]

    def studies(self, *columns):
        return self.rows(*columns, table="studies.csv", where="")

    def response(self, *keys):
        """The folder and its table must give the same."""
        both = [self.command("response", path, "--json") for path in (self.out, self.out / "measurements.csv")]
        by_folder, by_table = ([tuple(visit[key] for key in keys) for visit in visits] for visits in both)
        assert by_folder == by_table
        return by_folder


@pytest.fixture
def clinic(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pipelines.batch.runner.LocalWorkers", InProcess)
    monkeypatch.setattr("pipelines.followup.follow_up", follow_in_place)
    monkeypatch.setattr("medvlm_num.placing.reports.measure_report", place_on_the_ball)
    monkeypatch.setitem(vars(medvlm_num), "Measurer", StandIn)
    return Clinic(tmp_path, capsys)
