"""A finding from calipers that a person has drawn."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from dicom_tools import Box, Finding, InputError, Measurement, Volume
from dicom_tools.finding import Point


def caliper_finding(volume: Volume, long_lps: ArrayLike, short_lps: ArrayLike | None = None) -> Finding:
    """Return the lesion that one or two lines measure. Each is two points in LPS, and the longer is the long axis.

    A person's lengths have no interval: `low` and `high` equal the value.

    Raises:
        InputError: A line has no length, leaves the scan, or does not lie in one axial slice with the other.
    """
    axial = volume.axial()
    lines = [np.asarray(ends, float) for ends in (long_lps, short_lps) if ends is not None]
    if any(line.shape != (2, 3) or not np.isfinite(line).all() or (line[0] == line[1]).all() for line in lines):
        raise InputError("calipers need two different ends, of three finite numbers each")
    ends = np.concatenate(lines)
    if not all(map(axial.contains, ends)):
        raise InputError("an end of the calipers is outside the scan")
    ks = axial.to_voxel(ends)[:, 2]
    if np.ptp(ks) > 0.5:
        raise InputError("calipers must lie in one axial slice")
    lines.sort(key=lambda line: -float(np.linalg.norm(line[1] - line[0])))
    long, *short = (_length(name, line) for name, line in zip(("long axis", "short axis"), lines, strict=False))
    k, centre = int(np.clip(round(ks.mean()), 0, axial.shape[2] - 1)), lines[0].mean(axis=0)
    # Calipers say nothing of its extent, so the box is that of a ball. It serves to tell which lesion this is.
    box = Box(_point(centre - long.value / 2), _point(centre + long.value / 2), (long.value / 2,) * 3)
    place = {"point_lps": _point(centre), "key_slice": k, "image": axial.sources[k], "box": box}
    return Finding("measured", long_axis=long, short_axis=next(iter(short), None), **place)  # type: ignore[arg-type]


def _point(values: np.ndarray) -> Point:
    x, y, z = values.tolist()
    return x, y, z


def _length(name: str, ends: np.ndarray) -> Measurement:
    mm = float(np.linalg.norm(ends[1] - ends[0]))
    return Measurement(name, mm, mm, mm, "mm", (_point(ends[0]), _point(ends[1])))
