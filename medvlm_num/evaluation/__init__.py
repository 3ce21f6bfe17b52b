"""Evaluate a model on labelled records: a table of cases, statistics by patient, and a report. Imports no MONAI."""

from medvlm_num.evaluation.cases import Case, evaluate_record, evaluate_records
from medvlm_num.evaluation.report import format_report, write_report
from medvlm_num.evaluation.summary import Estimate, Summary, estimates, summarise

__all__ = [
    "Case",
    "Estimate",
    "Summary",
    "estimates",
    "evaluate_record",
    "evaluate_records",
    "format_report",
    "summarise",
    "write_report",
]
