import ast
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import second_builder
from benchmarks.second_builder.__main__ import draw
from benchmarks.second_builder.material import Scan, Thing
from benchmarks.second_builder.shots import bounds
from medvlm_num.tasks.grounding import iou


@pytest.fixture(scope="module")
def material():
    """Every group holds one bright ball in a dimmer, speckled cube."""
    ball = np.linalg.norm(np.indices((40, 60, 60)).T - (18, 24, 34), axis=-1).T < 11
    voxels = np.random.default_rng(0).integers(20, 120, ball.shape) + 135 * ball
    thing = Thing(Scan("a", "MR", voxels), "ball", "sarcoma", ball, tuple(range(40)))
    return SimpleNamespace(groups=dict.fromkeys(["organ", "lesion", "tumour", "sarcoma", "nodule", "picture"], [thing]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("task", "kind"),
    [("multi_view", "thin"), ("multi_view", "square"), ("object_tracking", "MR slices"), ("concept", "stretched")],
)
def test_the_answer_lies_round_the_object(material, task, kind, seed):
    draft = draw(np.random.default_rng(seed), material, task, kind)
    assert iou(draft.answer, bounds(draft.pictures[draft.image] > 137)) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_answers_hold_the_edit_and_the_crop(material, seed):
    draft = draw(np.random.default_rng(seed), material, "Registered_Diff", "hard paste")
    assert iou(draft.answer, bounds(np.abs(np.subtract(*draft.pictures, dtype=int)) > 30)) > 0.8
    draft = draw(np.random.default_rng(seed), material, "patch", "own size")
    x1, y1, x2, y2 = draft.answer
    assert np.array_equal(draft.pictures[0][y1:y2, x1:x2], draft.pictures[draft.crop])


def test_it_shares_no_code_with_the_product():
    for file in Path(second_builder.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", None) or node.names[0].name
                assert not name.startswith(("medvlm_num", "pipelines", "dicom_tools"))
