"""A study's listing: its candidate volumes, the one to use, and its reports and annotations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from dicom_tools.candidate import Candidate
from dicom_tools.errors import InputError
from dicom_tools.files import File
from dicom_tools.header import Header
from dicom_tools.images import Image, NotASlice, integer, read_images
from dicom_tools.stacks import group, make_stacks
from dicom_tools.volume import Series, Volume

MIN_EVEN_SLICES = 3  # Among fewer, a missing one would not show.


@dataclass(eq=False)
class Study:
    """One DICOM study, or one NIfTI, NRRD or MHA file. It holds no pixels, and can be pickled.

    Attributes:
        path: The folder that holds its files, or the volume file.
        identity: The study's and patient's identifiers. The fields about a series are those of its first file.
        candidates: Everything in it, usable or not, in order of series number.
        default: The volume that a batch uses; every other candidate has a `reason`.
        problem: Why there is no `default`.
    """

    path: str
    identity: Series = field(default_factory=Series)
    candidates: list[Candidate] = field(default_factory=list)
    default: Candidate | None = None
    reports: list[File] = field(default_factory=list)
    segmentations: list[File] = field(default_factory=list)
    structure_sets: list[File] = field(default_factory=list)
    problem: str = ""

    @property
    def usable(self) -> list[Candidate]:
        """The candidates that can be read, the default first."""
        return sorted((c for c in self.candidates if not c.problem), key=lambda c: c is not self.default)

    def matching(self, series: int | str) -> list[Candidate]:
        """Return the candidates with this label, series number or series UID; the CT among them if there is any."""
        wanted = str(series).strip()
        if whole := re.fullmatch(r"(\d{1,12})(?:[.,]0)?", wanted):  # pandas writes 3.0 in a column that has gaps.
            wanted = str(int(whole[1]))
        found = [
            c
            for c in self.candidates
            if wanted == c.label or (c.series and wanted and wanted in (str(c.series.number), c.series.series_uid))
        ]
        return [c for c in found if c.is_ct] or found

    def read(self, series: int | str | None = None) -> Volume:
        """Return the default volume, or the one that `series` names by label, number or UID."""
        if series is None:
            if self.default is None:
                raise InputError(self.problem)
            return self.default.read()
        found = self.matching(series)
        if len(found) != 1:
            listing = describe((c.label, c) for c in found or self.candidates)
            raise InputError(f"series {series} names {len(found) or 'no'} volumes; choose one of: {listing}")
        return found[0].read()


def describe(labelled: Iterable[tuple[str, Candidate]]) -> str:
    """List candidates in one line, without patient data."""
    parts = [f"{label} ({candidate.problem or candidate.summary})" for label, candidate in labelled]
    return ", ".join(parts[:12]) + (f" and {len(parts) - 12} more" if len(parts) > 12 else "")


def series_of(header: Header) -> Series:
    """Return the identity that a header states."""
    return Series(
        study_uid=header.code("StudyInstanceUID"),
        series_uid=header.code("SeriesInstanceUID"),
        frame_of_reference_uid=header.code("FrameOfReferenceUID"),
        number=integer(header.raw.get("SeriesNumber")),
        description=header.text("SeriesDescription"),
        study_date=_iso_date(header.code("StudyDate")),
        accession_number=header.text("AccessionNumber"),
        patient_id=header.text("PatientID"),
        patient_name=header.text("PatientName"),
        patient_birth_date=_iso_date(header.code("PatientBirthDate")),
        patient_sex=sex if (sex := header.code("PatientSex").upper()) in ("M", "F") else "",
        patient_issuer=header.text("IssuerOfPatientID"),
    )


def _iso_date(text: str) -> str:
    try:
        return date.fromisoformat(text.replace(".", "")).isoformat()
    except ValueError:
        return ""


def make_study(path: str, headers: list[Header], doubtful: list[Header]) -> Study:
    """List a study from its files' headers.

    Args:
        path: Where the study lies.
        headers: Its own files, of which some may be too damaged to name their series.
        doubtful: Unreadable files beside them that may belong to another study, or to none.
    """
    study = Study(path)
    annotations = {"SR": study.reports, "SEG": study.segmentations, "RTSTRUCT": study.structure_sets}
    slices: list[tuple[Header, list[Image]]] = []
    others: list[tuple[Header, str]] = []
    damaged: list[Header] = []
    for header in headers:
        kind = header.kind
        if kind in annotations:
            annotations[kind].append(header.file)
        if kind != "CT" and (kind or not header.damage):
            others.append((header, f"not CT but {kind[:32] or 'of no stated modality'}"))
            continue
        try:
            slices.append((header, read_images(header)))
        except NotASlice as error:
            others.append((header, str(error)))
        except InputError as error:
            header.damage = str(error)
            damaged.append(header)

    study.candidates = _ct_candidates(slices)
    study.candidates += _blame(study.candidates, damaged, doubtful)
    for (*_, what), members in group(others, lambda pair: (*_series_key(pair[0])[:2], pair[1])).items():
        files = [header.file for header, _ in members]
        problem = f"{files[0].name} is {what}"
        other = series_of(members[0][0])
        for candidate in study.candidates:
            if candidate.is_ct and candidate.series and candidate.series.series_uid == other.series_uid != "":
                candidate.notes.append(f"{len(files)} file(s) of the series were left out: {problem}")
        study.candidates.append(Candidate(other, files, problem=problem, is_ct=False))
    study.identity = series_of(slices[0][0] if slices else max(headers, key=lambda header: len(header.raw)))
    _label(study.candidates)
    _choose(study)
    return study


def _series_key(header: Header) -> tuple[Any, ...]:
    """Anonymisers empty and repeat UIDs, so the other marks of a series count as well."""
    uid, raw = header.code("SeriesInstanceUID"), header.raw
    stand_in = None if uid else (header.file.folder, raw.get("SeriesDescription"))
    return uid, integer(raw.get("SeriesNumber")), header.code("FrameOfReferenceUID"), raw.get("StudyDate"), stand_in


def _ct_candidates(slices: list[tuple[Header, list[Image]]]) -> list[Candidate]:
    series, singles = [], []
    for members in group(slices, lambda pair: _series_key(pair[0])).values():
        if len(members) == len(members[0][1]) == 1:
            singles += members
        else:
            series.append(members)
    # Some anonymisers give every file a series UID of its own.
    marks = ("SeriesNumber", "SeriesDescription", "StudyDate")
    for members in group(singles, lambda pair: (pair[0].file.folder, *map(pair[0].raw.get, marks))).values():
        series += [members] if len(members) > 2 else [[member] for member in members]
    candidates = []
    for members in series:
        header_of = {header.file: header for header, _ in members}
        try:
            stacks = make_stacks([image for _, images in members for image in images])
        except InputError as error:  # Comparing duplicates reads pixels.
            candidates.append(Candidate(series_of(members[0][0]), list(header_of), problem=str(error)))
            continue
        for stack in stacks:
            files = list(dict.fromkeys(image.file for image in stack.images))
            identity = series_of(header_of[files[0]])
            candidates.append(Candidate(identity, files, stack.images, stack.notes, stack.problem, stack.is_volume))
    return candidates


def _blame(candidates: list[Candidate], damaged: list[Header], doubtful: list[Header]) -> list[Candidate]:
    """Refuse the series that damaged files belong to. Return entries for those that belong to none."""
    if not damaged and not doubtful:
        return []
    by_uid = group(candidates, lambda c: c.series.series_uid if c.series else "")
    places = {c: {place for file in c.files for place in (file.folder, file.stem)} for c in candidates}
    copies = Counter(image.sop_instance_uid for c in candidates for image in c.images)
    orphans = []
    for header, own in [(header, True) for header in damaged] + [(header, False) for header in doubtful]:
        fault = header.damage or "names another patient or study"
        problem, uid = f"{header.file.name} {fault}", header.code("SeriesInstanceUID")
        namesakes, neighbours = (
            [c for c in candidates if place in places[c]] for place in (header.file.stem, header.file.folder)
        )
        suspects = by_uid.get(uid, [] if own else namesakes) if uid else namesakes or neighbours
        instance = header.code("SOPInstanceUID") or header.code("MediaStorageSOPInstanceUID")
        spare = instance and copies[instance] == 1 < len(copies) and len(suspects) == 1
        certain = own and (uid or len({c.series for c in suspects}) == 1)
        for candidate in suspects:
            has_hole = candidate.grid is not None and len(candidate.grid.places) > len(candidate.images)
            if spare:
                candidate.notes.append(f"{problem}; a sound copy of it was used")
            elif len(suspects) == 1 and not has_hole and _is_cut_end(header, candidate, damaged):
                candidate.notes.append(f"{problem}; it was the series' first or last slice, and was left out")
            elif certain or has_hole:
                candidate.problem = candidate.problem or problem
            else:
                candidate.notes.append(f"{problem}; if it was a slice of this series, the volume lacks it")
        if own and not suspects:
            orphans.append(header)
    return [
        Candidate(series_of(first), [h.file for h in (first, *rest)], problem=f"{first.file.name} {first.damage}")
        for first, *rest in group(orphans, lambda header: header.code("SeriesInstanceUID")).values()
    ]


def _is_cut_end(header: Header, candidate: Candidate, damaged: list[Header]) -> bool:
    """Tell whether a series with no hole lacks just one file, which a copy left short. That is then an end slice."""
    is_cut = "cut short" in header.damage or "empty" in header.damage
    is_alone = sum(other.file.folder == header.file.folder for other in damaged) == 1
    is_one_frame = all(image.frame is None for image in candidate.images) and "NumberOfFrames" not in header.raw
    return is_cut and is_alone and is_one_frame and not candidate.problem and len(candidate.images) >= MIN_EVEN_SLICES


def _label(candidates: list[Candidate]) -> None:
    def number(candidate: Candidate) -> int:
        return (candidate.series.number if candidate.series else None) or 0

    candidates.sort(key=number)
    for shared, members in group(candidates, number).items():
        alone = len(members) == 1 or [c.is_ct for c in members].count(True) == 1
        for index, candidate in enumerate(members, 1):
            plain = alone and (candidate.is_ct or len(members) == 1)
            candidate.label = str(shared) if plain else f"{shared}.{index}"


def _length_mm(candidate: Candidate) -> float:
    return candidate.step_mm * len(candidate.images)


# In order: a score, the share of the best score that is as good, and what is said of those that fall short.
_PREFERENCES: list[tuple[Callable[[Candidate], float], float, str]] = [
    (lambda c: len(c.images) > 1, 1, "a single image"),
    (lambda c: c.plane == "axial", 1, "not axial"),
    (_length_mm, 0.5, "covers less of the body"),
    (lambda c: not c.images[0].layout.derived, 1, "derived, not original"),
    (_length_mm, 0.8, "covers less of the body"),
    (lambda c: 1 / c.step_mm, 0.95, "thicker slices"),
]


def _choose(study: Study) -> None:
    best = [c for c in study.candidates if not c.problem]
    broken = [c for c in study.candidates if c.problem and c.is_ct]
    for candidate in study.candidates:
        candidate.reason = candidate.problem
    if not best:
        listing = describe((f"series {c.label}", c) for c in broken or study.candidates)
        study.problem = f"no usable CT volume: {listing}"
        return
    for candidate in best if broken else []:
        candidate.notes.append(f"series {broken[0].label} of this study cannot be used: {broken[0].problem}")
    for score, share, reason in _PREFERENCES:
        scores = [score(candidate) for candidate in best]
        enough = share * max(scores)
        for candidate, value in zip(best, scores, strict=True):
            candidate.reason = reason if value < enough else ""
        best = [candidate for candidate in best if not candidate.reason]
    study.default = best[0]
    for candidate in best[1:]:
        candidate.reason = f"as good as series {best[0].label}, which comes first"
