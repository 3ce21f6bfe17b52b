"""Text and measurements from DICOM Structured Reports."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from dicom_tools.annotations.document import is_drawn_on, meaning, open_document
from dicom_tools.annotations.region import WrongVolume
from dicom_tools.annotations.viewers import tool_and_name
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.volume import Volume

MAX_DEPTH = 64

_GROUP, _LIBRARY = "125007", "111028"
_TRACKING_ID, _TRACKING_UID, _FINDING = {"112039"}, {"112040"}, {"121071"}
_SITE = {"363698007", "G-C0E3"}
# Older viewers use the retired SNOMED RT codes.
_NAMES = {
    **dict.fromkeys(["103339001", "G-A185", "131187009", "G-A193"], "long axis"),
    **dict.fromkeys(["103340004", "G-A186", "131188004", "G-A194", "131189007", "G-A195"], "short axis"),
    **dict.fromkeys(["42798000", "G-A166", "131184002", "G-A16A"], "area"),
    **dict.fromkeys(["118565006", "G-D705"], "volume"),
}
_UNITS = {
    "cm": (10, "mm"),
    "m": (1000, "mm"),
    "um": (0.001, "mm"),
    "cm2": (100, "mm2"),
    "cm3": (1000, "mm3"),
    "ml": (1000, "mm3"),
    "mL": (1000, "mm3"),
    "[hnsf'U]": (1, "HU"),
}


@dataclass(frozen=True)
class Graphic:
    """A point, line or outline in an SR.

    Attributes:
        shape: The graphic type, such as "POINT", "POLYLINE" or "CIRCLE".
        points: LPS millimetres, or on an image (column, row) with (0, 0) at the first pixel's outer corner.
    """

    shape: str
    points: tuple[tuple[float, ...], ...]
    sop_instance_uid: str = ""
    frame: int | None = None
    frame_of_reference_uid: str = ""

    def points_lps(self, volume: Volume) -> np.ndarray:
        """Return the points as [n, 3] in the coordinates of `volume`.

        Raises:
            WrongVolume: They were not drawn on its images, nor in its frame of reference.
        """
        points, stored = np.array(self.points), volume.stored
        if points.shape[1] == 3:
            try:
                is_drawn_on(volume, [], self.frame_of_reference_uid)
            except WrongVolume as error:
                raise WrongVolume(f"the SR {error}") from None
            return points
        ks = {
            float(k)
            for source, k in zip(stored.sources, stored.source_ks, strict=True)
            if source.sop_instance_uid == self.sop_instance_uid != "" and (source.frame or 1) == (self.frame or 1)
        }
        if len(ks) != 1:
            raise WrongVolume("the SR cites an image that is not in this scan, or whose UID is repeated")
        return stored.to_lps(np.column_stack([points - 0.5, [ks.pop()] * len(points)]))

    def centre_lps(self, volume: Volume) -> np.ndarray:
        """Return the middle of the graphic. Raises as `points_lps` does."""
        points = self.points_lps(volume)
        return points[0] if self.shape == "CIRCLE" else np.unique(points, axis=0).mean(axis=0)


@dataclass(frozen=True)
class SrMeasurement:
    """One number in an SR.

    Attributes:
        name: "long axis", "short axis", "area" or "volume", whichever code says so; otherwise the report's own words.
        unit: Lengths, areas and volumes are converted to "mm", "mm2" and "mm3". Others keep their code.
        graphics: What it was measured on, such as calipers.
    """

    name: str
    value: float
    unit: str
    graphics: tuple[Graphic, ...] = ()


@dataclass(frozen=True)
class MeasurementGroup:
    """What an SR says of one finding.

    Attributes:
        graphics: Its regions, then its measurements' graphics.
        segment: The SOP instance UID and segment number of the SEG that outlines it.
    """

    tracking_id: str = ""
    tracking_uid: str = ""
    finding: str = ""
    site: str = ""
    measurements: tuple[SrMeasurement, ...] = ()
    graphics: tuple[Graphic, ...] = ()
    segment: tuple[str, int] | None = None

    def point_lps(self, volume: Volume) -> np.ndarray | None:
        """Return the middle of its graphics, or None if it has none. Raises WrongVolume if they lie on another scan."""
        if not self.graphics:
            return None
        centres = np.array([graphic.centre_lps(volume) for graphic in self.graphics])
        return centres[np.linalg.norm(centres - centres.mean(axis=0), axis=1).round(6).argmin()]


def read_sr_text(file: AnyFile) -> str:
    """Return an SR's content as lines of text: headings, free text, coded findings and numbers.

    Who observed it, and its image library, are left out.
    """
    lines = []
    with open_document(file, "SR") as report:
        for item in _walk(report):
            name, kind = meaning(item, "ConceptNameCodeSequence"), item.get("ValueType")
            if item.get("RelationshipType") in ("HAS OBS CONTEXT", "HAS CONCEPT MOD") and _code(item) not in _SITE:
                continue
            if kind == "TEXT":
                lines.append(str(item.get("TextValue") or ""))
            elif kind == "CONTAINER" and name:
                lines.append(f"{name}:")
            elif kind == "CODE":
                lines.append(f"{name}: {meaning(item, 'ConceptCodeSequence')}")
            elif number := _measurement(item):
                lines.append(f"{name}: {number.value:.10g} {number.unit}")
    return "\n".join(filter(None, lines))


def read_sr_groups(file: AnyFile) -> list[MeasurementGroup]:
    """Return an SR's measurement groups (TID 1500). A number outside any group forms a group of its own."""
    with open_document(file, "SR") as report:
        groups = []
        for item in _walk(report, stop_at=_GROUP):
            if _code(item) == _GROUP:
                groups.append(_group(item))
            elif number := _measurement(item):
                groups.append(MeasurementGroup(measurements=(number,), graphics=number.graphics))
        return groups


def _code(item: Dataset) -> str:
    return str(item.ConceptNameCodeSequence[0].get("CodeValue")) if item.get("ConceptNameCodeSequence") else ""


def _walk(parent: Dataset, stop_at: str | None = None, depth: int = 0) -> Iterator[Dataset]:
    if depth > MAX_DEPTH:
        raise InputError(f"is nested more than {MAX_DEPTH} deep")
    for item in parent.get("ContentSequence") or []:
        if (code := _code(item)) != _LIBRARY:
            yield item
            if code != stop_at:
                yield from _walk(item, stop_at, depth + 1)


def _group(container: Dataset) -> MeasurementGroup:
    items = list(_walk(container))
    children = container.get("ContentSequence") or []

    def value(codes: set[str]) -> str:
        item = next((item for item in [*children, *items] if _code(item) in codes), Dataset())
        return str(item.get("TextValue") or item.get("UID") or meaning(item, "ConceptCodeSequence"))

    numbers = tuple(filter(None, map(_measurement, items)))
    graphics = [*filter(None, map(_graphic, children)), *(graphic for number in numbers for graphic in number.graphics)]
    cited = [image for item in items for image in item.get("ReferencedSOPSequence", [])]
    segments = [(str(i.ReferencedSOPInstanceUID), n) for i in cited if (n := _first(i, "ReferencedSegmentNumber"))]
    names = [tool_and_name(value(_TRACKING_ID))[1], *map(value, (_TRACKING_UID, _FINDING, _SITE))]
    return MeasurementGroup(*names, numbers, tuple(graphics), segments[0] if segments else None)  # type: ignore[arg-type, call-arg]


def _first(item: Dataset, keyword: str) -> int | None:
    return int(np.ravel(item[keyword].value)[0]) if item.get(keyword) else None


def _measurement(item: Dataset) -> SrMeasurement | None:
    if item.get("ValueType") != "NUM" or not item.get("MeasuredValueSequence"):
        return None
    measured = item.MeasuredValueSequence[0]
    value = measured.get("FloatingPointValue", measured.get("NumericValue"))
    if value in (None, "") or not math.isfinite(value):
        return None
    unit = str((measured.get("MeasurementUnitsCodeSequence") or [Dataset()])[0].get("CodeValue") or "")
    factor, unit = _UNITS.get(unit, (1, unit))
    name = _NAMES.get(_code(item)) or meaning(item, "ConceptNameCodeSequence")
    graphics = tuple(filter(None, map(_graphic, item.get("ContentSequence") or [])))
    return SrMeasurement(name, float(value) * factor, unit, graphics)


def _graphic(item: Dataset) -> Graphic | None:
    width = {"SCOORD": 2, "SCOORD3D": 3}.get(item.get("ValueType"))
    if not width or not item.get("GraphicData"):
        return None
    points = tuple(map(tuple, np.reshape(np.array(item.GraphicData, float), (-1, width)).tolist()))
    images = [image for child in item.get("ContentSequence") or [] for image in child.get("ReferencedSOPSequence", [])]
    image = images[0] if images else Dataset()
    uid, frame = str(image.get("ReferencedSOPInstanceUID") or ""), _first(image, "ReferencedFrameNumber")
    return Graphic(str(item.GraphicType), points, uid, frame, str(item.get("ReferencedFrameOfReferenceUID") or ""))
