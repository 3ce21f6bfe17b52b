from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from dicom_tools import InputError
from medvlm_num.evaluation import evaluate_record
from medvlm_num.records import Record
from pipelines.data.anatomy import label_anatomy
from pipelines.phantoms import BODY_DEPTH_MM, BODY_WIDTH_MM, Lesion, make_phantom


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Values 1, 2 and 3 of its mask are a nodule, the aorta, and the rest of the body."""
    folder = tmp_path_factory.mktemp("case")
    scan = make_phantom([Lesion((-80, 10, 20), 18, 13)], z_range_mm=(5, 35), size=320)
    points = scan.to_lps(np.moveaxis(np.indices(scan.shape), 0, -1))
    labels = 3 * label_anatomy(scan)["body"].mask.astype(np.uint8)
    labels[np.linalg.norm((points - (-80, 10, 20)) / (9, 6.5, 6.5), axis=-1) < 1] = 1
    labels[np.linalg.norm(points[..., :2] - (21, 32), axis=-1) < 12] = 2
    for name, array in (("scan", scan.hu), ("mask", labels)):
        nib.save(nib.Nifti1Image(array, scan.affine), folder / f"{name}.nii")
    return Record("c", "p", "val", "lesion", str(folder / "scan.nii"), mask=str(folder / "mask.nii"), mask_value=1)


def test_a_lesion_is_compared_with_its_mask_or_its_stated_size(record, measurer):
    long, short, area, volume = evaluate_record(measurer, record)
    assert [case.truth for case in (long, short, area, volume)] == pytest.approx([18, 13, 184, 1593], rel=0.1)
    assert long.value == pytest.approx(18, rel=0.15) and long.box_iou > 0.5 and long.dice > 0.75
    assert long.blank is not None and long.blank != long.value and long.offset[0] == pytest.approx(-0.42, abs=0.02)
    (in_air,) = evaluate_record(measurer, replace(record, mask=None, point_lps=[-180, -180, 20], long_mm=9))
    assert (in_air.status, in_air.truth, in_air.value) == ("declined", 9, None) and in_air.blank is not None
    with pytest.raises(InputError, match="case c: the point is outside"):
        evaluate_record(measurer, replace(record, point_lps=[0, 0, 900]))


def test_vessels_and_structures_are_compared_slice_by_slice(record, measurer):
    cases = evaluate_record(measurer, replace(record, kind="vessel", mask_value=2), max_slices=2)
    assert [case.k for case in cases[::3]] == [3, 9] and cases[0].truth == pytest.approx(24, abs=1.5)
    body = replace(record, kind="structure", name="body", mask_value=None, slices=[4])
    width, depth, _ = evaluate_record(measurer, body)
    assert [width.truth, depth.truth] == pytest.approx([BODY_WIDTH_MM, BODY_DEPTH_MM], abs=2.5)
    assert width.value == pytest.approx(width.truth, rel=0.1) and width.blank is not None
    unknown = evaluate_record(measurer, replace(record, kind="structure", name="seroma"), max_slices=2)
    assert {case.status for case in unknown} == {"declined"} and unknown[-1].quantity == "absent"
