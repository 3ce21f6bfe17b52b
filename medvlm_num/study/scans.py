"""A study's volumes, and where in them a request points. Nothing here needs the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dicom_tools import Finding, InputError, Volume
from dicom_tools.candidate import Candidate
from dicom_tools.discovery import find_studies
from dicom_tools.reading import choose, read_volume
from dicom_tools.study import Study
from medvlm_num.study.request import Request


@dataclass(frozen=True)
class Target:
    """A request that has been checked against its volume.

    Attributes:
        hints: The rough box and the further points, as arguments of `Measurer.measure`; only those that were given.
    """

    request: Request
    volume: Volume
    point_lps: np.ndarray | None = None
    hints: dict[str, Any] = field(default_factory=dict)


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

    @classmethod
    def read(
        cls,
        path: Path,
        *,
        series: str | None = None,
        exact: bool = False,
        requests: Sequence[Request] = (),
        **supplied: Any,
    ) -> Scans:
        """Open the one study at a path.

        Args:
            exact: Leave a choice among several volumes to the user, where otherwise the study's default is taken.
            requests: If one volume alone has the images that these name, it is meant.
            supplied: `rescale` and `spacing_mm`, as `read_volume` takes them.
        """
        studies = find_studies(path)
        with_ct = [study for study in studies if study.default]
        if len(with_ct) == 1 and not (exact or series or supplied):
            return cls(with_ct[0])
        study, candidate = choose(studies, series, path, check=lambda volume: _check_images(volume, requests))
        return cls(study, (candidate, read_volume(study.path, **supplied) if supplied else candidate.read()))

    def showing(self, volume: Volume) -> Scans:
        """Return the study with a processed copy of its default volume as its only one."""
        first = self._usable[0]
        return Scans(replace(self.study, candidates=[first], default=first), (first, volume))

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

    def label(self, volume: Volume) -> str:
        """Return the label of one of its volumes, as `medvlm studies` lists it."""
        return next(c.label for c, opened in self._opened.items() if opened in (volume, volume.stored))

    def holding(self, finding: Finding, series: str = "") -> Volume:
        """Return the volume on which a stored finding was measured. `series` is the label that it then had."""
        image = finding.image
        for volume in map(self._open, sorted(self._usable, key=lambda candidate: candidate.label != series)):
            if image is None or image in volume.axial().sources:
                return volume
        raise InputError("the series on which a lesion was measured is no longer in its study, or is damaged")

    def relocated(self, finding: Finding, series: str = "") -> tuple[Volume, Finding]:
        """Return a stored finding's volume, and the finding with its slices counted as they now are.

        Images that arrive later move the slices of a series, but not its images' UIDs.
        """
        volume = self.holding(finding, series)
        sources = volume.sources

        def moved(part: Any) -> Any:
            stays = not (part.image and part.image.sop_instance_uid) or part.key_slice is None
            if stays or sources[part.key_slice : part.key_slice + 1] == (part.image,) or part.image not in sources:
                return part
            return replace(part, key_slice=sources.index(part.image))

        return volume, replace(moved(finding), others=tuple(map(moved, finding.others)))

    def target(self, request: Request) -> Target:
        """Find a request's volume and place, or raise InputError."""
        volumes = self._meant(request)
        volume, box = volumes[0], None
        if not request.has_point:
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
        hints: dict[str, Any] = {} if box is None else {"box_lps": box}
        for name, points in (("include_lps", request.include_lps), ("exclude_lps", request.exclude_lps)):
            if points:
                hints[name] = [volume.point_lps(lps=point) for point in points]
        return Target(request, volume, volume.point_lps(lps=lps, ras=request.ras, voxel=request.voxel), hints)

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


def _check_images(volume: Volume, requests: Sequence[Request]) -> None:
    for request in requests:
        if request.image is not None:
            volume.slice_of_image(request.image)
        if request.question:
            from medvlm_num.questions import named_slice

            named_slice(volume, request.question)


def _same_frame(volumes: Sequence[Volume]) -> Iterable[Volume]:
    """Keep the volumes in which patient coordinates mean what they mean in the first."""
    frames = [volume.series and volume.series.frame_of_reference_uid for volume in volumes]
    return (volume for volume, frame in zip(volumes, frames, strict=True) if frame == frames[0])
