"""What every backbone reads, and what it replies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from medvlm_num.text import NUM

__all__ = ["NUM", "Prompt", "Reply"]


@dataclass(frozen=True)
class Prompt:
    """Images and a question, and for training the answer.

    Attributes:
        images: [slices, 4, size, size] in [-1, 1]: three colour channels, and a marker of the place asked about.
            Or [slices, features]: what one of the bundled model's encoders has already made of each slice.
        overview: With such features of a lesion, what the encoders made of it as a whole.
        text: The question, with `[NUM]` for each of `values`.
        pixel_mm: The images' pixel size.
        step_mm: The distance between neighbouring slices.
        answer: The right reply, with `[NUM]` for each of `answer_values`.
        target_map: [slices, size, size] in [0, 1]: where the answer's object lies, if that is known.
    """

    images: np.ndarray
    text: str
    values: tuple[float, ...] = ()
    pixel_mm: float = 1.0
    step_mm: float = 1.0
    answer: str = ""
    answer_values: tuple[float, ...] = ()
    target_map: np.ndarray | None = None
    overview: np.ndarray | None = None

    def __post_init__(self) -> None:
        for text, values in ((self.text, self.values), (self.answer, self.answer_values)):
            if text.count(NUM) != len(values):
                raise ValueError(f"a text has {text.count(NUM)} {NUM} tokens but {len(values)} values")


@dataclass(frozen=True)
class Reply:
    """A generated answer.

    Attributes:
        text: The answer, with `[NUM]` for each number.
        numbers: [count, 3]: each number's median, 5% and 95% quantile. Point codecs repeat the value.
        opening: The probability of each token of the vocabulary as the answer's first.
        focus: [slices, size, size] in [0, 1]: the encoder's attention map, if the backbone has one.
        strides: MODIX's contributions (`text`, `vision`), its `stride`, and the `slices`' own strides.
    """

    text: str
    numbers: np.ndarray
    opening: np.ndarray
    focus: np.ndarray | None
    strides: dict[str, float | list[float]]
