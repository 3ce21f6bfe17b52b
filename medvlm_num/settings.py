"""Everything that a checkpoint records besides its weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PositiveInt, with_config

from dicom_tools import InputError
from medvlm_num.validation import validated

# A whole number stays whole, since a training state knows its run by how the settings print.
Number = Annotated[int | float, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
_NO_OTHERS = ConfigDict(extra="forbid")


@with_config(_NO_OTHERS)
@dataclass(frozen=True)
class CodecSettings:
    """How numbers enter and leave the model.

    Attributes:
        name: "vector" (full-vector RND), "scalar" (the paper's RND), or a rival in `medvlm_num.model.codecs.CODECS`.
        low, high, step: The candidate values.
        base: B in the rotation frequencies B^(-2j/d).
        p: The exponent that weights the scalar score's frequencies.
        sigma: The width of the Gaussian round the truth that full-vector RND is trained towards.
        gain: Multiplies full-vector scores, to suit a decoder's hidden states. None suits any decoder.
        weight: The number loss's weight; for scalar RND, the λ at the end of its ramp.
    """

    name: str = "vector"
    low: Number = -20.0
    high: Number = 200.0
    step: Number = 0.25
    base: Positive = 5e5
    p: Number = 0.25
    sigma: Number = 0.4
    gain: Number | None = 1.0
    weight: Number = 1.0

    def __post_init__(self) -> None:
        if not (self.low < self.high and self.step > 0 and self.sigma > 0):
            raise InputError(f"a codec needs low < high and a positive step and sigma, got {self}")


@with_config(_NO_OTHERS)
@dataclass(frozen=True)
class ModixSettings:
    """How slice tokens advance the rotary position.

    Attributes:
        entropy: "spectral" (of the normalised eigenvalues), "paper" (half the log-determinant) or "off".
        alpha: The weight of a modality's own information against its likeness to the other.
        reference_mm: Slices this far apart get the plain stride, and others in proportion. None gives all one stride.
    """

    entropy: str = "spectral"
    alpha: Number = 0.5
    min_stride: Number = 0.1
    max_stride: Number = 4.0
    reference_mm: Number | None = None

    def __post_init__(self) -> None:
        if self.entropy not in ("spectral", "paper", "off"):
            raise InputError(f"MODIX entropy is 'spectral', 'paper' or 'off', got {self.entropy!r}")
        if not (0 <= self.alpha <= 1 and 0 < self.min_stride <= self.max_stride):
            raise InputError(f"MODIX needs alpha in [0, 1] and 0 < min_stride <= max_stride, got {self}")


@with_config(_NO_OTHERS)
@dataclass(frozen=True)
class ViewSettings:
    """How slices are shown to the model.

    Attributes:
        lesion_px, structure_px: The side of a view round a point, and of one that shows a named structure.
        first_field_mm: The width of the first look at a point.
        max_slices: The most slices in one view.
        mirrors: How many mirror images of the measuring view are averaged, from 1 to 4.
    """

    lesion_px: PositiveInt = 48
    structure_px: PositiveInt = 96
    first_field_mm: Positive = 56.0
    min_field_mm: Positive = 22.0
    max_slices: PositiveInt = 9
    mirrors: Annotated[int, Field(ge=1, le=4)] = 2


@with_config(_NO_OTHERS)
@dataclass(frozen=True)
class Settings:
    """A model's description, as its bundle keeps it in models/model.json.

    Attributes:
        backbone: `name` picks the backbone; the other keys are its options.
        structures: The names that the model was trained to find and measure on a slice.
        measures_points: Whether it was trained to measure the lesion at a point.
        grounds: Whether it was trained to answer MedSeq-format questions.
        questions: The free-text questions that it was trained to answer, normalised.
        calibration: Per quantity, the factor that makes its interval hold 90% of held-out truths.
        answer_margins: Per question and unit, what a pretrained VLM's intervals gain at each end to do the same.
            None for a model whose training did not calibrate answers.
    """

    backbone: dict[str, Any] = field(default_factory=lambda: {"name": "compact"})
    codec: CodecSettings = field(default_factory=CodecSettings)
    modix: ModixSettings = field(default_factory=ModixSettings)
    views: ViewSettings = field(default_factory=ViewSettings)
    structures: list[str] = field(default_factory=list)
    measures_points: bool = False
    grounds: bool = False
    questions: list[str] = field(default_factory=list)
    calibration: dict[str, float] = field(default_factory=dict)
    answer_margins: dict[str, dict[str, float]] | None = field(default=None, repr=False)  # Not part of a run's plan.

    def updated(self, changes: Mapping[str, Any]) -> Settings:
        """Return a copy with nested plain data merged in. A misspelt key, or a value of the wrong kind, is an error."""
        values = asdict(self)
        for key, change in changes.items():
            is_merged = key in ("backbone", "codec", "modix", "views") and isinstance(change, Mapping)
            values[key] = {**values[key], **change} if is_merged else change
        return validated(Settings, values, what="setting")
