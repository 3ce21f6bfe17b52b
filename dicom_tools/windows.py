"""Display windows: the one table for pictures, pages and what a VLM is shown."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """The densities that run from black to white."""

    level_hu: float
    width_hu: float

    def scaled(self, hu: np.ndarray) -> np.ndarray:
        """Return densities from -1 for black to 1 for white."""
        return np.clip((hu - self.level_hu) * 2 / self.width_hu, -1, 1)


# The usual presets of a PACS. A stored picture knows its window by its place here, so add new ones at the end.
WINDOWS = {
    "lung": Window(-600, 1500),
    "soft tissue": Window(40, 400),
    "bone": Window(400, 1800),
    "liver": Window(60, 160),
    "brain": Window(40, 80),
}
