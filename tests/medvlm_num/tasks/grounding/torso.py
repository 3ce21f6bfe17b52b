"""A textured torso with two lungs above a liver and a spleen, and a list of such scans."""

import json

import nibabel
import numpy as np
from scipy import ndimage

SPACING_MM = (2.5, 2.5, 5.0)


def torso(seed):
    """Return HU and labels as [i, j, k] in RAS."""
    rng = np.random.default_rng(seed)
    x, y, z = ((np.arange(n) - n / 2) * mm for n, mm in zip((128, 96, 48), SPACING_MM, strict=True))
    x, y, z = np.meshgrid(x, y, z, indexing="ij", sparse=True)

    def oval(centre, radii):
        return sum(((axis - c) / r) ** 2 for axis, c, r in zip((x, y, z), centre, radii, strict=True)) < 1

    body = oval((0, 0, 0), (150, 110, 1e4))
    hu, labels = np.where(body, -60.0, -1000.0), np.zeros(body.shape, np.uint8)
    hu[oval((68, 0, 80), (52, 78, 85)) | oval((-68, 0, 80), (50, 75, 85))] = -820
    hu[oval((0, -75, 0), (16, 16, 1e4))] = 500
    for value, organ in enumerate((oval((55, 5, -65), (70, 65, 50)), oval((-85, -25, -55), (28, 40, 38))), 1):
        hu[organ], labels[organ] = 110, value
    hu += body * ndimage.gaussian_filter(rng.normal(0, 350, hu.shape), 1.5)
    return hu.astype(np.int16), labels


def write_list(folder):
    lines, affine = ["case,split,image,labels"], np.diag([*SPACING_MM, 1])
    for seed, split in enumerate(("train", "val")):
        for name, array in zip((split, f"{split}_labels"), torso(seed), strict=True):
            nibabel.save(nibabel.Nifti1Image(array, affine), folder / f"{name}.nii")
        (folder / f"{split}_labels.json").write_text(json.dumps({"1": "liver", "2": "spleen"}))
        lines.append(f"{split},{split},{split}.nii,{split}_labels.nii")
    (folder / "volumes.csv").write_text("\n".join(lines) + "\n")
    return folder / "volumes.csv"
