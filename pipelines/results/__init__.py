"""What `measure --out` and `batch` store: one record per study, and the tables made from the records."""

from pipelines.results.folder import ResultFolder, is_result_folder, read_results
from pipelines.results.record import Entry, Picture, StudyId, StudyResult

__all__ = ["Entry", "Picture", "ResultFolder", "StudyId", "StudyResult", "is_result_folder", "read_results"]
