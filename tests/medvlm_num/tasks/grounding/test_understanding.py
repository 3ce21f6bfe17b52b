import csv
from pathlib import Path

import numpy as np
import pytest

from dicom_tools import InputError
from medvlm_num.tasks.grounding import TASKS
from medvlm_num.tasks.grounding.phrasing import worded
from medvlm_num.tasks.grounding.understanding import shipped_reader, understand


def read(pictures, text):
    return understand(shipped_reader(), [(pictures, text)])[0]


def meaning(request):
    """The bundled model treats the two kinds that have a marked box alike."""
    return request.kind.replace("view", "match"), request.target, request.reference


def test_freely_worded_questions_are_understood(made):
    """The wordings are model-written, and do not come from the maker's rules."""
    right = []
    for row in csv.DictReader(Path(__file__).with_name("wordings.csv").read_text().splitlines()):
        example = next(
            q for q in made[row["task"]] if q.request.box is None and q.request.target != 0 or q.request.kind == "patch"
        )
        request = read((example.pictures * 3)[: int(row["images"])], row["question"])
        target, reference = int(row["target"]) - 1 if row["target"] else None, int(row["reference"] or 1) - 1
        right.append(
            (*meaning(request), request.label) == (meaning(example.request)[0], target, reference, row["label"])
        )
    assert np.mean(right) > 0.92


@pytest.mark.parametrize("task", TASKS)
def test_the_makers_wordings_are_understood(made, task):
    rng = np.random.default_rng(0)
    pairs = [(read(q.pictures, worded(q.request, len(q.pictures), rng).text), q.request) for q in made[task]]
    assert np.mean([meaning(got) == meaning(meant) and got.box == meant.box for got, meant in pairs]) > 0.9


def test_an_overlong_question_is_refused(made):
    with pytest.raises(InputError, match="2,000 characters"):
        read(made["patch"][0].pictures, "where " * 400)
