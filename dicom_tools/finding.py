"""Results in patient space. `dataclasses.asdict` gives their JSON form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dicom_tools.errors import InputError
from dicom_tools.outline import Outline
from dicom_tools.volume import SourceImage, Volume

Point = tuple[float, float, float]
Status = Literal["measured", "review", "declined"]


@dataclass(frozen=True)
class Objection:
    """Why a finding needs review or is declined. Code looks at `code`; `text` tells a person why, and what to do."""

    status: Literal["review", "declined"]
    code: str
    text: str


@dataclass(frozen=True)
class Measurement:
    """One number with its 90% interval.

    Attributes:
        name: What was measured, such as "long axis", "short axis", "area", "volume", "mean density" or "width".
        unit: "mm", "mm2", "mm3", "HU", or "1" for a ratio.
        endpoints_lps: A length's calipers, exactly `value` apart.
        structure: The named structure that it is of, such as "left kidney". Empty for a lesion.
        method: The level and convention, where a guideline has several.
        key_slice, image: The slice that it was taken on, where that is not its finding's own.
    """

    name: str
    value: float
    low: float
    high: float
    unit: str
    endpoints_lps: tuple[Point, Point] | None = None
    structure: str = ""
    method: str = ""
    key_slice: int | None = None
    image: SourceImage | None = None


@dataclass(frozen=True)
class Box:
    """A 3D box along the patient's axes, between outer faces.

    Attributes:
        margin_mm: Per axis, the half-width of a face's 90% interval.
    """

    min_lps: Point
    max_lps: Point
    margin_mm: Point


@dataclass(frozen=True)
class Reported:
    """What a report says of a finding: its sizes, longest first, and how the result disagrees, if it does."""

    values_mm: tuple[float, ...]
    site: str = ""
    side: str = ""
    disagreement: str = ""


@dataclass(frozen=True)
class Change:
    """A lesion set against its earlier self. `long_axis` is the later size minus the earlier."""

    outcome: Literal["found", "gone", "outside this scan", "not found"]
    prior_date: str = ""
    prior_long_mm: float | None = None
    prior_short_mm: float | None = None
    long_axis: Measurement | None = None
    doubling_days: float | None = None


@dataclass(frozen=True)
class Finding:
    """One measured thing, or the reason why it was not measured.

    Attributes:
        reason: Why the status is "review" or "declined", and what to do: the texts of the gravest `objections`.
        kind: What the model saw: "lesion", "vessel", "anatomy" for other normal tissue, or the structure asked about.
        site: Where a lesion lies, or what the normal anatomy is: "liver", "lymph node", "aorta". Empty if unknown.
        risk: The chance that the long axis is off by over both 3 mm and 25%.
        others: Further measurements, such as a structure's width or length.
        confidence: The model's probability that there is such a thing to measure.
        point_lps: A point inside it: the one asked about, where one was given.
        key_slice: The k, in `volume.axial()`, of the slice that holds the axes and the area.
        image: The stored image behind that slice.
    """

    status: Status
    reason: str = ""
    kind: str = "lesion"
    label: str = ""
    confidence: float | None = None
    point_lps: Point | None = None
    key_slice: int | None = None
    image: SourceImage | None = None
    long_axis: Measurement | None = None
    short_axis: Measurement | None = None
    area: Measurement | None = None
    box: Box | None = None
    tracking_id: str = ""
    tracking_uid: str = ""
    reported: Reported | None = None
    change: Change | None = None
    site: str = ""
    risk: float | None = None
    volume: Measurement | None = None
    mean_hu: Measurement | None = None
    others: tuple[Measurement, ...] = ()
    outline: Outline | None = None
    objections: tuple[Objection, ...] = ()

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """Every number that it has, the axes first."""
        own = self.long_axis, self.short_axis, self.area, self.volume, self.mean_hu
        return (*(m for m in own if m), *self.others)

    def mask(self, volume: Volume) -> np.ndarray:
        """Return its outline as a bool array shaped like `volume.hu`.

        Raises:
            InputError: If it has no outline, as a declined finding has not.
        """
        if not self.outline:
            raise InputError("this finding has no outline")
        return self.outline.mask(volume)

    def objected(self, *objections: Objection) -> Finding:
        """Return it with further objections, and the status and reason of the gravest among all."""
        if not objections:
            return self
        own = self.objections
        if self.status != "measured" and self.reason and not own:  # Built by hand, or stored in format 1.
            own = (Objection(self.status, "other", self.reason),)
        every = tuple(dict.fromkeys((*own, *objections)))
        for status in ("declined", "review"):
            if texts := [objection.text for objection in every if objection.status == status]:
                return replace(self, status=status, reason="; ".join(dict.fromkeys(texts)), objections=every)
        return self

    def has(self, code: str) -> bool:
        """Tell whether one of its objections has this code."""
        return any(objection.code == code for objection in self.objections)


@dataclass(frozen=True)
class Answer:
    """The reply to a question. `text` restates what was measured, or says why nothing was.

    Attributes:
        findings: One for each structure asked about, with its own status, measurements and outline.
        strides: What MODIX did: each modality's contribution, and each slice's stride.
    """

    status: Status
    text: str
    measurements: tuple[Measurement, ...] = ()
    reason: str = ""
    kind: str = ""
    key_slice: int | None = None
    image: SourceImage | None = None
    strides: dict[str, float | list[float]] | None = None
    findings: tuple[Finding, ...] = ()
