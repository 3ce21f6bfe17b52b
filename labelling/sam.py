"""Outline things in a grey image from rough boxes, with SAM 2.1 (Ravi et al. 2024, Apache-2.0).

Images are indexed [row, column]. Points are (x, y) = (column, row), with pixel centres at whole numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers import Sam2Config, Sam2Model

WEIGHTS = "facebook/sam2.1-hiera-tiny"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FEATURE_STRIDES = (4, 8, 16)


def windowed(hu: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 1, and clip."""
    return np.clip((hu.astype(np.float32) - low) / (high - low), 0, 1).astype(np.float32)


class Sam:
    """SAM at an input of `size` pixels, a multiple of 32. Multiples of 224 fill its attention windows exactly."""

    def __init__(self, size: int = 448) -> None:
        config = Sam2Config.from_pretrained(WEIGHTS)
        config.prompt_encoder_config.image_size = size
        config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in FEATURE_STRIDES]
        self.size = size
        self.model = Sam2Model.from_pretrained(WEIGHTS, config=config).eval().requires_grad_(False)
        self.model.vision_encoder.to(torch.bfloat16)

    def embed(self, grey: np.ndarray) -> Embedded:
        """Embed an image of values from 0 to 1. It is stretched to a square."""
        square = cv2.resize(grey.astype(np.float32), (self.size, self.size), interpolation=cv2.INTER_CUBIC).clip(0, 1)
        pixels = (torch.from_numpy(square) - torch.tensor(MEAN)[:, None, None]) / torch.tensor(DEVIATION)[:, None, None]
        with torch.autocast("cpu", torch.bfloat16):
            features = self.model.get_image_embeddings(pixels[None].bfloat16())
        return Embedded(self, [level.float() for level in features], grey.shape)


@dataclass(frozen=True)
class Embedded:
    """One image, ready for any number of prompts. Outlines are logits on its grid: above 0 is inside."""

    sam: Sam
    features: list[torch.Tensor]
    shape: tuple[int, ...]

    def outline(
        self, box: ArrayLike | None, *, inside: Sequence[ArrayLike] = (), outside: Sequence[ArrayLike] = ()
    ) -> np.ndarray:
        """SAM's own choice, [row, column], for a box (x0, y0, x1, y1) and points in and outside the object."""
        return self._decode(box, inside, outside, several=False)[0]

    def candidates(
        self, box: ArrayLike | None, *, inside: Sequence[ArrayLike] = (), outside: Sequence[ArrayLike] = ()
    ) -> np.ndarray:
        """Three readings of the same prompt, [3, row, column]."""
        return self._decode(box, inside, outside, several=True)

    def _decode(
        self, box: ArrayLike | None, inside: Sequence[ArrayLike], outside: Sequence[ArrayLike], *, several: bool
    ) -> np.ndarray:
        prompts = {} if box is None else {"input_boxes": self._scaled(box).reshape(1, 1, 4)}
        if labels := [1] * len(inside) + [0] * len(outside):
            prompts["input_points"] = self._scaled([*inside, *outside])[None, None]
            prompts["input_labels"] = torch.tensor(labels)[None, None]
        logits = self.sam.model(image_embeddings=self.features, multimask_output=several, **prompts).pred_masks
        return torch.nn.functional.interpolate(logits[0], self.shape, mode="bilinear")[0].numpy()

    def _scaled(self, points: object) -> torch.Tensor:
        scale = self.sam.size / np.array(self.shape[::-1])
        return torch.from_numpy((np.reshape(np.asarray(points, float), (-1, 2)) + 0.5) * scale - 0.5).float()
