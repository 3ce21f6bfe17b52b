"""The work that a study's own SRs, SEGs and RTSTRUCTs give."""

from __future__ import annotations

from collections.abc import Sequence

from dicom_tools import Volume
from dicom_tools.annotations import read_sr_groups, read_sr_text
from dicom_tools.export.identity import MANUFACTURER
from dicom_tools.files import File
from dicom_tools.header import read_dataset
from medvlm_num.study import Job
from medvlm_num.study.reports import report_text


def add_attachments(job: Job) -> None:
    """Measure what the study's SRs, SEGs and RTSTRUCTs mark or quote. Our own, back from a PACS, are no work."""

    study = job.scans.study
    marked: list[File] = []
    texts: list[File] = []
    for file in study.reports:
        with job.attempt("report"):
            if read_dataset(file, pixels=False).get("Manufacturer") != MANUFACTURER:
                (marked if any(group.graphics for group in read_sr_groups(file)) else texts).append(file)
    if annotations := [*marked, *study.segmentations, *study.structure_sets]:
        add_annotations(job, annotations)
    for file in texts:
        with job.attempt("report"):
            job.add_report(report_text(read_sr_text(file), study))


def add_annotations(job: Job, files: Sequence[File]) -> None:
    """Measure the lesions that SR, SEG or RTSTRUCT files mark."""
    from pipelines.placing.annotations import annotated_findings

    def is_placed(file: File, volume: Volume) -> bool:
        return any(finding.point_lps for finding in annotated_findings(volume, [file], job.measurer))

    with job.attempt("annotation"):
        default = job.scans.default
        found = {default: annotated_findings(default, files, job.measurer)}
        if not all(finding.point_lps for finding in found[default]) and len(job.scans.volumes) > 1:
            homes = {f: next((v for v in job.scans.volumes if is_placed(f, v)), default) for f in files}
            found = {
                volume: annotated_findings(volume, [f for f in files if homes[f] is volume], job.measurer)
                for volume in homes.values()
            }
        for volume, findings in found.items():
            for finding in findings:
                job.add("annotation", volume, finding, asked=finding.label)
