import os
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import numpy as np
import pydicom
import pytest

from dicom_tools import InputError, Volume, files, read_volume, read_volumes
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.discovery import find_studies, index_studies
from dicom_tools.header import read_header
from dicom_tools.reading import choose
from tests.dicom_tools.scans import edit, make_volume

VOLUME = make_volume(4)


def zip_of(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_missing_empty_and_mr_each_get_one_line(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_volume(tmp_path / "absent")
    with pytest.raises(InputError, match="found no DICOM"):
        read_volume(tmp_path)
    edit(write_ct_series(VOLUME, tmp_path), Modality="MR", SOPClassUID=pydicom.uid.MRImageStorage)
    with pytest.raises(InputError, match="^no usable CT volume: series 1 .* is not CT but MR.$"):
        read_volume(tmp_path)


def test_the_default_is_the_thin_axial_original_and_series_overrides(tmp_path):
    coronal = Volume(make_volume(20, step=1).hu, make_volume(step=1).affine[[0, 2, 1, 3]])
    volumes = [
        make_volume(4, step=5),
        coronal,
        make_volume(20, step=1),
        make_volume(20, step=1),
        make_volume(3, step=1),
    ]
    paths = [write_ct_series(volume, tmp_path, series_number=n) for n, volume in enumerate(volumes, 1)]
    edit(paths[2], ImageType=["DERIVED", "PRIMARY", "AXIAL"])
    (study,) = find_studies(tmp_path)
    reasons = ["thicker slices", "not axial", "derived, not original", "", "covers less of the body"]
    assert [candidate.reason for candidate in study.candidates] == reasons
    assert study.read().series.number == study.usable[0].series.number == 4
    for series in (5, "05", "5.0", "5,0", study.candidates[4].series.series_uid):
        assert read_volume(tmp_path, series=series).shape == study.read(series).shape == (12, 10, 3)
    with pytest.raises(InputError, match="no series 8.*5 .3 axial"):
        read_volume(tmp_path, series=8)


def test_several_studies_are_chosen_by_label_and_name_no_patient(tmp_path):
    for n, patient in enumerate(["SECRET1", "SECRET2"]):
        write_ct_series(make_volume(3 + n), tmp_path / str(n), patient_id=patient, patient_name=patient)
    with pytest.raises(InputError, match="1:1 .*2:1 ") as error:
        read_volume(tmp_path, series=1)
    assert "SECRET" not in str(error.value)
    assert read_volume(tmp_path, series="2:1").shape[2] == 4


def test_the_index_pickles_and_loads_each_study_alone(tmp_path):
    for n in range(3):
        for k, path in enumerate(write_ct_series(make_volume(seed=n), tmp_path, patient_id=str(n), series_number=n)):
            (tmp_path / f"part{k % 2}").mkdir(exist_ok=True)
            path.rename(tmp_path / f"part{k % 2}" / path.stem)
    (tmp_path / "part0" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    entries = pickle.loads(pickle.dumps(index_studies(tmp_path)))
    assert [(e.identity.patient_id, len(e.files), e.kinds) for e in entries] == [(n, 6, {"CT"}) for n in "012"]
    for n, entry in enumerate(entries):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(entry.load())).read().hu, make_volume(seed=n).hu)


@pytest.mark.parametrize("index", [0, -1])
def test_a_series_whose_end_file_alone_is_cut_is_read_without_it(tmp_path, index):
    paths = write_ct_series(VOLUME, tmp_path)
    data = paths[index].read_bytes()
    for length in range(0, len(data), 61):
        paths[index].write_bytes(data[:length])
        volume = read_volume(tmp_path)
        np.testing.assert_array_equal(volume.hu, np.delete(VOLUME.hu, index, axis=2))
        assert paths[index].name in volume.notes[0]
    paths[-1 - index].write_bytes(data[:-9])
    with pytest.raises(InputError, match="cut short"):
        read_volume(tmp_path)


def test_a_file_cut_anywhere_refuses_its_own_series_alone(tmp_path):
    path = write_ct_series(VOLUME, tmp_path)[1]
    write_ct_series(VOLUME, tmp_path, series_number=2)
    write_ct_series(VOLUME, tmp_path, series_number=3, patient_id="another")
    data = path.read_bytes()
    for length in [*range(0, len(data), 23), len(data) - 1]:
        path.write_bytes(data[:length])
        for studies in (find_studies(tmp_path), [entry.load() for entry in index_studies(tmp_path)]):
            problems = {c.series.number: c.problem for study in studies for c in study.candidates}
            assert problems.pop(1).startswith(path.name), length
            assert problems == {2: "", 3: ""}
    with pytest.raises(InputError, match=path.name):
        read_volume(tmp_path, series=1)
    assert path.name in read_volumes(tmp_path)[0].notes[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"garbage"])
def test_an_overwritten_end_slice_is_never_dropped_silently(tmp_path, filler):
    path = write_ct_series(VOLUME, tmp_path)[-1]
    data = path.read_bytes()
    for start in range(0, len(data) - 300, 7):
        path.write_bytes(data[:start] + (filler * 40)[:40] + data[start + 40 :])
        for studies in (find_studies(tmp_path), [entry.load() for entry in index_studies(tmp_path)]):
            for volume in (study.read() for study in studies if study.default):
                assert volume.shape[2] == 4 or volume.notes or len(studies[0].candidates) > 1, start


def test_a_damaged_spare_copy_and_stray_files_cost_nothing(tmp_path):
    paths = write_ct_series(VOLUME, tmp_path)
    (tmp_path / "copy.dcm").write_bytes(paths[1].read_bytes()[:-9])
    for name in ("notes.dcm", "._CT001_0001.dcm", "label.nii.gz", "README"):
        (tmp_path / name).write_text("not an image")
    np.testing.assert_array_equal(read_volume(tmp_path).hu, VOLUME.hu)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"Rows": 65535, "Columns": 65535}, "claims 65535 Rows"),
        ({"Rows": 4000}, "bytes of PixelData"),
        ({"Rows": 5}, "bytes of PixelData"),
        ({"NumberOfFrames": 2_000_000_000}, "frames"),
        ({"ImagePositionPatient": ...}, "no ImagePositionPatient"),
        ({"ImageOrientationPatient": [0] * 6}, "ImageOrientationPatient"),
        ({"PixelSpacing": [0, 0]}, "PixelSpacing"),
        ({"RescaleSlope": ...}, "RescaleSlope"),
    ],
)
def test_one_bad_header_is_named_with_its_tag(tmp_path, tags, message):
    edit(write_ct_series(VOLUME, tmp_path)[-1:], **tags)
    with pytest.raises(InputError, match=f"0004.dcm .*{message}"):
        read_volume(tmp_path)


def test_a_long_header_is_read(tmp_path):
    edit(write_ct_series(VOLUME, tmp_path), ICCProfile=b"x" * 300_000)
    np.testing.assert_array_equal(read_volume(tmp_path).hu, VOLUME.hu)


def test_a_deflated_bomb_is_refused_in_bounded_memory(tmp_path):
    (path,) = write_ct_series(make_volume(1), tmp_path)
    image = pydicom.dcmread(path)
    image.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    image.save_as(path)
    np.testing.assert_array_equal(read_volume(path).hu, make_volume(1).hu)
    deflater = zlib.compressobj(wbits=-15)
    megabyte = deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(path.read_bytes()[: read_header(files.File(str(path))).start] + megabyte * 2000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=path.name):
            read_volume(path)
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_zips_are_read_in_place_and_a_bad_one_costs_only_itself(tmp_path):
    members = {f"a/b/{path.stem}": path.read_bytes() for path in write_ct_series(VOLUME, tmp_path / "plain")}
    (root := tmp_path / "root").mkdir()
    archive = zip_of(root / "good.ZIP", members | {"__MACOSX/a/b/._CT001_0001": b"x"})
    np.testing.assert_array_equal(read_volume(archive).hu, VOLUME.hu)
    (root / "cut.zip").write_bytes(archive.read_bytes()[:-40])
    good, bad = find_studies(root)
    assert good.read().header(0).InstanceNumber == 1
    assert bad.problem.startswith("cut.zip")


@pytest.mark.parametrize("name", ["../out.dcm", "/out.dcm", "a\\..\\..\\out.dcm", "C:\\out.dcm"])
def test_a_zip_that_leads_out_of_its_folder_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="study.zip .* leads out"):
        read_volume(zip_of(tmp_path / "study.zip", {name: b"x"}))


def test_a_zip_that_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("1.dcm", b"x")
        archive.infolist()[0].file_size = 1 << 30
    with pytest.raises(InputError, match="bomb.zip expands to 1,024 MiB"):
        read_volume(tmp_path / "bomb.zip")


def test_the_package_imports_lightly():
    code = "import sys, dicom_tools; a = set(sys.modules); dicom_tools.read_volume; print('pydicom' in a, *sys.modules)"
    early, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert early == "False"
    assert not {"torch", "monai", "SimpleITK", "nibabel", "scipy", "highdicom"} & set(modules)


def test_an_image_number_that_one_phase_alone_has_chooses_it(tmp_path):
    for number in (1, 2, 3):
        paths = write_ct_series(VOLUME, tmp_path, series_number=number)
        edit(paths, InstanceNumber=lambda index, first=(1, 101, 104)[number - 1]: first + index)

    def chosen(image):
        return choose(find_studies(tmp_path), None, tmp_path, check=lambda volume: volume.slice_of_image(image))[1]

    assert [chosen(image).label for image in (2, 102, 106)] == ["1", "2", "3"]
    with pytest.raises(InputError, match="there are 2 CT volumes"):
        chosen(104)
