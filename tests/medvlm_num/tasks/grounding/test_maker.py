import numpy as np
import pytest

from medvlm_num.tasks.grounding import TASKS, iou
from medvlm_num.tasks.grounding.marks import drawn_box

KINDS = ("difference", "difference", "view", "match", "cutout", "patch", "match", "label")


@pytest.mark.parametrize(("task", "kind"), list(zip(TASKS, KINDS, strict=True)))
def test_the_request_matches_the_truth_and_no_constant_box_does(made, task, kind):
    for question in made[task]:
        assert question.request.kind == kind and question.request.target in (None, question.image)
        assert question.mask.shape == question.pictures[question.image].shape[:2]
    boxes = np.array([question.box for question in made[task]])
    assert np.mean([iou(np.median(boxes, 0), box) for box in boxes]) < (
        0.35 if kind == "label" else 0.25
    )  # One torso has few labels.


def test_differences_come_with_and_without_noise(made):
    shares = [np.mean(np.not_equal(*question.pictures)) for question in made["Registered_Diff"]]
    assert min(shares) < 0.05 and max(shares) > 0.4


def test_cuts_are_thin_or_square_and_cut_outs_may_fill_the_frame(made):
    assert {(37, 224), (224, 224)} <= {question.mask.shape for question in made["multi_view"]}
    pieces = [question.pictures[question.request.reference] for question in made["concept"]]
    filled = [np.mean(piece != piece[0, 0]) for piece in pieces]
    assert min(filled) < 0.2 and max(filled) > 0.6


def test_the_red_box_is_the_written_one(made):
    pairs = [(drawn_box(q.pictures[0]), q.request.box) for q in made["object_tracking"] if q.request.box]
    errors = [np.abs(drawn[0] - written).max() for drawn, written in pairs if drawn]
    assert len(errors) > 5 and max(errors) <= 1.5


def test_only_one_picture_shows_the_label(made):
    for question in made["referring"]:
        right = question.frames[question.image]
        values = np.unique(right.labels()[question.mask > 0])
        value = max(values, key=lambda value: (right.labels()[question.mask > 0] == value).sum())
        others = [frame for image, frame in question.frames.items() if image != question.image]
        assert value and not any((frame.labels() == value).any() for frame in others)
