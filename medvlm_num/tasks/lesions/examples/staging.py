"""Scenes as scans that measuring can be run on, with the right answer. They teach the decoder, and calibrate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from dicom_tools import Volume
from dicom_tools.mask_geometry import measure_mask
from dicom_tools.volume import RAS_TO_LPS
from medvlm_num.tasks.lesions.examples.scenes import CroppedMask, Real, Rng, Scene
from medvlm_num.tasks.lesions.examples.showing import Scanner, click_in
from medvlm_num.views import UNITS, View

_FIELD_MM, _MOST_PX, _MOST_SLICES, _BEYOND_MM = 256.0, 256, 28, 8.0


@dataclass(frozen=True)
class Staged:
    """A point in a scan, and what is there.

    Attributes:
        sizes_mm: The long axis, the short axis and the area's square root. Empty for normal anatomy.
        region: Its outline: of a vessel, on the slice of the point.
    """

    scan: Volume
    point_lps: np.ndarray
    kind: str
    site: str = ""
    sizes_mm: tuple[float, ...] = ()
    box_lps: np.ndarray | None = None
    region: CroppedMask | None = None


def as_it_is(scene: Scene, point_lps: np.ndarray) -> Staged:
    """Stage a real lesion or normal anatomy in its own scan."""
    staged = Staged(scene.scan, point_lps, scene.kind, scene.site)
    return _with_truth(staged, scene.region, scene.sizes_mm) if isinstance(scene, Real) else staged


def stage(rng: Rng, scene: Scene) -> Staged | None:
    """Click a scene at random. All but plain real ones are first made into a scan, as another scanner would show it."""
    if not (click := click_in(rng, scene, central=rng.random() < 0.3)):
        return None
    (point, k, level_hu), scan, zoom = click, scene.scan, scene.zoom
    is_plain = type(scene) in (Scene, Real) and scene.kind != "vessel"
    if is_plain and (scan.shape[2] > 1 or rng.random() < 0.4):
        return as_it_is(scene, point)
    size = int(min(_FIELD_MM / scan.spacing_mm[0], _MOST_PX)) if scan.shape[2] > 1 else scan.shape[0]
    pixel_mm = max(scan.spacing_mm[0], 1.5 * scene.width_mm / size)
    beyond = int(np.ceil((_BEYOND_MM + 0.2 * scene.width_mm) / scan.spacing_mm[2]))
    ks = range(scene.ks[0] - beyond, scene.ks[-1] + beyond + 1)
    stride = -(-len(ks) // _MOST_SLICES)
    ks_shown = tuple(n for n in ks if (n - k) % stride == 0 and n in scene.depth)
    centre = scene.centre_lps if scan.shape[2] > 1 else scan.to_lps(np.array(scan.shape) / 2 - 0.5)
    view = replace(View.around(scan, centre, field_mm=size * pixel_mm, size=size), ks=ks_shown, step=stride)
    hu, mask = scene.render(view)
    affine_lps = np.diag([zoom * pixel_mm, zoom * pixel_mm, zoom * view.step_mm, 1])
    made = Volume(Scanner.draw(rng, scene, level_hu, may_crop=False)(hu, view).T, RAS_TO_LPS @ affine_lps)
    voxel = [*(view.xy_of(point) * size / UNITS - 0.5), ks_shown.index(k)]
    staged = Staged(made, made.to_lps(voxel), scene.kind, scene.site)
    if scene.kind == "anatomy":
        return staged if made.contains(staged.point_lps) else None
    inside = mask.T > 0.5
    if scene.kind == "vessel":
        parts = ndimage.label(inside & (np.arange(inside.shape[2]) == voxel[2]))[0]
        inside = parts == (parts[tuple(np.rint(voxel).astype(int).clip(0, size - 1))] or -1)
    known = [zoom * mm for mm in scene.sizes_mm] if isinstance(scene, Real) else []
    return _with_truth(staged, CroppedMask(made, inside), tuple(known)) if inside.any() else None


def _with_truth(staged: Staged, region: CroppedMask, known_mm: tuple[float, ...]) -> Staged:
    """Measure the region. Sizes that a reader gave, or that a finer mask gave, outrank its own."""
    drawn = measure_mask(region.mask.hu, region.mask.affine)
    sizes_mm = (*known_mm, *(drawn.long_mm, drawn.short_mm, drawn.area_mm2**0.5)[len(known_mm) :])
    return replace(staged, sizes_mm=sizes_mm, box_lps=np.array([drawn.min_lps, drawn.max_lps]), region=region)
