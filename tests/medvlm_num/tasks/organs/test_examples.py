from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

from dicom_tools import InputError
from medvlm_num.model.backbones.anatomy_encoder import AnatomyEncoder
from medvlm_num.records import Record
from medvlm_num.tasks.organs import variation
from medvlm_num.tasks.organs.examples import AnatomyExamples
from pipelines.phantoms import make_phantom, phantom_masks

NAMES = ("liver", "spleen", "descending aorta", "body")


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder, scan = tmp_path_factory.mktemp("organs"), make_phantom(z_range_mm=(-115, -95), slice_mm=5, size=192)
    masks = phantom_masks(scan)
    for name, array in {"scan": scan.hu, **{name: masks[name].astype(np.uint8) for name in NAMES}}.items():
        nibabel.save(nibabel.Nifti1Image(array, scan.affine), folder / f"{name}.nii")
    image = str(folder / "scan.nii")
    return [Record("a", "a", "train", "structure", image, name=n, mask=str(folder / f"{n}.nii")) for n in NAMES]


def test_examples_follow_from_the_seed_and_keep_organs_on_their_sides(records):
    first, second = (AnatomyExamples.from_records(records, NAMES, 3) for _ in range(2))
    examples = [first[n] for n in range(30)]
    assert np.array_equal(examples[17].hu, second[17].hu) and {e.close for e in examples} == {False, True}
    for example in examples:
        assert np.isfinite(example.hu).all() and example.hu.shape[1:] == example.shares.shape[:2]
        liver, spleen, _, body = np.moveaxis(example.shares > 127, -1, 0)
        if not example.close and liver.any() and spleen.any():
            assert np.nonzero(liver)[1].mean() < np.nonzero(spleen)[1].mean() and body[liver].all()
            assert np.median(example.hu[1][liver]) > -40


def test_what_is_unlabelled_costs_nothing_and_what_is_labelled_is_learnt(records):
    examples = AnatomyExamples.from_records([records[0], replace(records[1], slices=[])], NAMES)
    torch.manual_seed(0)
    encoder, batch = AnatomyEncoder(NAMES), [examples[n] for n in range(2)]
    (before := encoder.loss(batch)).backward()
    assert (encoder.rows.bias.grad != 0).tolist() == [True, False, False, False]
    torch.optim.SGD(encoder.parameters(), 0.02).step()
    assert encoder.loss(batch) < before


def test_a_teacher_labels_its_own_structures_beside_a_new_one(records):
    teacher = AnatomyEncoder(["liver", "heart"])
    torch.nn.init.constant_(teacher.rows.bias, 30)
    student = teacher.with_structures(["heart", "psoas", "liver"])
    look = torch.randn(1, 3, 32, 32) * 100
    assert torch.allclose(student(look)[0][..., [2, 0]], teacher(look)[0]) and student(look)[0][..., 1].max() < 0
    own = [replace(records[1], name="psoas")]
    example = AnatomyExamples.from_records(own, student.structures, teacher=teacher)[0]
    assert example.known.all() and (example.shares[..., 0] == 255).all() and 0 < example.shares[..., 1].mean() < 60


def test_records_that_cannot_be_learnt_are_refused(records):
    for given, words in (([], "no labelled"), ([replace(records[0], name="psoas")], "no row")):
        with pytest.raises(InputError, match=words):
            AnatomyExamples.from_records(given, NAMES)
    with pytest.raises(InputError, match="slices outside"):
        AnatomyExamples.from_records([replace(records[0], slices=[5])], NAMES)


def test_a_gallbladder_gains_a_wall_and_stones_and_its_bed_does_not_change():
    organ = np.hypot(*np.indices((48, 48)) - 24.0) < 12
    looks = np.zeros((20, 3, 48, 48), np.float32)
    for seed, hu in enumerate(looks):
        variation.inflame(np.random.default_rng(seed), hu, organ)
    assert looks[..., 13, 24].min() > 0 and not looks[..., :10, :].any()
    assert looks[..., 28:33, 20:28].max() > 100 and not looks[..., 18:22, 20:28].any()
