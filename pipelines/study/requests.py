"""What is asked of a study, and where in its scans that is. Nothing here needs the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dicom_tools import Finding, InputError, Series, Volume
from dicom_tools.candidate import Candidate
from dicom_tools.study import Study
from pipelines.results import StudyId
from pipelines.results.record import digest


def study_id(identity: Series, path: str, *, name: str) -> StudyId:
    """Identify a study. `name`, such as its path under the batch's root, stands in for a missing UID."""
    key = digest(identity.patient_id, identity.study_uid or (name, identity.study_date))
    return StudyId(key, path, identity.study_uid, identity.accession_number, identity.patient_id, identity.study_date)


@dataclass(frozen=True)
class Request:
    """One point, rough box or question. A point is given in one frame.

    Attributes:
        pixel: The column and row, from 0, on the image numbered `image`.
        box_lps: Two opposite corners, as six numbers.
        series: A series number, UID or label. Without it or `folder`, the study's default volume is meant.
        folder: A folder that holds the series.
    """

    lps: Sequence[float] | None = None
    ras: Sequence[float] | None = None
    voxel: Sequence[float] | None = None
    image: int | None = None
    pixel: Sequence[float] | None = None
    box_lps: Sequence[float] | None = None
    question: str = field(default="", repr=False)
    series: str = ""
    folder: str = field(default="", repr=False)
    label: str = field(default="", repr=False)


@dataclass(frozen=True)
class Target:
    """A request that has been checked against its volume. A question has no point."""

    request: Request
    volume: Volume
    point_lps: np.ndarray | None = None
    box_lps: np.ndarray | None = None


class Scans:
    """A study's volumes, each opened once.

    Args:
        chosen: The candidate to use in place of the study's default, with its volume.
    """

    def __init__(self, study: Study, chosen: tuple[Candidate, Volume] | None = None) -> None:
        self.study = study
        self._opened = dict([chosen] if chosen else [])
        self._usable = sorted(study.usable, key=lambda candidate: candidate not in self._opened)
        self._is_chosen = chosen is not None
        if not self._usable:
            raise InputError(study.problem)

    def _open(self, candidate: Candidate) -> Volume:
        if candidate not in self._opened:
            self._opened[candidate] = candidate.read()
        return self._opened[candidate]

    @property
    def default(self) -> Volume:
        """The volume that is meant where none is named."""
        return self._open(self._usable[0])

    @property
    def volumes(self) -> list[Volume]:
        """Every usable volume, the default first."""
        return [self._open(candidate) for candidate in self._usable]

    def covering(self) -> Iterator[Volume]:
        """Yield the default volume and, unless one was chosen, each other that reaches beyond those before it."""
        seen: list[Volume] = []
        for candidate in self._usable[: 1 if self._is_chosen else None]:
            volume = self._open(candidate)
            ends = volume.to_lps((np.array(volume.shape) - 1) * [[0.5, 0.5, 0.1], [0.5, 0.5, 0.9]])
            if not all(any(other.contains(end) for other in seen) for end in ends):
                seen.append(volume)
                yield volume

    def holding(self, finding: Finding) -> Volume:
        """Return the volume on which a stored finding was measured."""
        image = finding.image
        for volume in map(self._open, self._usable):
            if image is None or image in volume.axial().sources:
                return volume
        raise InputError("the series on which a lesion was measured is no longer in its study")

    def target(self, request: Request) -> Target:
        """Find a request's volume and place, or raise InputError."""
        volumes = self._meant(request)
        volume, box = volumes[0], None
        if request.question:
            return Target(request, volume)
        lps = request.lps
        if request.box_lps is not None:
            box = np.sort(np.reshape(request.box_lps, (2, 3)), axis=0)
        if request.image is not None and request.pixel is not None:
            numbered = [v for v in volumes if any(source.number == request.image for source in v.sources)]
            if len(numbered) > 1:
                raise InputError(f"several series have an image {request.image}: name the series")
            volume = numbered[0] if numbered else volume
            lps = volume.pixel_to_lps(request.image, *request.pixel).tolist()
        elif lps is not None:
            volume = next((v for v in _same_frame(volumes) if v.contains(lps)), volume)
        elif box is not None and request.ras is None and request.voxel is None:
            lps = box.mean(axis=0).tolist()
        return Target(request, volume, volume.point_lps(lps=lps, ras=request.ras, voxel=request.voxel), box)

    def _meant(self, request: Request) -> list[Volume]:
        """Return the volumes that a request may mean, the likeliest first."""
        if self._is_chosen:
            return [self.default]
        candidates = self._usable
        if request.series:
            candidates = self.study.matching(request.series)
            if len(candidates) != 1:
                self.study.read(request.series)  # Raises the error that lists the choices.
        elif request.folder:
            inside = [c for c in self.study.candidates if Path(str(c.files[0])).is_relative_to(request.folder)]
            candidates = [c for c in self._usable if c in inside] or inside or candidates
        return [self._open(candidate) for candidate in candidates]


def _same_frame(volumes: Sequence[Volume]) -> Iterable[Volume]:
    """Keep the volumes in which patient coordinates mean what they mean in the first."""
    frames = [volume.series and volume.series.frame_of_reference_uid for volume in volumes]
    return (volume for volume, frame in zip(volumes, frames, strict=True) if frame == frames[0])
