"""The examples' numbers must describe their own pictures."""

import nibabel
import numpy as np
import pytest
import torch

from dicom_tools import InputError
from medvlm_num.records import Record
from medvlm_num.settings import Settings
from medvlm_num.tasks.measuring.examples import RecordExamples
from medvlm_num.tasks.measuring.form import FIELDS
from medvlm_num.training.optimizer import Muon, orthogonalised
from pipelines.phantoms import Lesion, make_phantom


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    scan = make_phantom([Lesion((-85, 10, 20), 20, 20)], z_range_mm=(-10, 50), size=320)
    places = scan.to_lps(np.moveaxis(np.indices(scan.shape), 0, -1))
    lesion = np.linalg.norm(places - (-85, 10, 20), axis=-1) < 10
    rod = np.linalg.norm(places[..., :2] - (21, 32), axis=-1) < 12
    for name, values in {"scan": scan.hu, "lesion": lesion.astype(np.uint8), "rod": rod.astype(np.uint8)}.items():
        nibabel.save(nibabel.Nifti1Image(values, scan.affine), folder / f"{name}.nii")
    common = {"case": "c", "patient": "p", "split": "train", "image": str(folder / "scan.nii")}
    records = [
        Record(kind="lesion", mask=str(folder / "lesion.nii"), **common),
        Record(kind="structure", name="aorta", mask=str(folder / "rod.nii"), **common),
        Record(kind="scan", **common),
    ]
    return RecordExamples(records, Settings(), seed=3)


def test_the_stream_is_seeded_and_holds_every_kind(examples):
    assert np.array_equal(examples[5].images, examples[5].images)
    assert {examples[index].answer.split()[0] for index in range(200)} == {"lesion", "vessel", "aorta", "nothing"}


def test_boxes_key_slices_and_areas_match_the_masks(examples):
    box_errors, area_ratios = [], []
    for prompt in map(examples.__getitem__, range(300)):
        assert np.abs(prompt.images).max() <= 1
        if not prompt.answer_values:
            assert not prompt.target_map.any()
            continue
        numbers, mask = dict(zip(FIELDS, prompt.answer_values, strict=True)), prompt.target_map
        assert numbers["short"] <= numbers["long"] + 1e-6
        assert numbers["z0"] <= numbers["key"] <= numbers["z1"]
        if numbers["short"] > 15 and numbers["long"] < 70:
            unit, (y, x) = 100 / mask.shape[-1], np.nonzero(mask.max(0) > 0.5)
            box = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) * unit
            box_errors.append(np.abs(box - prompt.answer_values[3:7]).max())
            area_ratios.append(mask[round(numbers["key"] / 10) - 1].sum() ** 0.5 * unit / numbers["root_area"])
    assert np.quantile(box_errors, 0.9) < 3
    assert np.quantile(area_ratios, [0.1, 0.9]) == pytest.approx(1, abs=0.06)


def test_records_with_nothing_to_learn_are_refused():
    with pytest.raises(InputError, match="to learn from"):
        RecordExamples([], Settings())


def test_muon_orthogonalises_and_fits():
    torch.manual_seed(0)
    singular = torch.linalg.svdvals(orthogonalised(torch.randn(2, 40, 12)))
    assert singular.min() > 0.6 and singular.max() < 1.3
    layer, x = torch.nn.Linear(12, 12), torch.randn(64, 12)
    optimizer = Muon(layer, lr=0.02, weight_decay=0)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := (layer(x) - x - 1).square().mean()).backward()
        optimizer.step()
    assert loss < 0.01
