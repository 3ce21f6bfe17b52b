"""The path from a scan to drafts, with an encoder that knows structures by their density."""

import numpy as np
import pytest
import torch

from dicom_tools import Volume
from medvlm_num.model.backbones.anatomy_encoder import FEATURES, AnatomyEncoder
from medvlm_num.tasks.organs import SEEN, anatomy_at, map_anatomy
from tests.medvlm_num.tasks.organs.test_geometry import ellipsoid, scene, tube


class Painter(AnatomyEncoder):
    """Marks all tissue as each of `names`, with the given share of its certainty."""

    def __init__(self, **certainties):
        super().__init__([name.replace("_", " ") for name in certainties])
        self.certainties = torch.tensor(list(certainties.values()))

    def forward(self, hu, *, close=False):
        shares = ((hu[:, 1, :, :, None] + 1000) / 1060).clamp(0, 1) * self.certainties
        return shares.logit(1e-4), torch.ones(len(hu), hu.shape[2] // 4, hu.shape[3] // 4, FEATURES)


class Counted:
    def __init__(self, hu):
        self.hu, self.shape, self.read_ks = hu, hu.shape, set()

    def read(self, ks):
        self.read_ks |= set(ks)
        return self.hu[:, :, list(ks)]


def test_an_organ_is_its_largest_piece_and_lies_where_the_scan_has_it():
    scan, points = scene((160, 140, 100), (1.1, -1.1, -1), turn_deg=10)
    organ = ellipsoid(points, (30, 22, 35), (20, -10, 3))
    scan.hu[organ | ellipsoid(points, (12, 12, 12), (-50, 30, 0))] = 60
    anatomy = map_anatomy(Painter(spleen=1.0, liver=0.0), scan)
    mask, draft = anatomy.outline("spleen").mask(scan), anatomy.draft("spleen", "volume")
    assert anatomy.in_view == ("spleen",) and 2 * (mask & organ).sum() / (mask.sum() + organ.sum()) > 0.96
    assert draft.value == pytest.approx(organ.sum() * 1.21, rel=0.03) and 0 < draft.margin < 0.3 * draft.value
    assert draft.seen.shape == (SEEN,) and draft.seen[0] == pytest.approx(np.log(2), abs=0.02)
    near = anatomy_at(Painter(spleen=1.0), scan, (20, -10, 3))[:, 0]
    assert near[:3] == pytest.approx(1, abs=0.02) and 0.2 < near[3] < 0.5


def test_an_unsure_blob_is_not_in_view():
    scan, points = scene()
    scan.hu[ellipsoid(points, (30, 22, 35))] = 60
    assert map_anatomy(Painter(spleen=0.7), scan).in_view == ()


def test_the_aorta_is_found_where_the_encoder_is_torn_between_two_levels():
    scan, points = scene()
    scan.hu[tube(points, 11, 20)] = 60
    anatomy = map_anatomy(Painter(descending_aorta=0.45, abdominal_aorta=0.55), scan)
    assert anatomy.members("aorta") == ("abdominal aorta",)
    assert anatomy.draft("abdominal aorta", "diameter").value == pytest.approx(22, abs=0.8)


def test_a_question_about_one_image_reads_a_few_slices():
    scan, points = scene((110, 100, 200), (-1.2, -1.2, 1))
    scan.hu[tube(points, 20)] = 60
    store = Counted(scan.hu)
    anatomy = map_anatomy(Painter(liver=1.0), Volume(store, scan.affine))
    assert not store.read_ks
    draft = anatomy.draft("liver", "width", 101)
    assert (draft.key_slice, len(store.read_ks)) == (101, 7) and draft.value == pytest.approx(40, abs=1.2)


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 9, 1), (3, 400, 2), (40, 40, 3)])
@pytest.mark.parametrize("hu", [-3024.0, 60.0, np.nan])
def test_odd_scans_give_drafts_and_no_error(shape, hu):
    anatomy = map_anatomy(Painter(liver=1.0, abdominal_aorta=1.0), Volume(np.full(shape, hu), np.diag([1, 1, 2, 1])))
    assert anatomy.draft("liver", "volume").declined
    assert all(d.declined or np.isfinite(d.value) for drafts in anatomy.survey().values() for d in drafts)
