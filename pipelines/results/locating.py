"""Open a stored study's scans again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dicom_tools import InputError, read_volume
from dicom_tools.discovery import index_studies
from dicom_tools.study import Study
from medvlm_num.study import Scans
from pipelines.results.record import StudyResult


def scans_of(study: Study, supplied: Mapping[str, Any]) -> Scans:
    """Return a study's volumes, read with the `rescale` and `spacing_mm` that were given for it."""
    if supplied and study.default:
        return Scans(study, (study.default, read_volume(study.path, **supplied)))
    return Scans(study)


def open_scans(result: StudyResult) -> Scans:
    """Open a study where it was last seen. A batch or a `measure --out` on its new place tells the store of a move.

    Raises:
        InputError: It is no longer there, or cannot be read.
    """
    study, stored = result.study, Path(result.study.path)
    place = next((archive for archive in stored.parents if archive.is_file()), stored)  # It may lie in a zip.
    wanted = study.uid, study.patient, study.date
    found = [
        entry
        for entry in (index_studies(place) if study.path and place.exists() else [])
        if (entry.identity.study_uid, entry.identity.patient_id, entry.identity.study_date) == wanted
        and (study.uid or entry.path == study.path)
    ]
    if not found:
        raise InputError("that study's images are no longer at their path in studies.csv: put them back")
    return scans_of(found[0].load(), result.supplied)
