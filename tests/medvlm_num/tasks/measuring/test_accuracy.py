"""The shipped weights on real patients that they never trained on, held to the model card's figures."""

import csv
from pathlib import Path

import numpy as np
import pytest

from benchmarks import lesions as scoring
from benchmarks.placing import placing
from benchmarks.questions import OTHER, RIGHT, outcome
from medvlm_num.questions import Intent
from medvlm_num.questions.training import read_cases
from medvlm_num.records import read_records
from medvlm_num.tasks.organs import reference_anatomy
from pipelines.cli import main

ROOT = Path(__file__).parents[4]


@pytest.fixture(scope="module")
def records(reference_data, tmp_path_factory):
    """The records of a catalogue that lists the held-out patients alone."""
    folder = tmp_path_factory.mktemp("ct")
    for path in (reference_data / "ct").iterdir():
        if path.is_dir():
            (folder / path.name).symlink_to(path)
        elif path.name in ("lesions.csv", "volumes.csv", "scans.csv", "deeplesion_8bit.csv"):
            with path.open() as given, (folder / path.name).open("w") as kept:
                rows = csv.DictReader(given)
                writer = csv.DictWriter(kept, rows.fieldnames)
                writer.writeheader()
                writer.writerows(row for row in rows if row["split"] != "train")
    assert (
        main(["data", str(folder), "--outlines", str(ROOT / "labelling/outlines"), "--out", str(folder / "records")])
        == 0
    )
    return read_records(folder / "records", "val")


@pytest.fixture(scope="module")
def lesions(records):
    return [scoring.Lesion.read(record) for record in records if record.kind == "lesion"]


def test_lesions_from_random_clicks(measurer, lesions):
    figures = scoring.sizes(measurer, [lesion for lesion in lesions if lesion.group != scoring.UNSIZED])
    for group, (answered, mean_mm, coverage) in {
        "lung nodule": (0.97, 0.88, 0.88),
        "DeepLesion": (0.91, 5.0, 0.86),
        "DeepLesion in full HU": (0.9, 1.5, 0.84),
        "soft tissue sarcoma": (0.93, 9.5, 0.85),
    }.items():
        own = figures[group]
        assert own["answered"] >= answered and own["mean"] <= mean_mm and own["coverage"] >= coverage, group
        assert own["gross measured"] <= (2 if group == "DeepLesion" else 1), group
    assert figures["lung nodule"]["measured"] > 0.62 and figures["DeepLesion"]["measured"] > 0.3
    assert figures["soft tissue sarcoma"]["dice"] > 0.83 and figures["tumour"]["dice"] > 0.53


def test_clicks_in_normal_organs(measurer, records):
    passed, named = np.concatenate(list(scoring.normal(measurer, records).values())).mean(0)
    assert passed > 0.89 and named > 0.82


def test_lesions_from_a_sentence(measurer, lesions):
    outcomes = placing(measurer, [lesion for lesion in lesions if lesion.group == "DeepLesion"])["DeepLesion"]
    placed, wrongly_measured, _ = outcomes.mean(0)
    assert placed > 0.61 and wrongly_measured <= 0.03


@pytest.mark.parametrize(
    ("names", "quantity", "most"),
    [
        (("liver",), "volume", 0.06),
        (("spleen",), "volume", 0.08),
        (("left kidney", "right kidney"), "length", 6),
        (("ascending aorta", "descending aorta", "abdominal aorta"), "diameter", 2),
    ],
)
def test_organs(measurer, records, names, quantity, most):
    errors = []
    for record in records:
        if record.kind != "structure" or record.name not in names:
            continue
        scan = record.read_scan()
        # Few aortas are labelled on every slice of a scan, so they are compared on single slices.
        k, depth = 0 if quantity == "diameter" else None, scan.shape[2]
        if (depth == 1) == (k == 0) and len(record.slices or range(depth)) == depth:
            truth = reference_anatomy(scan, {record.name: record.read_mask(scan).hu}).draft(record.name, quantity, k)
            given = [] if truth.declined else measurer.answer(scan, Intent((record.name,), (quantity,)), k).measurements
            errors += [abs(m.value - truth.value) / (truth.value if quantity == "volume" else 1) for m in given]
    assert len(errors) >= 2 and np.median(errors) <= most


def test_questions_that_were_written_apart_from_the_training_wordings(measurer):
    cases = read_cases(ROOT / "benchmarks/blind_questions.jsonl")
    outcomes = [outcome(measurer.model.backbone.reader, case) for case in cases]
    assert outcomes.count(RIGHT) >= 0.97 * len(cases) and outcomes.count(OTHER) <= 1
