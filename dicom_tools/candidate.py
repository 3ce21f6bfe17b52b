"""One entry in a study's listing, and the Volume that it becomes."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dicom_tools.errors import InputError
from dicom_tools.files import File
from dicom_tools.grid import Grid, fit_grid
from dicom_tools.images import Image
from dicom_tools.slice_store import DicomSlices
from dicom_tools.stacks import normal_of, positions_of
from dicom_tools.volume import MAX_VOXELS, RAS_TO_LPS, Series, SourceImage, Volume


@dataclass(eq=False)
class Candidate:
    """A series, a part of a split series, or a NIfTI, NRRD or MHA file.

    Attributes:
        series: Its DICOM identity; None for other formats.
        files: The files that hold it.
        problem: Why it cannot be read as a CT volume; empty if it can.
        is_ct: Whether it is meant as a CT volume. With a `problem`, it is a damaged one.
        label: What `series=` and `--series` take: the series number, or "3.1" and "3.2" where that is shared.
        reason: Why it is not its study's default; empty for the default.
    """

    series: Series | None
    files: list[File] = field(repr=False)
    images: list[Image] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    is_ct: bool = True
    label: str = "1"
    reason: str = ""
    grid: Grid | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.problem or not self.images:
            return
        first, positions = self.images[0], positions_of(self.images)
        normal, encoding = normal_of(first), first.layout.encoding
        try:
            if len(positions) > 1:
                self.grid = fit_grid(positions, normal)
            else:
                depth = first.layout.thickness_mm or 1.0
                note = f"a single image, taken to be {depth:g} mm thick"
                self.grid = Grid(positions[0], normal * depth, np.zeros(1), np.zeros(1), note)
            if len(self.grid.places) * encoding.rows * encoding.columns > MAX_VOXELS:
                raise InputError(f"it has more than {MAX_VOXELS:,} voxels")
        except InputError as error:
            self.problem, self.grid = f"{error} ({first.file.name} and others)", None

    @property
    def step_mm(self) -> float:
        """The median distance between the stored images; 0 if that is unknown."""
        if self.grid is None:
            return 0.0
        steps = np.diff(self.grid.image_ks) if len(self.images) > 1 else 1
        return float(np.median(steps) * (self.grid.step_lps @ normal_of(self.images[0])))

    @property
    def plane(self) -> str:
        """The nearest of "axial", "coronal" and "sagittal"; empty if that is unknown."""
        return ("sagittal", "coronal", "axial")[np.abs(normal_of(self.images[0])).argmax()] if self.images else ""

    @property
    def summary(self) -> str:
        """Its size in a few words, without patient data."""
        if self.series is None:
            return self.files[0].name
        if self.grid is None:
            return f"{len(self.files)} file(s)"
        return f"{len(self.images)} {self.plane} image(s) at {self.step_mm:.3g} mm"

    def read(self) -> Volume:
        """Return the volume. DICOM pixels are decoded later, on demand.

        Raises:
            InputError: It has a `problem`.
        """
        if self.problem:
            raise InputError(f"series {self.label} cannot be used: {self.problem}")
        if self.grid is None or self.series is None:
            from dicom_tools.volume_files import read_volume_file

            return read_volume_file(Path(self.files[0].path))
        grid, layout = self.grid, self.images[0].layout
        affine_lps = np.eye(4)
        affine_lps[:3, :2] = np.reshape(layout.orientation, (2, 3)).T * layout.spacing_mm
        affine_lps[:3, 2], affine_lps[:3, 3] = grid.step_lps, grid.origin_lps
        nearest = np.rint(grid.places).astype(int)
        images = [self.images[index] for index in nearest]
        numbered = any(image.number is not None for image in images)
        sources = [
            SourceImage(
                image.number if numbered else int(index) + 1,
                image.sop_instance_uid,
                image.sop_class_uid,
                image.frame,
                image.series_uid,
                self.series.number,
            )
            for index, image in zip(nearest, images, strict=True)
        ]
        return Volume(
            DicomSlices(self.images, grid.places.tolist()),
            RAS_TO_LPS @ affine_lps,
            notes=self._reading_notes(grid, self.series),
            series=self.series,
            sources=sources,
            files=[image.file for image in images],
            source_ks=grid.image_ks[nearest],
            padding_hu=layout.padding_hu,
        )

    def _reading_notes(self, grid: Grid, series: Series) -> list[str]:
        layout = self.images[0].layout
        notes = [*self.notes, grid.note, *(note for image in self.images for note in image.layout.notes)]
        cosine = grid.step_lps @ normal_of(self.images[0]) / np.linalg.norm(grid.step_lps)
        if (tilt := math.degrees(math.acos(min(cosine, 1)))) > 0.1:
            notes.append(f"a gantry tilt of {tilt:.1f} degrees is kept in the affine as a shear")
        if layout.padding_hu is not None:
            notes.append(f"pixels of {layout.padding_hu:g} HU are padding outside the field of view")
        if len({image.series_uid for image in self.images}) > 1:
            notes.append("each file has its own series UID; they were joined by series number and position")
        references = {(image.sop_instance_uid, image.frame) for image in self.images if image.sop_instance_uid}
        if len(references) < len(self.images) or not (series.study_uid and series.series_uid):
            notes.append("UIDs are empty or repeated, so a DICOM SR cannot reference these images")
        return [note for note in dict.fromkeys(notes) if note]
