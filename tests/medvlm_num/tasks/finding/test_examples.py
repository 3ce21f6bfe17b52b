from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch

from medvlm_num.checkpoint import read_weights
from medvlm_num.records import Record, write_records
from medvlm_num.tasks.finding.examples import FindingExamples
from pipelines.phantoms import Lesion, make_phantom
from tests.bundle_runs import BUNDLE, run_config

MASS = Lesion((-80, -10, -110), 30, 30, hu=30)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A liver lesion in a whole scan, and a chest without any."""
    folder = tmp_path_factory.mktemp("records")
    scan = make_phantom([MASS], z_range_mm=(-130, -90), slice_mm=10, size=256)
    mask = np.linalg.norm(scan.to_lps(np.moveaxis(np.indices(scan.shape), 0, -1)) - MASS.centre_lps, axis=-1) < 15
    chest = make_phantom(z_range_mm=(0, 30), slice_mm=10, size=256)
    for name, array, volume in (
        ("scan", scan.hu, scan),
        ("mask", mask.view(np.uint8), scan),
        ("chest", chest.hu, chest),
    ):
        nib.save(nib.Nifti1Image(array, volume.affine), folder / f"{name}.nii")
    lesion = Record("a", "a", "train", "lesion", str(folder / "scan.nii"), mask=str(folder / "mask.nii"), site="liver")
    return [lesion, Record("b", "b", "train", "scan", str(folder / "chest.nii"))]


def test_an_example_depends_on_its_seed_alone_and_the_shipped_finder_picks_its_target(measurer, records):
    backbone = measurer.model.backbone
    examples = FindingExamples(records, backbone.anatomy)
    drawn = [examples.draw(np.random.default_rng(seed)) for seed in range(24)]
    np.testing.assert_array_equal(examples.draw(np.random.default_rng(0)).sweeps[0].image, drawn[0].sweeps[0].image)
    assert any(each.sweeps[0].image[0].min() < -1.5 and each.sweeps[0].cues[0] for each in drawn)  # In a lung.
    with torch.no_grad():
        picked = [each.target.flat[int(backbone.finder(each.sweeps)[0].argmax())] > 0 for each in drawn]
        moved = [replace(each, target=np.roll(each.target, 7, 2)) for each in drawn]
        assert np.mean(picked) > 0.8 and backbone.finder.loss(drawn) < backbone.finder.loss(moved) / 2


def test_scans_alone_teach_nothing(measurer, records):
    assert not FindingExamples(records[1:], measurer.model.backbone.anatomy)


@pytest.mark.parametrize("options", [{}, {"train_finder": True}])
def test_fine_tuning_keeps_the_finder_unless_it_is_asked_to_train(records, tmp_path, options):
    write_records(records, tmp_path)
    steps = {"max_epochs": 1, "epoch_length": 3, "batch_size": 8, "num_workers": 0, **options}
    assert run_config("train", dataset_dir=tmp_path, output_dir=tmp_path / "run", start_from=BUNDLE, **steps) == 0
    before, after = read_weights(BUNDLE), read_weights(tmp_path / "run")
    changed = {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
    assert "lesions" in changed and ("finder" in changed) == bool(options)
