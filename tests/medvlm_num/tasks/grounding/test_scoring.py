import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_tools import InputError
from medvlm_num.tasks.grounding import Question, Recorded, iou, parse_box, read_answers, report

boxes = st.tuples(*[st.integers(0, 300)] * 2, *[st.integers(1, 90)] * 2).map(
    lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])
)


def saved(folder, records):
    (folder / "answers.json").write_text(json.dumps(records))
    return [folder / "answers.json"]


def test_every_row_of_a_recorded_run_matches(reference_data):
    path = reference_data / "medseq/recorded_task8.jsonl"
    rows, answers = [json.loads(line) for line in path.read_bytes().splitlines()], read_answers([path])
    assert len(rows) == 1482
    assert [list(answer.box) for answer in answers] == [np.ravel(r["filter_answer"])[:4].tolist() for r in rows]
    assert [iou(a.box, a.truth) for a in answers] == pytest.approx([row["iou"] for row in rows], abs=1e-12)
    scores = report(answers)
    assert (scores["iou"] * 1482, scores["accuracy"]["0.5"] * 1482) == pytest.approx((187.71505, 92))


@pytest.mark.parametrize(
    ("answer", "box"),
    [
        ("It's in the third image. <|box_start|>(92,150),(131,198)<|box_end|>", (92, 150, 131, 198)),
        ('T1ce: {"bbox_2d": [1.5, 2, 30, 40]}, then [5,6,7,8]', (1.5, 2, 30, 40)),
        ("(1，2) (3，4)", (1, 2, 3, 4)),
        ("[-5,2,3,4]", (5, 2, 3, 4)),
        ("1,23,4", (1, 2, 3, 4)),
        ("-5 2 3 4", (-5, 2, 3, 4)),
        ("9,9,1,1", (9, 9, 1, 1)),
        ("no idea", (0, 0, 0, 0)),
        ("1," + "7" * 3000, (0, 0, 0, 0)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_parsing_keeps_the_benchmarks_quirks(answer, box):
    assert parse_box(answer) == box


@given(boxes, boxes)
def test_iou_counts_shared_pixels(a, b):
    first, second = ({(x, y) for x in range(box[0], box[2]) for y in range(box[1], box[3])} for box in (a, b))
    assert iou(a, b) == pytest.approx(len(first & second) / len(first | second))


def test_the_mean_is_weighted_and_thresholds_are_inclusive():
    half, miss = Recorded("a", (0, 0, 5, 10), (0, 0, 10, 10)), Recorded("b", (0, 0, 0, 0), (0, 0, 0, 0))
    scores = report([half, half, half, miss])
    assert (scores["iou"], scores["accuracy"]) == (0.375, {"0.3": 0.75, "0.5": 0.75, "0.7": 0})
    assert (scores["tasks"]["a"]["iou"], scores["strict_iou"]) == (0.5, None)


def test_the_strict_score_needs_the_right_image(tmp_path):
    label = Question("referring", (tmp_path,) * 3, "<|object_ref_start|>T1<|object_ref_end|>", (1, 1, 9, 9), 1)
    named = Question("concept", (tmp_path,) * 2, "Find it in the second image.", (1, 1, 9, 9), 1)
    texts = ["second image 1,1,9,9", "In the third image: (1,1),(9,9)", "[1,1,9,9]", "[1,1,9,9]"]
    answers = read_answers(saved(tmp_path, [{"answer": text} for text in texts]), questions=[label] * 3 + [named])
    assert [answer.right_image for answer in answers] == [True, False, False, True]
    assert (report(answers)["iou"], report(answers)["strict_iou"]) == (1, 0.5)


def test_the_benchmarks_output_is_read_and_rescaled(tmp_path):
    rows = [
        {"task": "patch", "answer": "[0,0,500,1000]", "groundtruth": [0, 0, 168, 336]},
        {"task": "multi_view", "answer": "[0,0,0.5,1]", "groundtruth": [0, 0, 168, 56], "size": [336, 56]},
        {"patch": {"AVE_IOU": 2, "TOTAL": 2}},
    ]
    assert [iou(a.box, a.truth) for a in read_answers(saved(tmp_path, rows), rescale=True)] == [1, 1]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"answer": "1,2,3,4"}, "groundtruth"),
        ({"answer": "", "groundtruth": [1, 2, 3]}, "4 numbers"),
        ({"answer": "", "groundtruth": [1, 2, 3, float("nan")]}, "4 numbers"),
        ({"answer": "", "groundtruth": [1, 2, 3, 4], "format": 2}, "upgrade"),
    ],
)
def test_bad_records_are_named(tmp_path, record, cause):
    with pytest.raises(InputError, match=f"record 1: .*{cause}"):
        read_answers(saved(tmp_path, [record]))


def test_a_task_is_one_task_however_it_is_typed(tmp_path):
    rows = [{"task": task, "answer": "", "groundtruth": [1, 2, 3, 4]} for task in ("patch", " PATCH ", "ｐａｔｃｈ.")]
    assert [answer.task for answer in read_answers(saved(tmp_path, rows))] == ["patch"] * 3


def test_answers_out_of_order_are_refused(tmp_path):
    question = Question("patch", (tmp_path,) * 2, "source", (1, 1, 9, 9), 0)
    with pytest.raises(InputError, match="order"):
        read_answers(saved(tmp_path, [{"answer": "", "groundtruth": [2, 2, 9, 9]}]), questions=[question])
