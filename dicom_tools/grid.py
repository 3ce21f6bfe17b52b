"""A regular grid from slice positions alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dicom_tools.errors import InputError

ROUNDING_MM = 0.055  # Positions printed to one decimal are off by up to 0.05 mm.
MAX_STEP_MM = 50.0
_MAX_BRIDGED_STEPS = 3.2  # Two missing slices in a row.
_SHIFT_MM = 0.3  # Such rounding can change a step by 0.2 mm along each of two axes.


class Grid(NamedTuple):
    """Evenly spaced slices through a stack of images.

    Attributes:
        origin_lps: The position of slice 0.
        step_lps: From one slice to the next. With gantry tilt it is not along the normal.
        places: For each slice, its place among the images. A fraction lies between two.
        image_ks: For each image, the fractional k at which it truly lies.
        note: What was done about uneven steps, if anything.
    """

    origin_lps: np.ndarray
    step_lps: np.ndarray
    places: np.ndarray
    image_ks: np.ndarray
    note: str = ""


def find_breaks(positions_lps: np.ndarray, normal: np.ndarray) -> dict[int, str]:
    """Return the indices at which a sorted stack cannot be continued, each with the reason."""
    moves = np.diff(positions_lps, axis=0)
    steps = moves @ normal
    if not len(steps):
        return {}
    breaks = {}
    sideways = moves - np.outer(steps, normal)
    tilt = np.quantile(sideways / steps[:, None], 0.5, axis=0, method="nearest")
    shifts = np.linalg.norm(sideways - np.outer(steps, tilt), axis=1)
    if np.count_nonzero(shifts > _SHIFT_MM) <= max(1, len(steps) // 4):  # More than that is no stack at all.
        breaks = {int(n) + 1: f"a sideways shift of {shifts[n]:.1f} mm" for n in np.flatnonzero(shifts > _SHIFT_MM)}
    for n in np.flatnonzero(steps > min(MAX_STEP_MM, _MAX_BRIDGED_STEPS * steps.min())):
        # A step is judged by those on either side, since the thickness may change along a scan.
        sides = [np.sort(side) for side in (steps[max(n - 3, 0) : n], steps[n + 1 : n + 4]) if len(side)]
        usual = max((side[(len(side) - 1) // 2] for side in sides), default=0)
        if steps[n] > min(MAX_STEP_MM, _MAX_BRIDGED_STEPS * usual):
            breaks[int(n) + 1] = f"a gap of {steps[n]:.1f} mm"
    return breaks


def fit_grid(positions_lps: np.ndarray, normal: np.ndarray) -> Grid:
    """Fit a grid to two or more distinct positions, sorted along `normal`.

    Where the steps are multiples of one step, every image is a slice of the grid and only missing slices are
    interpolated. Otherwise the grid takes the smallest step, but no less than a quarter of the mean.

    Raises:
        InputError: The positions do not lie on one line.
    """
    depths = positions_lps @ normal
    steps, order = np.diff(depths), np.arange(len(depths))
    usual = np.median(steps[steps < 1.5 * steps.min()])
    for ks in (order, np.concatenate([[0], np.cumsum(np.rint(steps / usual))])):
        origin, step, error = _fit_line(ks, positions_lps)
        if error <= min(ROUNDING_MM, usual / 4) and ks[-1] < 4 * len(ks):
            missing = int(ks[-1]) + 1 - len(ks)
            after = depths[np.argmax(np.diff(ks) > 1)]
            note = f"{missing} missing slice(s), the first after {after:.1f} mm, were resampled from their neighbours"
            places = np.interp(np.arange(ks[-1] + 1), ks, order)
            return Grid(origin, step, places, ks.astype(float), note if missing else "")
    extent = depths[-1] - depths[0]
    count = int(np.ceil(extent / max(steps.min(), steps.mean() / 4) - 1e-6))
    ks = (depths - depths[0]) / extent * count
    origin, step, error = _fit_line(ks, positions_lps)
    if error > 1.5 * ROUNDING_MM:
        raise InputError(f"its ImagePositionPatient values lie up to {error:.2f} mm off one line")
    note = f"uneven steps of {steps.min():.2f} to {steps.max():.2f} mm were resampled to {extent / count:.2f} mm"
    return Grid(origin, step, np.interp(np.arange(count + 1), ks, order).round(6), ks, note)


def _fit_line(ks: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the origin and step of the line through `positions` at `ks`, and the worst miss along any axis."""
    centred = ks - ks.mean()
    step = centred @ (positions - positions[0]) / (centred @ centred)
    # Least squares can miss by more than rounding does, so nearby steps are tried for a smaller worst miss.
    if ROUNDING_MM < np.ptp(positions - np.outer(ks, step), axis=0).max() / 2 < 3 * ROUNDING_MM:
        steps = step + np.linspace(-4, 4, 161)[:, None] * ROUNDING_MM / np.ptp(ks)
        misses = np.ptp(positions[:, None] - ks[:, None, None] * steps, axis=0)
        step = steps[misses.argmin(axis=0), range(3)]
    origins = positions - np.outer(ks, step)
    low, high = origins.min(axis=0), origins.max(axis=0)
    return (low + high) / 2, step, float((high - low).max() / 2)
