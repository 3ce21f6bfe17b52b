import json

import cv2
import numpy as np
import pytest

from dicom_tools import InputError
from medvlm_num.tasks.grounding import read_questions

IMAGES = [f"MedSG-Bench/MedSG-Bench/Task3/{name}.png" for name in ("front", "top")]
TEST = {
    "task": "multi_view",
    "images": IMAGES,
    "question": "Red box, first image. Second image?",
    "answer": [1, 0, 9, 55],
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Task3").mkdir()
    cv2.imwrite(tmp_path / "Task3/front.png", np.full((336, 336, 3), (0, 0, 255), np.uint8))
    cv2.imwrite(tmp_path / "Task3/top.png", np.zeros((56, 336), np.uint8))
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_download_is_read_with_its_path_prefix(folder, encoding):
    (folder / "Task3.json").write_text(json.dumps([TEST | {"size": [336, 56], "other": 1}]), encoding)
    (question,) = read_questions(folder)
    assert (question.box, question.image, question.size) == ((1, 0, 9, 55), 1, (336, 56))
    front, top = question.pictures()
    assert (front[0, 0].tolist(), top.shape) == ([255, 0, 0], (56, 336))


def test_each_round_of_a_conversation_is_a_question(folder, tmp_path_factory):
    turns = [
        "<image>\n<image>\nFind <|object_ref_start|>Liver<|object_ref_end|>.",
        "It's in the second image. <|box_start|>(1,2),(30,40)<|box_end|>",
        "Find <|object_ref_start|>T2<|object_ref_end|>.",
        "It's in the first image. <|box_start|>(5,6),(7,8)<|box_end|>",
    ]
    talk = [{"from": ("human", "gpt")[index % 2], "value": value} for index, value in enumerate(turns)]
    path = tmp_path_factory.mktemp("elsewhere") / "train.json"
    path.write_text(
        json.dumps([{"task": "referring", "images": [f"/data/{i}" for i in IMAGES], "conversations": talk}])
    )
    questions = read_questions(path, root=folder)
    assert [(q.text[:4], q.image, q.box) for q in questions] == [("Find", 1, (1, 2, 30, 40)), ("Find", 0, (5, 6, 7, 8))]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"images": ["Task3/side.png"]}, "side.png is not under"),
        ({"images": IMAGES * 6}, "1 to 10 paths"),
        ({"answer": "1,2,3,4"}, "4 numbers"),
        ({"question": None}, "neither"),
        ({"answer_image": 3}, "from 1 to 2"),
        ({"conversations": [{"from": "human", "value": "?"}]}, "in turn"),
    ],
)
def test_a_bad_record_is_named(folder, change, cause):
    (folder / "Task3.json").write_text(json.dumps([TEST, TEST | change]))
    with pytest.raises(InputError, match=f"Task3.json, record 2: .*{cause}"):
        read_questions(folder)
