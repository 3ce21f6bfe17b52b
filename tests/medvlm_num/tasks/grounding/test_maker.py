import cv2
import numpy as np
import pytest

from medvlm_num.tasks.grounding import TASKS, iou
from medvlm_num.tasks.grounding.evidence import gather
from medvlm_num.tasks.grounding.wording import understand

KINDS = ("difference", "difference", "view", "match", "cutout", "patch", "match", "label")


@pytest.fixture(scope="module")
def made(maker):
    return {task: [maker.make(task, np.random.default_rng(seed)) for seed in range(24)] for task in TASKS}


def guess(pictures, text):
    (evidence,) = gather(pictures, understand(text, len(pictures)))
    return evidence.guess * evidence.to_pixels


@pytest.mark.parametrize(("task", "kind"), list(zip(TASKS, KINDS, strict=True)))
def test_the_wording_matches_the_truth_and_no_constant_box_does(made, task, kind):
    for question in made[task]:
        request = understand(question.text, len(question.pictures))
        assert request.kind == kind and request.target in (None, question.image)
        assert question.mask.shape == question.pictures[question.image].shape
    boxes = np.array([question.box for question in made[task]])
    assert np.mean([iou(np.median(boxes, 0), box) for box in boxes]) < 0.25


@pytest.mark.parametrize("task", [task for task in TASKS if task not in ("multi_view", "referring")])
def test_comparing_the_images_finds_the_truth(made, task):
    assert np.median([iou(guess(q.pictures, q.text), q.box) for q in made[task]]) > 0.7


def test_the_line_that_two_views_share_crosses_the_truth(made):
    middles = [(guess(q.pictures, q.text).reshape(2, 2).mean(0).astype(int), q.mask) for q in made["multi_view"]]
    assert np.mean([mask[y, x] for (x, y), mask in middles]) > 0.9


def test_a_patch_stretched_to_its_sources_size_is_found(made):
    stretched = [([cv2.resize(p, (224, 224)) for p in q.pictures], q) for q in made["patch"][:3]]
    assert np.median([iou(guess(pictures, q.text), q.box) for pictures, q in stretched]) > 0.9


def test_noise_hides_the_difference_from_a_test_for_equality(made):
    for first, second in (question.pictures for question in made["Registered_Diff"]):
        assert (first != second)[(first > 20) & (first < 235)].mean() > 0.5


def test_the_red_box_is_the_written_one(made):
    for question in made["object_tracking"]:
        x, y, width, height = cv2.boundingRect(cv2.inRange(question.pictures[0], (255, 0, 0), (255, 0, 0)))
        assert understand(question.text, 6).box == (x, y, x + width, y + height)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 2, 3), (40, 40, 3)])
@pytest.mark.parametrize("task", TASKS)
def test_blank_images_of_any_shape_are_compared(made, task, shape):
    question = made[task][0]
    pictures = [np.zeros(shape, np.uint8)] * len(question.pictures)
    assert all(np.isfinite(found.guess).all() for found in gather(pictures, understand(question.text, len(pictures))))
