"""A result folder and its store. The store only grows; the tables, SRs and pages are views of it."""

from pipelines.results.folder import ResultFolder, is_result_folder, read_results
from pipelines.results.record import (
    Conflict,
    Decision,
    Entry,
    Files,
    Picture,
    Reading,
    Run,
    StudyId,
    StudyResult,
    TrackedLesion,
)
from pipelines.results.store import Store

__all__ = [
    "Conflict",
    "Decision",
    "Entry",
    "Files",
    "TrackedLesion",
    "Picture",
    "Reading",
    "ResultFolder",
    "Run",
    "Store",
    "StudyId",
    "StudyResult",
    "is_result_folder",
    "read_results",
]
