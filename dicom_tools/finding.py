"""Results in patient space. `dataclasses.asdict` gives their JSON form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dicom_tools.volume import SourceImage

Point = tuple[float, float, float]
Status = Literal["measured", "review", "declined"]


@dataclass(frozen=True)
class Measurement:
    """One number with its 90% interval.

    Attributes:
        name: What was measured: "long axis", "short axis", "area", "width" or "depth".
        unit: "mm" or "mm2".
        endpoints_lps: A length's calipers, exactly `value` apart.
    """

    name: str
    value: float
    low: float
    high: float
    unit: str
    endpoints_lps: tuple[Point, Point] | None = None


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
        reason: Why the status is "review" or "declined", and what to do.
        kind: What the model saw: "lesion", "vessel", or the structure asked about.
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

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """The axes and the area, where there are any."""
        return tuple(m for m in (self.long_axis, self.short_axis, self.area) if m)


@dataclass(frozen=True)
class Answer:
    """The reply to a question. `text` restates what was measured, or says why nothing was.

    Attributes:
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
