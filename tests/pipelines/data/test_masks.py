import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from dicom_tools import InputError
from medvlm_num.records import read_records
from pipelines.cli import main
from pipelines.data.masks import read_labels
from tests.pipelines.stand_in import ball_volume

SCAN = ball_volume()


def test_labels_that_a_writer_scaled_into_bytes_are_read_but_probabilities_are_not(tmp_path):
    def read(stored, slope):
        image = nibabel.Nifti1Image(stored.astype(np.uint8), SCAN.affine)
        image.header.set_slope_inter(slope, 0)
        image.to_filename(tmp_path / "mask.nii")
        return read_labels(tmp_path / "mask.nii", SCAN)

    labels = (SCAN.hu > 0) * np.arange(11)
    np.testing.assert_array_equal(read(np.rint(labels * 255 / 12), 12 / 255), labels)
    with pytest.raises(InputError, match="not a mask"):
        read(labels * 25, 1 / 255)


def test_a_slicer_segmentation_pairs_with_its_image(tmp_path):
    for folder, values in (("images", SCAN.hu), ("labels", (SCAN.hu > 0).astype(np.uint8))):
        (tmp_path / "in" / folder).mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(values, SCAN.affine), path := tmp_path / "in" / folder / "c.nii")
    image = sitk.ReadImage(path)
    image.SetMetaData("Segment0_Name", "cyst")
    sitk.WriteImage(image, path.with_name("c.seg.nrrd"))
    path.unlink()
    assert main(["data", str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 0
    (record,) = read_records(tmp_path / "out", "train")
    assert (record.name, record.long_mm) == ("cyst", pytest.approx(12, abs=1.1))
