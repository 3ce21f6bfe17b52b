import nibabel as nib
import numpy as np
import pytest
from monai import transforms as mt
from monai.data import decollate_batch, list_data_collate

from dicom_tools import InputError, read_volume
from dicom_tools.ct_writer import write_ct_series
from medvlm_num.checkpoint import save_model
from medvlm_num.model.generation import generate
from medvlm_num.model.vlm import NumberVLM
from medvlm_num.settings import Settings
from medvlm_num.tasks.lesions.judging import trace_points
from medvlm_num.tasks.lesions.looks import Marks
from medvlm_num.tasks.lesions.search import glance
from medvlm_num.tasks.measuring import form
from medvlm_num.transforms import BuildPromptd, LoadCTd, LoadReportd, MakeViewd, Measured, as_volume
from pipelines.phantoms import Lesion, make_phantom
from tests.dicom_tools.scans import edit

POINT = (-80, 10, 20)
QUESTION = "How wide is the body on image 48?"
EXACT = {
    "none": mt.Identityd("image"),
    "orientation": mt.Orientationd("image", "SAR", labels=None),
    "flip": mt.Flipd("image", (0, 2)),
    "quarter turn": mt.Rotate90d("image"),
    "crop": mt.SpatialCropd("image", roi_start=(9, 14, 1), roi_end=(310, 300, 12)),
}


@pytest.fixture(scope="module")
def dicom(tmp_path_factory):
    """A series whose images are numbered from 50 down."""
    folder = tmp_path_factory.mktemp("dicom")
    volume = make_phantom([Lesion(POINT, 18, 13, 30)], z_range_mm=(5, 35), size=320)
    edit(write_ct_series(volume, folder), InstanceNumber=lambda index: 50 - index)
    return folder


@pytest.mark.parametrize("name", [*EXACT, "spacing"])
def test_spatial_transforms_leave_the_answer_in_patient_space(dicom, measurer, name):
    between = EXACT.get(name) or mt.Spacingd("image", (1.0, 1.0, 1.25))
    volume, chain = read_volume(dicom), mt.Compose([LoadCTd(), between, Measured(model=measurer)])
    found = chain({"image": dicom, "voxel": volume.to_voxel(POINT)})["pred"]
    expected, mm = measurer.measure(volume, lps=POINT), 0.1 if name in EXACT else 1.3
    assert found.point_lps == pytest.approx(POINT)
    assert found.long_axis.value == pytest.approx(expected.long_axis.value, abs=mm)
    assert found.box.min_lps == pytest.approx(expected.box.min_lps, abs=2 * mm)
    answer, expected = chain({"image": dicom, "question": QUESTION})["pred"], measurer.ask(volume, QUESTION)
    assert answer.image == expected.image and answer.measurements[0].endpoints_lps[0][2] == pytest.approx(10)
    assert answer.measurements[0].value == pytest.approx(expected.measurements[0].value, rel=0.02)


@pytest.mark.parametrize("name", ["none", "orientation", "flip"])
def test_views_and_prompts_are_those_of_measuring(dicom, measurer, name):
    (expected,) = trace_points(measurer.model.backbone, read_volume(dicom), [Marks(np.array(POINT))], glance)
    item = mt.Compose([LoadCTd(), EXACT[name], MakeViewd(), BuildPromptd()])({"image": dicom, "lps": POINT})
    assert item["prompt"].text == expected.prompt.text and item["prompt"].images.shape == expected.prompt.images.shape
    ours, theirs = (reply.numbers[0, 0] for reply in generate(measurer.model, [item["prompt"], expected.prompt]))
    assert ours == pytest.approx(theirs, abs=3)
    middle = (np.array(item["view"].shape[1:]) - 1) / 2
    assert (item["view"].affine.numpy() @ [*middle, 1])[:3] == pytest.approx([80, -10, 20])


def test_a_prompt_follows_its_view_and_words_a_question(dicom, tmp_path):
    words = form.POINT_QUESTION.split()
    save_model(NumberVLM(Settings().updated({"backbone": {"words": words}, "structures": ["body"]})), tmp_path)
    view, build = MakeViewd(model=tmp_path), BuildPromptd(model=tmp_path)
    item = view(LoadCTd()({"image": dicom, "lps": (-80, 10, 5)}))
    assert [build(each)["prompt"].values[2] for each in (item, mt.Flipd("view", 2)(item))] == [10, 30]
    compact, chain = mt.Compose([LoadCTd(), view, build]), mt.Compose([LoadCTd(), MakeViewd(), BuildPromptd()])
    assert compact({"image": dicom, "question": QUESTION})["prompt"].text == form.structure_question("body")
    assert chain({"image": dicom, "question": QUESTION})["prompt"].text == "measure the width"
    free = chain({"image": dicom, "question": "Is it over 2 cm?"})["prompt"]
    assert (free.text, free.values) == ("Is it over [NUM] mm?", (20,)) and len(free.images) > 1


def test_image_numbers_survive_batching_and_monais_own_loader(dicom, tmp_path):
    volume, item = read_volume(dicom), LoadCTd()({"image": str(dicom)})
    assert "Phantom" not in str(item["image"].meta)
    assert as_volume(decollate_batch(list_data_collate([item, item]))[1]["image"]).sources == volume.sources
    nib.save(nib.Nifti1Image(volume.hu, volume.affine), tmp_path / "scan.nii")
    flipped = mt.Flip(2)(mt.LoadImage(ensure_channel_first=True)(tmp_path / "scan.nii"))
    assert as_volume(flipped).slice_of_image(1) == volume.shape[2] - 1


def test_what_is_no_longer_a_ct_is_refused(dicom, measurer):
    image = LoadCTd()({"image": dicom})["image"]
    for changed, message in (
        (mt.NormalizeIntensity()(image), "no longer in HU"),
        (mt.ScaleIntensity(0, 255)(image), "no longer in HU"),
        (image.as_tensor(), "no geometry"),
        (image.repeat(2, 1, 1, 1), "one scan"),
        (mt.Flip(0, lazy=True)(image), "pending"),
    ):
        with pytest.raises(InputError, match=message):
            as_volume(changed)
    with pytest.raises(InputError, match="exactly one of the keys"):
        Measured(model=measurer)({"image": image, "lps": POINT, "question": QUESTION})


def test_a_report_is_picked_by_its_scans_name(dicom, tmp_path):
    (tmp_path / "reports.csv").write_text(f"VolumeName,Findings_EN\nother,None.\n{dicom.name},A 1.2 cm nodule.\n")
    item = mt.Compose([LoadCTd(), LoadReportd(measurements=True)])({"image": dicom, "report": tmp_path / "reports.csv"})
    assert item["report"] == "A 1.2 cm nodule." and item["report_measurements"][0].values == (12,)
