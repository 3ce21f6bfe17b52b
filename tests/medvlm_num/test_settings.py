import json

import pytest

from dicom_tools import InputError
from medvlm_num.records import read_records
from medvlm_num.settings import Settings


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"views": {"lesion_px": "abc"}}, "the setting views#lesion_px: input should be a valid integer"),
        ({"views": {"mirrors": 9}}, "views#mirrors"),
        ({"codec": {"high": float("nan")}}, "codec#high"),
        ({"codec": {"low": 300}}, "a codec needs low < high"),
        ({"codec": {"hihg": 3}}, "no setting named 'hihg': did you mean high"),
        ({"modix": 3}, "the setting modix"),
        ({"vievs": {}}, "did you mean views"),
    ],
)
def test_a_wrong_setting_is_named(changes, said):
    with pytest.raises(InputError, match=said):
        Settings().updated(changes)


def test_numbers_print_as_they_were_given_so_that_saved_runs_resume():
    assert "low=-5, high=90.0" in repr(Settings().updated({"codec": {"low": -5, "high": 90.0}}))


def test_a_record_of_the_wrong_kind_is_named_and_not_quoted(tmp_path):
    record = {"format": 1, "case": 7, "patient": "a", "split": "train", "kind": "lesion", "image": "a.nii"}
    (path := tmp_path / "records.jsonl").write_text(json.dumps(record))
    assert read_records(path)[0].case == "7"
    path.write_text(json.dumps(record | {"long_mm": "Doe"}))
    with pytest.raises(InputError, match="line 1, is not a record: the field long_mm") as caught:
        read_records(path)
    assert "Doe" not in str(caught.value)
