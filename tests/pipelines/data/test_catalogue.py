from collections import Counter

import cv2
import nibabel as nib
import numpy as np
import pytest

from dicom_tools import InputError, Volume
from dicom_tools.mask_geometry import measure_mask
from medvlm_num.records import DOUBTFUL, Record, read_records
from pipelines.cli import main
from pipelines.data.collection import filled
from pipelines.data.key_slices import OFFSET_PX, write_outlines
from pipelines.data.sites import site_of
from pipelines.data.splits import with_calibration
from tests.dicom_tools.scans import make_volume
from tests.pipelines.data.test_sources import made, mask_of, save

SCAN = make_volume(shape=(40, 30))
HEADER = "image,patient,split,pixel_mm,slice_mm,long_mm,short_mm,calipers,box,tags"
SQUARE = np.array([[39.5, 9.5], [59.5, 9.5], [59.5, 19.5], [39.5, 19.5]])


def cell(*numbers):
    return " ".join(f"{number + OFFSET_PX:g}" for number in numbers)


CALIPERS, BOX = cell(39.5, 14.5, 59.5, 14.5, 49.5, 9.5, 49.5, 19.5), cell(39.5, 9.5, 59.5, 19.5)
ROWS = (
    f"a.webp,7,val,0.5,5,10,5,{CALIPERS},{BOX},abdomen; paraaortic; lymph\xa0node\n"
    f"a.webp,7,val,0.5,5,,,,{cell(5, 30, 15, 40)},"
)


@pytest.fixture
def ct(tmp_path):
    picture = np.zeros((48, 64), np.uint8)
    picture[10:20, 40:60] = 120
    (tmp_path / "ct/deeplesion_8bit").mkdir(parents=True)
    (tmp_path / "outlines").mkdir()
    cv2.imwrite(str(tmp_path / "ct/deeplesion_8bit/a.webp"), picture, [cv2.IMWRITE_WEBP_QUALITY, 101])
    (tmp_path / "ct/deeplesion_8bit.csv").write_text(f"{HEADER}\n{ROWS}\n", "utf-8")
    return tmp_path / "ct"


def test_key_slices_get_plain_shapes_and_only_the_sizes_that_radiologists_gave(ct):
    (measured, boxed), _ = made(ct)
    assert measured.image == boxed.image and measured.case != boxed.case
    assert (measured.name, measured.patient, measured.split) == ("DeepLesion", "DeepLesion-000007", "val")
    assert (measured.site, measured.words) == ("lymph node", "abdomen, paraaortic, lymph node")
    assert (measured.long_mm, measured.short_mm, boxed.long_mm, boxed.site, boxed.labelled_by) == (10, 5, None, "", "")
    scan = measured.read_scan()
    assert set(scan.hu[mask_of(measured)]) == {120}
    assert measure_mask(mask_of(measured), scan.affine).long_mm == pytest.approx(10, abs=0.2)
    assert measured.point_lps == pytest.approx([24.75, 7.25, 0], abs=1)  # A picture's right is the patient's left.
    assert mask_of(boxed).sum() == pytest.approx(25 * np.pi, rel=0.12)


def test_an_outline_replaces_the_plain_shape(ct, tmp_path):
    write_outlines({"a_1": SQUARE}, tmp_path / "outlines")
    assert main(["data", str(ct), "--outlines", str(tmp_path / "outlines"), "--out", str(tmp_path / "out")]) == 0
    outlined, boxed = read_records(tmp_path / "out")
    np.testing.assert_array_equal(mask_of(outlined), outlined.read_scan().hu == 120)
    assert (outlined.labelled_by, boxed.labelled_by) == ("model", "")


def test_outlines_that_do_not_belong_are_refused(ct, tmp_path):
    with pytest.raises(InputError, match="--outlines must be a folder"):
        made(ct, outlines=tmp_path / "outlines")
    write_outlines({"a_2": SQUARE}, tmp_path / "outlines")
    with pytest.raises(InputError, match="line 3.*elsewhere"):
        made(ct, outlines=tmp_path / "outlines")
    (tmp_path / "outlines/key_slices.npz").write_text("not an archive")
    with pytest.raises(InputError, match="damaged"):
        made(ct, outlines=tmp_path / "outlines")


@pytest.mark.parametrize(
    ("old", "new", "column"),
    [
        ("a.webp", "b.webp", "image"),
        (",0.5,", ",0,", "pixel_mm"),
        (CALIPERS, "1 2 3", "calipers"),
        (CALIPERS, "1 1 1 1 2 2 3 3", "calipers"),
        (BOX, "9 9 3 3", "box"),
        (BOX, "1 1 nan 3", "box"),
        (cell(5, 30, 15, 40), "500 500 510 510", "box"),
    ],
)
def test_a_bad_key_slice_row_names_its_column(ct, old, new, column):
    (ct / "deeplesion_8bit.csv").write_text(f"{HEADER}\n{ROWS.replace(old, new)}\n", "utf-8")
    with pytest.raises(InputError, match=f"column {column}"):
        made(ct)


def test_deeplesion_in_full_hu_validates_with_its_patients_key_slices(ct):
    save(ct / "full.nii", SCAN.hu)
    (ct / "lesions.csv").write_text(
        "case,patient,split,label,image,i,j,k,long_mm\nfull,DeepLesion-000007,test,liver lesion,full.nii,5,4,1,8\n"
    )
    (full, *_), _ = made(ct)
    assert (full.name, full.split, full.site) == ("DeepLesion in full HU", "val", "liver")


def test_whole_scans_bring_their_tumours_and_doubts(tmp_path):
    ct, outlines = tmp_path / "ct", tmp_path / "outlines"
    own, drawn = np.zeros((2, *SCAN.shape), np.uint8)
    own[2:12, 3:8, 1:3] = own[25:31, 20:26, 4] = 1
    drawn[15:22, 5:25, 1:4], drawn[:14, :12, :4], drawn[26:34, 20:26, 4] = 1, DOUBTFUL, 2
    save(ct / "scan.nii", SCAN.hu)
    for stem, labels, names in [
        (ct / "own", own, '{"1": "lymph node"}'),
        (outlines / "tumours/a", drawn, '{"1": "liver", "2": "lung"}'),
    ]:
        save(stem.with_suffix(".nii.gz"), labels)
        stem.with_suffix(".json").write_text(names)
    (ct / "volumes.csv").write_text("case,split,image,labels,labels_by\na,train,scan.nii,own.nii.gz,people (two)\n")
    (ct / "scans.csv").write_text("case,patient,split,region,image\nb,p,val,abdomen,scan.nii\n")

    (a, *tumours, b), left_out = made(ct, outlines=outlines)
    assert [(t.name, t.site, t.labelled_by, mask_of(t).sum()) for t in tumours] == [
        ("tumour", "lymph node", "people", 100),
        ("tumour", "lymph node", "people", 36),
        ("tumour", "liver", "model", 420),
    ]
    assert left_out.total() == 1
    np.testing.assert_array_equal(mask_of(a), Volume(own | drawn, SCAN.affine).axial().hu > 0)
    assert (np.asarray(nib.load(a.mask).dataobj) == DOUBTFUL).sum() == 14 * 12 * 4 - 100 + 18
    assert (b.kind, b.patient, b.split, b.mask) == ("scan", "p", "val", None)

    (ct / "scans.csv").write_text("image,x,y,z\nscan.nii,1,2,3\n")  # A list for `medvlm batch`.
    assert [record.kind for record in made(ct)[0]] == ["scan", "lesion", "lesion"]


@pytest.mark.parametrize(
    ("words", "site"),
    [
        ("axilla; chest wall; axilla lymph node", "lymph node"),
        ("Left_Adrenal gland; abdomen", "adrenal"),
        ("soft tissue; mass; pelvis", "pelvis"),
        ("soft tissue sarcoma", "soft tissue"),
        ("lung nodule", "lung"),
        ("soft tissue; nodule", ""),
    ],
)
def test_sites(words, site):
    assert site_of(words) == site


def test_a_polygon_may_pass_the_slices_edges():
    assert filled(np.array([[-9, -9], [2.5, -9], [2.5, 99], [-9, 99]]), (5, 4, 1)).sum((1, 2)).tolist() == [
        4,
        4,
        4,
        0,
        0,
    ]


def test_every_common_kind_of_lesion_calibrates():
    records = [Record(f"c{n}", f"p{n}", "train", "lesion", "x", name="common") for n in range(200)]
    kept = [record.patient for record in with_calibration(records) if record.split == "train"]
    for name, patients in (("rare", kept[:19]), ("sarcoma", kept[20:45]), ("alone", [kept[50]] * 30)):
        records += [Record(patient, patient, "train", "lesion", "x", name=name) for patient in patients]
    held = Counter(record.name for record in with_calibration(records) if record.split == "calibration")
    assert (held["rare"], held["sarcoma"], held["alone"]) == (0, 4, 0)
