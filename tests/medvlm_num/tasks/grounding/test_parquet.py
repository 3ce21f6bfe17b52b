import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from dicom_tools import InputError
from medvlm_num.tasks.grounding import read_questions
from tests.medvlm_num.tasks.grounding.chat_server import write_questions


@pytest.fixture
def pack(tmp_path):
    records = write_questions(tmp_path / "json", 40)

    def write(**changes):
        rows = [
            {
                "num_images": 2,
                **{f"image_bytes_{n}": (tmp_path / "json" / p).read_bytes() for n, p in enumerate(r["images"], 1)},
                "image_bytes_3": None,
                "images_json": json.dumps([f"MedSG-Bench/MedSG-Bench/{path}" for path in r["images"]]),
                "question": r["question"],
                "answer_xyxy": r["answer"],
                "extra_json": '{"size": [200, 100]}',
            }
            | changes
            for r in records
        ]
        parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "bench_task5.parquet", row_group_size=7)
        return tmp_path

    return write


def test_both_editions_give_the_same_questions(pack, tmp_path):
    def facts(q):
        return q.task, q.text, q.box, [(path.name, path.read_bytes()) for path in q.images]

    questions = read_questions(pack())
    assert list(map(facts, questions)) == list(map(facts, read_questions(tmp_path / "json")))
    assert questions[0].size == (200, 100) and len(list(tmp_path.iterdir())) == 2


def test_a_box_may_be_json_and_scoring_needs_no_images(pack):
    question = read_questions(pack(answer_xyxy="[1, 2, 3, 4]", extra_json="", image_bytes_1=None), find_images=False)[0]
    assert (question.box, question.size, question.images[0].name) == ((1, 2, 3, 4), None, "0_object.png")


def test_stored_paths_do_not_choose_where_images_are_unpacked(pack, tmp_path):
    question = read_questions(pack(images_json=json.dumps([str(tmp_path / "a.png"), "..\\a.png"])))[0]
    assert [picture.shape for picture in question.pictures()] == [(40, 50, 3), (100, 200)]
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_images": 11}, "`num_images` must be 1 to 10"),
        ({"num_images": 3}, "`images_json` must list"),
        ({"image_bytes_2": None}, "`image_bytes_2` holds no image"),
        ({"images_json": '["..", "a.png"]'}, "names no file"),
        ({"extra_json": "{"}, "`extra_json` is not JSON"),
        ({"answer_xyxy": [1, 2]}, "4 numbers"),
    ],
)
def test_bad_rows_are_named(pack, changes, cause):
    with pytest.raises(InputError, match=f"bench_task5.parquet, record 1: .*{cause}"):
        read_questions(pack(**changes))


def test_cut_and_foreign_files_are_refused(pack):
    file = pack() / "bench_task5.parquet"
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read_questions(file)
    parquet.write_table(pa.table({"question": ["?"]}), file)
    with pytest.raises(InputError, match="no `num_images`"):
        read_questions(file)
