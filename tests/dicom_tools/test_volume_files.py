import csv
import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dicom_tools import InputError, read_volume
from tests.dicom_tools.scans import make_volume

HU = make_volume(shape=(40, 30)).hu
OBLIQUE = nibabel.affines.from_matvec(Rotation.from_rotvec([0.2, 0.3, 0.1]).as_matrix() * [0.7, 0.9, 2], [5, -7, 30])


def save(path, values=HU, affine=OBLIQUE, unit="mm", kind=nibabel.Nifti1Image):
    image = kind(values, affine)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


def save_itk(path, compressed=True):
    sitk.WriteImage(sitk.ReadImage(save(path.parent / "source.nii")), path, compressed)
    return path


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
@pytest.mark.parametrize("compressed", [False, True])
def test_formats_keep_values_and_oblique_geometry(tmp_path, name, compressed):
    volume = read_volume(save_itk(tmp_path / name, compressed))
    np.testing.assert_array_equal(volume.hu, HU)
    np.testing.assert_allclose(volume.affine, OBLIQUE, atol=1e-4)


@pytest.mark.parametrize(("unit", "mm"), [("meter", 1000), ("micron", 0.001)])
def test_nifti_units(tmp_path, unit, mm):
    path = save(tmp_path / "a.nii", affine=OBLIQUE / [[mm], [mm], [mm], [1]], unit=unit, kind=nibabel.Nifti2Image)
    np.testing.assert_allclose(read_volume(path).affine, OBLIQUE, atol=1e-4)


def test_nrrd_units_and_absent_spacing(tmp_path):
    head = "NRRD0004\ntype: short\ndimension: 3\nsizes: 40 30 6\nendian: little\nencoding: raw\n"
    space = 'space: RAS\nspace directions: (0.07,0,0) (0,0.09,0) (0,0,0.2)\nspace units: "cm" "cm" "cm"\n'
    (path := tmp_path / "a.nrrd").write_bytes(f"{head}{space}\n".encode() + HU.T.tobytes())
    np.testing.assert_allclose(read_volume(path).affine, np.diag([0.7, 0.9, 2, 1]), atol=1e-6)
    path.write_bytes(f"{head}\n".encode() + HU.T.tobytes())
    with pytest.raises(InputError, match="no real spacing"):
        read_volume(path)


@pytest.mark.parametrize(
    ("word", "mm"), [("microns", 0.001), ("µm", 0.001), ("Micrometres", 0.001), ("centimeters", 10), ("meters", 1000)]
)
def test_nrrd_units_as_people_spell_them(tmp_path, word, mm):
    head = "NRRD0004\ntype: short\ndimension: 3\nsizes: 40 30 6\nendian: little\nencoding: raw\nspace: RAS\n"
    head += f"space directions: ({0.7 / mm},0,0) (0,{0.9 / mm},0) (0,0,{2 / mm})\nspace units:" + f' "{word}"' * 3
    (path := tmp_path / "a.nrrd").write_bytes(f"{head}\n\n".encode() + HU.T.tobytes())
    np.testing.assert_allclose(read_volume(path).spacing_mm, [0.7, 0.9, 2])


def save_forms(path, sform, qform, qform_code=1):
    image = nibabel.Nifti1Image(HU, None)
    image.set_qform(qform, qform_code)
    image.header.set_sform(sform, 2)
    path.write_bytes(image.header.binaryblock + bytes(4) + HU.T.tobytes())
    return path


def test_a_form_that_nobody_filled_in_gives_way_to_the_other(tmp_path):
    path = tmp_path / "a.nii"
    for forms in ((np.eye(4), OBLIQUE), (OBLIQUE, np.eye(4))):
        np.testing.assert_allclose(read_volume(save_forms(path, *forms)).affine, OBLIQUE, atol=1e-4)
    np.testing.assert_allclose(read_volume(save_forms(path, np.eye(4), OBLIQUE, 0)).spacing_mm, [0.7, 0.9, 2], 1e-5)
    tilted = np.diag([0.7, 0.9, 2, 1])
    tilted[1, 2] = 0.8
    np.testing.assert_allclose(read_volume(save_forms(path, tilted, OBLIQUE)).affine, tilted, atol=1e-4)


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("scale", [(1.1, 1.1, 1.1), (1, 1, 2.5)])
def test_two_real_voxel_sizes_are_refused_until_one_is_supplied(tmp_path, scale, qform_code):
    path = save_forms(tmp_path / "a.nii", OBLIQUE * [*scale, 1], OBLIQUE, qform_code)
    with pytest.raises(InputError, match="two voxel sizes .* and 0.7 x 0.9 x 2 mm"):
        read_volume(path)
    np.testing.assert_allclose(read_volume(path, spacing_mm=(0.7, 0.9, 2)).affine, OBLIQUE, atol=1e-4)


def body(noise):
    hu = np.full((80, 80, 4), -1000)
    hu[15:65, 20:60], hu[20:60, 25:55], hu[36:44, 45:53], hu[:6] = -100, 40, 900, -2048
    return np.where(hu > -2048, hu + np.random.default_rng(0).normal(0, noise, hu.shape), hu).astype(np.int16)


@pytest.mark.parametrize("noise", [0, 20])
@pytest.mark.parametrize("rescale", [(1, -1024), (1, -1000), (1, -8192), (1, 1024), (10, 0)])
def test_a_scan_in_hu_cannot_be_rescaled_again(tmp_path, rescale, noise):
    hu = body(noise)
    for values in (hu, hu[15:65, 20:60]) if rescale[0] == 1 else (hu,):
        with pytest.raises(InputError, match="not in HU after the supplied rescale"):
            read_volume(save(tmp_path / "a.nii", values), rescale=rescale)
    stored = save(tmp_path / "a.nii", (hu - np.float32(rescale[1])) / rescale[0])
    np.testing.assert_allclose(read_volume(stored, rescale=rescale).hu, hu, atol=0.01)


def test_clipped_scans_are_read_but_the_identity_vouches_for_no_stored_values(tmp_path):
    hu, path = body(20), tmp_path / "a.nii"
    np.testing.assert_array_equal(read_volume(save(path, hu.clip(-125, 275))).hu, hu.clip(-125, 275))
    np.testing.assert_array_equal(read_volume(save(path, hu.clip(0, 255)), rescale=(1, 0)).hu, hu.clip(0, 255))
    for values, rescale in ((hu.clip(-1024) + 1024, (1, 0)), (hu / 1000, (1, 0)), (hu - 1024, None)):
        with pytest.raises(InputError, match="not in HU"):
            read_volume(save(path, values), rescale=rescale)


def test_nifti_scaling_and_a_lone_fourth_axis(tmp_path):
    image = nibabel.Nifti1Image((HU[..., None] + 1024).astype(np.uint16), OBLIQUE)
    image.header.set_slope_inter(1, -1024)
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(read_volume(tmp_path).hu, HU)


@pytest.mark.parametrize("intercept", [-1024, -8192])
def test_default_headers_are_refused_until_rescale_and_spacing_are_supplied(tmp_path, intercept):
    hu = np.full((512, 512, 2), -1000, np.int16)
    hu[100:400, 150:350] = 40
    path = save(tmp_path / "valid_1_a_1.nii.gz", hu - intercept, np.eye(4))
    with pytest.raises(InputError, match="no real spacing.*not in HU.*valid_1_a_1.nii.gz.calibration.json"):
        read_volume(path)
    supplied = {"rescale": [1, intercept], "spacing_mm": [0.7, 0.7, 1.5]}
    volumes = [read_volume(path, **supplied)]
    (tmp_path / "valid_1_a_1.nii.gz.calibration.json").write_text(json.dumps(supplied))
    for volume in [*volumes, read_volume(tmp_path)]:
        np.testing.assert_array_equal(volume.hu, hu)
        np.testing.assert_allclose(volume.spacing_mm, [0.7, 0.7, 1.5])
    with pytest.raises(InputError, match="three positive numbers"):
        read_volume(path, spacing_mm=(0.7, 0, 1))


@pytest.mark.parametrize(
    "values", [HU / 1000, (HU > 0).astype("u1"), HU.clip(0, 255), HU + 1024, np.where(HU > 0, HU, np.nan)]
)
def test_values_that_are_not_hu_are_refused(tmp_path, values):
    with pytest.raises(InputError, match="a.nii (is not in HU|holds values that are not finite)"):
        read_volume(save(tmp_path / "a.nii", values))


@pytest.mark.parametrize("values", [HU * 0, HU * 0 + 40, HU * 0 - 1000, HU // 50 + 60, HU // 20 - 850])
def test_uniform_volumes_and_crops_of_one_tissue_load(tmp_path, values):
    np.testing.assert_array_equal(read_volume(save(tmp_path / "a.nii", values, np.eye(4))).hu, values)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_damaged_files_are_refused(tmp_path, name, capfd):
    path = save_itk(tmp_path / name)
    data = path.read_bytes()
    capfd.readouterr()
    for damaged in (b"", data[:60], data[:-30], data[:3000] + bytes(50) + data[3050:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=name):
            read_volume(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("shape", [(30000, 30000, 30000), (1000, 1000, 1000), (40, 30, 3, 2)])
def test_absurd_and_4d_shapes_are_refused(tmp_path, shape):
    path = save(tmp_path / "a.nii")
    header = nibabel.load(path).header
    header.set_data_shape(shape)
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    with pytest.raises(InputError, match="a.nii .*shape"):
        read_volume(path)


def test_real_crops_load(reference_data):
    with (reference_data / "ct" / "lesions.csv").open() as table:
        paths = [reference_data / "ct" / row["image"] for row in csv.DictReader(table)][::8]
    for path in paths:
        volume, image = read_volume(path), nibabel.load(path)
        np.testing.assert_array_equal(volume.hu, image.dataobj)
        np.testing.assert_array_equal(volume.affine, image.affine)
