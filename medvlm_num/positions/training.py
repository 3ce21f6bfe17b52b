"""Two training aids: a loss that weighs the edge more, and position parameters that start frozen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dicom_tools import InputError
from medvlm_num.model.prompt import Prompt


def edge_weights(prompts: Sequence[Prompt], strength: float) -> np.ndarray:
    """Return 1 + `strength` · r per prompt, where r is its object's distance from the centre in half-widths."""
    weights = np.ones(len(prompts), np.float32)
    for row, prompt in enumerate(prompts):
        if prompt.target_map is not None and prompt.target_map.any():
            plane = prompt.target_map.sum(0) / prompt.target_map.sum()
            along = (np.arange(len(plane)) + 0.5) * 2 / len(plane) - 1
            weights[row] += strength * np.hypot(plane.sum(0) @ along, plane.sum(1) @ along)
    return weights


class FreezePositions:
    """A training handler that leaves the position parameters as they are for the first `share` of the steps."""

    def __init__(self, share: float = 0.2) -> None:
        if not 0 <= share <= 1:
            raise InputError(f"the frozen share of the training lies between 0 and 1, got {share}")
        self.share = share

    def attach(self, engine: Any) -> None:
        """Join a `NumberTrainer`."""
        from monai.engines import IterationEvents

        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        if engine.model.progress < self.share:
            for name, parameter in engine.model.named_parameters():
                if ".position." in name or name.endswith(("patch_code", "slice_code")):
                    parameter.grad = None
