import numpy as np
import pytest

from dicom_tools import InputError, Volume
from medvlm_num.tasks.grounding.cases import Case, read_cases
from tests.medvlm_num.tasks.grounding.torso import SPACING_MM, torso

AFFINE = np.diag([*SPACING_MM, 1])


def test_the_right_lung_and_the_liver_are_on_the_pictures_left(maker):
    middles = {s.name: np.nonzero(s.outline())[1].mean() for s in maker.structures}
    assert max(middles["right lung"], middles["liver"]) < 64 < min(middles["left lung"], middles["spleen"])


def test_storage_order_changes_nothing():
    hu, _ = torso(0)
    turned = Case.of(Volume(hu[::-1].transpose(2, 0, 1), (AFFINE * [-1, 1, 1, 1])[:, [2, 0, 1, 3]]))
    plain = Case.of(Volume(hu, AFFINE))
    assert np.array_equal(turned.hu, plain.hu) and turned.spacing_mm == plain.spacing_mm == (5, 2.5, 2.5)


def test_an_unlabelled_organ_is_not_taken_to_be_absent():
    hu, labels = torso(0)
    case = Case.of(Volume(hu, AFFINE))
    liver = np.flatnonzero((labels == 1).any((0, 1))[::-1])
    assert len(case.slices_without("liver")) and not set(liver) & set(case.slices_without("liver"))
    assert not len(case.slices_without("aorta"))


def test_a_mask_on_another_grid_is_refused():
    hu, labels = torso(0)
    with pytest.raises(InputError, match="grid"):
        Case.of(Volume(hu, AFFINE), Volume(labels, AFFINE * [1, 1, 2, 1]))


def test_a_list_as_a_spreadsheet_saves_it_gives_the_same_scans(scan_list, maker):
    path = scan_list.with_name("excel.csv")
    path.write_text("Scans\r\n\r\nImage;Mask;Split\r\n.\\val.nii;val_labels.nii; VAL\r\n", "utf-8-sig")
    (case,) = read_cases(path, "val")
    assert np.array_equal(case.labels, maker.cases[0].labels) and case.names == {1: "liver", 2: "spleen"}
    with pytest.raises(InputError, match="no scan in the split 'test'"):
        read_cases(path, "test")
