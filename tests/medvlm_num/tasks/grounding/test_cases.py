import nibabel
import numpy as np
import pytest

from dicom_tools import InputError, Volume
from medvlm_num.tasks.grounding.case_lists import read_cases
from medvlm_num.tasks.grounding.cases import upright
from medvlm_num.tasks.grounding.maker import TaskMaker
from tests.medvlm_num.tasks.grounding.torso import SPACING_MM, torso

AFFINE = np.diag([*SPACING_MM, 1])


def listed(folder, header, *rows, **arrays):
    for name, array in arrays.items():
        nibabel.save(
            nibabel.Nifti1Image(*(array if isinstance(array, tuple) else (array, AFFINE))), folder / f"{name}.nii"
        )
    (folder / "list.csv").write_text("\n".join([header, *rows]))
    return read_cases(folder / "list.csv")


def test_the_right_lung_and_the_liver_are_on_the_pictures_left(maker):
    (case,) = maker.cases
    middles = {s.name: np.nonzero(s.within(case.labels))[2].mean() for s in case.structures()}
    assert max(middles["right lung"], middles["liver"]) < 64 < min(middles["left lung"], middles["spleen"])


def test_storage_order_changes_nothing():
    hu, _ = torso(0)
    turned = upright(Volume(hu[::-1].transpose(2, 0, 1), (AFFINE * [-1, 1, 1, 1])[:, [2, 0, 1, 3]]))
    plain = upright(Volume(hu, AFFINE))
    assert np.array_equal(turned[0], plain[0]) and turned[1] == plain[1] == (5, 2.5, 2.5)


def test_an_unlabelled_organ_is_not_taken_to_be_absent(tmp_path):
    hu, labels = torso(0)
    (case,) = listed(tmp_path, "image", "ct.nii", ct=hu)
    liver = np.flatnonzero((labels == 1).any((0, 1))[::-1])
    assert len(case.slices_without("liver")) and not set(liver) & set(case.slices_without("liver"))
    assert not len(case.slices_without("aorta"))


def test_one_tumour_in_ct_mr_and_pet_gives_cross_modal_questions(tmp_path):
    hu, labels = torso(0)
    mask = (labels == 2).astype(np.uint8)
    scans = {
        "ct": hu,
        "mr": np.abs(hu + 1000) * np.int16(9),
        "pet": (0.3 * (hu > -500) + 7.5 * mask).astype(np.float32),
    }
    rows = [f"{name}.nii,mask.nii,Sarcoma,{typed},P1" for name, typed in zip(scans, ("", "mri", "PET"), strict=True)]
    cases = listed(tmp_path, "image,mask,label,modality,patient", *rows, mask=mask, **scans)
    assert [case.modality for case in cases] == ["CT", "MR", "PET"] and len(np.unique(cases[2].voxels)) == 3
    maker = TaskMaker(cases)
    sarcoma = next(structure for structure in cases[0].structures() if structure.name == "sarcoma")
    assert [partner.case for partner in maker.pools.partners(sarcoma, "rescanned")] == cases[1:]
    questions = [maker.make("crossmodal", np.random.default_rng(seed)) for seed in range(20)]
    assert {q.frames[q.image].plane.case.modality for q in questions} == {"CT", "MR", "PET"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("ct.nii,coarse.nii,", "grid"),
        ("ct.nii,,ultrasound", "CT, MR, PET or photo"),
        ("ct.nii,,photo", "not an image"),
        ("list.csv,,MR", "NIfTI, NRRD or MHA"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, row, cause):
    hu, labels = torso(0)
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        listed(tmp_path, "image,mask,modality", row, ct=hu, coarse=(labels, AFFINE * [1, 1, 2, 1]))


def test_a_list_as_a_spreadsheet_saves_it_gives_the_same_scans(scan_list, maker):
    path = scan_list.with_name("excel.csv")
    path.write_text("Scans\r\n\r\nImage;Mask;Split\r\n.\\val.nii;val_labels.nii; VAL\r\n", "utf-8-sig")
    (case,) = read_cases(path, "val")
    assert np.array_equal(case.labels, maker.cases[0].labels) and case.names[2] == ("spleen",)
    with pytest.raises(InputError, match="no scan in the split 'test'"):
        read_cases(path, "test")
