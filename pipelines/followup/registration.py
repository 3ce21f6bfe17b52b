"""Find where a place in an earlier scan lies in a later one."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage

from dicom_tools import Volume

_ENDS = list(product((0, 1), repeat=3))
# The rest were set by hand. `benchmarks.followup` tries them on simulated pairs.
_LUNG_BELOW_HU, _LUNG_SHARE = -500, 0.2  # With this share of lung round it, a lesion is matched as in the lung.
_BODY_STEP_MM = 6.0
_BODY_WINDOW = (-1000, 400)
_LUNG_WINDOW = (-1000, -200)  # A flat chest wall, since the lung slides along the ribs.
_SOFT_WINDOW = (-200, 250)
# Each round of local matching: the voxel size, the depth of anatomy compared round the lesion, and the reach.
_ROUNDS_MM = ((4.0, 44, 32), (2.0, 24, 10), (1.0, 14, 4))
_MAX_RADIUS_VOXELS = 24
_WORTH_FOLLOWING = 0.35  # A weaker correlation may peak anywhere.
_BODY_OVERLAP, _LOCAL_OVERLAP = 0.2, 0.35  # The least share of two bodies, and of two surroundings, that is compared.
_FEWEST_VOXELS = 8  # Along each axis, for a rotation to be worth fitting.
_FAR_PENALTY = 0.1  # Ribs repeat, so of equal matches the nearest is taken.
_HOLE = 0.7  # The radius that is left out round a lesion, in its diameters.


@dataclass(frozen=True)
class Match:
    """Where a lesion's surroundings lie in the later scan.

    Attributes:
        likeness: The correlation of the surroundings' detail in the two scans, the lesion left out; 0 if unknown.
        in_lung: The lesion lies in or against lung.
    """

    point_lps: np.ndarray
    likeness: float
    in_lung: bool


class Registration:
    """A rigid alignment of two axial scans at low resolution, refined round each lesion on demand.

    Attributes:
        likeness: The correlation of the two bodies' detail where the scans overlap.
    """

    def __init__(self, prior: Volume, later: Volume) -> None:
        self._prior, self._later = prior, later
        (_, fixed, fixed_corner), (binned, moving, moving_corner) = _whole(prior), _whole(later)
        # Table positions and coverage differ freely, so every shift is tried before any is refined.
        padding = [(n - 1, 0) for n in fixed.shape]
        weight = np.isfinite(fixed).astype(np.float32)
        least = _BODY_OVERLAP * min(weight.sum(), np.isfinite(moving).sum())
        scores, overlap = _correlate(fixed, weight, np.pad(moving, padding, constant_values=np.nan), least, wrap=True)
        best = np.unravel_index(np.argmax(scores * overlap**0.25), scores.shape)
        shift = moving_corner - fixed_corner + _BODY_STEP_MM * (np.array(best) - np.array(fixed.shape) + 1)
        centre = fixed_corner + _BODY_STEP_MM * (np.array(fixed.shape) - 1) / 2
        transforms = [sitk.Euler3DTransform(centre.tolist(), 0, 0, 0, shift.tolist())]
        if min(*fixed.shape, *moving.shape) >= _FEWEST_VOXELS:
            transforms.append(_refined(transforms[0], _image(fixed, fixed_corner), _image(moving, moving_corner)))

        def likeness(transform: sitk.Transform) -> float:
            aligned = _on_grid(binned, fixed_corner, fixed.shape, _BODY_STEP_MM, transform)
            return float(_correlate(fixed, weight, _body_detail(aligned), least / 2)[0].max())

        # Where the scans overlap little, the optimiser can slide along the body.
        self.likeness, self.transform = max(((likeness(t), t) for t in transforms), key=lambda pair: pair[0])

    def match(self, centre_lps: np.ndarray, diameter_mm: float) -> Match:
        """Follow the anatomy round a lesion. The lesion itself is left out, since it may have changed or gone."""
        hole_mm = _HOLE * diameter_mm + 1
        around = cube(self._prior, centre_lps, 5, (0.5 * diameter_mm + 4) / 5)
        in_lung = bool((around < _LUNG_BELOW_HU).mean() > _LUNG_SHARE)
        window = _LUNG_WINDOW if in_lung else _SOFT_WINDOW
        shift, likeness = np.zeros(3), 0.0
        for finest_mm, depth_mm, reach_mm in _ROUNDS_MM:
            step_mm = max(finest_mm, (hole_mm + depth_mm) / _MAX_RADIUS_VOXELS)
            radius, reach = round((hole_mm + depth_mm) / step_mm), round(reach_mm / finest_mm)
            distance = np.linalg.norm(np.indices([2 * radius + 1] * 3) - radius, axis=0)
            weight = (distance * step_mm > hole_mm) * np.maximum(1 - (distance / radius) ** 2, 0)
            template = np.clip(cube(self._prior, centre_lps, radius, step_mm), *window)
            template[distance * step_mm <= hole_mm] = np.nan
            weight = (weight * np.isfinite(template)).astype(np.float32)
            scene = np.clip(cube(self._later, centre_lps + shift, radius + reach, step_mm, self.transform), *window)
            scores, _ = _correlate(_detail(template, 3), weight, _detail(scene, 3), _LOCAL_OVERLAP * weight.sum())
            offsets = np.indices(scores.shape) - reach
            near = scores - _FAR_PENALTY * (offsets**2).sum(0) / reach**2
            best = np.unravel_index(np.argmax(near), scores.shape)
            if scores[best] >= _WORTH_FOLLOWING:
                shift += step_mm * (np.array(best) - reach)
            if finest_mm <= 2:
                likeness = max(likeness, float(scores[best]))
        if likeness < _WORTH_FOLLOWING and not self._later.contains(self.transform.TransformPoint(centre_lps.tolist())):
            shift[:] = 0  # Beyond the scan's end the search can only have been drawn to some other anatomy.
        return Match(np.array(self.transform.TransformPoint((centre_lps + shift).tolist())), likeness, in_lung)


def cube(
    volume: Volume, centre_lps: np.ndarray, radius: int, step_mm: float, transform: sitk.Transform | None = None
) -> np.ndarray:
    """Resample `radius` voxels on each side of a point, as [x, y, z] in LPS, with NaN beyond the scan.

    Args:
        transform: Maps the cube's points to the volume's.
    """
    transform, side, corner = transform or sitk.Transform(), 2 * radius + 1, centre_lps - radius * step_mm
    corners = [transform.TransformPoint((corner + step_mm * side * np.array(ends)).tolist()) for ends in _ENDS]
    return _on_grid(_binned(volume, volume.to_voxel(corners), step_mm), corner, (side,) * 3, step_mm, transform)


def _binned(volume: Volume, voxels: np.ndarray, step_mm: float) -> sitk.Image | None:
    """Return the box round some voxels at about `step_mm`, or None if it misses the scan. No other slice is decoded."""
    bins = np.maximum((step_mm / volume.spacing_mm / (1, 1, 1.5)).astype(int), 1)
    low = np.maximum(np.floor(voxels.min(0)).astype(int) - bins, 0)
    count = (np.minimum(np.ceil(voxels.max(0)).astype(int) + bins + 1, volume.shape) - low) // bins
    if count.min() < 1:
        return None
    high = low + count * bins
    planes = (volume.slice(k)[low[0] : high[0], low[1] : high[1]].T for k in range(low[2], high[2], bins[2]))
    block = [cv2.resize(np.fmax(p, -1000, dtype=np.float32), count[:2], interpolation=cv2.INTER_AREA) for p in planes]
    axes = volume.affine_lps[:3, :3] * bins
    spacing = np.linalg.norm(axes, axis=0)
    image = sitk.GetImageFromArray(np.stack(block))
    image.SetOrigin(volume.to_lps(low + (bins - 1) * (0.5, 0.5, 0)).tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    return image


def _on_grid(
    image: sitk.Image | None, corner_lps: np.ndarray, shape: tuple[int, ...], step_mm: float, transform: sitk.Transform
) -> np.ndarray:
    if image is None:
        return np.full(shape, np.nan, np.float32)
    size, origin = [int(n) for n in shape], corner_lps.tolist()
    out = sitk.Resample(image, size, transform, sitk.sitkLinear, origin, [step_mm] * 3, np.eye(3).ravel(), np.nan)
    return sitk.GetArrayFromImage(out).T


def _whole(volume: Volume) -> tuple[sitk.Image | None, np.ndarray, np.ndarray]:
    """Return a scan at low resolution, its detail on a grid in LPS, and that grid's corner."""
    voxels = np.array(_ENDS) * (np.array(volume.shape) - 1)
    corners, binned = volume.to_lps(voxels), _binned(volume, voxels, _BODY_STEP_MM)
    shape = tuple((np.ptp(corners, axis=0) // _BODY_STEP_MM).astype(int) + 1)
    corner = corners.mean(0) - _BODY_STEP_MM * (np.array(shape) - 1) / 2
    return binned, _body_detail(_on_grid(binned, corner, shape, _BODY_STEP_MM, sitk.Transform())), corner


def _body_detail(image: np.ndarray) -> np.ndarray:
    return _detail(np.clip(image, *_BODY_WINDOW), 4)


def _detail(image: np.ndarray, radius: int) -> np.ndarray:
    """Take away the local mean, which any two bodies share. NaN stays NaN."""
    known = np.isfinite(image).astype(np.float32)
    total, count = (ndimage.uniform_filter(part, 2 * radius + 1) for part in (np.nan_to_num(image), known))
    return image - total / np.maximum(count, 1e-3)


def _correlate(
    template: np.ndarray, weight: np.ndarray, scene: np.ndarray, least_overlap: float, *, wrap: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted correlation of two zero-mean images, and their overlap, for each place in the scene.

    With `wrap` the template may run off the scene's end onto its start, so that one margin serves both ends.
    """
    size = [fft.next_fast_len(n, real=True) for n in scene.shape]
    places = tuple(slice(n if wrap else n - m + 1) for n, m in zip(scene.shape, template.shape, strict=True))

    def total(of_template: np.ndarray, of_scene: np.ndarray) -> np.ndarray:
        return fft.irfftn(of_template * of_scene, size)[places]

    a, b = np.nan_to_num(template), np.nan_to_num(scene)
    w, wa, waa = (fft.rfftn(part, size).conj() for part in (weight, weight * a, weight * a * a))
    known, fb, fbb = (fft.rfftn(part, size) for part in (np.isfinite(scene).astype(np.float32), b, b * b))
    overlap = np.maximum(total(w, known), 0)
    # One HU of noise keeps flat regions from matching by rounding error.
    spread = (total(waa, known) + overlap) * (total(w, fbb) + overlap)
    scores = total(wa, fb) / np.sqrt(np.maximum(spread, 1))
    return np.where(overlap >= least_overlap, scores, 0), overlap


def _image(array: np.ndarray, corner_lps: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(np.nan_to_num(array).T)
    image.SetOrigin(corner_lps.tolist())
    image.SetSpacing([_BODY_STEP_MM] * 3)
    return image


def _refined(start: sitk.Euler3DTransform, fixed: sitk.Image, moving: sitk.Image) -> sitk.Euler3DTransform:
    transform = sitk.Euler3DTransform(start)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(min(1, 12000 / fixed.GetNumberOfPixels()), seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.05, 50, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfWorkUnits(1)  # Sums in a fixed order, so that a rerun gives the same digits.
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # The scans came apart altogether.
        return start
    return transform
