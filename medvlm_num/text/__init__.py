"""Text in and out: measurements in reports, numbers in prompts, and users' tables. Imports no torch."""

from medvlm_num.text.anatomy import NODE, site_and_side
from medvlm_num.text.measurements import find_measurements
from medvlm_num.text.mention import Mention
from medvlm_num.text.numbers import NUM, join_numbers, read_coordinates, split_numbers
from medvlm_num.text.reports import read_report, report_key
from medvlm_num.text.tables import Row, Table, name_key, read_table, refuse_misspelt, write_table

__all__ = [
    "NODE",
    "NUM",
    "Mention",
    "Row",
    "Table",
    "find_measurements",
    "join_numbers",
    "name_key",
    "read_coordinates",
    "read_report",
    "read_table",
    "refuse_misspelt",
    "report_key",
    "site_and_side",
    "split_numbers",
    "write_table",
]
