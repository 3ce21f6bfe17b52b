import nibabel as nib
import numpy as np
import pytest
import torch

from medvlm_num.model.backbones.lesion_encoder import WINDOWS, LesionEncoder, Look
from medvlm_num.records import Record
from medvlm_num.tasks.lesions.examples import LesionExamples
from medvlm_num.tasks.lesions.examples.staging import stage
from pipelines.phantoms import Lesion, make_phantom

NODULE = Lesion((-85, 10, 20), 16, 16)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """A whole scan, and a crop of another round its nodule."""
    folder, scan = tmp_path_factory.mktemp("records"), make_phantom([NODULE], z_range_mm=(0, 40), size=384)
    low = np.rint(scan.to_voxel(NODULE.centre_lps)).astype(int) * (1, 1, 0) - (20, 20, 0)
    hu, affine = scan.hu[low[0] : low[0] + 40, low[1] : low[1] + 40], scan.affine_from(low)
    places = scan.to_lps(np.moveaxis(np.indices(hu.shape), 0, -1) + low)
    mask = np.linalg.norm(places - NODULE.centre_lps, axis=-1) < 8
    host = make_phantom(z_range_mm=(-130, 40), slice_mm=5, size=256)
    for name, array, place in (
        ("crop", hu, affine),
        ("mask", mask.astype(np.uint8), affine),
        ("host", host.hu, host.affine),
    ):
        nib.save(nib.Nifti1Image(array, place), folder / f"{name}.nii")
    lesion = Record("a", "a", "train", "lesion", str(folder / "crop.nii"), mask=str(folder / "mask.nii"), site="lung")
    return LesionExamples([lesion, Record("b", "b", "train", "scan", str(folder / "host.nii"))])


def test_an_example_depends_on_its_seed_alone_and_its_point_lies_in_its_target(examples):
    looks = [examples.draw(np.random.default_rng(seed)) for seed in range(80)]
    assert {look.kind for look in looks} >= {"lesion", "anatomy"}
    np.testing.assert_array_equal(examples.draw(np.random.default_rng(0)).images, looks[0].images)
    at_point = [
        look.target[look.clicked].flat[look.images[look.clicked, WINDOWS].argmax()]
        for look in looks
        if look.target is not None
    ]
    assert np.mean(np.array(at_point) > 0.4) > 0.9


def test_a_staged_nodule_has_its_true_size_whatever_it_is_pasted_into(examples):
    sizes = []
    for rng in map(np.random.default_rng, range(25)):
        scene = examples.scene(rng)
        if hasattr(scene, "region") and getattr(scene, "kept", True) is not None and (staged := stage(rng, scene)):
            assert staged.region.contains(staged.point_lps)
            sizes.append(staged.sizes_mm[0] / (1 if staged.scan is scene.scan else scene.zoom))
    assert len(sizes) > 2 and sizes == pytest.approx([16] * len(sizes), abs=1.3)


def test_a_look_does_not_depend_on_its_batch_nor_on_which_way_up_its_stack_is(examples):
    torch.manual_seed(0)
    drawn = (examples.draw(np.random.default_rng(seed)) for seed in range(20))
    first, second, *_ = (e for e in drawn if len(e.images) > 3)
    encoder, count = LesionEncoder().eval(), len(first.images)
    order = list(range(count))[::-1]
    turned = Look(first.images[order], count - 1 - first.clicked, first.pixel_mm, first.step_mm)
    with torch.no_grad():
        alone = encoder([first]).logits
        torch.testing.assert_close(encoder([second, first]).logits[-count:], alone, atol=1e-4, rtol=0)
        torch.testing.assert_close(encoder([turned]).logits[order], alone, atol=1e-4, rtol=0)
