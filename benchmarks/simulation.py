"""Simulated cases: real nodules pasted into real scans, and later scans made by deforming earlier ones."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.nodules import nodule_rows, read_nodule
from dicom_tools import Volume, read_volume
from dicom_tools.volume import RAS_TO_LPS

SCANS = {
    ("lung", "train"): ("lidc_0314", "totalseg_example_aorta"),
    ("lung", "val"): ("lungfcp_01_0001", "4dlung_113"),
    ("liver", "train"): ("hcc_006",),
    ("liver", "val"): ("crlm_1004",),
}


@dataclass(frozen=True)
class Nodule:
    """A real nodule's crop and mask, a voxel deep in its key slice, its long axis, and one radiologist's."""

    image: Volume
    mask: np.ndarray
    centre: np.ndarray
    long_mm: float
    read_mm: float


def read_scans(reference_data: Path, site: str, split: str) -> list[Volume]:
    return [read_volume(reference_data / f"ct/volumes/{name}.nii.gz") for name in SCANS[site, split]]


def read_nodules(reference_data: Path, split: str, count: int, random: np.random.Generator) -> list[Nodule]:
    rows, nodules = nodule_rows(reference_data / "ct", split), []
    for row in (rows[n] for n in random.permutation(len(rows))[:count]):
        (image, inside, _), key = read_nodule(reference_data / "ct", row), int(row["key_slice"])
        depth = ndimage.distance_transform_edt(inside[:, :, key])
        centre = np.array([*np.unravel_index(depth.argmax(), depth.shape), key])
        sizes = float(row["long_mm"]), float(random.choice(row["reader_long_mm"].split()))
        nodules.append(Nodule(image, inside, centre, *sizes))
    return nodules


def random_place(scan: Volume, site: str, diameter_mm: float, random: np.random.Generator) -> np.ndarray:
    """Draw a voxel's centre in lung or liver. In lung a nodule there may touch a vessel or the chest wall."""
    margin = min(int(np.ceil((0.7 * diameter_mm + 8) / scan.spacing_mm[2])), scan.shape[2] // 2 - 1)
    while True:
        k = random.integers(margin, scan.shape[2] - margin)
        hu = ndimage.gaussian_filter(scan.slice(k).astype(np.float32), 2 / scan.spacing_mm[0])
        if site == "lung":
            region, clearance_mm = (hu < -600) & ndimage.binary_fill_holes(hu > -500), 0.35 * diameter_mm + 1
            region &= ndimage.gaussian_filter(hu, 3 / scan.spacing_mm[0]) > -930  # Not the trachea.
        else:
            region, clearance_mm = (hu > 75) & (hu < 165), 0.5 * diameter_mm + 10
        pieces, _ = ndimage.label(region)
        region &= np.bincount(pieces.ravel())[pieces] * scan.spacing_mm[0] ** 2 > 3000
        places = np.argwhere(ndimage.distance_transform_edt(region) * scan.spacing_mm[0] > clearance_mm)
        if len(places):
            return scan.to_lps([*random.choice(places), k])


def paste(hu: np.ndarray, scan: Volume, nodule: Nodule, point_lps: np.ndarray, site: str, scale: float = 1) -> None:
    """Blend a nodule into `hu` on the scan's grid, averaged over each slice. In liver only its shape is used."""
    reach = np.ceil((scale * nodule.long_mm + 4) / scan.spacing_mm).astype(int)
    centre = np.round(scan.to_voxel(point_lps)).astype(int)
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, scan.shape)
    if (low >= high).any():
        return
    block = hu[tuple(map(slice, low, high))]
    voxels = np.moveaxis(np.indices(block.shape), 0, -1) + low
    rim = ndimage.binary_dilation(nodule.mask, np.ones((3, 3, 1))) if site == "lung" else nodule.mask
    share = ndimage.gaussian_filter(rim.astype(np.float32), (0.7, 0.7, 0))
    # The crop's own slices have some thickness already.
    spread = np.sqrt(max(1 - (scale * nodule.image.spacing_mm[2] / scan.spacing_mm[2]) ** 2, 0))
    added = np.zeros(block.shape)
    for offset in spread * np.linspace(-0.4, 0.4, 5):
        there = (scan.to_lps(voxels + (0, 0, offset)) - point_lps) / scale + nodule.image.to_lps(nodule.centre)
        indices = np.moveaxis(nodule.image.to_voxel(there), -1, 0)
        alpha = ndimage.map_coordinates(share, indices, order=1, mode="grid-constant")
        value = ndimage.map_coordinates(nodule.image.hu.astype(np.float32), indices, order=1, mode="nearest")
        added += alpha * (np.maximum(value - block, 0) if site == "lung" else -50) / 5
    block += added.astype(hu.dtype)


class LaterScan:
    """A scan moved, turned, deformed, cut short and resliced.

    Attributes:
        volume: The result, before noise and lesions.
    """

    def __init__(self, scan: Volume, random: np.random.Generator) -> None:
        self._centre = scan.to_lps((np.array(scan.shape) - 1) / 2)
        self._turn = Rotation.from_euler("xyz", random.uniform(-1, 1, 3) * (3, 3, 6), degrees=True).as_matrix()
        self._shift = random.uniform(-1, 1, 3) * (30, 30, 300)
        # Six waves of 150 to 400 mm, which move tissue by 6 mm in the root mean square, most of it head to foot.
        directions = random.normal(size=(6, 3))
        wavelengths = random.uniform(150, 400, (6, 1))
        self._waves = 2 * np.pi * directions / np.linalg.norm(directions, axis=1, keepdims=True) / wavelengths
        self._phases, self._sizes = random.uniform(0, 2 * np.pi, 6), random.normal(size=(6, 3)) * (1.5, 1.5, 2.8)

        spacing = scan.spacing_mm * (*[random.uniform(0.88, 1.15)] * 2, random.uniform(0.8, 1.25))
        shape = (np.array(scan.shape) * scan.spacing_mm * (1.04, 1.08, 0.95) / spacing).astype(int)
        affine = np.diag([*spacing, 1])
        affine[:3, 3] = self._centre + self._shift - spacing * (shape - 1) / 2 + random.uniform(-2, 2, 3)
        coarse = np.moveaxis(np.indices((33, 33, 17)), 0, -1) * (shape - 1) / (32, 32, 16) * spacing + affine[:3, 3]
        sources = np.moveaxis(scan.to_voxel(self._to_earlier(coarse)), -1, 0).astype(np.float32)
        indices = [ndimage.zoom(axis, shape / axis.shape, order=1, mode="nearest") for axis in sources]
        hu = ndimage.map_coordinates(scan.hu, indices, np.float32, order=1, mode="nearest")
        self.volume = Volume(hu, RAS_TO_LPS @ affine)

    def _to_earlier(self, point_lps: np.ndarray) -> np.ndarray:
        rigid = (point_lps - self._centre - self._shift) @ self._turn
        return self._centre + rigid + np.sin(rigid @ self._waves.T + self._phases) @ self._sizes

    def place_of(self, earlier_lps: np.ndarray) -> np.ndarray:
        """Return where a point of the earlier scan has gone."""
        point = earlier_lps + self._shift
        for _ in range(30):
            point = point + earlier_lps - self._to_earlier(point)
        return point


def with_noise(scan: Volume, random: np.random.Generator) -> np.ndarray:
    """Return a copy of the scan's values with 12 HU of fresh noise."""
    noise = ndimage.uniform_filter(random.standard_normal(scan.shape, np.float32), (2, 2, 1))
    return np.asfortranarray(scan.hu + 24 * noise, np.float32)
