import pytest

from dicom_tools.annotations import Drawing
from pipelines.placing.lesion_names import names_a_lesion

LESIONS = """GTV-1 GTVp GTVn_L 1-GTV Nodal-GTV Lung_GTV gtv_7000 LN_c40 Node3 LiverMet2 Liver-tumor kidney_cyst_left
    Läsion Hemangioma HCC non-target"""
OTHERS = """Lungs-GTV Lung_L-GTV LungMinusGTV Liver_sub_GTV Brain_wo_GTV GTV+5 PTV_tumor CTV_nodes ITV IGTV ring_GTV
    z_opt_GTV Tumor_bed Peritumoral LN_Neck_II_L Stomach SpinalCord cystic_duct vertebrae_T1 Segment_4 Body"""


def drawing(label, kind, category=""):
    return Drawing(None, frozenset(), 1, label, kind, category)


@pytest.mark.parametrize("name", [*LESIONS.split(), *OTHERS.split()])
def test_the_name_decides_where_every_region_is_typed_organ(name):
    assert names_a_lesion(drawing(name, "ORGAN")) == (name in LESIONS.split())


def test_the_type_decides_where_the_name_says_nothing():
    lesions = [("a", "GTV"), ("a", "Nodule"), ("Segment_1", "Tissue"), ("ROI-2", ""), ("GTV", "CTV")]
    others = [("Segment 4", "Liver"), ("tumour", "PTV"), ("a", "Tissue"), ("lesion", "DOSE_REGION")]
    assert [names_a_lesion(drawing(*names)) for names in (*lesions, *others)] == [True] * 5 + [False] * 4
    assert names_a_lesion(drawing("a", "Opacity", "Morphologically Altered Structure"))
