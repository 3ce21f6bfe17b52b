"""Where a lesion can be said to lie. A checkpoint's rows follow this order."""

SITES = (
    *("lung", "liver", "lymph node", "kidney", "adrenal", "pancreas", "spleen"),
    *("bone", "pelvis", "abdomen", "chest", "neck", "soft tissue"),
)
