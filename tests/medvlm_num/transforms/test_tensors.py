import nibabel as nib
import numpy as np
import pytest
from monai import transforms as mt
from monai.data import PersistentDataset

from dicom_tools import InputError
from medvlm_num.transforms import LoadCTd, as_volume
from tests.dicom_tools.scans import make_volume

VOLUME = make_volume()
RANDOM = [mt.RandFlipd("image", 1, 0), mt.RandGaussianNoised("image", 1), mt.RandFlipd("image", 0)]


def cached(tmp_path, load, random, **options):
    nib.save(nib.Nifti1Image(VOLUME.hu, VOLUME.affine), tmp_path / "a.nii")
    chain = [load, mt.Rotate90d("image"), random, lambda item: as_volume(item["image"])]
    return PersistentDataset([{"image": str(tmp_path / "a.nii")}], mt.Compose(chain), tmp_path / "cache", **options)


@pytest.mark.parametrize("random", RANDOM)
def test_a_persistent_dataset_gives_the_same_geometry_in_every_epoch(tmp_path, random):
    dataset = cached(tmp_path, LoadCTd(), random)
    for _ in range(2):
        assert dataset[0].spacing_mm == pytest.approx([0.9, 0.7, 2])


@pytest.mark.parametrize("random", RANDOM)
def test_a_scan_whose_geometry_a_cache_has_dropped_is_refused(tmp_path, random):
    load = mt.LoadImaged("image", ensure_channel_first=True)
    dataset = cached(tmp_path, load, random)
    assert dataset[0].spacing_mm == pytest.approx([0.9, 0.7, 2])
    with pytest.raises(RuntimeError) as error:
        dataset[0]
    assert isinstance(error.value.__cause__, InputError) and "track_meta=True" in str(error.value.__cause__)
    (tmp_path / "whole").mkdir()
    dataset = cached(tmp_path / "whole", load, random, track_meta=True, weights_only=False)
    np.testing.assert_array_equal(dataset[0].affine, dataset[0].affine)


def test_a_clipped_scan_that_was_vouched_for_is_no_picture(tmp_path):
    nib.save(nib.Nifti1Image(VOLUME.hu.clip(0, 255), VOLUME.affine), tmp_path / "a.nii")
    assert as_volume(LoadCTd(rescale=(1, 0))({"image": tmp_path / "a.nii"})["image"]).hu.max() == 255
