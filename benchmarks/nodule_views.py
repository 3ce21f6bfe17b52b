"""Views of LIDC nodules that do not give their size away, for the pretrained backbones' benchmark.

A crop is centred on its nodule and is as deep as the nodule. So a view is one slice of a fixed field, centred on
the given point, and the crop is mirrored outwards so that its edge cannot be seen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset

from benchmarks.nodules import nodule_rows, read_nodule
from dicom_tools import Volume
from medvlm_num.model.prompt import NUM, Prompt
from medvlm_num.views import View, to_channels

FIELD_MM, VIEW_PX, MARGIN_PX = 40.0, 64, 80
QUESTION = "Diameter?"


@dataclass(frozen=True)
class Nodule:
    """A mirrored-out crop, the given point and all the mask's voxels in it, and the reference long axis."""

    patient: str
    scan: Volume
    voxel: np.ndarray
    inside: np.ndarray
    long_mm: float

    def hu(self, voxel: np.ndarray | None = None, warp: np.ndarray | None = None) -> np.ndarray:
        """Return the view [1, y, x] round a voxel, by default the given one."""
        centre_lps = self.scan.to_lps(self.voxel if voxel is None else voxel)
        view = View.around(self.scan, centre_lps, field_mm=FIELD_MM, size=VIEW_PX)
        return (view if warp is None else view.warped(warp)).sample()

    def prompt(self, voxel: np.ndarray | None = None, warp: np.ndarray | None = None) -> Prompt:
        """Ask for the long axis."""
        return Prompt(to_channels(self.hu(voxel, warp), (50, 50, 10)), QUESTION)


def read_nodules(folder: Path, split: str) -> list[Nodule]:
    """Read one split of the nodules in `lesions.csv`."""
    nodules, margin = [], np.array([MARGIN_PX, MARGIN_PX, 0])
    for row in nodule_rows(folder, split):
        crop, mask, voxel = read_nodule(folder, row)
        scan = Volume(np.pad(crop.hu, np.c_[margin, margin], mode="reflect"), crop.affine)
        nodules.append(Nodule(row["patient"], scan, margin + voxel, margin + np.argwhere(mask), float(row["long_mm"])))
    return nodules


class NoduleViews(Dataset):
    """`count` views, each clicked anew, turned, mirrored and zoomed. They repeat, so their features can be cached."""

    def __init__(self, nodules: Sequence[Nodule], *, count: int) -> None:
        self.nodules, self.count = nodules, count

    def which(self, index: int) -> int:
        """Return the nodule that an example shows. Each round shows every nodule once."""
        turn, place = divmod(index % self.count, len(self.nodules))
        return np.random.default_rng(turn).permutation(len(self.nodules))[place]

    def __getitem__(self, index: int) -> Prompt:
        nodule, rng = self.nodules[self.which(index)], np.random.default_rng([1, index % self.count])
        clicks = nodule.inside[rng.integers(len(nodule.inside), size=2)]
        voxel = clicks[np.linalg.norm((clicks - nodule.inside.mean(0)) * nodule.scan.spacing_mm, axis=1).argmin()]
        angle, zoom = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.2, 0.25))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [
            [1],
            [rng.choice([-1, 1])],
        ]
        return replace(nodule.prompt(voxel, turn / zoom), answer=NUM, answer_values=(zoom * nodule.long_mm,))
