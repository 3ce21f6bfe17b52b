import shutil
import subprocess

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dicom_tools import Volume, read_volume
from dicom_tools.ct_writer import write_ct_series
from tests.dicom_tools.scans import make_volume


@given(seed=st.integers(0, 1000), handedness=st.sampled_from([1, -1]), shear=st.floats(-0.5, 0.5))
def test_any_geometry_survives_writing_and_reading(tmp_path_factory, seed, handedness, shear):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    axes = np.array([[1, 0, 0], [0, 1, shear], [0, 0, handedness]]) * rng.uniform(0.3, 5, 3)
    affine[:3, :3], affine[:3, 3] = Rotation.random(random_state=seed).as_matrix() @ axes, rng.uniform(-900, 900, 3)
    volume, folder = Volume(make_volume(3).hu, affine), tmp_path_factory.mktemp("series")
    write_ct_series(volume, folder)
    read = read_volume(folder)
    for k in range(3):
        np.testing.assert_allclose(read.pixel_to_lps(k + 1, 11, 9), volume.to_lps((11, 9, k)), atol=1e-6)
        np.testing.assert_array_equal(read.slice(read.slice_of_image(k + 1)), volume.slice(k))


def test_the_same_call_writes_the_same_bytes_and_identity(tmp_path):
    identity = {"patient_id": "007", "patient_name": "Müller^Jörg", "study_date": "2024-02-29"}
    first, second = (write_ct_series(make_volume(), tmp_path / name, **identity) for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    volume = read_volume(tmp_path / "a")
    assert {key: getattr(volume.series, key) for key in identity} == identity
    assert volume.notes == []
    assert volume.header(2).SOPInstanceUID == volume.sources[2].sop_instance_uid
    assert "PixelData" not in volume.header(2)


def test_dciodvfy_finds_no_error(tmp_path, need):
    need(shutil.which("dciodvfy"), "dciodvfy is not installed")
    result = subprocess.run(["dciodvfy", write_ct_series(make_volume(), tmp_path)[0]], capture_output=True, text=True)
    assert "CTImage" in result.stderr
    assert "Error" not in result.stderr
