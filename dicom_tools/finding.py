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
    """One reason why a finding needs review or is declined.

    Attributes:
        status: The status that this objection gives to its finding.
        code: A fixed name for the cause, such as "cut", which is what programs should test.
        text: Tells a person what is wrong and what to do. Its wording may change.
    """

    status: Literal["review", "declined"]
    code: str
    text: str


@dataclass(frozen=True)
class Measurement:
    """One number with its 90% interval.

    Attributes:
        name: What was measured, such as "long axis", "short axis", "area", "volume", "mean density" or "width".
        value, low, high: The number and the two ends of its interval, not rounded.
        unit: "mm", "mm2", "mm3", "HU", or "1" for a ratio.
        endpoints_lps: A length's calipers, which are exactly `value` apart.
        structure: The structure that was measured, such as "left kidney". It is empty for a lesion.
        method: The level and the convention of the measurement, where guidelines have several.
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
    """A 3D box along the patient's axes, measured between the object's outer faces.

    Attributes:
        min_lps, max_lps: The lowest and the highest corner, in LPS millimetres.
        margin_mm: For each axis, the half-width of a face's 90% interval.
    """

    min_lps: Point
    max_lps: Point
    margin_mm: Point


@dataclass(frozen=True)
class Reported:
    """What a report or an annotation says of a finding.

    Attributes:
        values_mm: The quoted sizes, longest first.
        site, side: Where it is said to lie.
        disagreement: How the result differs from what was said. It is empty if they agree.
    """

    values_mm: tuple[float, ...]
    site: str = ""
    side: str = ""
    disagreement: str = ""


@dataclass(frozen=True)
class Change:
    """A lesion compared with its measurement in an earlier study.

    Attributes:
        outcome: Whether it was found again, and if not, why.
        prior_date, prior_long_mm, prior_short_mm: The earlier measurement.
        long_axis: The later long axis minus the earlier one.
        doubling_days: The time in which its volume doubles. It is None unless the whole interval shows growth.
    """

    outcome: Literal["found", "gone", "outside this scan", "not found"]
    prior_date: str = ""
    prior_long_mm: float | None = None
    prior_short_mm: float | None = None
    long_axis: Measurement | None = None
    doubling_days: float | None = None


@dataclass(frozen=True)
class Finding:
    """One measured thing, or the reason why it was not measured. A declined finding has no measurements.

    Attributes:
        status: "measured", "review" or "declined".
        reason: Why the status is "review" or "declined", and what to do: the texts of the gravest `objections`.
        kind: What the model saw: "lesion", "vessel", "anatomy" for other normal tissue, or the structure asked about.
        label: The name that was given with the request.
        confidence: The model's probability that there is such a thing to measure.
        point_lps: A point inside it. If a point was given, it is that one.
        key_slice: The index k, in `volume.axial()`, of the slice that holds the axes and the area.
        image: The stored image behind that slice.
        long_axis: The longest diameter in any axial slice.
        short_axis: The longest chord at right angles to the long axis, in the same slice.
        area: The area in that slice.
        box: Its extent along the patient's axes.
        tracking_id, tracking_uid: The name and the UID that a stored lesion keeps on every date.
        reported: What a report or an annotation says of it.
        change: How it has changed since an earlier study.
        site: Where a lesion lies, or what the normal anatomy is: "liver", "lymph node", "aorta". Empty if unknown.
        risk: The chance that the long axis is off by over both 3 mm and 25%.
        volume, mean_hu: The volume of its outline in mm3, and the mean density inside it.
        others: Further measurements, such as a structure's width or length.
        outline: Its 3D outline, which `mask` lays on a scan's grid.
        objections: Everything that speaks against it.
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
            InputError: If it has no outline, for example because it was declined.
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
    """The reply to a question.

    Attributes:
        text: Restates what was measured, or says why nothing was.
        measurements: All its numbers. Each names its `structure`.
        reason: Why the status is "review" or "declined".
        strides: What MODIX did: each modality's contribution, and each slice's stride.
        findings: One for each structure asked about, with its own status, measurements and outline.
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
