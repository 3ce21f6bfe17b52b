import numpy as np
import pytest
from monai.data import list_data_collate
from monai.transforms import LoadImage, LoadImaged, Orientation

from dicom_tools import InputError
from dicom_tools.ct_writer import write_ct_series
from medvlm_num.reader import CTReader
from tests.dicom_tools.scans import edit, make_volume


def test_load_image_gives_hu_and_geometry_that_monai_transforms_follow(tmp_path):
    volume = make_volume()
    write_ct_series(volume, tmp_path)
    image = LoadImage(reader=CTReader(), ensure_channel_first=True)(tmp_path)
    np.testing.assert_allclose(image.affine, volume.affine)
    np.testing.assert_array_equal(Orientation("RAS")(image)[0], volume.hu[::-1, ::-1])


def test_a_config_can_name_it_and_choose_a_series(tmp_path):
    for number in (1, 2):
        write_ct_series(make_volume(2 + number), tmp_path, series_number=number)
    load = LoadImaged("image", reader="medvlm_num.reader.CTReader", series=2)
    assert list_data_collate([load({"image": tmp_path})] * 2)["image"].shape == (2, 12, 10, 4)


def test_a_refusal_does_not_fall_back_to_other_readers(tmp_path):
    edit(write_ct_series(make_volume(), tmp_path), RescaleIntercept=...)
    with pytest.raises(InputError, match="RescaleIntercept"):
        LoadImage(reader=CTReader())(tmp_path)
