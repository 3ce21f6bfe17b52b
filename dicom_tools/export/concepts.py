"""The codes for what we measure, and where."""

from __future__ import annotations

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_tools.finding import Finding

OWN_SCHEME = "99MEDVLM"
SCT = codes.SCT

UNITS = {
    "mm": Code("mm", "UCUM", "millimeter"),
    "mm2": Code("mm2", "UCUM", "square millimeter"),
    "mm3": Code("mm3", "UCUM", "cubic millimeter"),
    "HU": Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    "1": Code("1", "UCUM", "no units"),
}
_QUANTITIES = {
    # OHIF finds the two axes by these very words.
    "long axis": Code("103339001", "SCT", "Long Axis"),
    "short axis": Code("103340004", "SCT", "Short Axis"),
    "area": Code("42798000", "SCT", "Area"),
    "width": Code("103355008", "SCT", "Width"),
    "depth": Code("131197000", "SCT", "Depth"),
    "length": Code("410668003", "SCT", "Length"),
    "diameter": Code("81827009", "SCT", "Diameter"),
    "volume": Code("118565006", "SCT", "Volume"),
    "mean density": Code("112031", "DCM", "Attenuation Coefficient"),
}
_ANATOMY = {
    "abdomen": SCT.Abdomen,
    "abdominal aorta": SCT.AbdominalAorta,
    "adrenal": SCT.AdrenalGland,
    "aorta": SCT.Aorta,
    "aortic arch": SCT.AorticArch,
    "ascending aorta": SCT.AscendingAorta,
    "body": SCT.EntireBody,
    "bone": SCT.Bone,
    "chest": SCT.Chest,
    "descending aorta": SCT.DescendingAorta,
    "gallbladder": SCT.Gallbladder,
    "heart": SCT.Heart,
    "kidney": SCT.Kidney,
    "liver": SCT.Liver,
    "lung": SCT.Lung,
    "lymph node": SCT.LymphNode,
    "main pulmonary artery": SCT.PulmonaryArtery,
    "mediastinum": SCT.Mediastinum,
    "neck": SCT.Neck,
    "pancreas": SCT.Pancreas,
    "pelvis": SCT.Pelvis,
    "soft tissue": SCT.SoftTissue,
    "spleen": SCT.Spleen,
    "stomach": SCT.Stomach,
    "trachea": SCT.Trachea,
    "urinary bladder": SCT.Bladder,
    "vena cava": SCT.InferiorVenaCava,
    "vessel": Code("59820001", "SCT", "Blood vessel"),
}
_SIDES = {"left": SCT.Left, "right": SCT.Right}


def quantity_code(name: str) -> Code:
    """Return the code of a measurement's name, in our own scheme if the standard has none."""
    return _QUANTITIES.get(name) or Code(name[:16], OWN_SCHEME, name[:64])


def site_and_side(finding: Finding) -> tuple[Code | None, Code | None]:
    """Return where a lesion lies, or which structure a finding is."""
    name = finding.site or finding.kind
    side, _, rest = name.partition(" ")
    return (_ANATOMY.get(rest), _SIDES[side]) if side in _SIDES else (_ANATOMY.get(name), None)


def category_and_type(finding: Finding) -> tuple[Code, Code]:
    """Return what a finding is."""
    if finding.kind == "lesion":
        return SCT.MorphologicallyAbnormalStructure, SCT.Lesion
    return SCT.AnatomicalStructure, site_and_side(finding)[0] or SCT.AnatomicalStructure
