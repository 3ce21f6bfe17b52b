"""Add one call's findings to a result folder, beside what other calls and batches have put there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dicom_tools import InputError
from pipelines.outputs.publish import publish
from pipelines.outputs.study_files import make_files
from pipelines.results import ResultFolder, StudyResult
from pipelines.study.job import Job


def add_to_folder(job: Job, folder: ResultFolder, supplied: dict[str, Any]) -> StudyResult:
    """Finish a job into an open folder, and return its result with this call's entries alone.

    Args:
        supplied: The `rescale` and `spacing_mm` that were given for a volume file.
    """
    study, stored = job.study, folder.load(job.study.key)
    others = (folder.load(key) for key in folder.study_keys() if key != study.key)
    known = [lesion for r in others if r and r.study.patient == study.patient != "" for lesion in r.lesions]
    result, volumes, old = job.finish(known=known, stored=stored.entries if stored else (), added=True)
    if stored and stored.entries and stored.model_hash != result.model_hash:
        raise InputError("the output folder holds this study as another model measured it: choose another folder")
    if stored and stored.entries and stored.supplied != supplied:
        raise InputError("the output folder holds this scan with another --rescale or --spacing: choose another folder")
    result, files = make_files(replace(result, supplied=supplied), volumes)
    if stored:  # A batch's own part of it is still current.
        result = replace(
            result, fingerprint=stored.fingerprint, settings=stored.settings, settings_used=stored.settings_used
        )
    folder.save(result, files)
    publish(folder, list(dict.fromkeys([*folder.study_keys(), study.key])))
    return replace(result, entries=result.entries[old:])
