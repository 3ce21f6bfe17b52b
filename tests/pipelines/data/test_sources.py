import json
from collections import Counter

import cv2
import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes
from skimage.measure import find_contours

from dicom_tools import InputError, Volume, read_volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.mask_geometry import length, long_axis, measure_mask
from medvlm_num.records import Record, read_records
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.examples import RecordExamples
from pipelines.cli import main
from pipelines.data import Choices, make_records
from pipelines.data.collection import Collection, Scan, outline_through
from pipelines.data.splits import drawn_split, pseudonym, with_calibration
from pipelines.phantoms import make_phantom
from tests.dicom_tools.scans import make_volume
from tests.dicom_tools.test_annotations import NEW, item

SCAN = make_volume(shape=(40, 30))
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[2:12, 3:8, 1:3] = LABELS[25:31, 20:26, 4] = LABELS[38, 1, 0] = 1  # Two lesions and a speck.
LABELS[15:22, 5:25, 1:5] = 2


def save(path, array, affine=SCAN.affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)


def made(source, **choices):
    out = source.parent / f"out{len(list(source.parent.iterdir()))}"
    left_out = make_records([source], out, Choices(**choices)).left_out
    return read_records(out), left_out


def mask_of(record):
    return record.read_mask(record.read_scan()).hu > 0


def patient_in(split):
    return next(name for n in range(99) if drawn_split(pseudonym(name := f"MRN{n}")) == split)


@pytest.fixture
def site(tmp_path):
    save(tmp_path / "site/images/a_0000.nii.gz", SCAN.hu)
    save(tmp_path / "site/labels/a.nii.gz", LABELS)
    (tmp_path / "site/labels/._a.nii.gz").write_bytes(b"macOS")
    return tmp_path / "site"


@pytest.mark.parametrize(
    "names", [{"0": "background", "1": "tumour", "2": "Kidney_Left"}, {"tumour": 1, "kidney left": 2}]
)
def test_names_decide_between_lesions_and_structures(site, names):
    (site / "dataset.json").write_text(json.dumps({"labels": names}))
    (first, second, kidney), left_out = made(site)
    assert [(r.kind, r.name) for r in (first, kidney)] == [("lesion", "tumour"), ("structure", "kidney left")]
    assert [mask_of(r).sum() for r in (first, second, kidney)] == [100, 36, 560] and kidney.slices is None
    assert all(mask_of(r)[*np.rint(SCAN.to_voxel(r.point_lps)).astype(int)] for r in (first, second))
    assert first.long_mm == pytest.approx(np.hypot(7, 3.6), abs=0.01) and left_out == {"specks under 3 mm": 1}
    assert [r.slices for r in made(site, only=("Kidney left",), partial=True)[0]] == [[1, 2, 3, 4]]
    assert [r.slices for r in made(site, kind="structure")[0]] == [[0, 1, 2, 4], None]
    with pytest.raises(InputError, match="the names are kidney left, tumour"):
        made(site, only=("liver",))


def test_masks_without_names_are_not_guessed(site):
    with pytest.raises(InputError, match="holds 2 values"):
        made(site, name="liver")
    assert len(made(site, kind="lesion")[0]) == 3
    (site / "labels/a.json").write_text('{"1": "Kidney", "2": "kidney"}')
    assert [mask_of(record).sum() for record in made(site)[0]] == [np.count_nonzero(LABELS)]
    (site / "labels/a.json").write_text('{"2": "Segment_2"}')
    save(site / "labels/a.nii.gz", 2 * np.float32(LABELS == 2))
    with pytest.raises(InputError, match="a mask has no name"):
        made(site)
    assert [r.kind for r in made(site, name="liver")[0]] == ["structure"]


def test_a_table_of_masks_in_any_layout(site, capsys):
    turned = nib.Nifti1Image(LABELS, SCAN.affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(turned, site / "turned.nii")
    sitk.WriteImage(sitk.ReadImage(site / "turned.nii"), site / "turned.nrrd")
    (site / "list.csv").write_text(
        "Ours\nImage;Mask;Value;Name;Patient ID;Split\nimages\\a_0000.nii.gz;turned.nii;2;Liver;Doe^Rene\u0301e;\n\n"
        "images/a_0000.nii.gz;turned.nrrd;2;spleen;doe^ren\xe9e;Testing\n"
    )
    command = ["data", str(site / "list.csv"), "--out", str(site / "out"), "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["patients"] == {"test": 1}
    for record in read_records(site / "out"):
        np.testing.assert_array_equal(mask_of(record), LABELS == 2)
    assert "doe" not in (site / "out/records.jsonl").read_text().lower()
    assert main(command) == 2 and "holds a records.jsonl already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("mask\nIMAGE,shifted.nii", "line 2: shifted.nii is not on its scan's grid"),
        ("mask\nIMAGE,soft.nii", "must be whole numbers"),
        ("mask\nIMAGE,list.csv", "is not a NIfTI, NRRD or MHA mask|not an NRRD"),
        ("mask\nIMAGE,gone.nii", "line 2, column mask: there is no such file"),
        ("mask,patinet\nIMAGE,labels/a.nii.gz,1", "name it patient"),
        ("mask,split\nIMAGE,labels/a.nii.gz,train\nIMAGE,labels/a.nii.gz,val", "one patient is in train and in val"),
        ("mask,value\nIMAGE,labels/a.nii.gz,7", "left out: 1 empty masks"),
    ],
)
def test_bad_tables_are_refused(site, rows, message):
    save(site / "shifted.nii", LABELS, SCAN.affine + np.eye(4, k=3))
    save(site / "soft.nii", np.float32(LABELS / 3))
    (site / "list.csv").write_text("image," + rows.replace("IMAGE", "images/a_0000.nii.gz"))
    with pytest.raises(InputError, match=message):
        made(site / "list.csv", kind="lesion")
    assert not list(site.glob("*/records.jsonl"))


def annotated_study(folder, patient):
    """Two phases; on the second, a SEG of the lesions, an RTSTRUCT of the organ, and an SR of two findings."""
    write_ct_series(make_volume(shape=(40, 30), seed=1), folder, patient_id=patient, patient_name="Doe^Jane")
    paths = write_ct_series(SCAN, folder, patient_id=patient, patient_name="Doe^Jane", series_number=2)
    images = list(map(pydicom.dcmread, paths))
    nodule = hd.seg.SegmentDescription(1, "A", codes.SCT.Tissue, codes.SCT.Nodule, "MANUAL")
    device = dict.fromkeys(
        ["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "x"
    )
    hd.seg.Segmentation(images, (LABELS == 1).T, "BINARY", [nodule], **NEW, **device).save_as(folder / "seg.dcm")

    lines = [np.insert(find_contours(LABELS[:, :, k] == 2, 0.5)[0], 2, k, axis=1) for k in range(1, 5)]
    data = [SCAN.to_lps(line).round(3).ravel().tolist() for line in lines]
    contours = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=each) for each in data]
    cited = item(ContourImageSequence=[item(ReferencedSOPInstanceUID=images[1].SOPInstanceUID)])
    item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID="1.2.5",
        **{key: images[0].get(key) for key in ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate")},
        ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[cited])])],
        StructureSetROISequence=[
            item(ROINumber=1, ROIName="Liver", ReferencedFrameOfReferenceUID=images[0].FrameOfReferenceUID)
        ],
        ROIContourSequence=[item(ReferencedROINumber=1, ContourSequence=contours)],
    ).save_as(folder / "rt.dcm", implicit_vr=True, enforce_file_format=True)

    def finding(k, *axes):
        source, numbers = hd.sr.SourceImageForRegion.from_source_image(images[k]), []
        for name, (mm, ends) in zip((codes.SCT.LongAxis, codes.SCT.ShortAxis), axes, strict=False):
            line = hd.sr.CoordinatesForMeasurement("POLYLINE", np.array(ends) + 0.5, source)
            numbers.append(hd.sr.Measurement(name, mm, codes.UCUM.Millimeter, referenced_coordinates=[line]))
        return hd.sr.MeasurementsAndQualitativeEvaluations(
            hd.sr.TrackingIdentifier(f"1.2.{k}", "T"), measurements=numbers
        )

    groups = [finding(5, (14, [(10, 15), (30, 15)]), (9, [(18, 10), (18, 20)])), finding(1, (7, [(2, 5), (12, 5)]))]
    report = hd.sr.MeasurementReport(hd.sr.ObservationContext(), codes.LN.CTUnspecifiedBodyRegion, groups)
    hd.sr.Comprehensive3DSR(images, report[0], "1.2.6", 8, "1.2.7", 1, manufacturer="x").save_as(folder / "sr.dcm")


@pytest.mark.parametrize("split", ["train", "val"])
def test_dicom_annotations_land_on_their_own_series(tmp_path, split):
    annotated_study(tmp_path / "Doe^Jane", patient_in(split))
    (first, second, liver, calipers), left_out = made(tmp_path / "Doe^Jane")
    np.testing.assert_array_equal(first.read_scan().hu, SCAN.hu)
    np.testing.assert_array_equal(mask_of(liver), LABELS == 2)
    assert [(r.kind, mask_of(r).sum()) for r in (first, second)] == [("lesion", 100), ("lesion", 36)]
    assert left_out["SR findings that a mask already gives"] == 1
    assert (calipers.long_mm, calipers.short_mm) == (14, 9)
    assert calipers.point_lps == pytest.approx(SCAN.to_lps((18, 15, 5)))
    if split == "train":
        np.testing.assert_array_equal(calipers.read_scan().hu, SCAN.hu[:, :, 5:])
        drawn = measure_mask(mask_of(calipers), SCAN.affine)
        assert (drawn.long_mm, drawn.short_mm) == pytest.approx((14, 9), abs=1)
        examples = RecordExamples([first, liver, calipers], Settings())
        assert {examples[n].answer.split()[0] for n in range(40)} == {"lesion", "liver", "nothing"}
    else:
        assert calipers.mask is None and calipers.image == first.image
    text = next(tmp_path.glob("*/records.jsonl")).read_text()
    assert "Doe" not in text and "MRN" not in text and "1.2." not in text.replace(str(calipers.point_lps), "")


def test_deeplesion(tmp_path):
    header = "File_name,Measurement_coordinates,Lesion_diameters_Pixel_,Spacing_mm_px_,Possibly_noisy,Train_Val_Test"
    rows = [header + ",Coarse_lesion_type"]
    for patient, noisy, split, site in ((1, 0, 1, -1), (2, 0, 3, 4), (3, 1, 1, -1), (4, 0, 1, -1)):
        rows.append(
            f'00000{patient}_01_01_011.png,"11,16, 31,16, 21,11, 21,21","20, 10","0.5, 0.5, 5",{noisy},{split},{site}'
        )
        (folder := tmp_path / "Images_png" / f"00000{patient}_01_01").mkdir(parents=True)
        for k, number in enumerate((8, 10, 11, 12) if patient < 4 else ()):
            cv2.imwrite(str(folder / f"{number:03d}.png"), (SCAN.hu[:, :, k].T.astype(int) + 32768).astype(np.uint16))
    (tmp_path / "DL_info.csv").write_text("\n".join(rows))
    (train, test), left_out = made(tmp_path / "DL_info.csv")
    assert (test.split, test.name, test.long_mm, test.short_mm, left_out.total()) == ("test", "liver lesion", 10, 5, 2)
    np.testing.assert_array_equal(test.read_scan().hu, SCAN.hu[:, :, 1:4])
    assert test.read_scan().to_voxel(test.point_lps) == pytest.approx([20, 15, 1])
    assert np.argwhere(mask_of(train)).mean(0) == pytest.approx([20, 15, 0], abs=0.2)


def test_a_copied_scan_reads_back_whatever_its_values(tmp_path):
    flat = Volume(np.tile(np.int16([0, 1]), (512, 256))[..., None], np.eye(4))
    copy = Collection(tmp_path, Choices()).stored(Scan(flat, "c", "p", "val"))
    np.testing.assert_array_equal(read_volume(copy.image).hu, flat.hu)


def test_conversations_find_their_scans_and_keep_ct_rates_patients(tmp_path):
    turns = [
        {"from": who, "value": text}
        for who, text in zip(["human", "gpt"] * 2, ["<image>\nA?", "B", "C?", "D"], strict=True)
    ]
    names = ["valid_1_a_1.nii.gz", "valid_1_b_2.nii.gz", "valid_2_a_1.nii.gz"]
    for name in names[:2]:
        save(tmp_path / "scans" / "valid_1" / name, SCAN.hu)
    (tmp_path / "vqa.jsonl").write_text(
        "\n".join(json.dumps({"image": name, "conversations": turns}) for name in names)
    )
    records, left_out = made(tmp_path / "vqa.jsonl", images=tmp_path / "scans")
    assert [(r.question, r.answer) for r in records] == [("A?", "B"), ("C?", "D")] * 2 and left_out.total() == 1
    assert {(r.patient, r.split) for r in records} == {(pseudonym("valid_1"), "val")}
    (tmp_path / "vqa.jsonl").write_text('{"image": "x"}')
    with pytest.raises(InputError, match="item 1, needs image"):
        made(tmp_path / "vqa.jsonl")


def test_the_catalogue(site):
    chest = make_phantom(z_range_mm=(10, 40), slice_mm=10, size=128)
    aorta = np.linalg.norm(chest.to_lps(np.moveaxis(np.indices(chest.shape), 0, -1))[..., :2] - (21, 32), axis=-1) < 12
    save(site / "chest.nii", chest.hu, chest.affine)
    save(site / "organs.nii", np.uint8(7 * aorta), chest.affine)
    (site / "organs.json").write_text('{"7": "aorta"}')
    (site / "volumes.csv").write_text("case,split,image,labels,labels_by\nchest,val,chest.nii,organs.nii,a model\n")
    (site / "lesions.csv").write_text(
        "case,patient,split,label,image,mask,i,j,k,long_mm,short_mm,reader_long_mm\n"
        "a,p,test,nodule,images/a_0000.nii.gz,,5,4,1,8.5,4,8 9.25\n"
    )
    (lesion, scan, body, *_, vessel), _ = made(site)
    assert (lesion.long_mm, lesion.reader_long_mm, scan.kind) == (8.5, [8, 9.25], "scan")
    assert read_volume(lesion.image).to_voxel(lesion.point_lps) == pytest.approx([5, 4, 1])
    assert (body.name, body.slices, vessel.kind) == ("body", [0, 1, 2, 3], "vessel")
    np.testing.assert_array_equal(mask_of(vessel), Volume(aorta, chest.affine).hu)


def test_splits_are_stable_and_only_lesion_patients_calibrate():
    patients = [pseudonym(str(n)) for n in range(1000)]
    records = [Record(name, name, drawn_split(name), "lesion", "x") for name in patients]
    splits = [record.split for record in with_calibration(records)]
    assert Counter(splits) == pytest.approx({"train": 640, "calibration": 160, "val": 200}, abs=35)
    assert [record.split for record in with_calibration(records[:50])] == splits[:50]
    held = records[splits.index("calibration")]
    structure = Record("b", held.patient, "train", "structure", "x")
    assert with_calibration([held, structure, *records[-9:]])[0].split == "train"
    assert with_calibration([held])[0].split == "train"


@given(angle=st.floats(0, 7), short=st.floats(2, 12), crossing=st.floats(-3, 3))
def test_an_outline_passes_through_the_calipers_ends(angle, short, crossing):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    ends = np.array([[-10, 0], [10, 0], [crossing, -0.4 * short], [crossing, 0.6 * short]]) @ turn
    outline = outline_through(ends[:2], ends[2:])
    assert np.linalg.norm(outline[:, None] - ends, axis=-1).min(0) == pytest.approx([0] * 4, abs=1e-9)
    assert length(long_axis([outline])) == pytest.approx(20, abs=0.01)
