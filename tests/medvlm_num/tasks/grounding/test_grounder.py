import subprocess
from pathlib import Path

import numpy as np
import pytest

from medvlm_num.bundles import bundle_path
from medvlm_num.tasks.grounding import TASKS, answers, iou, parse_box
from medvlm_num.tasks.grounding.case_lists import read_cases
from medvlm_num.tasks.grounding.grounder import Grounder
from medvlm_num.tasks.grounding.maker import TaskMaker
from medvlm_num.tasks.grounding.phrasing import worded


def answered(grounder, questions):
    """Return the answers, and their IoUs."""
    rng = np.random.default_rng(0)
    said = grounder([(q.pictures, worded(q.request, len(q.pictures), rng).text) for q in questions])
    return said, np.array([iou(parse_box(answer.text), q.box) for answer, q in zip(said, questions, strict=True)])


def test_a_label_is_the_same_in_any_case_or_spacing_and_an_unknown_one_is_noted(grounder, made):
    labels = "GallBladder", "gallbladder", "GALL_BLADDER", "<Gall-bladder>", "T1"
    pictures = made["referring"][0].pictures
    *same, unknown = (
        grounder([(pictures, f"Find <|object_ref_start|>{label}<|object_ref_end|>.")])[0] for label in labels
    )
    assert len({answer.text for answer in same}) == 1 and answers.UNTAUGHT not in same[0].notes
    assert answers.UNTAUGHT in unknown.notes


def test_what_cannot_be_answered_is_noted(grounder, made):
    tracked = next(q.pictures for q in made["object_tracking"] if len(q.pictures) > 2 and not q.request.box)[:3]
    beyond, unmarked, same = grounder(
        [
            (tracked, "Find the red box's object in the fifth image."),
            (tracked[1:], "Track the object in the red box of the first image to the second image."),
            ([tracked[1]] * 2, "What differs between these two images?"),
        ]
    )
    assert answers.UNCLEAR in beyond.notes and answers.UNMARKED in unmarked.notes
    assert answers.NOTHING_TO_SEE in same.notes


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 2, 3), (40, 40, 3)])
def test_blank_images_of_any_shape_get_a_box_and_a_note(grounder, made, shape):
    rng, questions = np.random.default_rng(0), [made[task][0] for task in TASKS]
    asked = [
        ([np.zeros(shape, np.uint8)] * len(q.pictures), worded(q.request, len(q.pictures), rng).text) for q in questions
    ]
    for answer in grounder(asked):
        assert np.isfinite(parse_box(answer.text)).all() and answers.NOTHING_TO_SEE in answer.notes


def test_a_format_1_checkpoint_still_answers(need, made, tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("models/model.json", "models/model.pt"):
        words = ["git", "show", f"8dcc849:medvlm_num/bundles/medseq_grounding/{name}"]
        shown = subprocess.run(words, capture_output=True, cwd=Path(__file__).parent)
        need(shown.returncode == 0, "this is not a checkout with the project's history")
        (tmp_path / name).write_bytes(shown.stdout)
    said, overlaps = answered(Grounder(tmp_path, device="cpu"), [q for task in TASKS for q in made[task][:4]])
    assert overlaps.mean() > 0.6 and all(answer.confidence is None for answer in said)


def test_the_shipped_weights_are_small():
    assert (Path(bundle_path("medseq_grounding")) / "models/model.pt").stat().st_size <= 11e6


def test_the_shipped_weights_hold_their_figures_on_real_scans(grounder, reference_data):
    """These are the first 25 of each task's 200 in docs/grounding.md, which states a mean of 0.742."""
    maker = TaskMaker(read_cases(reference_data / "ct/volumes.csv", "val"))
    questions = [
        maker.make(task, np.random.default_rng([0, n, i])) for n, task in enumerate(TASKS, 1) for i in range(25)
    ]
    said, overlaps = answered(grounder, questions)
    noted, confidences = np.array([(bool(answer.notes), answer.confidence) for answer in said]).T
    assert overlaps.mean() > 0.72 and overlaps.reshape(len(TASKS), -1).mean(1).min() > 0.33
    assert noted[overlaps < 0.3].mean() >= 0.7 and noted[overlaps >= 0.5].mean() < 0.3
    assert confidences.mean() == pytest.approx((overlaps >= 0.5).mean(), abs=0.08)
