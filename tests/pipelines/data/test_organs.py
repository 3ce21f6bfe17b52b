import nibabel
import numpy as np
import pytest

from dicom_tools import InputError
from labelling.organs import interpolate, labelled_only, on_every_slice, reject, value_of
from medvlm_num.tasks.organs.looks import Upright
from pipelines.data import Choices, make_records
from pipelines.data.organs import write_organs
from pipelines.phantoms import make_phantom, phantom_masks


@pytest.fixture
def outlined(tmp_path):
    """A catalogue of one phantom, whose spleen is outlined on its first and last slices."""
    scan = make_phantom(z_range_mm=(-100, -80), slice_mm=5, size=160)
    nibabel.save(nibabel.Nifti1Image(scan.hu, scan.affine), tmp_path / "a.nii")
    (tmp_path / "volumes.csv").write_text("case,split,image,labels,labels_by\na,val,a.nii,,\n")
    spleen, whole = phantom_masks(scan)["spleen"], on_every_slice(None, grid := Upright(scan))
    for k in (0, 4):
        whole.labels[k] = grid.sample_labels(spleen[:, :, k] * np.uint8(value_of("spleen")))
        whole.known[k, value_of("spleen") - 1] = True
    return scan, spleen, whole


def made(folder):
    return make_records([folder / "volumes.csv"], folder / "out", Choices(outlines=folder)).records


def test_outlines_become_records_of_their_labelled_slices(outlined, tmp_path):
    scan, spleen, whole = outlined
    interpolate(whole, ["spleen"])
    reject(whole, [1], ["spleen"])
    write_organs({"a": labelled_only(whole)}, tmp_path)
    records = made(tmp_path)
    (record,) = [record for record in records if (record.case, record.name) == ("a", "spleen")]
    assert (record.split, record.slices, record.labelled_by) == ("val", [0, 2, 3, 4], "model")
    mask = record.read_mask(scan).hu > 0
    assert np.array_equal(mask[:, :, 0], spleen[:, :, 0]) and not mask[:, :, 1].any()
    assert (mask & spleen)[:, :, 2].sum() / (mask | spleen)[:, :, 2].sum() > 0.85
    assert {record.split for record in records if record.case == "phantom"} == {"train"}


def test_outlines_of_another_scan_and_a_damaged_archive_are_refused(outlined, tmp_path):
    whole = outlined[2]
    whole.labels = whole.labels[:, 1:]
    write_organs({"a": whole}, tmp_path)
    with pytest.raises(InputError, match="drawn on another scan"):
        made(tmp_path)
    (tmp_path / "organs/outlines.npz").write_text("not an archive")
    with pytest.raises(InputError, match="damaged"):
        made(tmp_path)
