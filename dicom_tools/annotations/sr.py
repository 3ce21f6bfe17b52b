"""Text and measurements from DICOM Structured Reports."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydicom import Dataset

from dicom_tools.annotations.document import is_drawn_on, meaning, open_document
from dicom_tools.annotations.region import WrongVolume
from dicom_tools.annotations.viewers import NEEDS_REVIEW, tool_and_name
from dicom_tools.errors import InputError
from dicom_tools.files import AnyFile
from dicom_tools.volume import Volume

MAX_DEPTH = 64

_GROUP, _LIBRARY = "125007", "111028"
_TRACKING_ID, _TRACKING_UID, _FINDING = {"112039"}, {"112040"}, {"121071"}
_SITE, _CATEGORY, _COMMENT = {"363698007", "G-C0E3"}, {"276214006", "R-427CE"}, {"121106"}
_PERSON, _DEVICE, _ALGORITHM = {"121008"}, {"121012"}, {"111001"}
_LABEL_POSITION, _PURPOSE = "TextPosition", {"130400"}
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
        tool: The viewer's tool, such as "Bidirectional" or "ArrowAnnotate". It is taken out of `tracking_id`.
        label: What the reader typed for it in that viewer.
        is_coded: Whether `finding` is a standard's code, and not free text.
        is_outline: Whether its own graphics are said to outline it, and not just to bound or point at it.
        author: The person who measured it, "" if unnamed, or None if a program did.
    """

    tracking_id: str = ""
    tracking_uid: str = ""
    finding: str = ""
    site: str = ""
    measurements: tuple[SrMeasurement, ...] = ()
    graphics: tuple[Graphic, ...] = ()
    segment: tuple[str, int] | None = None
    tool: str = ""
    label: str = ""
    category: str = ""
    is_coded: bool = False
    is_outline: bool = False
    author: str | None = field(default="", repr=False)

    def point_lps(self, volume: Volume) -> np.ndarray | None:
        """Return an arrow's tip or the middle of its graphics, if it has any. Raises WrongVolume on another scan."""
        if not self.graphics:
            return None
        if self.tool == "ArrowAnnotate":
            return self.graphics[0].points_lps(volume)[0]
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
        groups, author = [], _author(report.get("ContentSequence") or [], "")
        for item in _walk(report, stop_at=_GROUP):
            if _code(item) == _GROUP:
                groups.append(_group(item, author))
            elif number := _measurement(item):
                groups.append(MeasurementGroup(measurements=(number,), graphics=number.graphics, author=author))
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


def _author(items: Sequence[Dataset], otherwise: str | None) -> str | None:
    """Return the person that observation context names, or None if it names only a program."""
    if any(_code(item) in _ALGORITHM for item in items):
        return None
    for name in (str(item.get("PersonName") or "") for item in items if _code(item) in _PERSON):
        words = " ".join(name.replace("^", " ").split())
        return words if set(words.lower().split()) - {"unknown", "unverified"} else ""
    return None if any(_code(item) in _DEVICE for item in items) else otherwise


def _group(container: Dataset, author: str | None) -> MeasurementGroup:
    items = list(_walk(container))
    children = container.get("ContentSequence") or []

    def value(codes: set[str]) -> str:
        item = next((item for item in [*children, *items] if _code(item) in codes), Dataset())
        return str(item.get("TextValue") or item.get("UID") or meaning(item, "ConceptCodeSequence"))

    # What a container in the group holds, such as our intervals, is about its numbers.
    numbered = [item for item in children if item.get("ValueType") == "NUM"] or items
    regions = [graphic for item in children if _code(item) != _LABEL_POSITION and (graphic := _graphic(item))]
    # An arrow is a number without a value.
    inner = [
        child for item in numbered if item.get("ValueType") == "NUM" for child in item.get("ContentSequence") or []
    ]
    cited = [image for item in items for image in item.get("ReferencedSOPSequence", [])]
    segments = [(str(i.ReferencedSOPInstanceUID), n) for i in cited if (n := _first(i, "ReferencedSegmentNumber"))]
    coded = [item for item in children if _code(item) in _FINDING | _SITE and item.get("ConceptCodeSequence")]
    typed = [item for item in coded if "FREETEXT" in str(item.ConceptCodeSequence[0].get("CodeValue")).upper()]
    tool, name = tool_and_name(value(_TRACKING_ID))
    label = (value(_COMMENT) or (meaning(typed[0], "ConceptCodeSequence") if typed else "")) if tool else ""
    return MeasurementGroup(
        name,
        tracking_uid=value(_TRACKING_UID),
        finding=value(_FINDING),
        site=value(_SITE),
        measurements=tuple(filter(None, map(_measurement, numbered))),
        graphics=tuple(dict.fromkeys([*regions, *filter(None, map(_graphic, inner))])),
        segment=segments[0] if segments else None,
        tool=tool,
        label=" ".join(label.split()).removesuffix(NEEDS_REVIEW),
        category=value(_CATEGORY),
        is_coded=any(_code(item) in _FINDING and item not in typed for item in coded),
        is_outline="Freehand" in tool or (bool(regions) and value(_PURPOSE).lower() in ("", "outline")),
        author=_author([*children, *inner], author),
    )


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
