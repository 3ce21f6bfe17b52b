"""What a study's SRs, SEGs and RTSTRUCTs mark, each on the volume that it was drawn on. No model is needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from dicom_tools import Finding, InputError, Objection, Volume
from dicom_tools.annotations import (
    Drawing,
    EmptyRegion,
    MeasurementGroup,
    Region,
    SrMeasurement,
    WrongVolume,
    read_sr_groups,
    rtstruct_drawings,
    seg_drawings,
)
from dicom_tools.annotations.region import place, slab_mm
from dicom_tools.annotations.rtstruct import filled_planes
from dicom_tools.files import AnyFile, as_file
from dicom_tools.header import read_dataset, read_header
from medvlm_num.study.job import Maker
from pipelines.placing.lesion_names import says_lesion, why_no_lesion, why_not_marked
from pipelines.placing.outlined import SPECK_MM, outline_finding, separate_lesions
from pipelines.results.calipers import caliper_finding

STATED_MM, STATED_SHARE = 0.5, 0.05  # How far an SR's number may be from the length of its own line.
MAX_AXES_COSINE = 0.35  # Two lines that cross at 70 degrees or more are one lesion's axes.
RECTANGLE_POINTS = 5

_OTHER_SERIES = Objection("review", "other series", "it was drawn on a series that is not here: check that it fits")
_ONLY_SHORT = Objection("review", "short axis only", "only its short axis was drawn, so the model measured both")


@dataclass(frozen=True)
class Mark:
    """One marked lesion: a place on a volume, or the `problem` that keeps it from having one.

    Attributes:
        asked: Tells it from every other mark, and stays the same.
        said: Its other names: its type, finding and site.
        drawn: The lesion as the mark itself measures it, if that has an outline or axial calipers.
        maker: What `drawn` comes from; "model" where a program made the mark, or it only points.
        sizes_mm: The sizes that it gives, the longest first.
        is_label_typed: Whether a reader typed its label in a viewer.
    """

    asked: str
    label: str = ""
    said: str = ""
    tracking_id: str = ""
    tracking_uid: str = ""
    author: str = field(default="", repr=False)
    problem: str = ""
    volume: Volume | None = None
    point_lps: np.ndarray | None = None
    drawn: Finding | None = None
    maker: Maker = "model"
    sizes_mm: tuple[float, ...] = ()
    doubts: tuple[Objection, ...] = ()
    is_label_typed: bool = False


@dataclass
class AnnotationReader:
    """Reads annotation files onto a study's volumes, of which the first is its default.

    Attributes:
        lesions: Those of older files first.
        left_out: By the reason why they are no lesions, the names of the other regions and marks.
    """

    volumes: Sequence[Volume]
    lesions: list[Mark] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def read(self, files: Iterable[AnyFile]) -> AnnotationReader:
        """Add what the files mark. One that cannot be read gives a mark with a problem."""
        documents = []
        for file in map(as_file, files):
            try:
                documents.append(_Document.read(file))
            except InputError as error:
                self.lesions.append(Mark(file.name, problem=str(error)))
        # An SR may name the segments of a SEG, and mark nothing itself.
        names = {group.segment: group for document in documents for group in document.groups if group.segment}
        segments = {(document.uid, drawing.number) for document in documents for drawing in document.drawings}
        for document in sorted(documents, key=lambda document: document.made):
            for drawing in document.drawings:
                self._add_drawing(_named(drawing, names.get((document.uid, drawing.number))), document)
            for number, group in enumerate(_joined(document.groups), 1):
                if group.graphics or group.segment not in segments:
                    self._add_group(group, f"{document.uid} group {number}")
        return self

    @property
    def notes(self) -> list[str]:
        """What was left out, and why."""
        return [f"left out ({why}): {', '.join(names)}" for why, names in self.left_out.items()]

    def _leave_out(self, why: str, name: str) -> None:
        self.left_out.setdefault(why, []).append(name)

    def _add_drawing(self, drawing: Drawing, document: _Document) -> None:
        label = drawing.label or f"region {drawing.number}"
        names = drawing.kind, drawing.tracking_id, drawing.tracking_uid, document.author
        mark = Mark(f"{document.uid} region {drawing.number}", label, *names)
        if why := why_no_lesion(drawing):
            return self._leave_out(why, label)
        cited = [v for v in self.volumes if any(source.sop_instance_uid in drawing.images for source in v.sources)]
        if drawing.images and not cited and self.volumes[0].series:
            mark = replace(mark, doubts=(_OTHER_SERIES,))
        try:
            self._add_region(mark, _laid(drawing, cited or self.volumes), by_person=not drawing.is_automatic)
        except EmptyRegion:
            self._leave_out("empty", label)
        except InputError as error:
            self.lesions.append(replace(mark, problem=str(error)))
        return None

    def _add_region(self, mark: Mark, region: Region, *, by_person: bool) -> None:
        parts, specks = separate_lesions(region)
        if specks:
            self._leave_out(f"specks under {SPECK_MM:g} mm", f"{specks} of {mark.label}")
        for number, part in enumerate(parts, 1):
            own = replace(mark, volume=part.volume, point_lps=part.point_lps)
            if len(parts) > 1:  # The region's UID is no one lesion's.
                own = replace(own, asked=f"{mark.asked} part {number}", tracking_uid="")
            if part.crop.size > 1:
                own = _with_drawn(own, outline_finding(part), "outline" if by_person else "model")
            self.lesions.append(own)

    def _add_group(self, group: MeasurementGroup, asked: str) -> None:
        label = group.label or group.tracking_id or (group.finding if not group.tool else "")
        said = " ".join(filter(None, [group.finding, group.site]))
        mark = Mark(asked, label, said, label, group.tracking_uid, group.author or "", is_label_typed=bool(group.label))
        has_size = any(number.unit == "mm" for number in group.measurements)
        why = why_not_marked(group) or ("" if group.graphics or group.segment or has_size else "it marks no place")
        if why:
            return self._leave_out(why, label or said or "an unnamed mark")
        try:
            if not group.graphics:
                raise InputError(
                    "the SEG that its SR cites is not in the study" if group.segment else "its SR marks no place"
                )
            self._add_graphics(mark, group, self._volume_of(group))
        except InputError as error:
            self.lesions.append(replace(mark, problem=str(error)))
        return None

    def _volume_of(self, group: MeasurementGroup) -> Volume:
        error = WrongVolume("the SR marks a place outside this scan")
        for volume in self.volumes:
            try:
                if volume.contains(group.point_lps(volume)):  # type: ignore[arg-type]
                    return volume
            except WrongVolume as wrong:
                error = wrong
        raise error

    def _add_graphics(self, mark: Mark, group: MeasurementGroup, volume: Volume) -> None:
        mark = replace(mark, volume=volume, point_lps=group.point_lps(volume))
        closed = (g for g in group.graphics if g.shape in ("POLYLINE", "POLYGON") and len(g.points) > RECTANGLE_POINTS)
        if lines := _lines(group):
            mark = replace(mark, sizes_mm=tuple(line.value for line in lines))
            if lines[0].name == "short axis" and len(lines) == 1:
                mark = replace(mark, doubts=(_ONLY_SHORT,))
            else:
                with suppress(InputError):  # Calipers in another plane are no axial size, so they only point.
                    drawn = caliper_finding(volume, *(line.graphics[0].points_lps(volume) for line in lines))
                    drawn = drawn.objected(*_misstated(drawn, lines))
                    mark = _with_drawn(mark, drawn, "model" if group.author is None else "calipers")
        elif group.is_outline and (outlines := [graphic.points_lps(volume) for graphic in closed]):
            planes = filled_planes(outlines, volume)
            if voxels := place(planes, volume, slab_mm(planes, volume, own_images=True)):
                return self._add_region(
                    mark, Region(volume, *voxels, 0, contours_lps=outlines), by_person=group.author is not None
                )
        else:
            axes = (number.value for number in group.measurements if number.name in ("long axis", "short axis"))
            mark = replace(mark, sizes_mm=tuple(sorted(axes, reverse=True)[:2]))
        return self.lesions.append(mark)


@dataclass(frozen=True)
class _Document:
    uid: str
    made: str
    author: str
    drawings: Sequence[Drawing] = ()
    groups: Sequence[MeasurementGroup] = ()

    @classmethod
    def read(cls, file: AnyFile) -> _Document:
        kind = read_header(file := as_file(file), identity_only=True).kind
        if kind not in ("SR", "SEG", "RTSTRUCT"):
            raise InputError(f"{file.name} is not an SR, SEG or RTSTRUCT")
        drawings = [] if kind == "SR" else (seg_drawings if kind == "SEG" else rtstruct_drawings)(file)
        groups, header = read_sr_groups(file) if kind == "SR" else [], read_dataset(file, pixels=False)
        stem = "StructureSet" if kind == "RTSTRUCT" else "Content"
        made = " ".join(str(header.get(stem + part) or "") for part in ("Date", "Time"))
        author = " ".join(str(header.get("ContentCreatorName") or header.get("OperatorsName") or "").split("^"))
        return cls(str(header.get("SOPInstanceUID") or file.name), made, author.strip(), drawings, groups)


def _laid(drawing: Drawing, volumes: Sequence[Volume]) -> Region:
    """Lay a drawing on the first volume that holds it whole, or else on the first that holds a part."""
    regions, errors = [], []
    for volume in volumes:
        try:
            regions.append(drawing.on(volume))
        except WrongVolume as error:
            errors.append(error)
        if regions and not regions[-1].clipped:
            return regions[-1]
    if not regions:
        raise errors[0]
    return regions[0]


def _named(drawing: Drawing, group: MeasurementGroup | None) -> Drawing:
    if not group:
        return drawing
    kind = group.finding if says_lesion(group.finding) and not says_lesion(drawing.kind) else drawing.kind
    tracking_id, tracking_uid = drawing.tracking_id or group.tracking_id, drawing.tracking_uid or group.tracking_uid
    return replace(drawing, kind=kind, tracking_id=tracking_id, tracking_uid=tracking_uid)


def _with_drawn(mark: Mark, drawn: Finding, maker: Maker) -> Mark:
    sizes = tuple(axis.value for axis in (drawn.long_axis, drawn.short_axis) if axis)
    return replace(mark, drawn=drawn, maker=maker, sizes_mm=sizes)


def _lines(group: MeasurementGroup) -> list[SrMeasurement]:
    """Return the one or two lines that are a group's diameters, the longest first. A radius or a rim is none."""
    own = [graphic for graphic in group.graphics if len(graphic.points) == 2]
    lines: dict[object, SrMeasurement] = {}
    for number in group.measurements:
        graphics = number.graphics or (own if len(own) == len(group.measurements) == 1 else ())
        is_line = len(graphics) == 1 and graphics[0].shape == "POLYLINE" and len(graphics[0].points) == 2
        if is_line and number.unit == "mm" and number.name.casefold() not in ("radius", "perimeter", "circumference"):
            lines.setdefault(graphics[0], replace(number, graphics=tuple(graphics)))
    axes = [line for line in lines.values() if line.name in ("long axis", "short axis")]
    is_arrow = group.tool == "ArrowAnnotate"
    return [] if is_arrow else sorted(axes or lines.values(), key=lambda line: -line.value)[:2]


def _misstated(drawn: Finding, lines: Sequence[SrMeasurement]) -> Iterator[Objection]:
    for axis, line in zip(drawn.measurements, lines, strict=True):
        if abs(axis.value - line.value) > max(STATED_MM, STATED_SHARE * axis.value):
            text = f"its SR says {line.value:.1f} mm of calipers that are {axis.value:.1f} mm long"
            yield Objection("review", "misstated", text)


def _joined(groups: Sequence[MeasurementGroup]) -> list[MeasurementGroup]:
    """Join two groups that each hold one axis of a lesion, as a viewer's plain ruler leaves them."""
    joined = dict(enumerate(groups))
    rulers = {n: lines[0] for n, group in joined.items() if len(lines := _lines(group)) == 1}
    for a, b in combinations(rulers, 2):
        if a in rulers and b in rulers and _cross(rulers[a], rulers[b]):
            first, second = joined[a], joined.pop(b)
            lines = [replace(rulers.pop(n), name="length") for n in (a, b)]
            graphics = tuple(line.graphics[0] for line in lines)
            joined[a] = replace(first, measurements=tuple(lines), graphics=graphics, label=first.label or second.label)
    return list(joined.values())


def _cross(first: SrMeasurement, second: SrMeasurement) -> bool:
    a, b = first.graphics[0], second.graphics[0]
    if replace(a, points=()) != replace(b, points=()):
        return False
    (start, end), (other_start, other_end) = np.array(a.points), np.array(b.points)
    along, other = end - start, other_end - other_start
    if abs(along @ other) >= MAX_AXES_COSINE * np.linalg.norm(along) * np.linalg.norm(other):
        return False
    shares = np.linalg.lstsq(np.column_stack([along, -other]), other_start - start, rcond=None)[0]
    miss = np.linalg.norm(start + shares[0] * along - other_start - shares[1] * other)
    return bool(((shares >= 0) & (shares <= 1)).all() and miss < STATED_MM)
