import nibabel
import numpy as np
import pytest

from dicom_tools import InputError, Volume
from medvlm_num.records import Record, read_records, write_records


def test_a_records_folder_can_be_moved(tmp_path):
    write_records([Record("c", "p", "val", "lesion", str(tmp_path / "a/scan.nii"), long_mm=4.5)], tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "b")
    assert read_records(tmp_path / "b") == [
        Record("c", "p", "val", "lesion", str(tmp_path / "b/scan.nii"), long_mm=4.5)
    ]
    assert read_records(tmp_path / "b", "train") == []


def test_a_patient_in_two_splits_is_refused(tmp_path):
    write_records([Record("c", "Jones", split, "scan", "x.nii") for split in ("train", "val")], tmp_path)
    with pytest.raises(InputError, match="line 2: this patient is in train and val"):
        read_records(tmp_path)


@pytest.mark.parametrize(("line", "cause"), [('{"format": 2}', "format is 2"), ("[1", "line 1"), ("7", "line 1")])
def test_other_lines_are_refused(tmp_path, line, cause):
    (tmp_path / "records.jsonl").write_text(line)
    with pytest.raises(InputError, match=cause):
        read_records(tmp_path)


def test_a_mask_on_another_grid_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.diag([-1, 1, 1, 1])), tmp_path / "mask.nii")
    record = Record("c", "p", "train", "lesion", "scan.nii", mask=str(tmp_path / "mask.nii"))
    with pytest.raises(InputError, match="not on its scan's grid"):
        record.read_mask(Volume(np.zeros((4, 4, 4)), np.eye(4)))
