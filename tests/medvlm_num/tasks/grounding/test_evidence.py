import cv2
import numpy as np
import pytest

from medvlm_num.tasks.grounding import TASKS, iou
from medvlm_num.tasks.grounding.evidence import gather, gather_either_way
from medvlm_num.tasks.grounding.wording import Understood


def guess(pictures, request):
    (evidence,) = gather(pictures, request)
    return evidence.guess * evidence.to_pixels


@pytest.mark.parametrize("task", [task for task in TASKS if task not in ("multi_view", "crossmodal", "referring")])
def test_comparing_the_images_finds_the_truth(made, task):
    assert np.median([iou(guess(q.pictures, q.request), q.box) for q in made[task]]) > 0.7


def test_the_line_that_two_views_share_crosses_the_truth(made):
    found = [(gather(q.pictures, q.request)[0].line.reshape(2, 2).mean(0).astype(int), q) for q in made["multi_view"]]
    assert np.mean([q.mask[y, x] for (x, y), q in found]) > 0.75


def test_the_pictures_settle_which_is_the_piece(made):
    questions = made["concept"][:6]
    misread = [gather_either_way(q.pictures, Understood("cutout", 1 - q.image, q.image))[0] for q in questions]
    assert sum(found.image == q.image for found, q in zip(misread, questions, strict=True)) >= 4
    assert all(gather_either_way(q.pictures, q.request)[0].image == q.image for q in questions)


@pytest.mark.parametrize("shift", [0, 13])
def test_a_hard_edged_paste_is_found_exactly(shift):
    plain = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (336, 336), np.uint8), (0, 0), 1.5)
    edited = plain.copy()
    edited[100:140, 60:130] = plain[200:240, 200:270]
    found = guess([plain, np.roll(edited, shift, 1)], Understood("difference", 1))
    assert found.tolist() == [60 + shift, 100, 130 + shift, 140]
